"""Time slots: columns that each hold one time of a row's day, month or year, or a date of their own."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.names import as_label, is_counter, is_flag, names_a_node, plain_name
from stforecast.data.records import Records
from stforecast.data.tabular.headers import is_date
from stforecast.data.tabular.tables import Table, is_remark
from stforecast.data.tabular.time_columns import PERIODS_IN_A_DAY, share_matching
from stforecast.errors import InputError, question

_MONTHS = (
    *("jan|ene|gen", "f[eé][bv]", "m[aä]a?r|mrt", "a[pbv]r", "ma[iyg]|mei", "jun|juin|giu", "jul|juil|lug"),
    *("aug|ago|ao[uû]", "se[pt]", "o[ckut]t", "nov", "d[eéi][czs]"),
)
_MONTH = re.compile("(?:" + "|".join(f"({month})" for month in _MONTHS) + r")[^\W\d]*\.?", re.IGNORECASE)
_CLOCK = re.compile(
    r"(\D*?)(\d\d?)(?:[:h](\d\d)(?::00)?)? ?([ap]m)?(?: ?(?:[-–]|to) ?(\d\d?)(?:[:h]\d\d(?::00)?)? ?([ap]m)?)?(\D*)",
    re.IGNORECASE,
)
_TIME_STEM = re.compile(
    r"h[re]?|hh|hour\w*|heure|h?ora|stunde|std|uh?u?r|qh|int(?:erval)?|slot|period|[時时시]|day|dia|tag|jour"
)
_FEWEST_SLOTS, _FEWEST_DATES, _MINUTES = 12, 6, 1440


class Slots(NamedTuple):
    """A table's slots, and the time of each in each row."""

    readings: dict[str, list[str]]  # by variable, a column for each slot
    flags: list[list[str]]
    times: np.ndarray  # [row, slot], on the wall clock; NaT for 30 February
    interval: pd.Timedelta | None  # of slots that are stamped at their end, as hours from 1 to 24 are
    are_hours: bool  # or parts of hours; or else they are days, months or dates


def dates_in_header(table: Table, stated: Sequence[str] | None, known: Collection[str]) -> list[str]:
    """The columns that are named by dates, if the table's times run along its header."""
    columns = table.frame.columns.tolist()
    if stated is not None:
        dates = [column for column in columns if is_date(column) or re.fullmatch(r"(?:18|19|20)\d\d", column)]
        return dates if stated and stated[0] in dates else []  # all, since fresh data has later ones
    # One station's number may look like 20240131, so dates have to be all of the last columns, and not in the rows.
    if not all(map(is_date, columns[1 - _FEWEST_DATES :])) or is_date(as_label(table.frame.iloc[0, 0])):
        return []
    dates = [column for column in columns if is_date(column) and column not in known]
    return dates if len(dates) >= max(_FEWEST_DATES, len(columns) - 20) else []


def find_slots(
    table: Table,
    stamps: list[str],
    times: pd.DatetimeIndex,
    dates: list[str],
    settings: DataSettings,
    known: Collection[str],
) -> Slots | None:
    """The table's slots, of which the `known` nodes and variables are none.

    `times` are those of the header's `dates`, or else of the rows, from the columns `stamps`.
    """
    stated = settings.slots
    if stated == () or (not stated and not dates and table.frame.shape[1] <= _FEWEST_SLOTS):
        return None
    series = _series_of([own for own in table.frame.columns.tolist() if own not in stamps and own not in known])
    if not stated and not dates and all(len(own) < _FEWEST_SLOTS for own in series.values()):
        return None
    wall = (times.tz_convert(settings.timezone) if times.tz and settings.timezone else times).tz_localize(None)
    if dates:
        return Slots({"": dates}, [], np.tile(wall.to_numpy(), (len(table.frame), 1)), None, False)
    days = wall.normalize()
    if wall.nunique() > days.nunique():
        if stated:
            raise InputError(f"{table.name}: data.slots needs a row for each day, month or year. Check data.time.")
        return None
    period = "day" if (days.day > 1).any() else "month" if (days.month > 1).any() else "year"
    key: tuple[str, str] | None
    if stated:
        columns = _stated_columns(table, stated)
        key = next((key for key, own in series.items() if {*columns} <= {*own.values()}), ("order", ""))
        numbered = series.pop(key, dict(enumerate(columns)))
        series = {key: {number: column for number, column in numbered.items() if column in columns}, **series}
    elif (key := _recognised(table, series, stamps, days, period)) is None:
        return None
    numbers = np.array(sorted(series[key]))
    # Other runs of columns with the same numbers are further variables, or flags.
    alike = {
        stem: [own[n] for n in numbers]
        for (kind, stem), own in series.items()
        if kind == key[0] and {*numbers} <= own.keys()
    }
    readings = {stem: own for stem, own in alike.items() if stem == key[1] or _holds_readings(table, stem, own)}
    flags = [own for stem, own in alike.items() if stem not in readings]
    return Slots(readings, flags, *_times(table.name, days.to_numpy()[:, None], key[0], numbers, period))


