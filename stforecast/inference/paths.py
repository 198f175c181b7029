"""Sample paths, and the answers that are read off them: means, chances, and totals over time and over nodes."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from stforecast.config.durations import count_steps, format_duration
from stforecast.config.question import Question
from stforecast.data.names import match_name
from stforecast.errors import InputError, listing, suggestion
from stforecast.evaluation.probabilistic import CRPS_VALUES, chance
from stforecast.features.newcomers import has_reading, is_new
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.inference.distribution import Distribution
from stforecast.inference.forecast import Forecast
from stforecast.inference.marginals import BINS, bin_means

ALL = "all"
MOST_VALUES = 500_000_000

# There are as many paths as bins: more where that costs little, and fewer where it costs much.
_FEWEST_PATHS, _MOST_PATHS, _CHEAP_VALUES, _USUAL_VALUES = 100, 2000, 200_000, 50_000_000
_VALUES_AT_ONCE = 1_000_000
_FAR_RANGES = 3


class Paths:
    """Answers one question of any forecast. Every origin gets the same draws, so a backtest agrees with `predict`."""

    def __init__(self, windows: Windows, distribution: Distribution, question: Question) -> None:
        self._windows, self._distribution, self.question, schema = windows, distribution, question, windows.schema
        if distribution.copula is None:
            raise InputError("This model of format 1 kept no errors to draw paths from. Run 'stforecast update' on it.")
        self._is_angle = windows.features.scaler.is_angle[: len(schema.targets)]
        angles = listing(np.array(schema.targets)[self._is_angle])
        if self._is_angle.all() and replace(question, samples=None):
            raise InputError(f"Angles such as {angles} have no sums, means or order. Only --samples applies to them.")
        self.span = count_steps("--over", question.over, schema.clock.step) if question.over else 1
        if self.span > schema.horizon:
            horizon = format_duration(schema.horizon * schema.clock.step)
            raise InputError(f"--over {question.over} is longer than the model's horizon of {horizon}. Shorten it.")
        self.schema, self._groups, self.notices = _grouped(windows, question)
        self.notices += _far_limits(windows, question)
        self._kept = np.flatnonzero(~self._is_angle) if angles and question.aggregates else None
        if self._kept is not None:
            self.notices.append(f"Left out {angles}, since angles have no sums or extremes.")
            self.schema = self.schema.model_copy(update={"targets": tuple(schema.targets[at] for at in self._kept)})
            self._is_angle = self._is_angle[self._kept]

        steps = schema.horizon * len(schema.nodes) * len(schema.targets)
        usual = np.clip(_USUAL_VALUES // steps, _FEWEST_PATHS, np.clip(_CHEAP_VALUES // steps, BINS, _MOST_PATHS))
        self._count = max(int(usual), question.samples or 0)
        if steps * self._count > MOST_VALUES:
            raise InputError(
                f"{self._count:,} paths of {steps:,} values each are over the limit of {MOST_VALUES:,} values. "
                "Ask for fewer --samples, or train a model of fewer nodes or a shorter horizon."
            )
        self._at_once = max(_VALUES_AT_ONCE // (steps * self._count), 1)
        self._order = None  # needless where each step is looked at alone
        if question.aggregates or question.samples or windows.decoder.has_totals:
            ranks = distribution.copula.ranks(self._count, schema.horizon, schema.seed).reshape(steps, -1)
            self._order = (ranks + self._count * np.arange(steps, dtype=np.int32)[:, None]).ravel()

    def answered(self, forecast: Forecast) -> Forecast:
        """The forecast with the columns that were asked for, and with a row for each window and group."""
        parts = defaultdict(list)
        for start in range(0, len(forecast.origins), self._at_once):
            some = slice(start, start + self._at_once)
            for name, part in self._summary(self._draw(forecast.encoded[some], forecast.origins[some])).items():
                parts[name].append(part)
        columns = {name: np.concatenate(own) for name, own in parts.items()}
        values, ordered, paths = (columns.pop(name, None) for name in ("values", "ordered", "paths"))
        if values is not None:
            status = self._reduced(forecast.status, np.maximum, np.max)
            forecast = replace(forecast, values=values, status=status, schema=self.schema, span=self.span)
        return replace(forecast, columns=columns, ordered=ordered, paths=paths)

    def aggregated(self, values: np.ndarray) -> np.ndarray:
        """Values [origin, lead, node, ...], summed over each group and then taken together over each window."""
        return self._reduced(values, np.add, getattr(np, self.question.how or "sum"))

    def _draw(self, quantiles: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """Paths [origin, lead or window, node or group, target, path] in the data's units."""
        values = self._distribution.values(self._windows, quantiles, self._count)
        if self._order is not None:
            values = values.reshape(len(values), -1).take(self._order, axis=1).reshape(values.shape)
        return self.aggregated(self._windows.decoder.forecasts(values, origins))

    def _summary(self, paths: np.ndarray) -> dict[str, np.ndarray]:
        question, found = self.question, {}
        if question.mean:
            found["mean"] = paths.mean(axis=-1, dtype=float).astype(paths.dtype)
        found |= {f"p_{side}_{number}": chance(paths, side, float(number)) for side, number in question.events}
        found = {name: np.where(self._is_angle | np.isnan(paths[..., 0]), np.nan, own) for name, own in found.items()}
        if question.aggregates:
            ordered = np.sort(paths)
            places = np.multiply(self.schema.quantiles, self._count) - 0.5
            below, above = (pick(places).astype(int).clip(0, self._count - 1) for pick in (np.floor, np.ceil))
            found |= {
                "values": (ordered[..., below] + ordered[..., above]) / 2,
                "ordered": bin_means(ordered, CRPS_VALUES),
            }
        if question.samples:
            found["paths"] = paths = paths[..., : question.samples]
            for target in np.flatnonzero(self._is_angle):
                lowest = self._windows.features.scaler.lowest[target]
                paths[..., target, :] = (paths[..., target, :] - lowest) % 360 + lowest
        return found

    def _reduced(self, values: np.ndarray, over_nodes: np.ufunc, over_leads: Callable[..., np.ndarray]) -> np.ndarray:
        if self._kept is not None:
            values = values.take(self._kept, axis=3)
        if groups := self._groups:
            values = np.stack([over_nodes.reduce(values[:, :, own], axis=2, dtype=values.dtype) for own in groups], 2)
        if self.question.over:
            count = values.shape[1] // self.span
            values = over_leads(
                values[:, : count * self.span].reshape(len(values), count, self.span, *values.shape[2:]), axis=2
            )
        return values


