"""The columns of a table that tell the time."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.data.names import as_label, plain_name, words
from stforecast.data.tabular.headers import is_date
from stforecast.data.tabular.tables import Table

TIME_OF_DAY = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?: ?(?:UTC|GMT|Z|[+-]\d\d:?\d\d))?|\d{4} ?(?:UTC|Z)"
MIDNIGHT = r"[ T]0?0:00(?::00(?:\.0+)?)?"
SPREADSHEET_DAY = r"[2-7]\d{4}"  # since 1900
_TIME_NAMES = ("timestamp", "datetime", "time", "date", "validtime", "ds", "epoch")
_TIME_WORDS = {*_TIME_NAMES, "datum", "zeit", "fecha", "tijd"}
# Each part takes the first column of its name that is still free, so `MM` is the month and then `mm` the minute.
_PARTS = {
    "year": ("year", "yr", "yyyy", "yy", "jahr", "jaar", "annee", "ano", "anno"),
    "month": ("month", "mon", "mnth", "mo", "mm", "monat", "maand", "mois", "mes", "mese"),
    "day": ("day", "dy", "dd", "dayofmonth", "tag", "dag", "jour", "dia", "giorno"),
    "doy": ("doy", "dayofyear", "jday"),
    "hour": ("hour", "hr", "hh", "hhmm", "hourending", "time", "timeofday", "stunde", "uur", "heure", "hora", "ora"),
    "minute": ("minute", "min", "mn", "mi", "mm", "minuut", "minuto"),
}
_PART_SPELLINGS = {"year": r"\d{4}", "month": r"[^\W\d]{3,9}|\d\d?", "hour": r"\d\d?[.,]\d+|\d{1,5}"}
_HOUR_WORDS = {*_PARTS["hour"], "he"}
_EPOCH_WORDS = {*_TIME_WORDS, "ts", "dt", "unix", "unixtime", "utc"}
PERIODS_IN_A_DAY = (24, 48, 96, 144, 288)
_MINUTES_IN_A_DAY, _SECONDS_IN_A_DAY = 1440, 86_400
_WHOLE = r"(?:\.0+)?"  # as whole numbers come out of a column of floats


class TimeColumns(NamedTuple):
    date: str | None = None  # may hold the time of day too
    time_of_day: str | None = None  # as text, like 08:05
    year: str | None = None
    month: str | None = None
    day: str | None = None
    doy: str | None = None
    hour: str | None = None  # 0 to 24, 8.5 or 830 for 08:30, or the seconds since midnight
    minute: str | None = None

    @property
    def names(self) -> list[str]:
        return [column for column in self if column]


def find_time_columns(table: Table, given: Sequence[str]) -> TimeColumns | None:
    frame = table.frame
    # The time is never far from an edge, and a wide table may have thousands of columns.
    candidates = list(dict.fromkeys([*frame.columns[:20], *frame.columns[-20:]]))
    given = [table.require(name, "data.time") for name in given]
    head = frame.iloc[:50]
    times_of_day = [column for column in given[1:] or candidates if _holds_times_of_day(head[column])]
    if len(given) > 2 or (given and plain_name(given[0]) in _PARTS["year"]):
        parts = ("year", "month", "day", "time_of_day" if times_of_day else "hour", "minute")
        return TimeColumns(**dict(zip(parts, given, strict=False)))
    if len(given) == 2:
        return TimeColumns(given[0], given[1]) if times_of_day else TimeColumns(given[0], hour=given[1])

    named = [column for name in _TIME_NAMES if (column := table.find([name])) and column not in times_of_day]
    hinted = [column for column in candidates if _TIME_WORDS & {*words(column)}]
    dated = (column for column in [*named, *hinted, *candidates] if looks_like_times(head[column], column))
    if date := given[0] if given else next(dated, None):
        found = {"date": date}
        if not _holds_days(head[date]):
            return TimeColumns(date)
    elif "year" not in (found := _named_parts(head, candidates, ("year", "month", "day", "doy"))):
        return TimeColumns(named[0]) if named else None
    days = list(found.values())
    for column in times_of_day:
        if plain_name(column) in _PARTS["hour"] or _crossed(frame[days], frame[column]):
            return TimeColumns(**found, time_of_day=column)
    clock = _named_parts(head, [column for column in candidates if column not in days], ("hour", "minute"))
    hours = (column for column in candidates if _HOUR_WORDS & {*words(column)} and column not in days)
    if "hour" not in clock and (hour := next((column for column in hours if _goes_round(table, column, 24)), None)):
        clock["hour"] = hour  # such as `hour_of_day` or `Heure locale`
    if table.groups(days)[1] == len(frame):
        return TimeColumns(**found)
    if "hour" in clock:
        return TimeColumns(**found, **clock)
    seconds = (column for column in candidates if _goes_round(table, column, _SECONDS_IN_A_DAY))
    return TimeColumns(**found, hour=next(seconds, None))


def looks_like_times(fields: pd.Series, name: str) -> bool:
    if pd.api.types.is_datetime64_any_dtype(fields) or isinstance(fields.dtype, pd.PeriodDtype):
        return True
    texts = [as_label(field) for field in fields.head(20).tolist()]
    if fmean(map(is_date, texts)) > 0.5:
        return True
    if _EPOCH_WORDS & {*words(name)} and share_matching(fields, r"1\d{9}(?:\d{3})?(?:\.\d+)?") == 1:
        return True
    if plain_name(name) in ("date", "datum") and share_matching(fields, SPREADSHEET_DAY) == 1:
        return True
    return plain_name(name) in ("month", "yearmonth", "yyyymm") and share_matching(fields, r"\d{4}[01]\d") == 1


def is_another_time(table: Table, column: str) -> bool:
    """Whether a column holds a further time, such as when the row was stored, perhaps spelled like a number."""
    return bool(_EPOCH_WORDS & {*words(column)}) and looks_like_times(table.frame[column], column)


def may_count_periods(table: Table, column: str, stamps: Sequence[str]) -> bool:
    """Whether, beside bare dates, a column runs through the hours or half hours of a day as well as it lists nodes."""
    if len(stamps) == 1 and not _holds_days(table.frame[stamps[0]]):
        return False
    if _goes_round(table, column, _MINUTES_IN_A_DAY):
        return True
    numbers = _whole_numbers(table, column)
    is_count = len(numbers) > 0 and numbers.min() in (0, 1) and np.ptp(numbers) == len(numbers) - 1
    return is_count and any(0 <= len(numbers) - periods <= periods / 24 for periods in PERIODS_IN_A_DAY)


def time_names(table: Table) -> dict[str, str]:
    """Names for a headerless table's columns that run like year, month, day and hour, or like date and hour."""
    columns = table.frame.columns.tolist()
    limits = {"year": (1800, 2199), "month": (1, 12), "day": (1, 31)}
    for start in range(min(len(columns) - 1, 2)):
        names = dict(zip(columns[start:-1], limits, strict=False))
        parts = [(_whole_numbers(table, column), *limits[part]) for column, part in names.items()]
        is_date_in_parts = len(names) == 3 and all(
            len(n) and low <= n.min() <= n.max() <= high for n, low, high in parts
        )
        first = table.frame[columns[start]]
        if is_date_in_parts or (looks_like_times(first, "") and _holds_days(first)):
            names = names if is_date_in_parts else {}
            after = columns[start + (len(names) or 1)]
            return names | ({after: "hour"} if _goes_round(table, after, 24) else {})
    return {}


