"""Columns of text, numbers or dates as time stamps."""

import logging
import re
import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from stforecast.data.tables import Table
from stforecast.errors import InputError

log = logging.getLogger(__name__)

TIME_OF_DAY = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
_YEAR_LAST = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}|\d\d)\b,?(.*)$"
_OFFSET = r":\d\d(?:\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
_COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_EPOCH_UNITS = {9: "s", 10: "s", 12: "ms", 13: "ms", 16: "us", 19: "ns"}
_EXAMPLE = "2024-03-31 08:05"


class Stamps(NamedTuple):
    times: pd.DatetimeIndex
    dayfirst: bool | None  # the order that was used, where dates had one


def looks_like_times(cells: pd.Series) -> bool:
    if pd.api.types.is_datetime64_any_dtype(cells):
        return True
    if pd.api.types.is_numeric_dtype(cells):
        return False
    dated = cells.head(20).astype("str").str.contains(r"\d+[./-]\d+[./-]\d+|[A-Za-z]{3}.* \d{4}|^(?:19|20)\d{6,12}$")
    return bool(dated.mean() > 0.5)


def read_stamps(table: Table, column: str, time_of_day: str | None, dayfirst: bool | None) -> Stamps:
    """`time_of_day` names a second column, where the first holds only the date."""
    cells = table.frame[column]
    if pd.api.types.is_datetime64_any_dtype(cells) and not time_of_day:
        times, dayfirst = pd.DatetimeIndex(cells), None
        if times.tz is not None:  # one spelling for zones from any library
            times = times.tz_convert(pa.array(times[:1]).type.tz)
    else:
        text = cells.astype("str").fillna("")
        if time_of_day:
            text = text + " " + table.frame[time_of_day].astype("str").fillna("?")
        codes, spellings = pd.factorize(text)
        distinct, dayfirst = _parse(
            spellings.str.replace(r"^(\d+)\.0$", r"\1", regex=True), dayfirst, f"{table.name}, column {column!r}"
        )
        times = distinct[codes]
    if times.hasnans:
        row = int(times.isna().argmax())
        cell = " ".join(table.cell(row, name) for name in (column, time_of_day) if name)
        raise table.fault(
            row, column, f"{cell} is not a date and time. Write it like {_EXAMPLE}, or delete a row of units or totals."
        )
    return Stamps(times.as_unit("us"), dayfirst)


def in_zone(table: Table, column: str, times: pd.DatetimeIndex, nodes: np.ndarray, zone: str) -> pd.DatetimeIndex:
    """Convert zoned stamps to the zone, and take naive ones as its wall clock."""
    if times.tz is not None:
        return times.tz_convert(zone)
    # Of an hour that the clocks repeat, a node's earlier row is summer time.
    pairs = pd.DataFrame({"time": times, "node": nodes})
    is_summer = ~pairs.duplicated(keep="first" if times[0] <= times[-1] else "last").to_numpy()
    zoned = times.tz_localize(zone, ambiguous=is_summer, nonexistent="NaT")
    if zoned.hasnans:
        row = int(zoned.isna().argmax())
        raise table.fault(row, column, f"the clocks of {zone} skipped {times[row]}. Check data.timezone.")
    return zoned


def parse_time(flag: str, when: object, zone: str | None) -> pd.Timestamp:
    """A time that the user typed. Without an offset it is on the data's own clock."""
    stamp = pd.to_datetime(when, format="ISO8601", errors="coerce")
    if not isinstance(stamp, pd.Timestamp):
        raise InputError(f"{flag} {when}: not an ISO 8601 time. Write it like 2024-03-31T08:05.")
    if stamp.tz is None:
        stamp = stamp.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if stamp is pd.NaT:
            raise InputError(f"{flag} {when}: the clocks of {zone} skip or repeat this time. Add its UTC offset.")
    elif zone is None:
        raise InputError(f"{flag} {when}: the data's times have no zone. Leave the offset out.")
    return stamp


