import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import quick_train, read

import stforecast
from stforecast import InputError
from stforecast.evaluation.scores import Scores
from stforecast.inference import storage
from stforecast.inference.writers import write_forecasts
from stforecast.workflows.inspect import inspect
from stforecast.workflows.results import _is_saved

PERSISTENCE = {"model": "persistence", "horizon": 2, "history": 4}


def field(latitudes=(50, 51, 52), longitudes=(0, 1, 2, 3), steps=60, times=None):
    """100 · latitude + longitude, rising by an eighth each step."""
    times = pd.date_range("2024-03-01", periods=steps, freq="h") if times is None else times
    values = np.add.outer(np.arange(len(times)) / 8, np.add.outer(100.0 * np.array(latitudes), longitudes))
    coordinates = {"time": times, "lat": np.array(latitudes, float), "lon": np.array(longitudes, float)}
    return xr.Dataset({"t": (("time", "lat", "lon"), values, {"units": "K"})}, coordinates)


def saved(dataset, folder, name="data.nc", **options):
    (dataset.to_zarr if name.endswith(".zarr") else dataset.to_netcdf)(folder / name, **options)
    return folder / name


def written(model, data, path):
    write_forecasts([model.forecast_at(model.read(data))], path, rolling=False)
    return xr.load_dataset(path, engine="zarr" if path.suffix == ".zarr" else "netcdf4")


@pytest.fixture(scope="module")
def grid_model():
    return quick_train(field(), **PERSISTENCE)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize(
    "turn",
    [lambda data: data, lambda data: data.transpose("lon", "time", "lat"), lambda data: data.sortby("lat", False)],
    ids=["plain", "transposed", "falling latitude"],
)
def test_each_value_returns_to_its_coordinate(grid_model, tmp_path, turn, suffix):
    forecast = written(grid_model, turn(field()), tmp_path / f"forecast{suffix}")
    assert forecast.t.dims == ("time", "lat", "lon")
    assert forecast.t.units == "K"
    assert forecast.time[0] == np.datetime64("2024-03-03T12")
    np.testing.assert_allclose(forecast.t[0], 100 * forecast.lat + forecast.lon + 59 / 8, atol=0.01)


def test_a_resumed_run_knows_its_own_saved_model(grid_model):
    assert _is_saved(storage.read(grid_model.run_folder / "model"), grid_model.run_folder / "model")


def test_a_backtest_of_a_grid_has_origins_and_leads(grid_model, tmp_path):
    from stforecast.workflows.backtest import Backtest

    rolling = Backtest(grid_model, grid_model.read(field()), None, 1)
    write_forecasts(rolling.forecasts(), tmp_path / "all.nc", rolling=True)
    forecasts = xr.load_dataset(tmp_path / "all.nc")
    assert forecasts.t.dims == ("origin", "lead", "lat", "lon")
    assert ((forecasts.time - forecasts.origin) / np.timedelta64(1, "h") == forecasts.lead).all()
    assert rolling.scores()["t"]["model"]["mae_by_lead"] == pytest.approx([1 / 8, 2 / 8], abs=1e-3)


def test_the_spellings_of_a_reanalysis_give_the_same_values(tmp_path):
    plain = field()
    expected = read(plain).values
    renamed = plain.rename(time="valid_time", lat="latitude", lon="longitude").assign_coords(number=0)
    renamed = renamed.assign_coords(expver=("valid_time", ["0001"] * 50 + ["0005"] * 10))
    early = plain.time < plain.time[40]
    versions = xr.concat([plain.where(early), plain.where(~early)], pd.Index([1, 5], name="expver"))
    packing = {"t": {"dtype": "int16", "scale_factor": 1 / 8, "add_offset": 5100, "_FillValue": -32767}}
    (tmp_path / "months").mkdir()
    saved(plain.isel(time=slice(25)), tmp_path / "months", "b.nc")
    saved(plain.isel(time=slice(25, None)), tmp_path / "months", "a.nc")
    for source in (
        saved(renamed, tmp_path, "renamed.nc"),
        saved(versions, tmp_path, "versions.nc"),
        saved(plain, tmp_path, "packed.nc", encoding=packing),
        saved(plain, tmp_path, "plain.zarr", consolidated=False),
        tmp_path / "months",
    ):
        np.testing.assert_array_equal(read(source).values, expected)


