import io
import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing
from http.client import HTTPConnection

import pandas as pd
import psutil
import pytest
from helpers import quick_train
from hypothesis import given, settings
from hypothesis import strategies as st

from stforecast import ForecastError, InputError
from stforecast.serving.answers import Answerer

MOST_BYTES = 200_000


@pytest.fixture(scope="module")
def port(model):
    command = [sys.executable, "-m", "stforecast", "serve", model.run_folder, "--port", "0"]
    with subprocess.Popen([*command, "--max-mb", str(MOST_BYTES / 1e6)], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield int(re.match(r"Serving at http://127\.0\.0\.1:(\d+) ", server.stdout.readline())[1])
        finally:
            os.kill(server.pid, signal.SIGTERM)
    assert server.returncode == 143


@pytest.fixture(scope="module")
def recent(readings):
    table = readings.tail(3 * 30)
    return table.assign(time=table.time.map(pd.Timestamp.isoformat))


def ask(port, body=None, path="/forecast", headers=None):
    """The status and the answer, which must be JSON in the strict sense."""
    body = json.dumps(body) if isinstance(body, dict | list) else body
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        response = connection.getresponse()
        return response.status, json.load(response, parse_constant=pytest.fail)


@pytest.mark.parametrize("at", [None, "2024-03-04T10:30"])
@pytest.mark.parametrize("form", ["records", "list", "csv"])
def test_an_answer_equals_predict(port, model, recent, run, form, at):
    recent.to_csv("recent.csv", index=False)
    expected = pd.read_csv(io.StringIO(run("predict", model.run_folder, "recent.csv", *["--at", at] * bool(at))[1]))
    if form == "csv":
        status, answer = ask(port, recent.to_csv(index=False), "/forecast" + f"?at={at}" * bool(at))
    else:
        status, answer = ask(port, {"readings": recent.to_dict(form), "at": at})
    assert (status, answer["notices"]) == (200, [])
    pd.testing.assert_frame_equal(pd.DataFrame(answer["forecasts"]), expected, rtol=0, atol=1e-5)


def test_a_question_is_answered_as_predict_answers_it(port, model, recent, run):
    recent.to_csv("recent.csv", index=False)
    options = ["--over", "15min", "--as", "max", "--by", "all", "--above", 1, "--above", "2.5"]
    expected = pd.read_csv(io.StringIO(run("predict", model.run_folder, "recent.csv", *options)[1]))
    asked = {"over": "15min", "as": "max", "by": "all", "above": [1, 2.5]}
    by_query = ask(port, recent.to_csv(index=False), "/forecast?over=15min&as=max&by=all&above=1&above=2.5")
    for _, answer in (by_query, ask(port, {"readings": recent.to_dict("records"), **asked})):
        pd.testing.assert_frame_equal(pd.DataFrame(answer["forecasts"]), expected, check_dtype=False, atol=1e-5)


@pytest.mark.parametrize(
    "asked",
    [{"nodes": "nodes.csv"}, {"samples": 100_000}, {"samples": [1]}, {"above": {"a": []}}, {"over": [], "as": 1}],
)
def test_a_question_that_cannot_be_answered_is_refused(port, recent, asked):
    assert ask(port, {"readings": recent.to_dict("records"), **asked})[0] == 422


def test_the_server_says_that_it_is_up_and_what_it_needs(port):
    assert ask(port, path="/health") == (200, {"status": "ok"})
    about = ask(port, path="/model")[1]
    assert (about["nodes"], about["step"], about["past_inputs"]) == (["A", "B", "C"], "5min", ["pressure"])
    assert about["learnt_until"] == "2024-03-03T18:35:00"  # step 799 of 1,000


def test_an_absent_sensor_is_forecast_and_an_unknown_one_is_new(port, recent):
    status, answer = ask(port, recent.replace({"node": {"B": "<script>"}}).to_dict("records"))
    assert (status, {row["node"] for row in answer["forecasts"]}) == (200, {"A", "B", "C", "<script>"})
    assert {row["node"] for row in answer["forecasts"] if row["status"] == "new"} == {"<script>"}
    assert "'<script>'" in answer["notices"][0]
    assert "absent" in answer["notices"][1] and "'B'" in answer["notices"][1]


BAD = {
    "not valid JSON": lambda table: '{"readings": [',
    "is empty": lambda table: "",
    'takes "readings"': lambda table: {"data": []},
    "as rows or as columns": lambda table: {"readings": "my data.csv"},
    "the same number": lambda table: {"readings": {"time": [1], "node": []}},
    "holds a list": lambda table: [{"time": [1]}],
    "200 new sensors": lambda table: [*table.to_dict("records"), *(dict(table.iloc[-1], node=at) for at in range(201))],
    "needs 12 steps": lambda table: table.tail(9).to_dict("records"),
    "'pressure'": lambda table: table.drop(columns="pressure").to_csv(index=False),
    "none of its nodes": lambda table: table.assign(node=table.node + "x").to_dict("records"),
    "ISO 8601": lambda table: {"readings": table.to_dict("list"), "at": "noon"},
    "runs from": lambda table: {"readings": table.to_dict("list"), "at": "2030-01-01"},
}


def test_clients_at_once_get_each_their_own_answer_or_the_cause(port, recent):
    bodies = [recent.assign(temp=recent.temp + shift).to_dict("records") for shift in range(len(BAD))]
    alone = [ask(port, body) for body in bodies]
    mixed = [body for pair in zip(bodies, (spoil(recent) for spoil in BAD.values()), strict=True) for body in pair]
    with ThreadPoolExecutor(8) as clients:
        answers = list(clients.map(lambda body: ask(port, body), mixed))
    assert answers[::2] == alone and alone[0] != alone[1]
    for cause, (status, answer) in zip(BAD, answers[1::2], strict=True):
        assert status == 422 and cause in answer["error"], cause
        assert "stforecast-" not in answer["error"]  # the server's own folders


def test_requests_of_the_wrong_kind_or_size_are_refused(port):
    assert ask(port, "", headers={"Content-Length": str(MOST_BYTES + 1)})[0] == 413
    assert ask(port, iter([b" " * (MOST_BYTES + 1)]))[0] == 413  # with no length announced
    assert ask(port, "x", headers={"Content-Encoding": "gzip"})[0] == 415
    assert ask(port, "x", "/forecast?file=a.csv")[0] == 400
    assert (ask(port, path="/forecast")[0], ask(port, path="/docs")[0]) == (405, 404)
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/model", headers={"Host": "elsewhere.example"})
        assert connection.getresponse().status == 400


def test_numbers_as_json_text_do_not_take_the_decimal_comma_of_files(model, recent):
    answerer, rounded = Answerer(model, {"data.decimal": ","}), recent.round(3)
    as_text, as_numbers = (table.to_json(orient="records").encode() for table in (rounded.astype(str), rounded))
    assert answerer.answer(as_text, {}) == answerer.answer(as_numbers, {})


def test_a_few_rows_cannot_stand_for_a_huge_array(model):
    times = pd.date_range("2024-03-01", periods=3000, freq="5min").astype(str)
    table = pd.DataFrame({"time": times, "node": range(3000), "temp": 1.0, "rain": 0.0, "pressure": 1e5})
    with pytest.raises(InputError, match="27,000,000 cells are more than the limit of 20,000,000"):
        Answerer(model, {}).answer(table.to_json(orient="records").encode(), {})


CELLS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=8),
    st.datetimes().map(str),
    st.sampled_from([1e38, 10**400, "2024-03-04T11:00Z", "2024-03-04T11:00+05:00", "\ud800", "\0", "1e999", "A"]),
)
NAMES = st.sampled_from(["time", "node", "temp", "pressure", "other", "", "Time"])


