"""Addresses, on a web server of the test's own and in fsspec's memory."""

import base64
import errno
import os
import pickle
import re
import sys
import traceback
import warnings
import zipfile
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, groupby
from pathlib import Path
from threading import Thread

import fsspec
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import xarray as xr
import zarr
from fsspec.implementations.memory import MemoryFileSystem
from helpers import QUICK_FLAGS, read

from stforecast.config.paths import location
from stforecast.data.sources import expand_sources, files_under, source_key
from stforecast.errors import InputError, StoreError, WriteError
from stforecast.inference.writers import write_dataset
from stforecast.remote.connection import Connection
from stforecast.remote.credentials import hidden, revealed
from stforecast.remote.uploads import check_writable
from stforecast.remote.zarr_store import zarr_store

PASSWORD, SIGNATURE = "pass-w0rd", "s1gn%2Fat%2Bure%3D"


class Handler(SimpleHTTPRequestHandler):
    """Wants the password or the signature. `server.faults` has what to do with the next requests for a path."""

    def send_head(self):
        path, _, query = self.path.partition("?")
        self.server.requests.append(path)
        login = "Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
        if query != f"v=1&sig={SIGNATURE}" and self.headers["Authorization"] != login:
            return self.send_error(403)
        faults = self.server.faults.get(path) if self.command == "GET" else None
        fault = faults.pop() if faults else None
        if fault == "cut":
            file = super().send_head()
            self.wfile.write(file.read(1000))
            return file.close()
        if callable(fault):
            fault()
        return self.send_error(fault) if isinstance(fault, int) else super().send_head()

    def log_message(self, *_):
        pass


@pytest.fixture
def web(tmp_path, readings):
    (folder := tmp_path / "served").mkdir()
    readings.to_csv(folder / "all.csv", index=False)
    readings.to_parquet(folder / "all.parquet", index=False)
    dataset = readings.set_index(["time", "node"]).to_xarray()
    dataset.to_netcdf(folder / "all.nc")
    dataset.to_zarr(folder / "all.zarr", zarr_format=2, encoding={"temp": {"chunks": (250, 3)}})
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        archive.write(folder / "all.csv", "inner/all.csv")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.faults, server.requests, server.folder = {}, [], folder
        server.signed = f"http://127.0.0.1:{server.server_port}/{{}}?v=1&sig={SIGNATURE}".format
        server.with_login = f"http://ann:{PASSWORD}@127.0.0.1:{server.server_port}/{{}}".format
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def memory():
    yield fsspec.filesystem("memory")
    MemoryFileSystem.store.clear()
    del MemoryFileSystem.pseudo_dirs[1:]


def assert_whole(panel, readings):
    np.testing.assert_allclose(panel.values, readings[list(panel.variables)].to_numpy().reshape(-1, 3, 3), rtol=1e-6)


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("https://ann:SECRET@host/a.csv", "https://*@host/a.csv"),
        ("https://SECRET@host:8443/a.csv?sig=SECRET&b=x y", "https://*@host:8443/a.csv?*"),
        ("https://host/a.csv?SECRET", "https://host/a.csv?*"),
        ("s3://KEY:SEC/RET@bucket/a.csv", "s3://*@bucket/a.csv"),
        ("ftp://ann@example.org:SEC@RE?T@host/a.csv", "ftp://*@host/a.csv"),
        ("sftp://ann:SEC::RET@host/a.csv", "sftp://*@host/a.csv"),
        ("az://box/a.csv?sv=1&sig=SECRET", "az://box/a.csv?*"),
        ("zip://a.csv::https://ann:SECRET@host/a.zip?t=SECRET", "zip://a.csv::https://*@host/a.zip?*"),
        ("s3://bucket/202?/day=1/a@b.csv", "s3://bucket/202?/day=1/a@b.csv"),
        ("http://[::1]:8000/a@2x.csv", "http://[::1]:8000/a@2x.csv"),
        ("abfs://box@account.dfs.core.windows.net/a.csv", "abfs://box@account.dfs.core.windows.net/a.csv"),
    ],
)
def test_an_address_is_shown_without_its_secrets(address, shown):
    place = location(address)
    assert pd.Series([str(place)]).str.replace(r"hidden-\w{8}", "*", regex=True)[0] == shown
    assert revealed(str(place)) == address
    assert hidden(str(place)) == str(place)
    assert b"SEC" not in pickle.dumps(place)