def test_values_outside_the_valid_range_and_unwritten_cells_are_gaps(tmp_path):
    data = field()
    data.t[0, 0, :2] = [9.96921e36, -1]
    data.t.attrs["valid_min"] = 0.0
    assert np.isnan(read(saved(data, tmp_path, encoding={"t": {"_FillValue": None}})).values).sum() == 2


def test_land_cells_are_left_out_of_the_graph_and_empty_in_the_forecast():
    sea = field().where(lambda data: (data.lat != 51) | (data.lon != 1))
    model = quick_train(sea, {"train.steps": 2}, model="conv-lstm", horizon=2, history=4)
    assert len(model.graph.nodes) == 11
    assert len(model.graph.weights) == 2 * (9 + 8 + 12 - 8)
    np.testing.assert_array_equal(model.predict(sea).t[0].isnull(), sea.t[0].isnull())


@pytest.mark.parametrize(("longitudes", "links"), [(range(0, 360, 60), 6 * 5), (range(0, 60, 10), 6 * 5 - 4)])
def test_a_grid_wraps_only_if_it_goes_round_the_globe(longitudes, links):
    assert inspect(field((0, 10), longitudes))["graph"]["links"] == links


def test_a_last_column_that_repeats_the_first_is_dropped():
    data = field((0, 10), range(0, 361, 60))
    found = inspect(data)
    assert (found["grid"], found["graph"]["links"]) == ([2, 6], 6 * 5)


def test_scores_on_a_grid_are_weighted_by_area():
    panel = read(field((0, 60), (0, 1)))
    errors = np.where(panel.coordinates.points[:, 0] == 60, 3.0, 0.0)
    scores = Scores(1, ["t"], areas=panel.grid.areas(panel.nodes))
    scores.add(errors.reshape(1, 1, 4, 1, 1), np.zeros((1, 1, 4, 1)))
    assert scores.summary("t")["mae"] == pytest.approx(1)


def test_levels_are_variables_and_return_to_their_axis(tmp_path):
    data = xr.concat([field(), field() + 7], pd.Index([850, 500], name="level")).transpose("time", ...)
    model = quick_train(data, target="t", **PERSISTENCE)
    assert model.schema.targets == ("t_850", "t_500")
    forecast = written(model, data, tmp_path / "forecast.nc").t
    np.testing.assert_allclose(forecast.sel(level=[850, 500])[0], data.t[-1], atol=0.01)


def test_a_projected_grid_keeps_its_coordinates_and_projection(tmp_path):
    data = field().rename(lat="y", lon="x")
    data = data.assign_coords(lat=data.y + data.x / 10, lon=data.x + data.y / 10)
    data["crs"] = xr.DataArray(0, attrs={"grid_mapping_name": "polar_stereographic"})
    data.t.attrs["grid_mapping"] = "crs"
    forecast = written(quick_train(saved(data, tmp_path), **PERSISTENCE), data, tmp_path / "forecast.nc")
    np.testing.assert_allclose(forecast.t[0], data.t[-1], atol=0.01)
    np.testing.assert_array_equal(forecast.lat, data.lat)
    assert forecast[forecast.t.grid_mapping].grid_mapping_name == "polar_stereographic"


def test_a_weather_models_own_output_is_read(tmp_path, caplog):
    """Times as text, coordinates that repeat at each time, winds on a staggered grid, and no file extension."""
    plain, dims = field(), ("Time", "south_north", "west_east")
    latitudes, longitudes = (axis.broadcast_like(plain.t).values for axis in (plain.lat, plain.lon))
    staggered = (("Time", "south_north", "west_east_stag"), np.ones((60, 3, 5)))
    stamps = np.array(plain.time.dt.strftime("%Y-%m-%d_%H:%M:%S"), "S19")
    data = xr.Dataset(
        {"Times": ("Time", stamps), "XLAT_U": (*staggered, {"units": "degree_north"}), "U": staggered},
        {"XLAT": (dims, latitudes, {"units": "degree_north"}), "XLONG": (dims, longitudes, {"units": "degree_east"})},
    ).assign(T2=(dims, plain.t.values), ITIMESTEP=("Time", np.arange(60)))
    panel = read(saved(data, tmp_path, "out_d01_2024-03-01"))
    assert (panel.variables, panel.clock.label(59)) == (("T2",), "2024-03-03T11:00:00")
    np.testing.assert_array_equal(panel.values[0, :, 0], panel.coordinates.points @ [100, 1])
    assert "'U'" in caplog.text