def share_matching(fields: pd.Series, pattern: str) -> float:
    matches = re.compile(pattern).fullmatch
    return fmean([bool(matches(as_label(field))) for field in fields.array[:50].tolist()])


def _holds_times_of_day(fields: pd.Series) -> bool:
    is_possible = fields.dtype.kind == "O" and any(
        re.search("[:UZ]", str(field)) for field in fields.array[:50].tolist()
    )
    return is_possible and share_matching(fields, TIME_OF_DAY) > 0.5


def _holds_days(fields: pd.Series) -> bool:
    if fields.dtype.kind == "M":
        times = pd.DatetimeIndex(fields.array[:50])
        return times.tz is None and times.is_normalized
    return share_matching(fields, rf"[^:]*(?:{MIDNIGHT})?") == 1 and not share_matching(fields, r"\d{9,}")


def _goes_round(table: Table, column: str, day: int) -> bool:
    """Whether a column goes round the clock in even steps, in a unit of which there are `day` in a day."""
    if share_matching(table.frame[column], rf"\d{{1,5}}{_WHOLE}") < 1:
        return False
    times = _whole_numbers(table, column)
    return len(times) > 3 and times[-1] <= day and bool((np.diff(times) * len(times) == day).all())


def _whole_numbers(table: Table, column: str) -> np.ndarray:
    """A column's distinct fields in order, or none unless they are a few whole numbers."""
    distinct = table.factorized(column)[1]
    if len(distinct) > _MINUTES_IN_A_DAY + 1:
        return np.empty(0, np.int64)
    numbers = [re.fullmatch(rf"([0-9]{{1,8}}){_WHOLE}", as_label(field)) for field in distinct]
    return np.unique(np.array([number[1] for number in numbers if number] if all(numbers) else [], np.int64))


def _named_parts(head: pd.DataFrame, columns: list[str], parts: Sequence[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for part in parts:
        pattern = _PART_SPELLINGS.get(part, r"\d{1,4}") + _WHOLE
        free = (column for column in columns if plain_name(column) in _PARTS[part] and column not in found.values())
        if column := next((column for column in free if share_matching(head[column], pattern) > 0.5), None):
            found[part] = column
    return found


def _crossed(days: pd.DataFrame, times: pd.Series) -> bool:
    """Whether most dates come with most of the times, as a clock's do and a column of sunrises does not."""
    return len(pd.concat([days, times], axis=1).drop_duplicates()) > len(days.drop_duplicates()) * times.nunique() / 2
