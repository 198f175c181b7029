"""Packing, fill values and forecast runs in NetCDF and Zarr."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import quick_train, read

TIMES = pd.date_range("2024-03-01", periods=4, freq="1h")


def stations(values, **attributes):
    return xr.Dataset(
        {"v": (("time", "station"), np.array(values)[:, None], attributes)}, {"time": TIMES, "station": [0]}
    )


def test_unsigned_bytes_have_an_unsigned_valid_range(tmp_path):
    stations(np.array([0, 100, 200, 252], "u1").view("i1")).to_netcdf(tmp_path / "x.nc")
    with netCDF4.Dataset(tmp_path / "x.nc", "a") as file:
        file["v"].setncatts({"_Unsigned": "true", "scale_factor": 0.5, "valid_range": np.array([0, -6], "i1")})
    np.testing.assert_array_equal(read(tmp_path / "x.nc").values.ravel(), [0, 50, 100, np.nan])


def test_the_limits_of_packed_values_do_not_mask_unpacked_ones(tmp_path):
    values = [101_300.0, 101_250, 101_200, 101_280]
    stations(values, valid_range=np.array([-32767, 32767], "i2")).to_netcdf(tmp_path / "x.nc")
    assert read(tmp_path / "x.nc").values.ravel().tolist() == values


@pytest.mark.parametrize(
    ("values", "zero"), [([0, 0.2, 0, 3.5], 0), ([0, 281, 0, 284.5], np.nan)], ids=["rain", "kelvin"]
)
def test_zarrs_default_fill_is_a_gap_only_far_from_the_readings(tmp_path, values, zero):
    encoding = {name: {"_FillValue": 0} for name in ("v", "time", "station")}
    stations(values).to_zarr(tmp_path / "x.zarr", zarr_format=2, encoding=encoding)
    panel = read(tmp_path / "x.zarr")
    assert (panel.nodes, panel.clock.start) == (("0",), TIMES[0])
    np.testing.assert_array_equal(panel.values.ravel(), np.float32([zero, values[1], zero, values[3]]))


def runs(values, hours_apart, leads, **attributes):
    issued = pd.date_range("2024-03-01", periods=len(values), freq=f"{hours_apart}h")
    valid = issued.to_numpy()[:, None] + np.array(leads) * np.timedelta64(1, "h")
    coordinates = {
        "time": ("time", issued, {"standard_name": "forecast_reference_time"}),
        "valid_time": (("time", "step"), valid),
        "station": ["A"],
    }
    return xr.Dataset({"v": (("time", "step", "station"), np.array(values, float)[..., None], attributes)}, coordinates)


def as_files(dataset, split):
    if split == "by step":
        return [dataset.isel(time=run, step=step) for run, step in np.ndindex(dataset.valid_time.shape)]
    return [dataset.isel(time=run) for run in range(dataset.sizes["time"])] if split == "by run" else dataset


@pytest.mark.parametrize("split", ["whole", "by run", "by step"])
def test_of_overlapping_runs_the_shortest_lead_is_kept(split):
    dataset = runs([[10, 11, 12, 13], [20, 21, 22, 23]], 2, [0, 1, 2, 3])
    assert read(as_files(dataset, split)).values.ravel().tolist() == [10, 11, 20, 21, 22, 23]


@pytest.mark.parametrize("split", ["whole", "by run", "by step"])
def test_accumulations_become_amounts_per_step(split):
    dataset = runs([[0, 1, 3, 9], [0, 4, 4, 5]], 2, [0, 1, 2, 3], GRIB_stepType="accum")
    panel = read(as_files(dataset, split))
    np.testing.assert_array_equal(panel.values.ravel(), [np.nan, 1, 2, 4, 0, 1])
    assert panel.of_kind("amount") == ("v",)


def test_amounts_that_are_per_step_already_stay():
    assert read(runs([[1, 5, 2], [0, 4, 4]], 3, [1, 2, 3], GRIB_stepType="accum")).values.ravel().tolist() == [
        1,
        5,
        2,
        0,
        4,
        4,
    ]


def test_a_model_of_amounts_per_step_takes_no_shower_for_an_accumulation():
    times = pd.date_range("2024-03-01 01:00", periods=240, freq="1h")
    rain = np.random.default_rng(0).exponential(1, (240, 1))
    rain[-12:, 0] = [*[0] * 9, 1, 3, 4]
    dataset = xr.Dataset(
        {"tp": (("time", "station"), rain, {"GRIB_stepType": "accum"})}, {"time": times, "station": ["A"]}
    )
    model = quick_train(dataset, model="persistence")
    assert model.read(dataset.isel(time=slice(-12, None))).values[-3:].ravel().tolist() == [1, 3, 4]


def test_accumulations_since_midnight_need_no_reference_time():
    amounts = np.random.default_rng(0).integers(0, 5, (3, 24))
    times = pd.date_range("2024-03-01 01:00", periods=72, freq="1h")
    field = (("valid_time", "station"), amounts.cumsum(axis=1).reshape(-1, 1), {"GRIB_stepType": "accum"})
    panel = read(xr.Dataset({"tp": field}, {"valid_time": times, "station": ["A"]}))
    assert panel.values.ravel().tolist() == amounts.ravel().tolist()
