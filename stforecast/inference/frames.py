"""Give a forecast table the types of the user's own data, so that the two merge."""

import datetime
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from operator import methodcaller
from os import PathLike
from typing import Any

import pandas as pd
import pyarrow.parquet
from pandas.tseries.api import guess_datetime_format

from stforecast.config.settings import ReadSettings
from stforecast.data.names import as_label, match_ids
from stforecast.data.sources import expand_sources, is_polars
from stforecast.data.tabular.sheets import from_frame
from stforecast.data.tabular.time_columns import find_time_columns
from stforecast.remote.zarr_store import zarr_store

_FIRST_ROWS = 1000
_TIMES = ("origin", "time")


def typed_like(table: pd.DataFrame, data: Any, id_sources: Sequence[Any], reading: ReadSettings) -> Any:
    """The table with times as `data` has them, and ids as `id_sources` do. It is a Polars frame if `data` is one."""
    first, labels = _first(data), table.node.unique().tolist()
    ids = _best_match([own for source in id_sources for own in _id_candidates(_first(source))], labels)
    if ids is not None:
        table["node"] = _typed_ids(labels, ids).take(pd.Index(labels).get_indexer(table.node))
    stamps = _stamps(first, reading) if table.time.dtype.kind == "M" else None
    if stamps is not None and (spell := _spelling(stamps, table, reading)):
        for column in _TIMES:
            codes, times = pd.factorize(table[column])
            table[column] = spell(times).take(codes)
    if not is_polars(first):
        return table
    import polars as pl

    if table.node.dtype == object:  # Polars has no column of numbers and text
        table["node"] = table.node.map(str)
    frame, types = pl.from_pandas(table), first.collect_schema()
    if isinstance(kind := types.get(getattr(ids, "name", None)), pl.Enum) and {*table.node} <= {*kind.categories}:
        frame = frame.cast({"node": kind})
    return frame


def _first(sources: Any) -> Any:
    return sources[0] if isinstance(sources, list | tuple) else sources


def _is_xarray(source: Any) -> bool:
    return type(source).__module__.startswith("xarray")


def _in_pandas(source: Any) -> Any:
    if is_polars(source):
        return source.lazy().collect().to_pandas(date_as_object=True)
    return source


def _id_candidates(source: Any) -> Iterator[pd.Index]:
    """The distinct values of all that may hold the ids: column labels, index levels, columns or coordinates."""
    source = _peeked(source) if isinstance(source, str | PathLike) else _in_pandas(source)
    if isinstance(source, pd.DataFrame):
        axes = [source.columns, *[source.index] * any(source.index.names)]
        yield from (axis.unique(level) for axis in axes for level in range(axis.nlevels))
        for position in range(min(source.shape[1], 20)):
            with suppress(TypeError):  # cells that are lists
                yield pd.Index(source.iloc[:, position].dropna().unique(), name=source.columns[position])
    elif _is_xarray(source):
        variables = getattr(source, "variables", source.coords).values()
        yield from (pd.Index(own.values).unique() for own in variables if own.ndim == 1 and own.dtype.kind in "iuSUO")


def _peeked(source: str | PathLike[str]) -> Any:
    """The start of a file as pandas or xarray would give it to the user, or None where their defaults would not do."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        place = expand_sources(source)[0]
        if (suffix := place.suffix.lower()) in (".nc", ".zarr"):
            import xarray as xr

            opening: dict[str, Any] = {"engine": "zarr"} if suffix == ".zarr" else {}
            with xr.open_dataset(zarr_store(place) if opening else place, decode_times=False, **opening) as dataset:
                return dataset.drop_vars([name for name, own in dataset.variables.items() if own.ndim > 1]).load()
        if place.is_file() and suffix in (".parquet", ".xlsx", ".csv"):
            with place.open("rb") as file:
                if suffix == ".parquet":
                    return next(pyarrow.parquet.ParquetFile(file).iter_batches(_FIRST_ROWS)).to_pandas()
                read = pd.read_csv if suffix == ".csv" else partial(pd.read_excel, engine="calamine")
                return read(file, nrows=_FIRST_ROWS)
    return None


def _best_match(candidates: list[pd.Index], labels: Sequence[str]) -> pd.Index | None:
    """The candidate with the largest share of ids in common. A column of counts has 1, 2 and 3 too, among others."""

    def likeness(values: pd.Index) -> float:
        if len(values) > _FIRST_ROWS + 100 * len(labels):
            return 0
        shared = int((match_ids(list(map(as_label, values)), list(labels)) >= 0).sum())
        return shared / (len(values) + len(labels) - shared)

    best = max(candidates, key=likeness, default=None)
    return best if best is not None and likeness(best) else None


def _typed_ids(labels: Sequence[str], ids: pd.Index) -> pd.Index:
    """The user's own value for each label. One that the data lacks has the same type, or else stays text."""
    by_label = {as_label(value): value for value in ids.tolist()}
    positions, values = match_ids(labels, list(by_label)), list(by_label.values())

    def converted(label: str) -> Any:
        with suppress(ValueError, TypeError, AttributeError):
            if as_label(value := type(values[0])(label)) == label:  # 007 is not 7
                return value
        return label

    typed = [values[at] if at >= 0 else converted(label) for label, at in zip(labels, positions, strict=True)]
    if isinstance(kind := ids.dtype, pd.CategoricalDtype):
        further = [value for value in typed if value not in kind.categories]
        return pd.CategoricalIndex(typed, [*kind.categories, *further] if further else kind.categories, kind.ordered)
    with suppress(ValueError, TypeError, OverflowError):
        if (same := pd.Index(typed, dtype=kind)).tolist() == typed:
            return same
    return pd.Index(typed)


