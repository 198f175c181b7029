"""Save tiny models of the present format, with fresh readings and their forecasts: python tests/stored/make.py

Run it once for each new format. The folders of earlier formats stay as they are, to prove that those still open.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy.signal import lfilter

import stforecast
from stforecast.config.model_names import MODELS
from stforecast.inference.storage import FORMAT
from stforecast.inference.writers import write_forecasts

TINY = {"train.steps": 2, "train.precision": "32", "model.hidden": 3, "model.head": 4, "model.members": 1}
VARIANTS = {name: {"model.name": name} for name in MODELS} | {
    "decoder": {"model.name": "gcrn2-lstm", "model.decoder": "recurrent", "model.layers": 2, "model.peepholes": True},
    "plain": {"model.name": "gcrn1-gru", "model.embedding": "plain", "model.flatten": True},
    "no-graph": {"graph.kind": "none"},
    "undated": {"data.dated": False},
}
random = np.random.default_rng(0)


def stations() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Seasons, weekends, a drifting level, and a station that hears of a change two steps before the next."""
    times = pd.date_range("2021-01-01", "2023-04-30", freq="12h", tz="UTC").tz_convert("Europe/Amsterdam")
    shape = (len(times), 4)
    front = lfilter([1], [1, -0.8], random.normal(size=len(times)))
    shared = 8 * np.sin(times.day_of_year / 58) + 9 * (times.day_of_week > 4) * (times.hour > 6)
    variables = {
        "temp": np.column_stack([shared + 3 * np.roll(front, 2 * node) for node in range(4)]),
        "humidity": (np.linspace(60, 100, len(times))[:, None] + random.normal(0, 4, shape)).clip(max=100),
        "wind_direction": random.normal(0, 30, shape) % 360,
        "rain": random.exponential([1, 2, 3, 4], shape) * (random.random(shape) < 0.3),
        "price": random.random(shape),
    }
    index = pd.MultiIndex.from_product([times, ["007", "B", "C", "Zoë"]], names=["time", "node"])
    nodes = {"id": index.levels[1], "lat": [52, 52.1, 52.3, 52.4], "lon": [5, 5.2, 5.1, 5.5], "height": [1, 9, 4, 2]}
    readings = pd.DataFrame({name: values.ravel().round(1) for name, values in variables.items()}, index)
    return readings.reset_index(), pd.DataFrame(nodes)


def grid() -> xr.Dataset:
    values = random.normal(280, 2, (160, 1, 2, 3)).round(1)
    values[..., 0, 0] = np.nan
    times = pd.date_range("2024-01-01", periods=160, freq="12h")
    axes = {"time": times, "level": [850], "latitude": [51.0, 50], "longitude": [3.0, 4, 5]}
    return xr.Dataset({"t": (list(axes), values, {"units": "K"})}, axes)


def keep(model: stforecast.Forecaster, fresh: Path, folder: Path) -> None:
    model.save(folder / "model")
    write_forecasts([model.forecast_at(model.read(fresh))], folder / "forecast.csv", rolling=False)


def main(folder: Path) -> None:
    folder.mkdir()
    torch.manual_seed(0)
    readings, nodes = stations()
    fresh = readings[-4 * 24 :].reset_index(drop=True)
    fresh.loc[fresh.node == "B", "temp"] = 7.5  # frozen
    fresh.loc[80, "humidity"] = -999
    fresh.loc[len(fresh) - 4 * 2 :, "temp":"rain"] = np.nan  # rows for the price that is known ahead
    fresh.to_csv(folder / "fresh.csv", index=False)
    settings = TINY | {
        "train.steps": 200,
        "model.members": 2,
        "model.head": 8,
        "data.future": ["price"],
        "data.holidays": "NL",
    }
    job = {"nodes": nodes, "target": ["temp", "humidity", "wind_direction"], "horizon": 2, "history": 3}
    keep(stforecast.train(readings, **job, settings=settings), folder / "fresh.csv", folder)

    field, others = grid(), Path("variants")
    others.mkdir()
    field.isel(time=slice(-40, None)).to_netcdf(others / "fresh.nc")
    for name, variant in VARIANTS.items():
        model = stforecast.train(field, horizon=2, history=3, settings=TINY | variant)
        for weight in model.network.parameters():  # two steps of training would hide the backbone. Few values pack well
            weight.data = torch.randint_like(weight, 4) / 4 - 0.375
        keep(model, others / "fresh.nc", others / name)
    shutil.make_archive(str(folder / "variants"), "xztar", others, owner="root", group="root")


if __name__ == "__main__":
    destination = Path(__file__).resolve().parent / f"format-{FORMAT}"
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main(destination)
