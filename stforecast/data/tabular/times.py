"""Columns of text, numbers or dates as time stamps."""

import re
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from stforecast.data.tabular.headers import SHORT_MONTH
from stforecast.data.tabular.tables import Table
from stforecast.data.tabular.time_columns import TimeColumns
from stforecast.data.tabular.time_parts import SPREADSHEET_ORIGIN, joined_spellings
from stforecast.data.zones import zone_with
from stforecast.errors import InputError, question

_YEAR_LAST = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4})\b,?(.*)$"
_SHORT_YEAR = r"^(\d\d?[./-]\d\d?[./-]|\d\d?[- ][A-Za-z]{3}[- ])(\d\d)\b"
_TIME_AND_OFFSET = (
    r"^(.*(?:\d:\d\d|T\d{2,6})(?:\.\d+)?(?: ?[AaPp][Mm])?) ?"
    r"(?:Z|UTC|GMT|(?:UTC|GMT)? ?([+-])(\d\d?):?(\d\d)?)(?: \(.*\))?$"
)
_RESPELLINGS = {
    r" [-–] \d+[./-]\d+[./-]\d+.*$": "",  # a span is stamped with its start
    r"(\d{4} \d\d?)[.h](\d\d)$": r"\1:\2",
    r"(\d{4} \d\d?)\.(\d\d)\.(\d\d)$": r"\1:\2:\3",
    r"(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일] ?": r"\1-\2-\3 ",
    r"[時时시] ?(\d\d)[分분]$": r":\1",
    r"[時时시]$": ":00",
    r"([+-]\d{4}) [A-Z]{3,4}$": r"\1",
    r"^(\d{4})M(\d\d)$": r"\1-\2",
    r"^(\d\d?)/(\d{4})$": r"\2-\1",
}
_HOURS_EAST = {
    **{"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "JST": 9, "AEST": 10},
    **{"AEDT": 11, "EDT": -4, "EST": -5, "CDT": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "BST": 1, "CST": -6},
}
_NEEDS_PARTNER = {"BST": "GMT", "CST": "CDT"}  # or it may be Bangladesh's or China's
_WEEK = r"^\d{4}-?W\d\d$"
_END_OF_DAY = r"(?<=[ T])24(?=:00(?::00)?$)"
_COMPACT = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SPREADSHEET_DAYS = (25_569, 73_051)  # 1970 to 2100
_EPOCH_UNITS = {9: "s", 10: "s", 12: "ms", 13: "ms", 16: "us", 19: "ns"}
_EXAMPLE = "2024-03-31 08:05"


class Stamps(NamedTuple):
    times: pd.DatetimeIndex
    dayfirst: bool | None  # the order that was used, where dates had one


def read_stamps(table: Table, columns: TimeColumns, dayfirst: bool | None) -> Stamps:
    column, *others = columns.names
    if pd.api.types.is_datetime64_any_dtype(table.frame[column]) and not others:
        times, dayfirst = pd.DatetimeIndex(table.frame[column]).as_unit("us"), None
        if times.tz is not None:  # one spelling for zones from any library
            times = times.tz_convert(pa.array(times[:1]).type.tz)
    else:
        codes, spellings = joined_spellings(table, columns)
        distinct, dayfirst = _parse(spellings, dayfirst, f"{table.name}, column {column!r}")
        times = distinct.as_unit("us")[codes]
    if times.hasnans:
        row = int(times.isna().argmax())
        field = " ".join(table.quoted(row, name) for name in columns.names)
        mend = "or delete the row. If it counts steps, delete the column and set data.start and data.step"
        raise table.fault(row, column, f"{field} is not a date and time. Write it like {_EXAMPLE}, {mend}.")
    return Stamps(times, dayfirst)


def in_zone(
    table: Table, column: str, times: pd.DatetimeIndex, series: list[np.ndarray], zone: str
) -> pd.DatetimeIndex:
    """The times in the zone, of which naive ones are its wall clock. `series` are the rows' other keys."""
    if times.tz is not None:
        return times.tz_convert(zone)
    # Of an hour that the clocks repeat, a node's earlier row is summer time.
    unclear = np.flatnonzero(times.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").isna())
    keys = pd.DataFrame(dict(enumerate(key[unclear] for key in [times, *series])))
    is_summer = np.ones(len(times), bool)
    is_summer[unclear] = ~keys.duplicated(keep="first" if times[0] <= times[-1] else "last").to_numpy()
    zoned = times.tz_localize(zone, ambiguous=is_summer, nonexistent="NaT")
    if zoned.hasnans:
        row = int(zoned.isna().argmax())
        raise table.fault(row, column, f"the clocks of {zone} skipped {times[row]}. Check data.timezone.")
    return zoned


def _parse(spellings: pd.Index, dayfirst: bool | None, place: str) -> Stamps:
    if spellings.str.fullmatch(r"\d+(?:\.\d+)?").mean() > 0.5:
        return Stamps(_from_digits(spellings), None)
    for pattern, usual in _RESPELLINGS.items():
        if any(re.search(pattern, spelling) for spelling in spellings[:50]):
            spellings = spellings.str.replace(pattern, usual, regex=True)
    if spellings[:50].str.match(_WEEK).any():  # stamped with its Monday
        return Stamps(pd.to_datetime(spellings.str.replace("-", "") + "1", format="%GW%V%u", errors="coerce"), None)
    if spellings[:50].str.contains(r"[\dM] [A-Z]{3,4}$").any():
        spellings = _with_offsets_for_names(spellings)
    if spellings[:50].str.match(SHORT_MONTH).any():
        spellings = _first_days_of_months(spellings, place)
    if spellings[:50].str.match(_SHORT_YEAR).any():
        spellings = _with_full_years(spellings)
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
            choices = {"The day": {"data.dayfirst": "true"}, "The month": {"data.dayfirst": "false"}}
            raise question(f"{place}: no row shows whether {spellings[0]!r} has the day or the month first.", choices)
        dayfirst = _is_regular(readings[True])
    return Stamps(readings[dayfirst], dayfirst)


def _with_offsets_for_names(spellings: pd.Index) -> pd.Index:
    names = {*spellings.str.rpartition(" ").get_level_values(2)}
    for name in names & _HOURS_EAST.keys():
        if _NEEDS_PARTNER.get(name, name) in names:
            spellings = spellings.str.replace(f" {name}$", f" {_HOURS_EAST[name]:+03}:00", regex=True)
    return spellings


def _first_days_of_months(spellings: pd.Index, place: str) -> pd.Index:
    """The first days of months like `Jan-10`. Where `Jan-11` follows it, it is a day without a year, and refused."""
    months, numbers = (column for _, column in spellings.str.extract(SHORT_MONTH).items())
    if (months != months.shift()).mean() < 0.5 or months.nunique() == 1:
        raise InputError(f"{place}: dates like {spellings[0]!r} have no year. Write them like {_EXAMPLE}.")
    return pd.Index(("1-" + months + "-" + numbers).where(months.notna(), spellings.to_numpy()))


def _with_full_years(spellings: pd.Index) -> pd.Index:
    """The dates with years of four digits. Those from 50 on are of the 1900s, as are those that lead up to them."""
    years, earliest = {*spellings.str.extract(_SHORT_YEAR)[1].dropna().astype(int)}, 50
    while {earliest, earliest - 1} <= years:
        earliest -= 1
    return spellings.str.replace(
        _SHORT_YEAR, lambda date: date[1] + ("20" if int(date[2]) < earliest else "19") + date[2], regex=True
    )


def _from_digits(spellings: pd.Index) -> pd.DatetimeIndex:
    """The times in numbers like 2024033108, seconds since 1970 or a spreadsheet's days since 1900; else NaT."""
    digits = int(np.median(spellings.str.replace(r"\..*", "", regex=True).str.len()))
    if digits in _COMPACT:
        ends_day = spellings.str.fullmatch(r"\d{8}24(?:00){0,2}")
        compact = spellings.where(~ends_day, spellings.str[:8] + "0" * (digits - 8))
        times = pd.to_datetime(compact, format=_COMPACT[digits], errors="coerce") + pd.to_timedelta(1 * ends_day, "D")
        if ((times.year >= 1800) & (times.year < 2200)).mean() > 0.9:
            return times
    if digits == 5:
        days = pd.Series(pd.to_numeric(spellings, errors="coerce"))
        return pd.DatetimeIndex(
            pd.to_datetime(days.where(days.between(*_SPREADSHEET_DAYS)), unit="D", origin=SPREADSHEET_ORIGIN)
        ).round("s")
    if digits not in _EPOCH_UNITS:
        return pd.DatetimeIndex([pd.NaT] * len(spellings))
    return pd.to_datetime(
        pd.to_numeric(spellings, errors="coerce"), unit=_EPOCH_UNITS[digits], utc=True, errors="coerce"
    )


def _from_text(spellings: pd.Index, place: str) -> pd.DatetimeIndex:
    """The times in text. Offsets are taken off first: pandas refuses mixed ones, and reverses GMT+0100's sign."""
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
    read = times.notna()
    return times.tz_convert(zone_with(offsets[read].as_unit("us"), times[read].as_unit("us"))) if read.any() else times


def _wall_times(spellings: pd.Index, place: str) -> pd.DatetimeIndex:
    # Without a year, pandas would fill in today's; and it reads a bare number as a year.
    spellings = spellings.where(spellings.str.contains(r"\d{4}") & ~spellings.str.fullmatch(r"\d*[.,]?\d*"))
    if (ends_day := spellings.str.contains(r"[ T]24:00(?::00)?$", na=False)).any():
        midnights = _wall_times(spellings.str.replace(_END_OF_DAY, "00", regex=True), place)
        return midnights + pd.to_timedelta(1 * ends_day, "D")
    with suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
        times = pd.to_datetime(spellings, format="ISO8601", errors="coerce")
        if times.hasnans:
            rest = spellings.where(times.isna())
            times = times.where(times.notna(), pd.to_datetime(rest, format="mixed", errors="coerce"))
        if isinstance(times, pd.DatetimeIndex) and times.tz is None:
            return times
    raise InputError(
        f"{place}: the zone in times like {spellings[0]!r} is not understood. End them like {_EXAMPLE}+01:00."
    )


def _is_regular(times: pd.DatetimeIndex) -> bool:
    gaps = np.diff(np.unique(times.dropna().asi8))
    return bool(len(gaps) and np.median(gaps) * len(gaps) > 0.5 * gaps.sum())