def _parse(spellings: pd.Index, dayfirst: bool | None, place: str) -> Stamps:
    if spellings.str.fullmatch(r"\d+").mean() > 0.5:
        return Stamps(_from_digits(spellings), None)
    parts = (
        spellings.str.extract(_YEAR_LAST) if spellings[:50].str.match(_YEAR_LAST.replace("(.*)$", "")).any() else None
    )
    if parts is None:
        return Stamps(_from_text(spellings, place), None)

    first, second, year, rest = (parts[index] for index in range(4))
    year = year.where(year.str.len() == 4, np.where(year < "69", "20", "19") + year)
    readings = {}
    for order, day, month in ((True, first, second), (False, second, first)):
        iso = (year + "-" + month + "-" + day + rest).where(month.astype(float) <= 12, "")
        readings[order] = _from_text(pd.Index(iso.where(first.notna(), spellings.to_numpy())), place)
    if readings[True].equals(readings[False]):
        return Stamps(readings[True], dayfirst)
    unread = {order: times.isna().sum() for order, times in readings.items()}
    if unread[True] != unread[False]:
        dayfirst = bool(unread[True] < unread[False])
    elif dayfirst is None:
        if _is_regular(readings[True]) == _is_regular(readings[False]):
            raise InputError(
                f"{place}: no row shows whether {spellings[0]!r} has the day or the month first. "
                "Add --set data.dayfirst=true or --set data.dayfirst=false."
            )
        dayfirst = _is_regular(readings[True])
    log.info("%s: dates are read %s first.", place, "day" if dayfirst else "month")
    return Stamps(readings[dayfirst], dayfirst)


def _from_digits(spellings: pd.Index) -> pd.DatetimeIndex:
    """Stamps like 2024033108, or time since 1970. Any other number is no time."""
    digits = int(np.median(spellings.str.len()))
    if digits in _COMPACT:
        times = pd.to_datetime(spellings, format=_COMPACT[digits], errors="coerce")
        if ((times.year >= 1800) & (times.year < 2200)).mean() > 0.9:
            return times
    if digits not in _EPOCH_UNITS:
        return pd.DatetimeIndex([pd.NaT] * len(spellings))
    return pd.to_datetime(
        pd.to_numeric(spellings, errors="coerce"), unit=_EPOCH_UNITS[digits], utc=True, errors="coerce"
    )


def _from_text(spellings: pd.Index, place: str) -> pd.DatetimeIndex:
    # Without a year, pandas would fill in today's; and it reads a bare number as a year.
    spellings = spellings.where(spellings.str.contains(r"\d{4}") & ~spellings.str.fullmatch(r"[\d]*[.,]?\d*"))
    times = pd.to_datetime(spellings, format="ISO8601", errors="coerce", utc=True)
    if times.hasnans:
        with warnings.catch_warnings(action="ignore"):
            others = pd.to_datetime(spellings.where(times.isna()), format="mixed", errors="coerce", utc=True)
        times = times.where(times.notna(), others)
    read = spellings[times.notna()]
    has_offset = read.str.contains(_OFFSET.replace("(Z", "(?:Z"))
    if not has_offset.any():
        return times.tz_localize(None)
    if not has_offset.all():
        raise InputError(
            f"{place}: {read[has_offset][0]!r} has a UTC offset and {read[~has_offset][0]!r} has none. "
            "Give all of the times one, or none."
        )
    offsets = {re.sub(r"Z|UTC|GMT", "+00:00", offset) for offset in read.str.extract(_OFFSET, expand=False).unique()}
    if len(offsets) > 1:
        return times
    return times.tz_convert(pd.Timestamp(f"2000-01-01T00:00{offsets.pop()}").tz)


def _is_regular(times: pd.DatetimeIndex) -> bool:
    gaps = np.diff(np.unique(times.dropna().asi8))
    return bool(len(gaps) and np.median(gaps) * len(gaps) > 0.5 * gaps.sum())
