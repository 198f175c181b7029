"""Columns of text, numbers or dates as time stamps."""

import logging
import warnings
from contextlib import suppress
from datetime import timezone
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from stforecast.data.tables import Table
from stforecast.errors import InputError

log = logging.getLogger(__name__)

TIME_OF_DAY = r"\d{1,2}:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?"
_YEAR_LAST = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4})\b,?(.*)$"
_SHORT_YEAR = r"^(\d\d?[./-]\d\d?[./-]|\d\d?[- ][A-Za-z]{3}[- ])(\d\d)\b"
_TIME_AND_OFFSET = (
    r"^(.*(?:\d:\d\d|T\d{2,6})(?:\.\d+)?(?: ?[AaPp][Mm])?) ?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?)(?: \(.*\))?$"
)
MIDNIGHT = r"[ T]0?0:00(?::00(?:\.0+)?)?"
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
    dated = (
        cells.head(20)
        .astype("str")
        .str.contains(
            r"\d+[./-]\d+[./-]\d+|[A-Za-z]{3}.* \d{4}|^\d\d?-[A-Za-z]{3}-\d\d|^\d{8}T\d\d|^(?:19|20)\d{6,12}$"
        )
    )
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
            dates = text.str.replace(f"{MIDNIGHT}$", "", regex=True)
            text = dates + " " + table.frame[time_of_day].astype("str").fillna("?")
        codes, spellings = pd.factorize(text)
        distinct, dayfirst = _parse(spellings, dayfirst, f"{table.name}, column {column!r}")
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
    if spellings.str.fullmatch(r"\d+(?:\.\d+)?").mean() > 0.5:
        return Stamps(_from_digits(spellings.str.removesuffix(".0")), None)
    if spellings[:50].str.match(_SHORT_YEAR).any():
        spellings = spellings.str.replace(_SHORT_YEAR, lambda date: date[1] + _full_year(date[2]), regex=True)
    if not spellings[:50].str.match(_YEAR_LAST).any():
        return Stamps(_from_text(spellings, place), None)

    first, second, year, rest = (column for _, column in spellings.str.extract(_YEAR_LAST).items())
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


def _full_year(digits: str) -> str:
    return ("20" if digits < "69" else "19") + digits


def _from_digits(spellings: pd.Index) -> pd.DatetimeIndex:
    """Stamps like 2024033108, or time since 1970. Any other number is no time."""
    digits = int(np.median(spellings.str.replace(r"\..*", "", regex=True).str.len()))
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
    """Offsets are taken off first: pandas refuses mixed ones, and reads GMT+0100 with its sign reversed."""
    has_offset = spellings.str.match(_TIME_AND_OFFSET)
    if not has_offset.any():
        return _wall_times(spellings, place)
    text, sign, hours, minutes = (column for _, column in spellings.str.extract(_TIME_AND_OFFSET).items())
    wall = _wall_times(pd.Index(text.where(has_offset, spellings.to_numpy())), place)
    if (lacking := wall.notna() & ~has_offset).any():
        raise InputError(
            f"{place}: {spellings[has_offset][0]!r} has a UTC offset and {spellings[lacking][0]!r} has none. "
            "Give all of the times one, or none."
        )
    east = 60 * pd.to_numeric(hours).fillna(0) + pd.to_numeric(minutes).fillna(0)
    offsets = pd.to_timedelta(np.where(east < 24 * 60, np.where(sign == "-", -east, east), np.nan), unit="min")
    times = (wall - offsets).tz_localize("UTC")
    distinct = offsets[times.notna()].unique()
    return times.tz_convert(timezone(distinct[0].to_pytimedelta())) if len(distinct) == 1 else times


def _wall_times(spellings: pd.Index, place: str) -> pd.DatetimeIndex:
    # Without a year, pandas would fill in today's; and it reads a bare number as a year.
    spellings = spellings.where(spellings.str.contains(r"\d{4}") & ~spellings.str.fullmatch(r"\d*[.,]?\d*"))
    with suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(spellings, format="ISO8601", errors="coerce")
        if times.hasnans:
            times = times.where(
                times.notna(), pd.to_datetime(spellings.where(times.isna()), format="mixed", errors="coerce")
            )
        if isinstance(times, pd.DatetimeIndex) and times.tz is None:
            return times
    raise InputError(
        f"{place}: the zone in times like {spellings[0]!r} is not understood. End them like {_EXAMPLE}+01:00."
    )


def _is_regular(times: pd.DatetimeIndex) -> bool:
    gaps = np.diff(np.unique(times.dropna().asi8))
    return bool(len(gaps) and np.median(gaps) * len(gaps) > 0.5 * gaps.sum())
