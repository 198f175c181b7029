"""Compare names and ids as people spell them."""

import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from unicodedata import normalize

import numpy as np
import pandas as pd

from stforecast.errors import InputError, listing, suggestion

log = logging.getLogger(__name__)


def _spellings(*names: str) -> tuple[str, ...]:
    """The plain names of a coordinate: these, and then the likes of `site_latitude` and `lat_deg`."""
    owners = ("", "site", "station", "sensor", "geo", "decimal", "coord", "utm", "pos")
    forms = ("", "deg", "degrees", "decimaldegrees", "dd", "m", "wgs84", "wgs84dd", "coord", "coordinate")
    return tuple(owner + name + form for owner in owners for form in forms for name in names)


LATITUDE_NAMES = _spellings("latitude", "lat", "latitud", "breite")
LONGITUDE_NAMES = _spellings("longitude", "lon", "lng", "long", "longitud", "laenge")
X_NAMES, Y_NAMES = _spellings("x", "easting"), _spellings("y", "northing")
HEIGHT_NAMES = _spellings("elevation", "altitude", "elev", "alti")
FACT_NAMES = {*LATITUDE_NAMES, *LONGITUDE_NAMES, *HEIGHT_NAMES}
ID_NAME = re.compile(r"[\W_](?i:id|code)$|[a-z]I[dD]$|^(?i:identif)")
NODE_NAMES = (
    *(thing + suffix for thing in ("node", "station", "sensor", "detector", "site") for suffix in ("id", "")),
    *("stn", "uniqueid", "locationid", "location", "city", "stationname", "name", "id"),
)
_NODE_WORDS = {
    *("node", "station", "stations", "sta", "stn", "stid", "staid", "sensor", "detector", "site", "gauge", "wmo"),
    *("icao", "poste", "estacion", "stazione", "capteur", "messstelle"),
}
_ID_WORDS = {"id", "no", "nr", "num", "number", "numer", "numero", "nummer", "code", "name", "key"}

_MOST_CHOICES = 200  # of variables, since the next step is to pick one

_PADDING = " \t\r\n\0"
# Spaces that look like the plain one, and marks that do not show.
_LOOK_ALIKES = str.maketrans("\u00a0\u2009\u202f\u3000", "    ", "\u200b\ufeff")

_COUNTER = re.compile(
    r"unnamed\d*|index|idx|id|row|rowid|rownumber|record|recordid|year|month|day|hour|minute|weekday|time"
)
_FLAG = re.compile(
    r"(?:^|[\W_])(?:qc|qn|qa|flags?|version|attributes)(?:$|[\W_\d])|^quality$|^qualit(?:ae|ä)t|quality[\W_]?(?:flag|code|level)"
    r"|^# \w+ \w|^(?:%|pct|percent)[\W_]?observed$",
    re.IGNORECASE,
)
_MEASURE = re.compile(
    r"temp(?:erat\w*)?|humid\w*|pressure|precip\w*|rain(?:fall)?|wind(?:speed|dir\w*|gust)?|dew(?:point)?|speed|flow"
    r"|volume|occupancy|(?:t|d|rh|ws)\d+m|t(?:min|max|avg|mean)|rh|rhum|prcp|pres|m?slp|dwpt|wspd|wdir|pm\d+|[ncs]o2|o3"
    r"|ozone?|(?:di|mon)?oxides?|\w+temperatuu?r|\w*feuchte?|\w*feuchtigkeit|luftdruck|niederschlag\w*|neerslag|humedad"
    r"|presion|pression|umidade?|umidita|\w*(?:温度|气温|気温|湿度|气压|気圧|降水|风速|風速)\w*"
)


def measures_in(names: Iterable[str]) -> set[str]:
    """The words in these names that say what was measured, like `temp` and `pm10`."""
    found = (word for name in names for word in words(name) if _MEASURE.fullmatch(word))
    return {re.sub(r"^(temp|humid|precip|rain).*", r"\1", word) for word in found}


def plain_name(name: str) -> str:
    """A name's words run together: `stationid` for `Station ID`, and `time` for `time (UTC)`."""
    return "".join(words(name))


@lru_cache(maxsize=1 << 16)
def words(name: str) -> tuple[str, ...]:
    """A name's words in lower case, without accents or unit: `wind`, `dir` and `10m` for `windDir_10m (°)`."""
    bare = unicodedata.normalize("NFKD", re.sub(r"[(（].*[)）]|\[.*\]", "", name[:1000]))
    bare = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub("[\u0300-\u036f]", "", bare))
    return tuple(re.findall(r"[^\W_]+", bare.casefold()))


@lru_cache(maxsize=1 << 16)
def is_flag(name: str) -> bool:
    """Whether a column tells of the readings' quality, and is not one itself."""
    return bool(_FLAG.search(name))


