"""What each column of a table of readings is for."""

import re
from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.tables import Table, as_label, match_name, plain_name
from stforecast.data.times import TIME_OF_DAY, looks_like_times
from stforecast.errors import InputError, listing

NODE_NAMES = (
    *(thing + suffix for thing in ("node", "station", "sensor", "detector", "site") for suffix in ("id", "")),
    *("stn", "uniqueid", "locationid", "location", "city", "stationname", "name", "id"),
)
LATITUDE_NAMES = ("latitude", "lat")
LONGITUDE_NAMES = ("longitude", "lon", "lng", "long")
_TIME_NAMES = ("timestamp", "datetime", "time", "date", "validtime", "ds", "epoch")
_VARIABLE_NAMES = ("variable", "parameter", "measure", "metric", "element")
_COUNTER = re.compile(r"unnamed\d*|index|idx|id|row|rowid|rownumber|record|recordid|year|month|day|hour|minute|weekday")
_FLAG = re.compile(r"(?:^|[\W_])(?:qc|qn|qa|flags?)(?:$|[\W_\d])|^quality$|quality[\W_]?(?:flag|code)", re.IGNORECASE)
_STATIC = {*LATITUDE_NAMES, *LONGITUDE_NAMES, "elevation", "altitude"}


@dataclass(frozen=True)
class Layout:
    wide: bool  # a column for each node, or else a column for each variable
    time: str
    time_of_day: str | None
    node: str | None
    variable: str | None  # a column that names each row's variable
    measures: list[str]
    skipped: list[str]  # flags, counters and fixed facts


def find_layout(table: Table, settings: DataSettings) -> Layout:
    time, time_of_day = _time_columns(table, settings)
    others = [column for column in table.frame if column not in (time, time_of_day)]
    stamps = table.frame[[column for column in (time, time_of_day) if column]]
    node = None if settings.layout == "wide" else _node_column(table, settings, others, stamps)
    wide = node is None and settings.layout != "long"
    variable = None if wide else table.find(_VARIABLE_NAMES)
    if variable and not _is_text(table.frame[variable]):
        variable = None
    others = [column for column in others if column not in (node, variable)]
    wanted = {match_name(target, others) for target in settings.targets}
    kept = {column: column in wanted or _is_measure(column, wide) for column in others}
    coordinates = {*LATITUDE_NAMES, *LONGITUDE_NAMES}
    skipped = [column for column in others if not kept[column] and (wide or plain_name(column) not in coordinates)]
    return Layout(wide, time, time_of_day, node, variable, [column for column in others if kept[column]], skipped)


def _is_measure(column: str, wide: bool) -> bool:
    # In a wide table a bare QC is a node, such as Quebec, and only A_qc is a flag.
    is_flag = _FLAG.search(column) and not (wide and len(column) == 2)
    return bool(column) and not (is_flag or _COUNTER.fullmatch(plain_name(column)) or plain_name(column) in _STATIC)


def _time_columns(table: Table, settings: DataSettings) -> tuple[str, str | None]:
    frame = table.frame
    # The time is never far from an edge, and a wide table may have thousands of columns.
    candidates = list(dict.fromkeys([*frame.columns[:20], *frame.columns[-20:]]))
    times_of_day = [column for column in candidates if _share_matching(frame[column], TIME_OF_DAY) > 0.5]
    if settings.time:
        time = table.require(settings.time, "data.time")
    else:
        named = [column for name in _TIME_NAMES if (column := table.find([name])) and column not in times_of_day]
        dated = next((column for column in [*named, *candidates] if looks_like_times(frame[column])), None)
        if dated is None and not named:
            raise InputError(
                f"{table.name}: none of the columns {listing(frame)} holds dates. "
                "Add a column of times, or name it with --set data.time=NAME."
            )
        time = named[0] if dated is None else dated
    if looks_like_times(pd.Series([time])):
        raise InputError(f"{table.name}: the table starts with {time!r}. Add a header row that names every column.")
    date_only = _share_matching(frame[time], r"[^:]*") == 1
    return time, times_of_day[0] if times_of_day and date_only else None


def _node_column(table: Table, settings: DataSettings, others: list[str], stamps: pd.DataFrame) -> str | None:
    if settings.node:
        return table.require(settings.node, "data.node")
    frame = table.frame
    named = [column for name in NODE_NAMES if (column := table.find([name])) in others]
    distinct_stamps = stamps.iloc[:, 0].nunique() if stamps.shape[1] == 1 else len(stamps.drop_duplicates())
    stamps_repeat = distinct_stamps <= 0.75 * len(frame)
    for column in named:  # an id that differs on every row counts rows, not nodes
        if frame[column].nunique() <= max(len(frame) / 2, 1) and (
            stamps_repeat or plain_name(column) != "id" or frame[column].nunique() == 1 or _is_text(frame[column])
        ):
            return column
    if not stamps_repeat:
        return None
    text = [column for column in others if _is_text(frame[column]) and plain_name(column) not in _VARIABLE_NAMES]
    return max(text or named, key=lambda column: frame[column].nunique(), default=None)


def _is_text(cells: pd.Series) -> bool:
    return _share_matching(cells, r"[-+−\d., eE]*|(?i:n/?a|nan|null)") < 0.5


def _share_matching(cells: pd.Series, pattern: str) -> float:
    return fmean(bool(re.fullmatch(pattern, as_label(cell))) for cell in cells.iloc[:50].tolist())