def with_a_row_a_slot(records: Records, table: Table, slots: Slots, settings: DataSettings) -> Records:
    """Records whose `values` are [row, 1, variable × slot], with a row for each slot that has a time.

    A day has all of its slots when the clocks change: those that the clocks skip go, and those that they repeat are
    the first of the two.
    """
    count, is_impossible = slots.times.shape[1], np.isnat(slots.times)
    values = records.values.reshape(len(records.values), -1, count).transpose(0, 2, 1).copy()
    void = {word.casefold() for word in settings.missing}
    for columns in slots.flags if len(slots.readings) == 1 else []:
        flags = table.frame[columns].fillna("").to_numpy(str)
        kinds = {*np.unique(flags).tolist()}
        # What marks 30 February, and not most days, marks no reading. So does N beside V, for valid.
        unfit = {kind for kind in kinds if kind.casefold() in void} | ({"N"} if kinds <= {"V", "N", ""} else set())
        unfit |= {kind for kind in np.unique(flags[is_impossible]) if kind and (flags == kind).mean() < 0.25}
        values[np.isin(flags, list(unfit))] = np.nan
    times = pd.DatetimeIndex(slots.times.ravel()).as_unit("us")
    if zone := settings.timezone or records.times.tz:
        back = slots.interval or pd.Timedelta(0)
        skipped = "NaT" if slots.are_hours else "shift_forward"
        times = (times - back).tz_localize(zone, ambiguous=np.ones(len(times), bool), nonexistent=skipped) + back
    values, is_timed = values.reshape(len(times), 1, -1), times.notna()
    rows = np.flatnonzero(is_timed) // count
    is_lost = (np.abs(values[~is_timed, 0]) > 0).any(axis=1) & ~is_impossible.ravel()[~is_timed]
    lost = np.datetime_as_string(slots.times.ravel()[~is_timed][is_lost], "m").tolist()
    nodes, variables = (
        own if own.of_row is None else own._replace(of_row=own.of_row[rows])
        for own in (records.nodes, records.variables)
    )
    return replace(
        records,
        times=times[is_timed],
        values=values[is_timed],
        nodes=nodes,
        variables=variables,
        notes={**records.notes, "left out the readings for {}, which the clocks skipped": lost},
        blame=lambda row, problem: records.fault(int(rows[row]), problem),
    )


def _stated_columns(table: Table, stated: Sequence[str]) -> list[str]:
    """The columns of data.slots. Two names stand for a run: all between them that are named like them."""
    columns, names = table.frame.columns.tolist(), [table.require(name, "data.slots") for name in stated]
    if len(names) != 2:
        return names
    run = next((own for own in _series_of(columns).values() if {*names} <= {*own.values()}), None)
    columns = [run[number] for number in sorted(run)] if run else columns
    first, last = sorted(map(columns.index, names))
    return columns[first : last + 1]


def _series_of(columns: Sequence[str]) -> dict[tuple[str, str], dict[int, str]]:
    return {key: dict(run) for key, run in _series(tuple(columns)).items()}


