import gc
import logging
import os
import sys

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Tests run side by side, on a thread each. OMP_NUM_THREADS would also stop us and Lightning from setting the threads.
os.environ.update(MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ.pop("OMP_NUM_THREADS", None)
os.environ["STFORECAST_REPORT"] = "0"  # drawing takes longer than a tiny training, so only the tests of reports do it

import pytest
from helpers import quick_train, weather
from hypothesis import settings

from stforecast.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # as the command line does

SLOW_FILES = (
    "test_devices",
    "test_docs",
    "test_failures",
    "test_killing",
    "test_tracking",
    "test_training",
    "test_tuning",
)


def pytest_collection_modifyitems(items):
    """Each file goes to one core as a whole, and a slow one at the end would leave the others idle."""
    items.sort(key=lambda item: item.path.stem not in SLOW_FILES)


@pytest.fixture(scope="session", autouse=True)
def store(tmp_path_factory):
    """One MLflow store and one working folder for all tests, away from the checkout."""
    folder = tmp_path_factory.mktemp("work")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder / 'mlflow.db'}")
        for name in ("MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID", "MLFLOW_REGISTRY_URI"):
            patch.delenv(name, raising=False)
        patch.setenv("STFORECAST_STORES", str(folder / "stores"))
        patch.chdir(folder)
        yield folder


@pytest.fixture(scope="session")
def readings():
    return weather()


@pytest.fixture(scope="session")
def model(store, readings):
    """Forecasts temp and rain 3 steps ahead from 12 steps, with pressure as a past input."""
    return quick_train(readings, target=["temp", "rain"])


@pytest.fixture
def own_imports(monkeypatch):
    """A backbone's file, which the tests call mine.py, is forgotten afterwards."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("mine", None)


@pytest.fixture
def run(monkeypatch, capfd, tmp_path, readings):
    """Run the command line in this process, beside `my data.csv`. Returns the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    readings.to_csv("my data.csv", index=False)
    notices = logging.getLogger("stforecast")
    monkeypatch.setattr(notices, "handlers", [])

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["stforecast", *map(str, arguments)])
        with pytest.raises(SystemExit) as caught:
            main()
        return (caught.value.code, *capfd.readouterr())

    yield run
    notices.setLevel(logging.NOTSET)
