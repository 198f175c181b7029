"""Files as their publishers saved them. The expected values were computed with pandas or xarray alone.

They are not ours to pass on, so STFORECAST_TEST_DATA names a folder that holds them: see data/README.md.
"""

import json
import logging
import os
import shutil
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import read

from stforecast import InputError
from stforecast.cli import main
from stforecast.data.tabular.places import read_node_table
from stforecast.data.tabular.sheets import read_sheet
from stforecast.workflows.inspect import inspect

FOLDER = os.environ.get("STFORECAST_TEST_DATA")
pytestmark = pytest.mark.skipif(not FOLDER, reason="STFORECAST_TEST_DATA does not name the folder of real files")
ROOT = Path(FOLDER or "").absolute()
FILES = ROOT / "files" if (ROOT / "files").is_dir() else ROOT

LOS_LOOP = "los-loop/los_speed.csv --set data.start=2012-03-01 --set data.step=5min"
# The arguments, a variable, and its nodes, steps, observed readings and mean.
CASES = [
    ("cities/*_test.csv --nodes cities/city_attributes.csv", "temperature", 36, 8737, 306_612, 289.240),
    (f"{LOS_LOOP} --edges los-loop/los_adj.csv", "los_speed", 207, 2016, 207 * 2016, 58.891),
    ("molene/RADOMEH.tar.gz --nodes molene/weather_stations.csv", "t", 55, 744, 37_570, 281.339),
    ("dwd/produkt*", "LUFTTEMPERATUR", 3, 13_200, 39_580, 12.942),
    ("knmi/uurgeg*", "T", 1, 8784, 8784, 108.965),
    ("asos/*.xz --set data.step=1h", "tmpc", 4, 8737, 29_736, 7.143),
    ("pems/test.csv", "Lane 1 Flow", 1, 28 * 288, 4320, 68.185),
    ("netcdf/ndw_speed_intensity.nc", "speed", 114, 480, 53_146, 103.516),
    ("netcdf/openrainer_gauges_8d.nc", "rainfall_amount", 319, 768, 217_453, 0.07365),
    ("netcdf/daily_surface_cancities*.nc", "tas", 5, 1461, 5 * 1461, 276.334),
    ("netcdf/openmrg_rad_8d.nc", "R", 48 * 37, 2304, 4_073_960, 0.22855),
    ("netcdf/tas.sresb1*.nc", "tas", 30, 7300, 30 * 7300, 273.595),
    ("netcdf/era5*.grib", "t2m", 33 * 49, 744, 33 * 49 * 744, 280.774),
]


@pytest.fixture(autouse=True)
def among_the_files(monkeypatch):
    monkeypatch.chdir(FILES)


@pytest.mark.parametrize(
    "arguments,variable,nodes,steps,observed,mean", CASES, ids=[case[0].split()[0] for case in CASES]
)
def test_inspect_gives_the_right_values(monkeypatch, capfd, arguments, variable, nodes, steps, observed, mean):
    notices = logging.getLogger("stforecast")
    monkeypatch.setattr(notices, "handlers", [])
    monkeypatch.setattr(sys, "argv", ["stforecast", "inspect", *arguments.split(), "--json"])
    with pytest.raises(SystemExit) as ending:
        main()
    notices.setLevel(logging.NOTSET)
    out, err = capfd.readouterr()
    assert ending.value.code == 0, err
    found = json.loads(out)
    about = found["variables"][variable]
    assert (found["nodes"], found["steps"], about["observed"]) == (nodes, steps, observed)
    assert about["mean"] == pytest.approx(mean, abs=5e-4)


def test_whole_absent_days_keep_their_place_and_the_day_comes_first():
    found = inspect("pems/test.csv")
    assert (found["start"], found["end"]) == ("2016-03-04T00:00:00", "2016-03-31T23:55:00")
    assert found["gaps"]["steps"] == 28 * 288 - 4320