def test_addresses_that_differ_only_in_their_queries_stay_apart():
    first, second = (location(f"https://host/readings?station={number}") for number in (1, 2))
    assert first != second
    assert source_key(first) != source_key(second)


@pytest.mark.parametrize("form", ["signed", "with_login"])
@pytest.mark.parametrize("name", ["all.csv", "all.parquet", "all.nc", "all.zarr", "all.zip"])
def test_a_web_server_gives_the_readings(web, readings, form, name):
    assert_whole(read(getattr(web, form)(name)), readings)


def test_a_file_in_an_archive_can_be_named(web, readings, monkeypatch):
    monkeypatch.chdir(web.folder)
    address = str(location("zip://inner/*.csv::all.zip"))
    monkeypatch.chdir(web.folder.parent)  # as when a run's config is used elsewhere
    assert_whole(read(address), readings)
    assert_whole(read((web.folder / "all.csv").as_uri()), readings)


def test_folders_and_globs_list_what_local_ones_do(memory, tmp_path):
    names = ["10.csv", "2.csv", ".draft.csv", "README.txt", "_SUCCESS", "old/3.csv", "s.zarr/.zgroup"]
    for name in names:
        memory.pipe(f"/box/{name}", b"x")
    memory.get("/box", str(tmp_path / "box"), recursive=True)
    for pattern in ("box", "box/", "box/*.csv", "box/**/*.csv", "box/?.csv", "box/s.zarr", "bo*/old"):
        remote = [str(file).removeprefix("memory://").rstrip("/") for file in expand_sources(f"memory://{pattern}")]
        assert remote == [str(file.relative_to(tmp_path)) for file in expand_sources(f"{tmp_path}/{pattern}")]
    assert location("memory://box").files().keys() == files_under(tmp_path / "box").keys() == {*names}


def test_only_the_parts_of_a_parquet_file_that_are_read_are_fetched(memory, monkeypatch):
    from stforecast.remote.address import _RangedFile

    table = pd.DataFrame(np.random.default_rng(0).random((20_000, 20))).rename(columns=str)
    memory.pipe("/wide.parquet", table.to_parquet())
    counts, fetch = [], _RangedFile._read
    monkeypatch.setattr(_RangedFile, "_read", lambda *given: counts.append(given[-1]) or fetch(*given))
    with location("memory://wide.parquet").open("rb") as file:
        assert pyarrow.parquet.read_table(file, columns=["7"])["7"].to_pylist() == table["7"].tolist()
    assert sum(counts) < memory.size("/wide.parquet") / 10


@pytest.mark.parametrize(
    ("name", "path", "faults"),
    [("all.csv", "/all.csv", [503, "cut"]), ("all.zarr", "/all.zarr/temp/2.0", [500, "cut"])],
)
def test_a_failure_that_passes_costs_no_reading(web, readings, name, path, faults):
    web.faults[path] = [*faults]
    assert_whole(read(web.signed(name)), readings)
    assert not web.faults[path]


@pytest.mark.parametrize("consolidated", [True, False])
@pytest.mark.parametrize("version", [2, 3])
def test_a_chunk_that_is_cut_short_is_refused(memory, tmp_path, version, consolidated):
    blosc = {"compressors": [zarr.codecs.BloscCodec()]} if version == 3 else {}
    array = zarr.create_group(tmp_path / "s", zarr_format=version).create_array("a", data=np.arange(99.0), **blosc)
    if consolidated:
        with warnings.catch_warnings(action="ignore"):
            zarr.consolidate_metadata(tmp_path / "s")
    memory.put(str(tmp_path / "s"), "/s", recursive=True)
    remote = zarr.open_group(zarr_store(location("memory://s")), mode="r")["a"]
    assert remote[:].tolist() == list(range(99))
    memory.pipe(chunk := f"/s/a/{array.metadata.encode_chunk_key((0,))}", memory.cat(chunk)[:-5])
    with pytest.raises(InputError, match="cut short"):
        remote[:]


def test_shards_are_read_from_a_server_that_ignores_ranges(web):
    zarr.create_group(web.folder / "s.zarr").create_array("a", data=np.arange(100), chunks=(10,), shards=(50,))
    assert zarr.open_group(zarr_store(location(web.signed("s.zarr"))), mode="r")["a"][63:66].tolist() == [63, 64, 65]