@settings(max_examples=int(os.environ.get("STFORECAST_TEST_REQUESTS", 40)))
@given(st.lists(st.tuples(st.integers(0, 40), NAMES, CELLS), max_size=3), st.one_of(st.none(), CELLS), st.booleans())
def test_odd_cells_give_a_forecast_or_a_refusal(model, recent, changes, at, as_csv):
    rows = recent.tail(39).to_dict("records")
    for place, name, cell in changes:
        for row in rows[place : place + 1] or rows:
            row[name] = cell
    body = pd.DataFrame(rows, dtype=object).to_csv(index=False) if as_csv else json.dumps({"readings": rows, "at": at})
    try:
        answer = Answerer(model, {}).answer(body.encode(errors="surrogatepass"), {})
    except (InputError, ForecastError):
        return
    forecasts = json.loads(answer, parse_constant=pytest.fail)["forecasts"]
    assert sum(row["node"] in ("A", "B", "C") for row in forecasts) == 3 * 3 * 2


def test_a_taken_port_and_a_bad_setting_are_refused_at_the_start(run, model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, err = run("serve", model.run_folder, "--port", taken.getsockname()[1])
    assert status == 2 and "Choose another --port" in err
    status, _, err = run("serve", model.run_folder, "--set", "model.hidden=3")
    assert status == 2 and "fixed by training" in err


def test_workers_answer_side_by_side_are_replaced_and_end_with_the_server(model, port, recent):
    body = {"readings": recent.to_dict("records")}
    command = [sys.executable, "-m", "stforecast", "serve", model.run_folder, "--port", "0", "--workers", "2"]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server, ThreadPoolExecutor(2) as clients:
        try:
            own_port = int(re.search(r":(\d+) ", server.stdout.readline())[1])
            assert ask(own_port, body) == (expected := ask(port, body))
            assert ask(own_port, b"{") == ask(port, b"{")
            stuck, _ = server.children()
            stuck.suspend()
            (answered,), (waiting,) = wait([clients.submit(ask, own_port, body) for _ in range(2)], 60, FIRST_COMPLETED)
            stuck.kill()
            assert (answered.result(), waiting.result()[0]) == (expected, 503)
            assert [ask(own_port, body) for _ in range(2)] == [expected] * 2
            assert len(server.children()) == 2
        finally:
            server.kill()
        assert server.stdout.read() == ""  # which returns once no worker holds the pipe


def test_places_are_read_once_and_come_with_every_answer(readings, recent, tmp_path):
    stations = pd.DataFrame({"node": list("ABC"), "x": [0, 10, 0], "y": [0, 0, 10]})
    model = quick_train(readings, {"train.steps": 2}, nodes=stations, target="temp")
    (places := tmp_path / "places.csv").write_text("name,x,y\nBridge,3,3\n")
    answerer = Answerer(model, {}, stations, None, places)
    expected = model.predict(recent, places=places).temp.sel(node="Bridge").values
    places.unlink()
    for _ in range(2):
        rows = json.loads(answerer.answer(recent.to_csv(index=False).encode(), {}))["forecasts"]
        assert [row["forecast"] for row in rows if row["status"] == "place"] == pytest.approx(expected)
    with pytest.raises(InputError, match="also the id of a sensor"):
        Answerer(model, {}, None, None, stations.assign(x=[5, 10, 0]))