@lru_cache(maxsize=2)  # the files of a folder have the same thousands of columns
def _series(columns: tuple[str, ...]) -> dict[tuple[str, str], dict[int, str]]:
    """Runs of columns, by the kind of their numbers (minute, month or number) and the rest of their names."""
    series: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    shapes = defaultdict(list)
    for column in columns:
        if (clock := _CLOCK.fullmatch(column)) and (clock[3] or clock[4] or clock[6]):
            hour, half = int(clock[2]), (clock[4] or clock[6] or "").lower()
            if half:  # 11:00-12:00PM starts in the morning
                hour = hour % 12 + 12 * ((half == "pm") != (not clock[4] and clock[5] == "12" and hour != 12))
            own, minute = series["minute", (clock[1] + clock[7]).strip()], 60 * hour + int(clock[3] or 0)
            closes_day = not minute and len(own) > 1 and _MINUTES - next(reversed(own)) == next(iter(own)) == min(own)
            own[_MINUTES if closes_day else minute] = column
        elif month := _MONTH.fullmatch(column):
            series["month", ""].setdefault(month.lastindex or 0, column)
        elif re.search(r"\d", column) and not is_date(column):
            shapes[re.sub(r"\d+", "0", column)].append(column)
    for shape, alike in shapes.items():
        digits = [[int(number[-9:]) for number in re.findall(r"\d+", column)] for column in alike]
        numbers, stem = np.array(digits).T, shape.replace("0", "")
        # The names may spell times of day, as 0815 and 08_15 do.
        for minutes in (numbers[0] // 100 * 60 + numbers[0] % 100, 60 * numbers[0] + numbers[1 % len(numbers)]):
            if len(alike) in PERIODS_IN_A_DAY and {*np.diff(np.sort(minutes))} == {_MINUTES // len(alike)}:
                series["minute", stem] = dict(zip(minutes.tolist(), alike, strict=True))
                break
        else:  # or else a slot's number is the first, as in 8-9, or the last, as in PM10_08
            is_first = len({*numbers[0]}) == len(alike)
            for column, number in zip(alike, numbers[0 if is_first else -1].tolist(), strict=True):
                series["number", stem if is_first else re.sub(r"\d+(?=\D*$)", "", column)][number] = column
    return series


def _recognised(
    table: Table, series: dict[tuple[str, str], dict[int, str]], stamps: Sequence[str], days: pd.Index, period: str
) -> tuple[str, str] | None:
    """The run of columns that are slots. Where they could as well be nodes or variables, the user is asked."""
    runs = {key: own for key, own in series.items() if len(own) >= _FEWEST_SLOTS and not names_a_node(key[1])}
    for (kind, stem), own in runs.items():
        columns, first, count = [own[number] for number in sorted(own)], min(own), len(own)
        if not _holds_readings(table, stem, columns) or (kind == "month" and period != "year"):
            continue
        if kind != "number":
            return kind, stem
        if max(own) - first != count - 1 or plain_name(stem) in ("s", "x", "var", "variable", "feature"):
            continue
        whole = (*PERIODS_IN_A_DAY, *{"day": (), "month": (31,), "year": (31, 12)}[period])
        in_runs = {column for run in runs.values() for column in run.values()}
        others = [column for column in table.frame.columns[:30] if column not in in_runs and column not in stamps]
        others = [column for column in others if not is_counter(column) and not is_remark(column)]
        has_keys = days.nunique() <= 0.75 * len(days) or any(len(table.factorized(own)[1]) == 1 for own in others)
        names_time = bool(_TIME_STEM.fullmatch(plain_name(stem))) or (count > 31 and "00" in columns[0])
        is_whole = count in whole and first < 2
        # Anything may be counted like V1 to V24, as R names its columns, or band01 to band48.
        counts_things = first == 1 and count in (24, 48) and bool(plain_name(stem)) and not names_time
        is_plain = is_whole and (has_keys or names_time) and not counts_things
        if is_plain or (has_keys and names_time and max(own) <= 24 and period == "day"):
            return kind, stem
        # The longest day of the year may have slots of its own, but 25, 50 or 100 bare numbers are nodes.
        fitting = [size for size in whole if size <= count <= size + size // 24]
        if fitting and first < 2 and (has_keys or names_time or (is_whole and len(plain_name(stem)) < 2)):
            ends = [columns[0], columns[fitting[0] - 1]]
            choices = {"They are": {"data.slots": ends}, "They are nodes or variables": {"data.slots": ends[:0]}}
            raise question(f"{table.name}: the columns {columns[0]!r} to {columns[-1]!r} could be times.", choices)
    return None


def _holds_readings(table: Table, stem: str, columns: list[str]) -> bool:
    """Whether a run of columns holds numbers, and is not named like flags."""
    has_numbers = any(
        share_matching(table.frame[column], r"[-+]?[\d.,].*") for column in columns[:: len(columns) // 4 + 1]
    )
    return has_numbers and not is_flag(stem) and "flag" not in stem.casefold()


def _times(
    name: str, days: np.ndarray, kind: str, numbers: np.ndarray, period: str
) -> tuple[np.ndarray, pd.Timedelta | None, bool]:
    """The last fields of Slots, from `days` [row, 1]. Slots whose names tell nothing share the day evenly."""
    count, positions = len(numbers), numbers - min(numbers[0], 1)
    is_counted = kind != "minute" and numbers[0] < 2
    if kind == "month" or (is_counted and period == "year" and count == 12):
        return (days.astype("M8[M]") + positions).astype("M8[us]"), None, False
    if is_counted and (count in (7, 365, 366) or (period != "day" and 28 <= count <= 31)):
        dates, unit = days.astype("M8[D]") + positions, "M8[M]" if count < 365 else "M8[Y]"
        is_possible = (dates.astype(unit) == days.astype(unit)) | (count == 7)
        return np.where(is_possible, dates, np.datetime64("NaT")).astype("M8[us]"), None, False
    in_a_day = count if kind == "order" else next((size for size in PERIODS_IN_A_DAY if numbers[-1] <= size), _MINUTES)
    if _MINUTES % in_a_day:
        raise InputError(f"{name}: data.slots names {count} columns, which do not divide a day, month or year.")
    minutes = numbers if kind == "minute" else numbers * (_MINUTES // in_a_day)
    interval = pd.Timedelta(minutes=int(minutes[0])) if minutes[0] and minutes[-1] == _MINUTES else None
    return days + minutes.astype("m8[m]"), interval, True
