"""Against a real S3 server."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Lock

import numpy as np
import pandas as pd
import psutil
import pyarrow.parquet
import pytest
import s3_server
import xarray as xr
from helpers import QUICK_FLAGS, quick_train, read

import stforecast
from stforecast.config.paths import location
from stforecast.errors import InputError
from stforecast.remote.zarr_store import RemoteStore, zarr_store

pytestmark = pytest.mark.skipif(
    not s3_server.PROGRAM, reason="SeaweedFS is not installed: .ci/run installs it, or put `weed` on the PATH"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory, readings):
    """The bucket `data` holds the readings as Zarr, and as three Parquet files."""
    server, local = s3_server.S3Server(tmp_path_factory.mktemp("s3")), tmp_path_factory.mktemp("bucket")
    readings.set_index(["time", "node"]).to_xarray().to_zarr(
        local / "all.zarr", zarr_format=2, encoding={name: {"chunks": (100, 3)} for name in readings.columns[2:]}
    )
    (local / "parts").mkdir()
    for number in range(3):
        readings[number * 1000 : (number + 1) * 1000].to_parquet(local / "parts" / f"{number}.parquet", index=False)
    (local / "nodes.csv").write_text("id,latitude,longitude\nA,51,3\nB,51.1,3.2\nC,51.3,3.1\n")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in s3_server.client_environment(server.port).items():
            patch.setenv(name, value)
        server.start()
        try:
            server.wait()
            server.client().mkdir("data")
            server.client().put(f"{local}/", "data", recursive=True)
            yield server
        finally:
            server.kill()
            server.client().clear_instance_cache()


def test_the_server_listens_on_loopback_alone(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {own.laddr.ip for own in sockets} | {own.raddr.ip for own in sockets if own.raddr} == {"127.0.0.1"}


@pytest.mark.parametrize("source", ["all.zarr", "all.zarr/", "parts", "parts/*.parquet", "**/?.parquet"])
def test_a_bucket_gives_the_readings_that_were_put_there(server, readings, source):
    panel = read(f"s3://data/{source}")
    expected = readings[list(panel.variables)].to_numpy().reshape(1000, 3, 3)
    np.testing.assert_allclose(panel.values, expected, rtol=1e-6)


@pytest.mark.parametrize("address", ["s3://data/none.zarr", "s3://data/none/*.csv", "s3://no-bucket/a.csv"])
def test_a_missing_file_is_named(server, address):
    with pytest.raises(InputError, match="No such file") as caught:
        read(address)
    assert str(caught.value).startswith(address)


def test_a_wrong_key_is_refused_and_not_shown(server, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    server.client().clear_instance_cache()
    with pytest.raises(InputError, match="credentials") as caught:
        read("s3://data/all.zarr")
    server.client().clear_instance_cache()
    assert "a-wrong-secret" not in str(caught.value)


def test_a_presigned_address_is_read(server):
    import botocore.config
    import botocore.session

    signer = botocore.session.Session().create_client("s3", config=botocore.config.Config(signature_version="s3v4"))
    address = signer.generate_presigned_url("get_object", {"Bucket": "data", "Key": "parts/0.parquet"})
    panel = read(address)
    assert panel.shape == (334, 3, 3)
    assert "Signature" not in panel.source


@pytest.mark.parametrize("name", ["f.csv", "f.parquet", "f.xlsx", "f.nc", "f.zarr"])
def test_a_model_and_its_forecast_may_be_in_the_bucket(server, model, readings, run, tmp_path, name):
    model.save(saved := f"s3://data/models/{name}")
    with pytest.raises(InputError, match="never overwritten"):
        model.save(saved)
    for at in ("2024-03-02", "2024-03-03"):  # the second replaces the first
        status, _, errors = run("predict", saved, "s3://data/parts", "--at", at, "--out", f"s3://data/out/{name}")
        assert status == 0, errors
    server.client().get(f"data/out/{name}", str(copy := tmp_path / name), recursive=name == "f.zarr")
    expected = model.predict(readings, "2024-03-03").temp.to_numpy().ravel()
    if name in ("f.nc", "f.zarr"):
        written = xr.load_dataset(copy).temp.to_numpy().ravel()
    else:
        table = {
            "f.csv": pd.read_csv,
            "f.parquet": pd.read_parquet,
            "f.xlsx": partial(pd.read_excel, engine="calamine"),
        }[name](copy)
        written = table.forecast[table.variable == "temp"]
    np.testing.assert_allclose(written, expected, rtol=1e-5)
    assert not [file for file in server.client().find("data/out") if "draft" in file or "unfinished" in file]


@pytest.mark.parametrize(
    ("out", "refusal"),
    [
        ("s3://data/parts/0.parquet", "one of the data files"),
        ("s3://data/nodes.csv", "not an earlier output"),
        ("s3://data/all.zarr", "not an earlier output"),
        ("s3://no-bucket/f.csv", "no bucket"),
    ],
)
def test_an_out_in_the_bucket_overwrites_nothing_else(server, model, run, out, refusal):
    before = server.client().find("data", detail=True)
    status, _, errors = run("predict", model.run_folder, "s3://data/parts", "--out", out)
    assert status == 2
    assert refusal in errors
    assert server.client().find("data", detail=True) == before


def test_reading_goes_on_after_a_restart_in_its_midst(server, readings):
    store = xr.open_dataset(zarr_store(location("s3://data/all.zarr")), engine="zarr", cache=False)
    with location("s3://data/parts/0.parquet").open("rb") as file:
        table = pyarrow.parquet.ParquetFile(file)
        first = store.temp[:500].to_numpy()
        server.kill()
        server.start()
        with ThreadPoolExecutor() as pool:
            rest, rain = pool.submit(store.temp[500:].to_numpy), table.read(["rain"])["rain"]
    np.testing.assert_array_equal(np.concatenate([first, rest.result()]).ravel(), readings.temp)
    np.testing.assert_array_equal(rain, readings.rain[:1000])


def test_two_processes_train_from_a_server_that_is_restarted(server, readings, tmp_path):
    command = [sys.executable, "-m", "stforecast", "train", "s3://data/all.zarr", "--nodes", "s3://data/nodes.csv"]
    command += ["--horizon", "3", "--history", "12", "--devices", "2", "--out", tmp_path / "run", *QUICK_FLAGS]
    server.kill()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as training:
        try:
            before = next((line for line in training.stdout if "Retrying" in line), "")
        finally:
            server.start()
        after = training.stdout.read()
    assert "s3://data/" in before
    assert training.returncode == 0, after

    forecasts = stforecast.backtest(tmp_path / "run", "s3://data/all.zarr").forecasts
    truth = forecasts[forecasts.variable == "temp"].merge(readings, on=["time", "node"])
    np.testing.assert_allclose(truth.observed, truth.temp, rtol=1e-6)
    written = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file())
    assert s3_server.SECRET.encode() not in written + after.encode()
    assert b"s3://data/all.zarr" in written


def test_large_data_is_taken_in_across_a_restart_and_trains_on_two_processes(
    server, readings, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("STFORECAST_STORES", str(tmp_path / "stores"))
    fetch, chunks, lock = RemoteStore._fetch, [], Lock()

    def fetch_and_restart(store, file, *rest):
        with lock:
            if file.parent.name == "temp" and not file.name.startswith("."):
                chunks.append(file.name)
                if file.name == "7.0" and chunks.count("7.0") == 1:
                    server.kill()
                    server.start()
        return fetch(store, file, *rest)

    monkeypatch.setattr(RemoteStore, "_fetch", fetch_and_restart)
    large = {"data.store_above": 0}
    with caplog.at_level("INFO", "stforecast"):
        model = quick_train("s3://data/all.zarr", large, target="temp", devices=2)
    assert chunks.count("7.0") > 1
    assert "The local store is in" in caplog.text

    # Persistence's error is arithmetic on the readings, so it shows any that was lost.
    in_memory = quick_train(readings, {"train.steps": 2}, target="temp")
    errors = [own.metrics["baselines"]["persistence"]["mae"] for own in (model, in_memory)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-6)
    with caplog.at_level("INFO", "stforecast"):
        panel = read("s3://data/all.zarr", store_above=0, targets=["temp"])
    np.testing.assert_allclose(panel.loaded().series("temp").ravel(), readings.temp, rtol=1e-6)
    assert "unchanged, so its local store is used" in caplog.text


def test_large_parquet_files_in_a_bucket_are_stored_and_a_change_is_noticed(server, readings, tmp_path, monkeypatch):
    monkeypatch.setenv("STFORECAST_STORES", str(tmp_path / "stores"))
    for shift in (0, 1):
        server.client().pipe("data/changing/all.parquet", readings.assign(temp=readings.temp + shift).to_parquet())
        panel = read("s3://data/changing", store_above=0)
        np.testing.assert_allclose(panel.loaded().series("temp").ravel(), readings.temp + shift, rtol=1e-6)