@pytest.mark.parametrize(
    ("file", "count", "node", "place"),
    [
        ("metr-la/graph_sensor_locations.csv", 207, "773869", (34.15497, -118.31829)),
        ("metr-la/graph_sensor_locations_bay.csv", 325, "400001", (37.364085, -121.901149)),
        ("pems/d04_text_meta_2021_10_16.txt", 325, "400001", (37.364085, -121.901149)),
        ("molene/weather_stations.csv", 1, "22016001", (48 + 51 / 60 + 18 / 3600, -3 - 12 / 3600)),
    ],
)
def test_node_tables_place_the_nodes(file, count, node, place):
    ids = {207: pd.read_csv("los-loop/los_speed.csv", nrows=0).columns, 325: bay_ids(), 1: [node]}[count]
    points = read_node_table(read_sheet(file, "nodes"), tuple(ids)).coordinates.points
    assert np.isfinite(points).all(axis=1).sum() > 0.95 * count
    assert points[list(ids).index(node)] == pytest.approx(place)


def bay_ids():
    return pd.read_csv("metr-la/graph_sensor_locations_bay.csv", header=None, dtype=str)[0].tolist()


def test_a_table_of_distances_without_a_header_gives_the_published_graph():
    """Papers count 2,369 one-way edges in PEMS-BAY, between which a pair of nodes may have two."""
    speeds = pd.DataFrame(np.ones((50, 325)), pd.date_range("2017", periods=50, freq="5min"), bay_ids())
    table = pd.read_csv("metr-la/distances_bay_2017.csv", header=None)
    kept = table[(np.exp(-((table[2] / table[2].std(ddof=0)) ** 2)) >= 0.1) & (table[0] != table[1])]
    found = inspect(speeds, edges="metr-la/distances_bay_2017.csv", settings={"graph.threshold": 0.1})
    assert (len(kept), found["graph"]["links"]) == (2369, len({*map(frozenset, zip(kept[0], kept[1], strict=True))}))


def test_a_pickled_graph_is_refused_with_the_forms_that_work():
    with pytest.raises(InputError, match=r"adj_mx\.pkl: a pickle.*edge list.*square matrix"):
        inspect("pems/test.csv", edges="metr-la/adj_mx.pkl")


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("STFORECAST_DATA", str(tmp_path))
    monkeypatch.setattr("pooch.retrieve", lambda url, *_: pytest.fail(f"{url} is in the cache, but was fetched"))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "folder", "nodes", "basis"),
    [
        ("los-loop", "los-loop", 207, "weights"),
        ("cities", "cities", 36, "nearest"),
        ("molene", "molene", 55, "nearest"),
        ("era5-uk", "netcdf", 33 * 49, "cell"),
    ],
)
def test_a_public_set_is_read_from_the_cache_with_its_graph(cache, name, folder, nodes, basis):
    (cache / name).symlink_to(FILES / folder)
    found = inspect(config=Path(__file__).parents[2] / "configs" / f"{name}.yaml")
    assert found["nodes"] == nodes
    assert basis in found["graph"]["basis"]


def test_the_days_of_pemsd7m_are_put_on_weekdays(cache):
    with tarfile.open("pemsd7m/days.tar.xz") as days:
        days.extractall(cache / "pemsd7m", filter="data")
    stations = pd.read_csv(shutil.copy("pemsd7m/PeMSD7_M_Station_Info.csv", cache / "pemsd7m"), dtype=str).ID
    panel = read("public:pemsd7m")
    times = panel.clock.times(np.arange(len(panel)))
    assert np.array_equal(panel.has_readings(), times.day_of_week < 5)
    first_monday = pd.DataFrame(panel.values[:, :, 0], times, panel.nodes).loc["2012-05-07", stations]
    np.testing.assert_allclose(first_monday, np.loadtxt(cache / "pemsd7m/train/4.csv", delimiter=","), rtol=1e-6)