def test_a_store_that_vanishes_is_not_read_as_gaps(web, monkeypatch):
    monkeypatch.setenv("STFORECAST_RETRY_SECONDS", "0.3")
    temp = zarr.open_group(zarr_store(location(web.signed("all.zarr"))), mode="r")["temp"]
    (web.folder / "all.zarr/temp/1.0").unlink()
    assert np.isnan(temp[250:500]).all()  # Zarr leaves out a chunk of gaps
    (web.folder / "all.zarr").rename(web.folder / "gone")
    with pytest.raises(StoreError, match=r"all\.zarr.*has not answered"):
        temp[:250]


@pytest.mark.parametrize("form", ["signed", "with_login"])
@pytest.mark.parametrize(("fault", "words"), [(403, "credentials"), (404, "No such file"), (None, "not answered")])
def test_a_failure_names_the_store_and_no_secret(web, monkeypatch, caplog, form, fault, words):
    monkeypatch.setenv("STFORECAST_RETRY_SECONDS", "0.3")
    web.faults["/all.csv"] = [fault]
    if not fault:
        web.shutdown()
        web.socket.close()
    with pytest.raises(InputError if fault else StoreError, match=words) as caught:
        read(getattr(web, form)("all.csv"))
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert f"127.0.0.1:{web.server_port}/all.csv" in str(caught.value)
    assert PASSWORD not in shown
    assert SIGNATURE[:4] not in shown


def test_a_run_keeps_no_secret_and_says_what_resuming_needs(web, run, store, tmp_path, monkeypatch):
    (web.folder / "nodes.csv").write_text("id,x,y\nA,0,1\nB,1,0\nC,1,1\n")
    sources = [web.signed("all.csv"), "--nodes", web.with_login("nodes.csv")]
    monkeypatch.setenv("STFORECAST_REPORT", "1")
    shown = [run("inspect", *sources), run("train", *sources, "--horizon", 3, "--out", "run", *QUICK_FLAGS)]
    for name in [name for name in os.environ if name.startswith("STFORECAST_HIDDEN_")]:
        monkeypatch.delenv(name)  # as in a new process
    shown += [run("train", "--resume", "--out", "run")]
    shown += [run("train", *sources, "--config", "run/config.yaml", "--out", "run", "--resume")]
    shown += [run("predict", web.with_login("none"), "my data.csv"), run("train", "--out", web.with_login("run"))]
    assert [status for status, *_ in shown] == [0, 0, 2, 0, 2, 2], shown
    assert "Give the whole address again" in shown[2][2]
    assert (tmp_path / "run/report.html").exists()
    kept = [file.read_bytes() for folder in (tmp_path / "run", store) for file in folder.rglob("*") if file.is_file()]
    for secret in (PASSWORD, SIGNATURE):
        assert secret not in str(shown)
        assert not any(secret.encode() in content for content in kept)


def test_the_processes_of_a_comparison_get_the_secret(web, run, tmp_path):
    flags = ["--models", "gcn", "--seeds", 1, "--horizon", 3, "--out", "all", *QUICK_FLAGS]
    status, *shown = run("compare", web.signed("all.csv"), *flags)
    assert status == 0, shown
    kept = [file.read_bytes() for file in (tmp_path / "all").rglob("*") if file.is_file()]
    assert not any(SIGNATURE.encode() in content for content in (*kept, str(shown).encode()))


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(InputError, match="pip install gcsfs"):
        read("gs://bucket/a.csv")
    with pytest.raises(InputError, match="Did you mean 'https'"):
        read("htps://host/a.csv")


def test_an_address_in_a_path_is_not_taken_for_a_folder(model):
    with pytest.raises(InputError, match="give it as a str"):
        model.save(Path("memory://box/model"))
    assert not Path("memory:").exists()


