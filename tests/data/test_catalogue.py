"""The named public sets: their downloads, against a server on loopback, and their configs."""

import hashlib
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import read, write

from stforecast import InputError
from stforecast.config.overrides import resolve
from stforecast.data.named import NAMED_SETS, downloads
from stforecast.data.sensor_data import read_sources
from stforecast.features.preparation import prepare
from stforecast.workflows.inspect import inspect

CONFIGS = Path(__file__).parents[2] / "configs"
FILES = {"los_speed.csv": b"20,10\n" + b"61.5,40\n" * 50, "los_adj.csv": b"1,0.5\n0.5,1\n"}


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        body, fault = FILES[self.path.rpartition("/")[2]], self.server.fault
        self.send_response(403 if fault == "forbidden" else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write({"cut short": body[:20], "changed": body[::-1]}.get(fault, body))

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(monkeypatch, tmp_path):
    """Serves a stand-in for Los-loop, whose checksums the catalogue is given."""
    entries = {f"los-loop/{name}": (hashlib.sha256(body).hexdigest(), f"v1/{name}") for name, body in FILES.items()}
    monkeypatch.setattr(downloads, "registry", lambda: entries)
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.asked, server.fault = [], None
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("STFORECAST_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("STFORECAST_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_a_set_is_fetched_once_into_a_folder_of_its_own(mirror, tmp_path):
    first, second = inspect("public:los-loop"), inspect("public:los-loop")
    assert first == second
    assert (first["nodes"], first["steps"], first["graph"]["links"]) == (2, 50, 1)
    assert first["variables"]["speed"]["mean"] == (61.5 + 40) / 2
    assert sorted(mirror.asked) == ["/v1/los_adj.csv", "/v1/los_speed.csv"]
    assert {path.name: path.read_bytes() for path in (tmp_path / "los-loop").iterdir()} == FILES


@pytest.mark.parametrize("fault", ["forbidden", "cut short", "changed"])
def test_a_failed_download_leaves_no_cache_and_says_where_to_put_the_file(mirror, tmp_path, fault):
    mirror.fault, path = fault, tmp_path / "los-loop" / "los_speed.csv"
    with pytest.raises(InputError, match=f"v1/los_speed.csv.*save it as {re.escape(str(path))}"):
        read("public:los-loop")
    assert not any(path.parent.iterdir())
    path.write_bytes(FILES[path.name])
    assert read("public:los-loop").values[0].ravel().tolist() == [40, 61.5]
    assert len(mirror.asked) == 1


def test_another_file_in_the_cache_is_neither_read_nor_overwritten(mirror, tmp_path):
    (tmp_path / "los-loop").mkdir()
    own = write(tmp_path / "los-loop", "mine", "los_speed.csv")
    with pytest.raises(InputError, match="not the published file"):
        read("public:los-loop")
    assert (own.read_text(), mirror.asked) == ("mine", [])


def test_a_misspelled_set_gets_a_suggestion():
    with pytest.raises(InputError, match="public:molene"):
        read("public:moleen")


def test_every_address_is_pinned_to_a_commit_and_a_checksum():
    for checksum, address in downloads.registry().values():
        assert re.fullmatch(r"[0-9a-f]{64} [^/]+/[^/]+/[0-9a-f]{40}/.+", f"{checksum} {address}")


@pytest.mark.parametrize("name", [name for name in NAMED_SETS if name.startswith("public:")])
def test_every_public_set_has_a_config(name):
    assert resolve(CONFIGS / f"{name.removeprefix('public:')}.yaml").data.files == (name,)


@pytest.mark.parametrize("name", ["metr-la", "pems-bay"])
def test_the_traffic_benchmarks_follow_the_published_protocol(tmp_path, name):
    speeds = np.random.default_rng(0).uniform(30, 70, (1000, 3))
    speeds[100:200] = 0  # an outage, which must not move the splits
    speeds[850:950, 1] = 55  # a frozen sensor, which is scored
    with h5py.File(tmp_path / "copy.h5", "w") as file:
        file["df/axis0"], file["df/block0_values"] = [b"773", b"401", b"555"], speeds
        file["df/axis1"] = pd.date_range("2012-03-01", periods=1000, freq="5min", unit="ns").asi8
    edges = write(tmp_path, "from,to,cost\n773,773,0\n773,401,100\n401,555,1100\n9,773,5\n", "distances.csv")
    settings = resolve(CONFIGS / f"{name}.yaml", {"data.files": tmp_path / "copy.h5", "data.edges": edges})
    sensor_data = read_sources(settings)
    dataset = prepare(sensor_data, settings)
    assert dataset.splits == (range(700), range(700, 800), range(800, 1000))
    assert np.isnan(dataset.windows.truth(slice(None))).sum() == 300
    graph = dataset.windows.features.nodes.graph
    assert graph.isolated() == ["555"]
    assert graph.weights == pytest.approx(np.exp(-((100 / np.std([0, 100, 1100])) ** 2)))