def _stamps(source: Any, reading: ReadSettings) -> pd.Index | None:
    """The distinct times of data in memory, if one column holds them."""
    if _is_xarray(source):
        times = [own for own in source.coords.values() if own.ndim == 1 and own.dtype.kind == "M"]
        return times[0].to_index() if times else None
    if not isinstance(frame := _in_pandas(source), pd.DataFrame):
        return None
    if isinstance(frame.index, pd.DatetimeIndex | pd.PeriodIndex):
        return frame.index.unique()
    table = from_frame("", "", frame).table()
    found = find_time_columns(table, [name for name in reading.time if name in table.frame])
    return pd.Index(table.frame[found.date].dropna().unique()) if found and found.names == [found.date] else None


def _spelling(stamps: pd.Index, table: pd.DataFrame, reading: ReadSettings) -> Callable[[Any], pd.Index] | None:
    """What turns our times into the user's. Text and numbers must spell the origin as they do, and lose nothing."""
    times = pd.DatetimeIndex(pd.concat([table[column] for column in _TIMES]).unique())
    if isinstance(stamps, pd.PeriodIndex):
        return lambda times: times.tz_localize(None).to_period(stamps.freq)
    if stamps.dtype.kind == "M" and not isinstance(stamps, pd.DatetimeIndex):  # Arrow's
        stamps = pd.Index(pyarrow.array(stamps).to_pandas())
    if isinstance(stamps, pd.DatetimeIndex):
        in_zone = partial(_in_zone, zone=stamps.tz)
        return lambda own: in_zone(own).as_unit(stamps.unit if (own == own.as_unit(stamps.unit)).all() else own.unit)
    known, count = set(stamps), times.tz_localize(None).nunique()
    fitting = (spell for spell in _spellings(stamps, reading) if spell(times[:1])[0] in known)
    return next((spell for spell in fitting if spell(times).nunique() >= count), None)


def _in_zone(times: pd.DatetimeIndex, zone: Any) -> pd.DatetimeIndex:
    return times.tz_convert(zone) if zone and times.tz else times.tz_localize(None)


def _spellings(stamps: pd.Index, reading: ReadSettings) -> list[Callable[[Any], pd.Index]]:
    """The ways in which stamps of this type may be written."""
    if isinstance(example := stamps[-1], datetime.date) and not isinstance(example, datetime.datetime):
        return [lambda times: pd.Index(times.date)]
    if stamps.dtype.kind in "if":
        return [partial(_since_1970, unit=unit) for unit in ("s", "ms")]
    if not isinstance(example, str):
        return []
    with warnings.catch_warnings(action="ignore"):
        patterns = {guess_datetime_format(example, dayfirst=first) for first in (False, not example[:4].isdigit())}
    patterns = {own for own in patterns if own and pd.to_datetime(stamps, "coerce", format=own, utc=True).notna().all()}
    if len(patterns) > 1:  # no day is past the 12th
        patterns = {own for own in patterns if (own.find("%d") < own.find("%m")) is reading.dayfirst}
    if example.endswith("Z"):
        return [partial(_in_utc, pattern=own.replace("%z", "Z")) for own in patterns]
    return [*(partial(_iso, separator=own) for own in "T "), *(methodcaller("strftime", own) for own in patterns)]


def _since_1970(times: pd.DatetimeIndex, unit: str) -> pd.Index:
    return pd.Index(times.as_unit(unit).asi8)


def _in_utc(times: pd.DatetimeIndex, pattern: str) -> pd.Index:
    return _in_zone(times, "UTC").strftime(pattern)


def _iso(times: pd.DatetimeIndex, separator: str) -> pd.Index:
    return pd.Index([time.isoformat(separator) for time in times])
