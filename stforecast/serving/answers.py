"""From the body of a request to the body of its answer. Nothing in a request is ever taken for a path or an address."""

from codecs import BOM_UTF8
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import pandas as pd
import pyarrow as pa
from pydantic_core import from_json, to_json

from stforecast.config.durations import format_duration
from stforecast.config.question import Asked, Question
from stforecast.data.limits import Limits
from stforecast.data.panel import Panel
from stforecast.data.sources import Source
from stforecast.errors import InputError, listing
from stforecast.inference.answering import plain_table, reading_for
from stforecast.inference.deployment import Deployment
from stforecast.inference.forecaster import Forecaster

_SOURCE = "the request"
_EXAMPLE = '{"readings": [{"time": "2024-03-31T08:05", "node": "A", "speed": 61.5}, ...]}'
_MOST_CELLS, _MOST_COLUMNS = 20_000_000, 10_000
_MOST_SAMPLED_ROWS, _MOST_NEW_SENSORS = 500_000, 200
OPTIONS = ("at", "over", "as", "by", "above", "below", "mean", "samples")  # never a table's path


class Answerer:
    """For one thread at a time."""

    def __init__(self, forecaster: Forecaster, settings: Mapping[str, Any], *tables: Source | None) -> None:
        """`settings` and the `tables` of nodes, edges and places are those of `predict`."""
        schema, self._deployment = forecaster.schema, Deployment(forecaster, settings, *tables)
        self._deployment.check()  # a fault is told now, and not to every client
        self._forecaster, self._settings = forecaster, dict(settings)
        # A few scattered rows can stand for a huge array, so the limit on the body's size is not enough.
        each_step = len(schema.nodes) * len(schema.variables)
        steps = max(min(_MOST_CELLS // each_step, 200_000), 4 * (schema.history + schema.horizon))
        self._limits = Limits(steps, max(_MOST_CELLS, steps * each_step), max(_MOST_COLUMNS, 2 * each_step))

    def description(self) -> dict[str, Any]:
        schema = self._forecaster.schema
        named = {"nodes", "targets", "past_inputs", "future_inputs", "history", "horizon", "quantiles"}
        clock = {"step": format_duration(schema.clock.step), "timezone": schema.zone}
        return {
            "model": schema.model.name,
            **clock,
            "units": schema.units,
            "learnt_until": schema.learnt_until,
            **schema.model_dump(mode="json", include=named),
        }

    def answer(self, body: bytes, query: Mapping[str, Any]) -> bytes:
        """The body is JSON if it starts like JSON, and otherwise a text table, whatever its header claims."""
        panel, options = self._read(body)
        at, question = _question({**query, **options})
        if (new := len(self._forecaster.schema.strangers(panel))) > _MOST_NEW_SENSORS:  # each is fitted many times
            raise InputError(f"A request takes {_MOST_NEW_SENSORS} new sensors, not {new:,}. Update the model first.")
        forecaster, panel = self._deployment.matched(panel, self._limits)
        schema = forecaster.schema
        if (question.samples or 0) * schema.horizon * len(schema.nodes) * len(schema.targets) > _MOST_SAMPLED_ROWS:
            raise InputError(f"An answer has at most {_MOST_SAMPLED_ROWS:,} rows of samples. Ask for fewer.")
        forecast = forecaster.forecast_at(panel, at, "at", question)
        table = plain_table(forecast)
        names, columns = list(table), [_plain(cells) for _, cells in table.items()]
        rows = [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        units = {name: unit for name, unit in forecast.schema.units.items() if name in forecast.schema.targets}
        notices = [*panel.notices, *forecast.notices]
        return to_json({"forecasts": rows, "units": units, "notices": notices}, inf_nan_mode="null")

    def _read(self, body: bytes) -> tuple[Panel, dict[str, Any]]:
        """The readings in a body, and the options beside them."""
        if body.removeprefix(BOM_UTF8).lstrip()[:1] in (b"{", b"["):
            table, options = _parse_json(body, self._limits)
            settings = {**reading_for(table), **self._settings, "data.decimal": None}  # not the training files' mark
            return self._deployment.read_as_given(table, self._limits, _SOURCE, settings), options
        with TemporaryDirectory(prefix="stforecast-") as scratch:
            file = Path(scratch, "value.csv")
            file.write_bytes(body)
            return self._deployment.read_as_given(file, self._limits, _SOURCE), {}


def _plain(cells: pd.Series) -> list[Any]:
    """A number gets the digits that the CSV of `predict` has: 61.53, and not 61.529998779296875."""
    if cells.dtype == "float32":
        return pa.array(cells).cast("string").cast("float64").to_numpy().tolist()
    return cells.to_numpy().tolist()


def _parse_json(body: bytes, limits: Limits) -> tuple[pd.DataFrame, dict[str, Any]]:
    try:
        document = from_json(body.removeprefix(BOM_UTF8))
    except ValueError as error:
        raise InputError(f"The body is not valid JSON ({error}). Write it like {_EXAMPLE}") from None
    if isinstance(document, list):
        document = {"readings": document}
    if "readings" not in document or document.keys() - {"readings", *OPTIONS}:
        raise InputError(
            f'The body has the keys {listing(document) or "(none)"}, but takes "readings" and perhaps '
            f"{listing(OPTIONS)}. "
            f"Write it like {_EXAMPLE}"
        )
    return _as_table(document.pop("readings"), limits), document


def _question(options: dict[str, Any]) -> tuple[str | None, Question]:
    """The origin and the question that a request's options ask for."""
    if not isinstance(at := options.pop("at", None), str | None):
        raise InputError('"at" must be a time in ISO 8601, like "2024-03-31T08:05".')
    if (mean := str(options.pop("mean", False)).lower()) not in ("true", "false", "1", "0", ""):
        raise InputError('"mean" must be true or false.')
    asked = {"how": options.pop("as", None), "mean": mean in ("true", "1", ""), **options}
    return at, Question.of(cast(Asked, asked))


def _as_table(readings: Any, limits: Limits) -> pd.DataFrame:
    if isinstance(readings, list) and readings and all(isinstance(row, dict) for row in readings):
        names = dict.fromkeys(chain.from_iterable(readings))
        limits.check_columns(_SOURCE, len(names))
        limits.check_cells(_SOURCE, len(names) * len(readings))
        readings = {name: [row.get(name) for row in readings] for name in names}
    if not (isinstance(readings, dict) and readings and all(isinstance(cells, list) for cells in readings.values())):
        raise InputError(f'"readings" must hold the readings themselves, as rows or as columns, like {_EXAMPLE}')
    limits.check_columns(_SOURCE, len(readings))
    if len(lengths := {len(cells) for cells in readings.values()}) > 1:
        raise InputError(f'The columns of "readings" have {listing(sorted(lengths))} cells. Give each the same number.')
    columns = {}
    for name, cells in readings.items():
        kinds = set(map(type, cells)) - {type(None)}
        if kinds & {list, dict}:
            raise InputError(f"The column {name[:60]!r} holds a list or an object. Give a number, text or null.")
        is_plain = kinds in ({str}, {float}) or (
            kinds <= {int, float} and all(abs(cell or 0) < 2**63 for cell in cells)
        )
        columns[name] = cells if is_plain else [None if cell is None else str(cell) for cell in cells]
    return pd.DataFrame(columns)