def test_cells_placed_in_radians_are_placed_in_degrees():
    places = {name: ("cell", [0, np.pi / 4], {"units": "radian"}) for name in ("lat", "lon")}
    data = xr.Dataset({"t": (("time", "cell"), np.eye(2))}, {"time": pd.date_range("2024", periods=2), **places})
    np.testing.assert_allclose(read(data).coordinates.points, [[0, 0], [45, 45]])


def test_months_since_a_date_are_calendar_months(tmp_path):
    data = field(steps=14).assign_coords(time=("time", np.arange(14) + 0.5, {"units": "months since 1960-01-01"}))
    panel = read(saved(data, tmp_path))
    assert (panel.clock.months, panel.clock.label(13)[:7]) == (1, "1961-02")


@pytest.mark.parametrize(("calendar", "after"), [("noleap", "2024-03-01"), ("360_day", "2024-02-29")])
def test_a_climate_models_calendar_goes_on_in_its_own_way(tmp_path, calendar, after):
    data = field(times=xr.date_range(end="2024-02-28", periods=800, calendar=calendar, use_cftime=True))
    model = quick_train(saved(data, tmp_path), {"train.steps": 2}, horizon=2, history=4)
    first = written(model, data, tmp_path / "forecast.nc").time.values[0]
    assert (first.calendar, first.strftime("%Y-%m-%d")) == (calendar, after)
    table = stforecast.backtest(model, data, start="2024-02-20").forecasts
    assert (str(table.time.iloc[0])[:10], table.origin.nunique()) == ("2024-02-21", 7)


def test_files_on_different_grids_are_refused():
    with pytest.raises(InputError, match="not on one grid"):
        read([field(), field((60, 61)).rename(t="u")])


def test_a_grid_beyond_the_limit_is_refused_before_it_is_loaded():
    values = np.broadcast_to(np.float32(0), (240_000, 500, 900))
    times = pd.date_range("2000", periods=len(values), freq="h")
    coordinates = {"time": times, "lat": np.arange(500) / 9, "lon": np.arange(900) / 9}
    with pytest.raises(InputError, match="108,000,000,000 cells are more than the limit"):
        read(xr.DataArray(values, coordinates))


def test_grids_of_one_cell_are_stations(tmp_path):
    for name, latitude in (("north", 60), ("south", 50)):
        saved(field([latitude], [3]), tmp_path, f"{name}.nc")
    panel = read(tmp_path)
    assert (panel.nodes, panel.coordinates.points.tolist()) == (("north", "south"), [[60, 3], [50, 3]])
    assert panel.values[0].ravel().tolist() == [6003, 5003]


def test_images_without_coordinates_are_a_grid():
    found = inspect(field().drop_vars(["lat", "lon"]).rename(lat="y", lon="x"))
    assert (found["grid"], found["graph"]["links"]) == ([3, 4], 9 + 8 + 12)


@pytest.mark.parametrize("dim", ["time", "level", "lat"])
def test_levels_may_be_words_but_no_axis_may_be_empty(dim):
    axes = {"time": pd.date_range("2024", periods=2), "level": ["top", "base"], "lat": [51.0, 50], "lon": [4.0, 5]}
    field = xr.DataArray(np.arange(16.0).reshape(2, 2, 2, 2), axes, name="t")
    assert read(field).variables == ("t_base", "t_top")
    with pytest.raises(InputError, match=f"'{dim}' has a length of 0"):
        read(field.isel({dim: slice(0)}))
