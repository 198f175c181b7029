"""An output replaces an empty file or an earlier output of its kind, and nothing else."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from helpers import long_table, quick_train
from matplotlib.figure import Figure

from stforecast.inference.writers import write_forecasts


def save_own(readings, name):
    """A file of the user's, in the format that its name asks for."""
    if name.endswith((".png", ".svg", ".pdf")):
        Figure((10, 6)).savefig(name, dpi=150)
    elif name.endswith((".nc", ".zarr")):
        dataset = readings.set_index(["time", "node"]).to_xarray()
        dataset.to_netcdf(name) if name.endswith(".nc") else dataset.to_zarr(name, zarr_format=2)
    else:
        getattr(readings, "to_" + name.partition(".")[2])(name)


@pytest.mark.parametrize("ending", ["csv", "parquet", "nc", "zarr", "png", "svg", "pdf", "html"])
def test_only_an_earlier_output_is_replaced(run, model, readings, ending):
    command = ["predict", model.run_folder, "my data.csv", "--plot" if ending in ("png", "svg", "pdf") else "--out"]
    command = ["report", model.run_folder, "--out"] if ending == "html" else command
    save_own(readings[:30], own := f"own.{ending}")
    files = [path for path in (Path(own), *Path(own).rglob("*")) if path.is_file()]
    before = [path.read_bytes() for path in files]
    status, _, err = run(*command, own)
    assert (status, "is not an earlier" in err, [path.read_bytes() for path in files]) == (2, True, before)
    Path(f"out.{ending}").mkdir() if ending == "zarr" else Path(f"out.{ending}").touch()
    assert [run(*command, f"out.{ending}")[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("rest", ["q0.05,q0.95", "q0.1,q0.9,status,observed"])
def test_a_forecast_is_known_by_its_leading_columns(run, model, rest):
    Path("out.csv").write_text(f"origin,lead,time,node,variable,forecast,{rest}\n")
    assert run("predict", model.run_folder, "my data.csv", "--out", "out.csv")[0] == 0
    assert len(Path("out.csv").read_text().splitlines()) == 1 + 3 * 3 * 2


def test_targets_whose_names_become_alike_in_netcdf_stay_apart(tmp_path):
    noise = np.random.default_rng(0).normal(size=(100, 2))
    table = long_table("AB", **{"a/b": noise, "a_b": noise + 100})
    model = quick_train(table, model="persistence", history=1)
    write_forecasts([model.forecast_at(model.read(table))], tmp_path / "out.nc", rolling=False)
    written = xr.load_dataset(tmp_path / "out.nc")
    np.testing.assert_allclose([written["a_b_"][0], written["a_b"][0]], [noise[-1], noise[-1] + 100], atol=1e-4)
    assert written["a_b_"].long_name.endswith("a/b")
