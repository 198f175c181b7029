"""The part of the data that is wanted: its variables, its period and its region, or only its end."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.clock import DAY, Clock, parse_time
from stforecast.data.names import named_columns, require_names
from stforecast.data.records import EARLIEST, LATEST, Labels, Records, in_memory
from stforecast.data.tabular.tables import NoReadings
from stforecast.errors import InputError, listing, suggestion

_MICROSECOND = pd.Timedelta(microseconds=1)
_ANY_ZONE = 2 * DAY // _MICROSECOND  # two clocks differ by less


class Span(NamedTuple):
    """Times in microseconds since 1970, in whichever zone. It serves to pass over what is surely not wanted."""

    first: int = EARLIEST
    last: int = LATEST

    @classmethod
    def of(cls, settings: DataSettings) -> Self:
        first, last = (_roughly(when) for when in (settings.since, settings.until))
        length = _length(settings.until) if last else 0
        return cls(
            EARLIEST if first is None else first - _ANY_ZONE, LATEST if last is None else last + length + _ANY_ZONE
        )

    def meets(self, other: "Span") -> bool:
        return self.first <= other.last and other.first <= self.last

    def holds_all_of(self, end: list[Records], tail: "Tail") -> bool:
        """Whether nothing before this span could be part of the tail, of which this is the `end`."""
        return self.first + _ANY_ZONE // 2 <= max(part.ticks.max() for part in end) - tail.length


class Tail(NamedTuple):
    """The times that one forecast rests on."""

    before: pd.Timedelta
    after: pd.Timedelta  # for what is known ahead
    at: object = None  # the origin as it was typed, or else it is at the last reading

    @property
    def length(self) -> int:
        return int((self.before + self.after) // _MICROSECOND)

    def span_in(self, files: Sequence[Span | None]) -> Span | None:
        """Where the tail lies, going by the times that the `files` state. Those that state none are read whole."""
        end = max((own.last for own in files if own), default=None) if self.at is None else _roughly(self.at)
        return None if end is None else Span(end - self.length - _ANY_ZONE, end + self.length + _ANY_ZONE)

    def of(self, records: list[Records], settings: DataSettings) -> list[Records]:
        """The tail of the records, in memory. None where it has no reading."""
        first, stop = min(part.ticks.min() for part in records), max(part.ticks.max() for part in records) + 1
        before, after = self.before // _MICROSECOND, self.after // _MICROSECOND
        if self.at is not None:
            origin = _tick("--at", self.at, records[0])
            return _between(records, origin - before, origin + after + 1)
        while stop > first:  # a store may have room for times to come
            found = _between(records, stop - self.length, stop)
            if (last := _last_reading(found, settings.future)) is not None:
                return (
                    found if stop - self.length <= last - before else _between(records, last - before, last + after + 1)
                )
            stop -= self.length
        return []


def _between(records: list[Records], first: int, stop: int) -> list[Records]:
    return in_memory(own for part in records if len((own := part.between(first, stop)).times))


def _last_reading(records: list[Records], future: Sequence[str]) -> int | None:
    ticks = [np.empty(0, int)]
    for part in records:
        names = part.variables.names
        is_measured = part.variables.positions(dict.fromkeys({*names} - named_columns(future, names), 1)) > 0
        ticks.append(part.ticks[(~np.isnan(np.fmax.reduce(part.values, axis=1)) & is_measured).any(axis=1)])
    return int(found.max()) if len(found := np.concatenate(ticks)) else None


def wanted_names(settings: DataSettings) -> tuple[str, ...]:
    return (*settings.targets, *settings.future, *(settings.inputs or ()))


def chosen(records: Records, settings: DataSettings) -> Records | None:
    """A file's records in the period and, if it names several variables, of the wanted ones; or else None."""
    if settings.since or settings.until:
        first = _tick("data.since", settings.since, records) if settings.since else EARLIEST
        stop = _tick("data.until", settings.until, records, is_end=True) if settings.until else LATEST
        records = records.between(first, stop)
    names, of_row = records.variables
    kept = np.isin(names, list(named_columns(wanted_names(settings), names)))
    if settings.inputs is not None and kept.any() and not kept.all():
        names = tuple(name for name, is_kept in zip(names, kept, strict=True) if is_kept)
        if of_row is None:
            records = replace(records, values=records.values[..., kept], variables=Labels(names))
        else:
            rows = np.flatnonzero(kept[of_row])
            records = replace(records.rows(rows), variables=Labels(names, (kept.cumsum() - 1)[of_row[rows]]))
    return records if len(records.times) else None


