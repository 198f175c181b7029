"""The data sets that DATA can name: the built-in `sample:NAME`, and `public:NAME`, which is fetched on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stforecast.config.settings import DEFAULT_SAMPLE, PUBLIC_PREFIX, SAMPLE_PREFIX
from stforecast.data.named.downloads import fetch
from stforecast.data.named.freeway import simulate_freeway
from stforecast.errors import InputError, suggestion

_PEMSD7_DAYS = 34
_PEMSD7_STATIONS = "PeMSD7_M_Station_Info.csv"
_CITY_VARIABLES = ("humidity", "pressure", "temperature", "wind_direction", "wind_speed")


@dataclass(frozen=True)
class NamedSet:
    about: str
    parts: dict[str, Callable[[], Any]]  # the readings, and perhaps the nodes and edges: DataFrames or paths

    def part(self, part: str) -> Any:
        if part not in self.parts:
            raise InputError(f"This data set has no {part} table. Name a file instead.")
        return self.parts[part]()


def _los_loop() -> pd.DataFrame:
    speeds = pd.read_csv(fetch("los-loop", "los_speed.csv"))
    return _long(speeds.to_numpy(), pd.date_range("2012-03-01", periods=len(speeds), freq="5min"), speeds.columns)


def _los_loop_edges() -> pd.DataFrame:
    ids = pd.read_csv(fetch("los-loop", "los_speed.csv"), nrows=0).columns
    return pd.read_csv(fetch("los-loop", "los_adj.csv"), names=ids)


def _pemsd7m() -> pd.DataFrame:
    """The files have no dates. They are weekdays from 1 May 2012, as Memorial Day's empty roads confirm."""
    days = [pd.read_csv(fetch("pemsd7m", f"train/{day}.csv"), header=None) for day in range(_PEMSD7_DAYS)]
    midnights = pd.bdate_range("2012-05-01", periods=len(days)).to_numpy()
    times = midnights[:, None] + np.arange(len(days[0])) * np.timedelta64(5, "m")
    ids = pd.read_csv(fetch("pemsd7m", _PEMSD7_STATIONS)).ID
    return _long(np.vstack(days), pd.DatetimeIndex(times.ravel()), pd.Index(ids))


def _long(speeds: np.ndarray, times: pd.DatetimeIndex, ids: pd.Index) -> pd.DataFrame:
    return pd.DataFrame(
        {"time": times.repeat(len(ids)), "node": np.tile(ids, len(times)), "speed (mph)": speeds.ravel()}
    )


NAMED_SETS = {
    DEFAULT_SAMPLE: NamedSet(
        "real readings of 28 VLINDER weather stations in Belgium (Ghent University, MIT licence)",
        {"readings": lambda: pd.read_parquet(Path(__file__).with_name("vlinder.parquet"))},
    ),
    f"{SAMPLE_PREFIX}synthetic-freeway": NamedSet(
        "synthetic speeds from a freeway simulator, not measurements",
        {"readings": lambda: simulate_freeway().readings, "edges": lambda: simulate_freeway().edges},
    ),
    f"{PUBLIC_PREFIX}los-loop": NamedSet(
        "a week of speeds at 207 Los Angeles detectors (METR-LA, Li et al. 2018, as cut by Zhao et al. for T-GCN)",
        {"readings": _los_loop, "edges": _los_loop_edges},
    ),
    f"{PUBLIC_PREFIX}pemsd7m": NamedSet(
        "34 weekdays of speeds at 228 California detectors (Caltrans PeMS; Yu, Yin and Zhu 2018)",
        {"readings": _pemsd7m, "nodes": lambda: fetch("pemsd7m", _PEMSD7_STATIONS)},
    ),
    f"{PUBLIC_PREFIX}cities": NamedSet(
        "a year of hourly weather in 36 cities (OpenWeatherMap, through Kaggle's Historical Hourly Weather Data)",
        {
            "readings": lambda: [fetch("cities", f"{variable}_test.csv") for variable in _CITY_VARIABLES],
            "nodes": lambda: fetch("cities", "city_attributes.csv"),
        },
    ),
    f"{PUBLIC_PREFIX}molene": NamedSet(
        "January 2014 at 55 weather stations in Brittany (Météo-France, Licence Ouverte; collected by B. Girault)",
        {
            "readings": lambda: fetch("molene", "RADOMEH.tar.gz"),
            "nodes": lambda: fetch("molene", "weather_stations.csv"),
        },
    ),
    f"{PUBLIC_PREFIX}era5-uk": NamedSet(
        "hourly 2 m temperature on a grid over the UK in March 2019 (ECMWF ERA5, through xarray-data)",
        {"readings": lambda: fetch("era5-uk", "era5-2mt-2019-03-uk.grib")},
    ),
}


def named_set(name: str) -> NamedSet:
    if name not in NAMED_SETS:
        raise InputError(f"{name!r} is no data set of ours. {suggestion(name, NAMED_SETS)}")
    return NAMED_SETS[name]
