import numpy as np
import pandas as pd

import stforecast
from stforecast.config.overrides import resolve
from stforecast.data.readings import read_panel
from stforecast.data.sensor_data import read_sources
from stforecast.errors import log_notices
from stforecast.features.preparation import prepare
from stforecast.models.head import DirectHead

QUICK = {
    "train.steps": 40,
    "model.hidden": 8,
    "model.head": 32,
    "model.members": 1,
    "train.precision": "32",
    "train.device": "cpu",
}
QUICK_FLAGS = [part for key, value in QUICK.items() for part in ("--set", f"{key}={value}")]


def long_table(nodes, step="5min", start="2024-03-01", **variables):
    """Each variable is [time, node]."""
    steps = len(next(iter(variables.values())))
    times = pd.date_range(start, periods=steps, freq=step)
    columns = {name: np.asarray(values, float).ravel() for name, values in variables.items()}
    return pd.DataFrame({"time": times.repeat(len(nodes)), "node": list(nodes) * steps, **columns})


def weather(nodes=("A", "B", "C"), steps=1000, seed=0):
    random = np.random.default_rng(seed)
    shape = (steps, len(nodes))
    shared = 5 * np.sin(np.arange(steps) * 2 * np.pi / 288) + random.normal(0, 0.3, steps).cumsum()
    return long_table(
        nodes,
        temp=shared[:, None] + random.normal(0, 0.3, shape),
        rain=random.exponential(1, shape) * (random.random(shape) < 0.1),
        pressure=101_000 + random.normal(0, 20, shape).cumsum(axis=0),
    )


def quick_train(data, settings=None, **flags):
    return stforecast.train(data, **{"horizon": 3, "history": 12} | flags, settings=QUICK | (settings or {}))


def dataset_of(data, settings=None):
    resolved = resolve(None, {"data.files": "in memory"}, settings or {})
    return prepare(read_sources(resolved, {"data.files": data}), resolved)


def read(data, **settings):
    overrides = {f"data.{key}": value for key, value in settings.items()}
    panel = read_panel(data, resolve(None, {"data.files": "in memory"}, overrides).data)[0]
    log_notices(panel.notices)
    return panel


def poison_the_head(monkeypatch):
    forward = DirectHead.forward
    monkeypatch.setattr(DirectHead, "forward", lambda *given: forward(*given) * np.nan)


def write(folder, text, name="data.csv", encoding="utf-8"):
    path = folder / name
    path.write_bytes(text.encode(encoding))
    return path


def runs_of(folder):
    from mlflow import MlflowClient  # slow to load

    client = MlflowClient()
    experiment = client.get_experiment_by_name("stforecast").experiment_id
    return client.search_runs([experiment], f"tags.run_folder = '{folder}'")