def _far_limits(windows: Windows, question: Question) -> list[str]:
    """A notice of each limit that lies far from every target's readings, as one in another unit does."""
    schema, moments = windows.schema, windows.features.nodes.moments.pooled()
    lowest, highest = (own[: len(schema.targets)] for own in (moments.lowest, moments.highest))
    if question.by or question.how == "sum" or any(schema.descriptions[name].is_encoded for name in schema.targets):
        return []
    margin, span = _FAR_RANGES * (highest - lowest), f"{lowest.min():.4g} to {highest.max():.4g}"
    return [
        f"--{side} {number} is far from every reading that the model has learnt ({span}). Give it in the data's unit."
        for side, number in question.events
        if ((float(number) < lowest - margin) | (float(number) > highest + margin)).all()
    ]


def _grouped(windows: Windows, question: Question) -> tuple[Schema, list[np.ndarray], list[str]]:
    """The schema of the groups that `--by` asks for, the nodes of each, and any notice."""
    schema = windows.schema
    if question.by is None:
        return schema, [], []
    columns = schema.groups
    if question.by.casefold() == ALL:
        values: tuple[str | None, ...] = (ALL,) * len(schema.nodes)
    elif column := match_name(question.by, list(columns)):
        values = columns[column] + (None,) * schema.added_places
    else:
        raise InputError(
            f"--by {question.by!r}: the node table has no such column in which nodes share a value. "
            f"{suggestion(question.by, [ALL, *columns])} Another table can be given with --nodes."
        )
    is_sensor, nodes = ~is_new(windows.features, schema), np.array(schema.nodes)
    if not is_sensor.all():
        is_sensor |= has_reading(windows.panel, schema)
    reasons = {
        "have no readings of their own": ~is_sensor,
        "are new, and not in --nodes": np.isin(nodes, schema.unlisted),
        "have no value there": is_sensor & pd.isna(np.array(values, object)) & ~np.isin(nodes, schema.unlisted),
    }
    is_left_out = np.any(list(reasons.values()), axis=0)
    group_of, names = pd.factorize(np.where(is_left_out, None, np.array(values, object)), sort=True)  # type: ignore[call-overload]
    notices = [
        f"--by {question.by!r}: left out {listing(nodes[some])}, which {why}."
        for why, some in reasons.items()
        if some.any()
    ]
    groups = [nodes for group, nodes in pd.Series(group_of).groupby(group_of).indices.items() if group >= 0]
    return schema.model_copy(update={"nodes": tuple(names), "grid": None, "places": ()}), groups, notices
