"""What each column of a table of readings is for."""

import re
from dataclasses import dataclass
from statistics import fmean

import pandas as pd

from stforecast.config.settings import DataSettings
from stforecast.data.tables import Table, as_label, match_name, plain_name
from stforecast.data.times import MIDNIGHT, TIME_OF_DAY, looks_like_times
from stforecast.errors import InputError, listing

NODE_NAMES = (
    *(thing + suffix for thing in ("node", "station", "sensor", "detector", "site") for suffix in ("id", "")),
    *("stn", "uniqueid", "locationid", "location", "city", "stationname", "name", "id"),
)
LATITUDE_NAMES = ("latitude", "lat")
LONGITUDE_NAMES = ("longitude", "lon", "lng", "long")
_TIME_NAMES = ("timestamp", "datetime", "time", "date", "validtime", "ds", "epoch")
_HOUR_NAMES = ("time", "hour", "timeofday")
_ID_NAME = re.compile(r"[\W_](?i:id)$|[a-z]I[dD]$")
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
    is_id = _ID_NAME.search(column) and not wide
    return not (is_flag or is_id or is_counter(column) or plain_name(column) in _STATIC)


def is_counter(column: str) -> bool:
    return not column or bool(_COUNTER.fullmatch(plain_name(column)))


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
    if _share_matching(frame[time], rf"[^:]*(?:{MIDNIGHT})?") < 1:
        return time, None
    hours = (column for column in times_of_day if plain_name(column) in _HOUR_NAMES or _crossed(frame[[time, column]]))
    return time, next(hours, None)


def _crossed(pair: pd.DataFrame) -> bool:
    """Whether most dates come with most of the times, as a clock's do and a column of sunrises does not."""
    return len(pair.drop_duplicates()) > pair.nunique().prod() / 2


def _node_column(table: Table, settings: DataSettings, others: list[str], stamps: pd.DataFrame) -> str | None:
    if settings.node:
        return table.require(settings.node, "data.node")
    frame = table.frame
    named = [column for name in NODE_NAMES if (column := table.find([name])) in others]
    distinct_stamps = stamps.iloc[:, 0].nunique() if stamps.shape[1] == 1 else len(stamps.drop_duplicates())
    if distinct_stamps > 0.75 * len(frame):
        # An id that differs on nearly every row counts rows, not nodes.
        return next((column for column in named if frame[column].nunique() <= max(len(frame) / 2, 1)), None)

    variable = table.find(_VARIABLE_NAMES)
    labels = [column for column in others if _ID_NAME.search(column) or _is_text(frame[column])]
    candidates = [column for column in dict.fromkeys([*named, *labels]) if column != variable]
    if len(candidates) < 2:
        return next(iter(candidates), None)
    # Of `city` and `id`, the node is the first that tells a time's rows apart.
    keys = [*stamps, variable] if variable else list(stamps)
    repeats = {column: frame.duplicated([*keys, column]).mean() for column in candidates}
    usable = [column for column in candidates if frame[column].nunique() < len(frame)] or candidates
    return min(usable, key=lambda column: round(repeats[column], 2))


def _is_text(cells: pd.Series) -> bool:
    return _share_matching(cells, rf"[-+−\d., eE]*|(?i:n/?a|nan|null)|{TIME_OF_DAY}") < 0.5


def _share_matching(cells: pd.Series, pattern: str) -> float:
    return fmean(bool(re.fullmatch(pattern, as_label(cell))) for cell in cells.iloc[:50].tolist())
