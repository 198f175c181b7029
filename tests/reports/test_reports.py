import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from browser import open_chromium
from helpers import long_table, quick_train, weather
from mlflow import MlflowClient

import stforecast
from stforecast.reports.run import run_page
from stforecast.workflows.report import read_run

NAMES = ("<script>alert(1)</script>", '"><img src=x>', "$a_$ {{ 7 * 7 }} 站")
TARGET = "<b>temp"
BRIEF = {"train.steps": 2}


@pytest.fixture(scope="module")
def odd(store):
    """Trained as by default, with a report, on names that look like markup."""
    table = weather(NAMES).rename(columns={"temp": TARGET})
    table.loc[(table.node == NAMES[1]) & (table.index < 900), TARGET] = np.nan
    nodes = pd.DataFrame({"id": NAMES, "latitude": [51, 51.2, 51.1], "longitude": [179.9, -179.9, 179.7]})
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("STFORECAST_REPORT")
        return quick_train(table, nodes=nodes, target=TARGET), table


def texts_in(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def test_the_report_opens_offline_and_names_stay_text(odd, tmp_path):
    if not (browser := open_chromium()):
        pytest.skip("needs chromium and chromedriver")
    page = shutil.copy(odd[0].run_folder / "report.html", tmp_path / "alone.html")
    with browser:
        browser.set_network_conditions(offline=True, latency=0, throughput=0)
        browser.get(page.as_uri())
        events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
        asked = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
        urls = [each["request"]["url"] for each in asked if each["documentURL"] == page.as_uri()]
        assert [url for url in urls if not url.startswith("data:")] == [page.as_uri()]
        assert browser.get_log("browser") == []

        def each(selector, field):
            return [found.get_property(field) for found in browser.find_elements("css selector", selector)]

        assert sorted(each("#sensors td:first-child", "textContent")) == sorted(NAMES)
        assert each("h1", "textContent") == [f"Forecast of {TARGET}, up to 15min ahead"]
        assert each("script", "tagName") == []
        assert [width > 500 for width in each("img", "naturalWidth")] == [True] * 6


def test_the_evidence_is_that_of_a_backtest(odd):
    model, table = odd
    evidence, clock = read_run(model.run_folder).evidence, model.schema.clock
    forecasts, _ = stforecast.backtest(model, table, start=clock.label(int(evidence.origins[0])))
    wide = table.pivot(index="time", columns="node", values=TARGET)[list(model.schema.nodes)].to_numpy()
    medians = forecasts.forecast.to_numpy().reshape(-1, 3, len(NAMES))  # [origin, lead, node]
    errors = abs(medians - wide[evidence.origins[:, None] + [1, 2, 3]])
    by_node = errors.mean(axis=(0, 1))
    assert evidence.node_mae[:, 0] == pytest.approx(by_node, rel=1e-4)
    assert evidence.origin_error[:, 0] == pytest.approx(errors.sum(axis=(1, 2)), rel=1e-3)
    shown = evidence.shown_nodes[:, 0]
    assert list(shown) == list(np.argsort(by_node))
    assert evidence.shown_truth[:, :, 0] == pytest.approx(wide[evidence.shown_steps][:, shown], rel=1e-5)
    rows = evidence.shown_steps - 3 - evidence.origins[0]
    assert evidence.shown_forecast[:, :, 0, 1] == pytest.approx(medians[rows, -1][:, shown], abs=1e-4)


def test_the_faults_of_the_data_are_named_and_no_folder_is(odd):
    html = (odd[0].run_folder / "report.html").read_text()
    assert re.search(r"readings missing: 1 sensor \(&#34;&gt;&lt;img src=x&gt;\)", html)
    assert "<td>2,700</td><td>10.0%</td>" in html
    assert str(odd[0].run_folder.parent) not in html


@pytest.mark.parametrize(
    ("mae", "seasonal", "verdict"),
    [
        (3, 9, "beats every simple rule: its error is 25% lower than that of repeating the last reading"),
        (3, 2, "does worse than taking the usual mean (seasonal): its error is 50% higher"),
        (3.99, 9, "about as good as repeating the last reading"),
    ],
)
def test_the_verdict_is_against_the_stronger_baseline(model, monkeypatch, mae, seasonal, verdict):
    monkeypatch.setattr("stforecast.reports.run.rendered", lambda _: b"")
    record = read_run(model.run_folder)
    for name, error in {"model": mae, "persistence": 4, "seasonal": seasonal, "usual-median": 9}.items():
        record.scores[name]["mae"] = error
    assert verdict in run_page(record, "temp").verdict


def test_report_draws_any_target_again_from_the_folder_alone(model, run, tmp_path):
    shutil.copytree(model.run_folder, tmp_path / "runs" / "moved")
    status, out, _ = run("report", "--target", "rain")
    html = (tmp_path / out.strip()).read_text()
    assert (status, out) == (0, "runs/moved/report.html\n")
    assert "Forecast of rain" in html and html.count("<img") == 5


def test_a_grid_is_drawn_as_fields(run, tmp_path):
    axes = {"time": pd.date_range("2024-01-01", periods=200, freq="h"), "lat": [52.0, 51, 50], "lon": [3.0, 4, 5, 6]}
    values = np.random.default_rng(0).normal(size=(200, 3, 4))
    values[:, 0, 0] = np.nan
    xr.DataArray(values, axes, name="sst").to_netcdf("grid.nc")
    model = quick_train("grid.nc", BRIEF)
    page = run_page(read_run(model.run_folder), "sst")
    assert {"Readings at 2024-01-09 07:00", "As forecast 3h earlier"} <= set(texts_in(page.figures["map"]))
    assert run("predict", model.run_folder, "grid.nc", "--plot", "coming.svg")[0] == 0
    assert {"In 1h", "In 3h"} <= set(texts_in((tmp_path / "coming.svg").read_bytes()))


def test_a_lone_constant_sensor_without_bands_or_a_test_period_has_a_report():
    settings = BRIEF | {"forecast.quantiles": [0.5], "split.test": 0}
    model = quick_train(long_table("A", x=np.ones((200, 1))), settings, horizon=1)
    page = run_page(read_run(model.run_folder), "x")
    assert page.figures.keys() == {"forecasts", "error_by_lead", "learning"}
    assert "There is no test period" in page.html and ">nan" not in page.html


def test_predict_draws_the_nodes_asked_for_and_still_prints_the_table(model, run, tmp_path):
    status, out, _ = run("predict", model.run_folder, "my data.csv", "--plot", "coming.svg", "--plot-node", "B")
    texts = texts_in((tmp_path / "coming.svg").read_bytes())
    assert (status, out) == run("predict", model.run_folder, "my data.csv")[:2]
    assert {"Forecast from 2024-03-04 11:15:00", "B", "temp", "rain", "90% band"} <= set(texts) and "A" not in texts


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report"], "no finished run under runs/"),
        (["report", "."], "no finished run or comparison here"),
        (["report", "MODEL", "--target", "rian"], "Did you mean 'rain'"),
        (["report", "MODEL", "--out", "my data.csv"], "ends in .html"),
        (["predict", "MODEL", "my data.csv", "--plot", "x.csv"], ".png, .svg or .pdf"),
        (["predict", "MODEL", "my data.csv", "--plot", "x.png", "--plot-node", "Z"], "none of the model's nodes"),
    ],
)
def test_a_picture_that_cannot_be_drawn_is_refused(model, run, arguments, message):
    status, out, err = run(*[model.run_folder if argument == "MODEL" else argument for argument in arguments])
    assert (status, out) == (2, "")
    assert message in err


def test_a_report_that_fails_does_not_cost_the_run(readings, monkeypatch, caplog):
    monkeypatch.delenv("STFORECAST_REPORT")
    monkeypatch.setattr("stforecast.reports.run.run_page", lambda *_: 1 / 0)
    model = quick_train(readings, BRIEF)
    assert MlflowClient().get_run(model.metrics["mlflow_run_id"]).info.status == "FINISHED"
    assert "The report could not be made" in caplog.text