def wanted_records(source: str, records: list[Records], settings: DataSettings) -> list[Records]:
    """Those that have a wanted variable, now that all are named. The name of a field stands for all of its levels."""
    if settings.inputs is None:
        return records

    def names_of(part: Records) -> list[str]:
        return [*part.variables.names, *(level.field for level in part.levels.values())]

    known = dict.fromkeys(name for part in records for name in names_of(part))
    if not settings.targets and not settings.inputs:
        hint = suggestion("", known, len(known))
        raise InputError(f"{source}: data.inputs is empty, so name what to read with --target. {hint}")
    require_names(source, "--target", settings.targets, known)
    require_names(source, "data.inputs", settings.inputs, known)
    return [part for part in records if named_columns(wanted_names(settings), names_of(part))]


def outside_period(source: str, settings: DataSettings) -> InputError:
    ends = [f"{word} {when}" for word, when in (("since", settings.since), ("until", settings.until)) if when]
    if not ends:
        return NoReadings(f"{source}: it has no rows. Export it again.")
    return InputError(f"{source}: it has no time {' and '.join(ends)}. Change data.since or data.until.")


def in_region(
    source: str, first: np.ndarray, second: np.ndarray, geographic: bool, region: Sequence[float]
) -> np.ndarray:
    """Whether each place is in the region. Its coordinates are latitude and longitude, or else x and y."""
    (south, north, west, east), slack = region, 1e-5  # float32 has 0.1 a little off
    up, across = (first, second) if geographic else (second, first)
    if geographic and east - west < 360:  # eastwards from the west side, however longitudes are counted
        across, east = west + (across - west + slack) % 360 - slack, west + (east - west) % 360
    elif geographic:
        west, east = -np.inf, np.inf
    is_inside = (south - slack <= up) & (up <= north + slack) & (west - slack <= across) & (across <= east + slack)
    if not is_inside.any():
        sides = (up, second if geographic else first)
        extent = listing(f"{np.nanmin(own):g} to {np.nanmax(own):g}" for own in sides)
        raise InputError(
            f"{source}: no node lies in data.region, which is [south, north, west, east]. They lie within {extent}."
        )
    return np.asarray(is_inside)


def _tick(setting: str, when: object, records: Records, is_end: bool = False) -> int:
    """A typed time among the records' own. As an end it is the first tick after it: `2020` has the whole year."""
    text = str(when)
    if is_end and re.fullmatch(r"\d{4}(-\d\d){0,2}", text):
        if records.calendar != "standard" and len(text) == len("2020-01-01"):
            return _tick(setting, when, records) + DAY // _MICROSECOND
        _tick(setting, when, records)  # which refuses a month of 13
        return _tick(setting, (pd.Period(text) + 1).start_time.date().isoformat(), records)
    if records.calendar == "standard":
        return int(parse_time(setting, when, records.times.tz).asm8.view(np.int64)) + is_end
    clock = Clock(pd.Timestamp(0).as_unit("us"), _MICROSECOND, records.calendar)
    return round(clock.locate(setting, text + "-01" * max(2 - text.count("-"), 0))) + is_end


def _roughly(when: object) -> int | None:
    stamp = pd.to_datetime(when, format="ISO8601", errors="coerce", utc=True)
    return int(stamp.as_unit("us").asm8.view(np.int64)) if isinstance(stamp, pd.Timestamp) else None


def _length(until: str | None) -> int:
    """How long after its start a year or a month ends, at most."""
    return int({4: 366, 7: 31}.get(len(until or ""), 1) * DAY // _MICROSECOND)