@lru_cache(maxsize=1 << 16)
def is_counter(name: str) -> bool:
    """Whether a column numbers the rows, or repeats a part of their time."""
    return bool(_COUNTER.fullmatch(plain_name(name)))


def names_a_node(column: str) -> bool:
    """Whether a column is called like `Station ID` or `numer_sta`, or ends like `station number`."""
    parts = words(column)
    if len(parts) > 2 and parts[-2] in _NODE_WORDS and parts[-1] in _ID_WORDS:
        return True
    return bool({*parts} & _NODE_WORDS) and {*parts} <= _NODE_WORDS | _ID_WORDS


def lists_nodes(axis: str) -> bool:
    """Whether a dimension, or a level of a header, is called like `station` or `stations`."""
    return plain_name(axis).removesuffix("s") in NODE_NAMES


def same_unit(one: str, other: str) -> bool:
    """Whether two units differ only in spelling: `km/h` is `KM/H`, and the micro sign is a Greek mu."""
    return normalize("NFKC", one).casefold() == normalize("NFKC", other).casefold()


@lru_cache(maxsize=1 << 16)
def split_unit(header: str) -> tuple[str, str | None]:
    """The variable and the unit in a name such as `speed (km/h)` or `speed [km/h]`."""
    if not (match := re.search(r"(?<=.)[(\[（]([^()\[\]（）]+)[)\]）]$", header)):
        return header, None
    name = header[: match.start()].rstrip(" ")
    if ": " in match[1] and ", " in name:  # a logger's `Temp, °C (S/N: 123)`
        return name, name.rpartition(", ")[2]
    return name, match[1]


def match_name(name: str, names: Sequence[str]) -> str | None:
    """The one of `names` that is this name, or else that is so in another letter case, or None."""
    return name if name in names else next((other for other in names if other.casefold() == name.casefold()), None)


def require_names(
    source: str, setting: str, names: Iterable[str], among: Iterable[str], strict: bool = True
) -> tuple[str, ...]:
    """The names as the data spells them. One that it lacks is refused or, if not `strict`, dropped."""
    known, found = list(among), []
    for name in names:
        if match := match_name(name, known) or match_name(split_unit(name)[0], known):
            found.append(match)
        elif strict:
            hint = suggestion(name, known, _MOST_CHOICES)
            raise InputError(f"{source}: {setting} names {name!r}, which it does not have. {hint}")
    return tuple(dict.fromkeys(found))


def named_columns(names: Iterable[str], columns: Sequence[str]) -> set[str]:
    """The columns that go by these names, with or without their units."""
    if not (wanted := {name.casefold() for name in names}):
        return set()
    return {column for column in columns if wanted & {column.casefold(), split_unit(column)[0].casefold()}}


def match_ids(ids: Iterable[str], nodes: Sequence[str], as_numbers: bool = False) -> np.ndarray:
    """Each id's position among the nodes, or -1.

    Another letter case matches only where nothing else could be meant. So do `7`, `007` and `7.0`, if `as_numbers`.
    """
    codes, distinct = pd.factorize(pd.Index(ids, dtype="str"))
    known = pd.Index(nodes, dtype="str")
    positions = known.get_indexer(distinct)

    def folded(names: pd.Index) -> pd.Index:
        names = names.str.casefold()
        return names.str.replace(r"^0*(\d+)(?:\.0)?$", r"\1", regex=True) if as_numbers else names

    if (positions < 0).any():
        spare = known.difference(distinct)
        spare = spare[~folded(spare).duplicated(keep=False)]
        by_folded = dict(zip(folded(spare), known.get_indexer(spare), strict=True))
        positions[positions < 0] = [by_folded.get(name, -1) for name in folded(distinct[positions < 0])]
    return positions[codes]


def report_respelled(source: str, ids: Sequence[str], positions: np.ndarray, nodes: Sequence[str]) -> None:
    """Log which ids `match_ids` took for nodes that are spelled otherwise."""
    pairs = dict(zip(ids, positions.tolist(), strict=True))
    if respelled := {name: nodes[at] for name, at in pairs.items() if at >= 0 and name != nodes[at]}:
        log.warning("%s: took %s for %s.", source, listing(respelled, 3), listing(respelled.values(), 3))


def as_label(value: object) -> str:
    if type(value) is str and value.isascii():
        return value.strip(_PADDING)
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, float):  # pandas turns whole ids into floats beside a gap
        return "" if value != value else str(int(value) if value.is_integer() else value)
    if pd.isna(value):
        return ""
    return unicodedata.normalize("NFC", str(value)).translate(_LOOK_ALIKES).strip(_PADDING)
