"""Time the report of 2,000 sensors, and put a served model of 207 sensors under load. The data is synthetic."""

import io
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, closing
from functools import partial
from http.client import HTTPConnection
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil

import stforecast
from stforecast.data.named.freeway import simulate_freeway

COMMAND = [sys.executable, "-m", "stforecast"]
UNTRAINED = {"train.steps": 1}  # the weights make no difference to the time
TESTS = Path(__file__).absolute().parent.parent / "tests"
CLIENTS, REQUESTS = 8, 1000


class Reply(NamedTuple):
    status: int
    seconds: float


def time_report(sensors: int = 2000) -> None:
    readings, _ = simulate_freeway(detectors=sensors, days=3)  # more than a page has room for
    places = np.random.default_rng(0).uniform((50, 3), (52, 6), (sensors, 2))
    nodes = pd.DataFrame(places, columns=["latitude", "longitude"]).assign(id=readings.node.unique())
    stforecast.train(readings, nodes=nodes, horizon="1h", out="large", settings=UNTRAINED)
    started = time.perf_counter()
    subprocess.run([*COMMAND, "report", "large"], check=True, capture_output=True)
    took, size = time.perf_counter() - started, Path("large/report.html").stat().st_size
    print(f"Report of {sensors:,} sensors: {took:.1f} s for the whole command, {size / 1e6:.2f} MB")
    sys.path.insert(0, str(TESTS))
    browser = import_module("browser")
    if chromium := browser.open_chromium():
        with chromium:
            opened = [browser.Tab(chromium, "large/report.html").run("return performance.now()") for _ in range(3)]
        print(f"Chromium has drawn every chart after {min(opened) / 1000:.1f} to {max(opened) / 1000:.1f} s")


def post(port: int, body: bytes) -> tuple[Reply, bytes]:
    started = time.perf_counter()
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/forecast", body)
        response = connection.getresponse()
        answer = response.read()
    return Reply(response.status, time.perf_counter() - started), answer


def load_server(workers: int = 1, sensors: int = 207) -> None:
    readings, edges = simulate_freeway(detectors=sensors, days=3)
    model = stforecast.train(readings, edges=edges, horizon="1h", out="served", resume=True, settings=UNTRAINED)
    latest = readings.tail(sensors * model.schema.history)
    latest = latest.assign(time=latest.time.astype(str))
    latest.to_csv("latest.csv", index=False)
    expected = pd.read_csv(io.BytesIO(subprocess.check_output([*COMMAND, "predict", "served", "latest.csv"])))
    good = [json.dumps({"readings": latest.to_dict("records")}).encode(), Path("latest.csv").read_bytes()]
    bad = [good[0][:-9], b"", b"\xff\x00" * 99, good[1][:5000], good[0].replace(b"synthetic", b"unknown")]
    bodies = [bad[index // 5 % len(bad)] if index % 5 == 4 else good[index % 2] for index in range(REQUESTS)]

    command = [*COMMAND, "serve", "served", "--port=0", f"--workers={workers}"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(re.findall(r":(\d+) ", server.stdout.readline())[0])
            for name, body in zip(("JSON", "CSV"), good, strict=True):
                served = pd.DataFrame(json.loads(post(port, body)[1])["forecasts"])
                gap = (served.select_dtypes("float") - expected.select_dtypes("float")).abs().max(axis=None)
                median = np.median([post(port, body)[0].seconds for _ in range(50)])
                print(f"{sensors} sensors as {name}: median {1000 * median:.0f} ms, at most {gap:.1e} from predict")
            replies: list[Reply] = []
            memory, processes = [], [server, *server.children()]
            with ThreadPoolExecutor(CLIENTS) as clients:
                for start in range(0, REQUESTS, REQUESTS // 5):
                    replies += clients.map(lambda body: post(port, body)[0], bodies[start : start + REQUESTS // 5])
                    memory.append(f"{sum(own.memory_info().rss for own in processes) / 1e6:.0f}")
            busy = sum(sum(own.cpu_times()[:2]) for own in processes)
        finally:
            server.terminate()
    median = np.median([reply.seconds for reply in replies if reply.status == 200])
    print(f"{REQUESTS:,} requests from {CLIENTS} clients: {dict(Counter(reply.status for reply in replies))}")
    print(f"Median with the wait in the queue: {1000 * median:.0f} ms. The server's CPU time in all: {busy:.0f} s")
    print(f"The server's memory after each fifth: {', '.join(memory)} MB")


def main() -> None:
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    parts: dict[str, Callable[[], None]] = {
        "report": time_report,
        "serve": load_server,
        "workers": partial(load_server, workers=2),
    }
    with TemporaryDirectory() as scratch, chdir(scratch):
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
