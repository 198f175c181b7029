"""Choosing variables, a period and a region before anything is loaded."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import dataset_of, long_table, read

from stforecast.errors import InputError

TIMES = pd.date_range("2019-12-30", periods=96, freq="h")


def globe():
    """Each reading spells its hour, its latitude and its longitude."""
    latitudes, longitudes = np.arange(80, -81, -10), np.arange(0, 360, 10)
    values = 1000 * np.arange(96)[:, None, None] + (latitudes[:, None] + 80) + longitudes / 512
    fields = {name: (("time", "lat", "lon"), values.astype(np.float32) + shift) for shift, name in enumerate("tuv")}
    return xr.Dataset(fields, {"time": TIMES, "lat": latitudes, "lon": longitudes})


@pytest.mark.parametrize("above", [0, 10**9], ids=["stored", "in memory"])
def test_one_field_is_taken_over_one_region_and_period(tmp_path, above):
    globe().to_zarr(tmp_path / "x.zarr", consolidated=False)
    choice = {"since": "2019-12-31T12:00", "until": "2020-01-01", "region": [45, 60, -12, 10], "totals": []}
    panel = read(tmp_path / "x.zarr", targets=["t"], inputs=["v"], store_above=above, **choice)
    assert (panel.variables, len(panel), panel.clock.label(0)) == (("t", "v"), 36, "2019-12-31T12:00:00")
    assert panel.grid.ids.tolist() == [[f"{row}N_{column}" for column in ("10W", "0E", "10E")] for row in (60, 50)]
    assert panel.grid.values("lon").tolist() == [-10, 0, 10]
    expected = np.float32(1000 * np.arange(36, 72) + 130 + 350 / 512)
    np.testing.assert_array_equal(panel.series("t")[:, panel.nodes.index("50N_10W")], expected)


def test_a_long_period_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("stforecast.data.cf.fields._CELLS_A_TILE", 1)
    monkeypatch.setattr("stforecast.data.cf.readings._READ_AT_ONCE", 0)
    data = globe().t.transpose("lat", "time", "lon")
    data.to_zarr(tmp_path / "x.zarr", consolidated=False, encoding={"t": {"chunks": (17, 10, 36)}})
    panel = read(tmp_path / "x.zarr", since="2019-12-30T05:00", totals=[])
    np.testing.assert_array_equal(panel.series("t")[:, panel.nodes.index("80S_0E")], 1000 * np.arange(5, 96))


def test_only_what_is_chosen_counts_towards_the_limits():
    values = np.broadcast_to(np.float32(1), (400_000, 721, 1440))
    places = {"lat": np.linspace(90, -90, 721), "lon": np.arange(1440) / 4}
    times = pd.date_range("1980", periods=len(values), freq="h")
    data = xr.Dataset(dict.fromkeys("abc", (("time", "lat", "lon"), values)), {"time": times, **places})
    with pytest.raises(InputError, match=r"more than the limit.*data\.region"):
        read(data)
    assert read(data, targets=["b"], inputs=[], region=[50, 51, 3, 4], since="2000-02", until="2000-02").shape == (
        696,
        25,
        1,
    )


@pytest.mark.parametrize("above", [0, 10**9], ids=["stored", "in memory"])
@pytest.mark.parametrize("by_variable", [False, True])
def test_a_table_is_cut_to_its_variables_and_its_local_days(tmp_path, above, by_variable):
    values = np.random.default_rng(0).random((96, 2), np.float32)
    table = long_table(["A", "B"], "h", "2019-12-30", speed=values, flow=values + 1, heat=values + 2)
    table["time"] = table.time.dt.tz_localize("Asia/Tokyo")
    (table.melt(["time", "node"]) if by_variable else table).to_parquet(tmp_path / "x.parquet", row_group_size=20)
    panel = read(
        tmp_path / "x.parquet", targets=["speed"], inputs=[], since="2019-12-31", until="2019", store_above=above
    )
    np.testing.assert_array_equal(panel.read(), values[24:48, :, None])


def test_numbered_stations_keep_their_numbers_in_a_region():
    places = {"x": ("station", [0.0, 5, 1, 6]), "y": ("station", [0.0, 9, 0, 8])}
    values = np.random.default_rng(0).random((96, 4), np.float32)
    panel = read(xr.DataArray(values, {"time": TIMES, **places}, ("time", "station")), region=[7, 10, 4, 7])
    assert panel.nodes == ("1", "3")
    np.testing.assert_array_equal(panel.read()[..., 0], values[:, [1, 3]])


def test_stations_are_chosen_by_the_node_table(tmp_path):
    (tmp_path / "nodes.csv").write_text("node,lat,lon\nA,50,179\nB,50,-179\nC,50,170\nD,40,179\n")
    table = long_table(list("ABCD"), speed=np.random.default_rng(0).random((300, 4)))
    settings = {"data.nodes": str(tmp_path / "nodes.csv"), "data.region": [45, 55, 175, -175]}
    schema = dataset_of(table, settings).windows.schema
    assert schema.nodes == schema.read_as_given(table, schema.reading).nodes == ("A", "B")
    with pytest.raises(InputError, match="the nodes have no coordinates"):
        dataset_of(table, {"data.region": [45, 55, 175, -175]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"since": "2021"}, "it has no time since 2021"),
        ({"until": "soon"}, "data.until soon: not an ISO 8601 time"),
        ({"region": [85, 89, 0, 10]}, "no node lies in data.region.*'-80 to 80', '0 to 350'"),
        ({"region": [60, 50, 0, 10]}, r"Write it as \[south, north, west, east\]"),
        ({"inputs": []}, "name what to read with --target"),
        ({"targets": ["t"], "inputs": ["w"]}, "data.inputs names 'w', which it does not have"),
        ({"targets": ["x"], "inputs": []}, "--target names 'x'.*'t', 'u', 'v'"),
    ],
)
def test_a_choice_of_nothing_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        read(globe(), **settings)