@pytest.mark.parametrize("name", ["f.csv", "f.zarr"])
def test_an_upload_that_fails_leaves_nothing_that_opens(memory, model, run, monkeypatch, name):
    put, out = MemoryFileSystem.put_file, f"memory://box/{name}"

    def put_and_fail(self, local, remote, **options):
        put(self, local, remote, **options)
        if Path(local).name in ("draft", "0.0"):
            raise ConnectionResetError("Connection reset by peer")

    with monkeypatch.context() as patch:
        patch.setenv("STFORECAST_RETRY_SECONDS", "0")
        patch.setattr(MemoryFileSystem, "put_file", put_and_fail)
        status, _, errors = run("predict", model.run_folder, "my data.csv", "--out", out)
    assert status == 1
    assert out in errors
    assert not any(map(memory.isfile, (out, f"{out}/.zgroup", f"{out}/.zmetadata")))
    assert run("predict", model.run_folder, "my data.csv", "--out", out)[0] == 0
    assert memory.isfile(out if name == "f.csv" else f"{out}/.zgroup")


def write_zarr(value, out, name="a"):
    write_dataset(xr.Dataset({name: ("x", np.full(3, value))}), location(out))


def held(address):
    """The values of the store's only variable, if it opens."""
    with suppress(FileNotFoundError, zarr.errors.GroupNotFoundError):
        (array,) = xr.load_dataset(address, engine="zarr").values()
        return array.values.tolist()


@pytest.mark.filterwarnings("ignore:Failed to open Zarr store", "ignore:Object at")
@pytest.mark.parametrize("as_bucket", [False, True])
def test_a_zarr_store_that_is_replaced_is_never_lost(memory, monkeypatch, as_bucket):
    """The store stops answering at each request in turn, and again in the try after."""
    out, fates = "memory://box/f.zarr", []
    memory.mkdir("/box")
    monkeypatch.setenv("STFORECAST_RETRY_SECONDS", "0")
    monkeypatch.setattr("stforecast.remote.uploads._OBJECT_STORES", {"memory"} if as_bucket else set())

    def failure_after(requests, value):
        left, attempt = iter(range(requests)), Connection.attempt

        def counted(self, request):
            if next(left, None) is None:
                raise ConnectionResetError
            return attempt(self, request)

        with monkeypatch.context() as patch:
            patch.setattr(Connection, "attempt", counted)
            try:
                return write_zarr(value, out, "b")
            except StoreError as error:
                return str(error)

    for requests in count():
        write_zarr(1, out)
        assert {Path(file).parts[3] for file in memory.find(out)} == {".zattrs", ".zgroup", ".zmetadata", "a"}
        if not (message := failure_after(requests, 2)):
            break
        if not held(out):
            failure_after(requests // 2, 2)
        place = out if held(out) else re.search(r"whole at (\S+)\.$", message)[1]
        fates.append((place == out, *held(place)))
    assert [fate for fate, _ in groupby(fates)] == [(True, 1, 1, 1), (False, 2, 2, 2), (True, 2, 2, 2)]


@pytest.mark.parametrize("failing", ["os.fsync", "pathlib.Path.replace"])
def test_a_local_zarr_store_outlasts_a_replacement_that_fails(tmp_path, monkeypatch, failing):
    write_zarr(1, out := str(tmp_path / "f.zarr"))
    replace = Path.replace

    def fail(own, *target):
        if target and own.name != "draft":
            return replace(own, *target)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(WriteError, match="No space"):
        patch.setattr(failing, fail)
        write_zarr(2, out)
    assert held(out) == [1, 1, 1]
    write_zarr(3, out)
    assert (held(out), *tmp_path.iterdir()) == ([3, 3, 3], Path(out))


def test_the_bucket_of_a_signed_address_is_found(memory, monkeypatch):
    monkeypatch.setattr("stforecast.remote.uploads._OBJECT_STORES", {"memory"})
    with pytest.raises(InputError, match=r"there is no bucket memory://box\?hidden"):
        check_writable(location("memory://box/out/f.csv?sig=SECRET"))


def test_the_http_server_reads_no_address(web, model):
    from stforecast.serving.answers import Answerer

    address, answerer = web.signed("all.csv"), Answerer(model, {})
    rows = '[{"time": "2024-03-01", "node": "A", "temp": 1}]'
    bodies = [address, f'{{"readings": "{address}"}}', f'{{"readings": ["{address}"]}}']
    bodies += [f'{{"readings": {rows}, "by": "x", "{key}": "{address}"}}' for key in ("nodes", "edges", "places")]
    for body in bodies:
        with pytest.raises(InputError):
            answerer.answer(body.encode(), {})
    assert not web.requests
