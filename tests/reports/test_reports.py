import shutil
import tracemalloc
from xml.etree import ElementTree

import altair as alt
import numpy as np
import pandas as pd
import pytest
from helpers import dataset_of, long_table, quick_train, weather
from mlflow import MlflowClient
from PIL import Image

import stforecast
from stforecast.errors import InputError
from stforecast.features.node_names import names_of
from stforecast.reports import pages, tracks
from stforecast.reports.charts import spec_of
from stforecast.reports.evidence import _survey
from stforecast.reports.explorer import Measure, _colours
from stforecast.reports.filling import band_evidence
from stforecast.reports.run import run_page
from stforecast.reports.scored import band_finding, verdict
from stforecast.workflows.report import read_run

BRIEF = {"train.steps": 2}


def texts_in(svg):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.mark.parametrize(
    "name",
    [
        "series time",
        "series number",
        "windows time",
        "lines named",
        "lines time",
        "intervals",
        "gaps time",
        "places dots",
        "places cells",
    ],
)
def test_each_chart_is_valid_vega_lite(name):
    alt.LayerChart.validate(spec_of(name))


def test_the_evidence_is_that_of_a_backtest(model, readings):
    evidence, nodes = read_run(model.run_folder).evidence, list(model.schema.nodes)
    forecasts = stforecast.backtest(model, readings).forecasts.query("variable == 'temp'")
    wide = readings.pivot(index="time", columns="node", values="temp")[nodes].to_numpy()
    medians = forecasts.forecast.to_numpy().reshape(-1, 3, len(nodes))  # [origin, lead, node]
    errors = abs(medians - wide[evidence.origins[:, None] + [1, 2, 3]])
    assert evidence.node_mae[:, 0] == pytest.approx(errors.mean(axis=(0, 1)), rel=1e-4)
    assert evidence.lead_mae[..., 0] == pytest.approx(errors.mean(axis=0), rel=1e-4)
    assert evidence.origin_error[:, 0] == pytest.approx(errors.sum(axis=(1, 2)), rel=1e-3)
    assert evidence.track_readings[..., 0] == pytest.approx(wide[evidence.track_steps], rel=1e-5)
    assert evidence.track_forecasts[..., 0, 1] == pytest.approx(medians.swapaxes(0, 1), abs=1e-4)


def test_the_data_is_surveyed_a_block_at_a_time(monkeypatch):
    values = np.random.default_rng(0).normal(size=(12_000, 80))
    values[9000:, 3] = values[:6000, :2] = np.nan
    panel = dataset_of(long_table([f"n{node:02}" for node in range(80)], x=values)).windows.panel
    monkeypatch.setattr("stforecast.data.panel._READINGS_AT_ONCE", 8000)
    tracemalloc.start()
    found, (_, peak) = _survey(panel, 1), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < values.size  # less than a byte for each reading
    assert found["last_read"][:5, 0].tolist() == [11_999, 11_999, 11_999, 8999, 11_999]
    assert found["observed"][:4, 0].tolist() == [6000, 6000, 12_000, 9000]
    assert found["presence"][[0, -1], :3, 0].tolist() == [[0, 1, 1], [1, 0.5, 1]]


@pytest.mark.parametrize(("nodes", "targets"), [(1, 1), (28, 4), (2000, 1), (2000, 12), (8600, 1)])
@pytest.mark.parametrize(("horizon", "stride"), [(1, 1), (12, 1), (288, 1), (24, 24)])
def test_the_tracks_fit_in_a_page_whatever_the_shape(nodes, targets, horizon, stride):
    origins = np.arange(100_000)[::-stride]
    leads, count = tracks.plan_tracks(origins, horizon, nodes, targets, is_grid=False)
    track = (count - 1) * stride + horizon + 3 * len(leads) * count
    kept = tracks.fitting_nodes(tracks.by_worth(np.array([nodes - 1]), nodes), targets, track, 2 * len(leads))
    assert targets * (len(kept) * track + nodes * tracks.per_series(2 * len(leads))) <= tracks.MOST_VALUES
    assert leads[-1] == horizon and count >= 48 and kept[-1] == nodes - 1


def test_a_page_says_what_it_left_out_and_keeps_the_worst(monkeypatch):
    monkeypatch.setattr(tracks, "MOST_VALUES", 4400)
    model = quick_train(weather("ABCDEFGHIJKL"), BRIEF, target="temp")
    record = read_run(model.run_folder)
    html, evidence = run_page(record, "temp").html, record.evidence
    assert evidence.node_mae[:, 0].argmax() in evidence.track_nodes
    for part in ("48 of the 198 origins", "1 of the 3 leads", f"{len(evidence.track_nodes)} of the 12 sensors"):
        assert part in html
    assert str(model.run_folder.parent) not in html


@pytest.mark.parametrize(
    ("values", "names"),
    [([*np.linspace(0, 10, 101)], ["0", "10"]), ([*np.linspace(0, 10, 101), 500], ["0.0", "≥ 9.9"])],
)
def test_a_colour_scale_that_ends_early_says_so(values, names):
    found = _colours(Measure("MAE", "error", np.array(values)))["limitNames"]
    assert found[::2] == names


@pytest.mark.parametrize(
    ("mae", "seasonal", "text"),
    [
        (3, 9, "beats every simple rule: its error is 25% lower than that of repeating the last reading"),
        (3, 2, "does worse than taking the usual mean (seasonal): its error is 50% higher"),
        (3.99, 9, "about as good as repeating the last reading"),
    ],
)
def test_the_verdict_is_against_the_stronger_baseline(mae, seasonal, text):
    errors = {"model": mae, "persistence": 4, "seasonal": seasonal, "usual-median": 9}
    assert text in verdict({name: {"mae": error, "count": 1} for name, error in errors.items()}).text


@pytest.mark.parametrize(("held", "tone"), [(0.89, "good"), (0.85, "fair"), (0.95, "fair"), (0.7, "poor")])
def test_a_band_has_a_verdict_of_its_own(model, held, tone):
    assert band_finding(model.schema, {"count": 1, "coverage": held}).tone == tone


@pytest.mark.parametrize(
    ("long", "total", "tone", "end"),
    [
        ({"hidden_gaps": 20, "coverage": 0.88}, 100, "", "no independent test."),
        ({"hidden_gaps": 20, "coverage": 0.7}, 100, "fair", "In gaps of 12 to 47 steps it holds only 70%."),
        ({"hidden_gaps": 3, "coverage": 0.9}, 100, "fair", "for 60% of the filled values, which lie in gaps of a"),
        ({"hidden_gaps": 0, "coverage": np.nan}, 100, "fair", "hidden under 20 times."),
        ({"hidden_gaps": 20, "coverage": 0.9}, 400, "fair", "for 75% of the filled values"),
    ],
)
def test_the_band_of_a_fill_is_never_green_and_names_its_weak_lengths(long, total, tone, end):
    rows = [
        {"gap": "1", "filled": 40, "hidden_gaps": 900, "coverage": 0.9},
        {"gap": "2-3", "filled": 0, "hidden_gaps": 2, "coverage": 0.5},  # no real gap is so long
        {"gap": "12-47", "filled": 60, **long},
        {"gap": "all", "filled": 100, "hidden": 1000, "coverage": 0.9},
    ]
    found = band_evidence(0.9, rows, total)
    assert found.tone == tone and end in found.text and "2 to 3" not in found.text


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"Station Name": ["Brest", None], "name": ["x", "y"]}, {"1": "Brest"}),
        ({"LABEL": [" Brest ", "2"]}, {"1": "Brest"}),
        ({"name": ["1", "2"], "Nom": ["Brest", "Sizun"]}, {"1": "Brest", "2": "Sizun"}),
        ({"nombre": [3.0, 4.0], "owner name": ["x", "y"], "city": ["x", "y"], "file_name": ["x", "y"]}, {}),
    ],
)
def test_only_a_plainly_named_column_of_text_names_the_nodes(columns, names):
    assert names_of(("1", "2"), pd.DataFrame(columns)) == names


def test_a_node_is_drawn_by_its_id_or_else_its_name(readings):
    nodes = pd.DataFrame({"id": [*"ABC"], "name": ["B", "Twin", "Sizun"], "x": [0, 1, 2], "y": [0, 1, 0]})
    model = stforecast.load(quick_train(readings, BRIEF, nodes=nodes, target="temp").run_folder)

    def titles(node, **options):
        return [figure.title.partition(":")[0] for figure in model.plot(readings, node=node, **options).rows()[0]]

    assert titles(["sizun", "B", "A"]) == ["Sizun (C)", "Twin (B)", "B (A)"]
    with pytest.raises(InputError, match="Did you mean 'Sizun'"):
        titles("Sizum")
    assert titles("pier", nodes=nodes.assign(name=["Pier", None, None])) == ["Pier (A)"]
    with pytest.raises(InputError, match="is the name of 'B', 'C'"):
        titles("twin", nodes=nodes.assign(name=[None, None, "Twin"]))


def test_report_is_drawn_from_the_folder_alone_and_says_when_it_opens_elsewhere(model, run, tmp_path):
    shutil.copytree(model.run_folder, tmp_path / "runs" / "moved")
    assert run("report") == (0, "runs/moved/report.html\n", "")
    status, out, err = run("report", "--target", "rain")
    html = (tmp_path / out.strip()).read_text()
    assert (status, out) == (0, "runs/moved/report.html\n") and "now opens on 'rain'" in err
    assert "<title>Forecast of rain" in html and "<h1>Forecast of temp" in html


def test_a_picture_has_the_figures_of_the_page_and_names_as_text(tmp_path):
    names = ["<script>x</script>", 'url(#a) id="b" & 站']
    model = quick_train(weather(names), BRIEF, target="temp")
    svg, png, pdf = (stforecast.report(model.run_folder, out=tmp_path / f"r.{end}") for end in ("svg", "png", "pdf"))
    texts = texts_in(svg.read_bytes())
    assert {"Mean absolute error by lead", "90% band", "Readings inside the band, by lead"} <= set(texts)
    assert all(any(f", {name}: temp" in text for text in texts) for name in names)
    assert b"<script" not in svg.read_bytes() and pdf.read_bytes().startswith(b"%PDF")
    with Image.open(png) as image:
        assert image.width == 1500 and image.text == {"Software": "stforecast:report"}


def test_a_lone_constant_sensor_without_bands_or_a_test_period_has_a_report(tmp_path):
    settings = BRIEF | {"forecast.quantiles": [0.5], "split.test": 0}
    model = quick_train(long_table("A", x=np.ones((200, 1))), settings, horizon=1)
    page = model.plot()
    assert "There is no test period" in page.html and ">nan" not in page.html and 'id="map"' not in page.html
    page.save(tmp_path / "page.svg")
    text = " ".join(texts_in((tmp_path / "page.svg").read_bytes()))
    assert "There is no test period" in text and "band" not in text


def test_predict_draws_the_nodes_asked_for_and_still_prints_the_table(model, run, tmp_path):
    status, out, _ = run("predict", model.run_folder, "my data.csv", "--plot", "coming.svg", "--plot-node", "B")
    texts = [text.partition(",")[0] for text in texts_in((tmp_path / "coming.svg").read_bytes())]  # less any status
    assert (status, out) == run("predict", model.run_folder, "my data.csv")[:2]
    assert {"Forecast from 2024-03-04 11:15", "B: temp", "B: rain", "90% band"} <= set(texts) and "A: temp" not in texts


@pytest.mark.parametrize(
    ("command", "title"),
    [
        (["predict", "MODEL", "my data.csv", "--set", "data.store_above=0"], "Forecast from 2024-03-04 11:15"),
        (["predict", "MODEL", "my data.csv", "--over", "15min", "--as", "max", "--by", "all"], "Forecast from 2024"),
        (["backtest", "MODEL", "my data.csv", "--over", "15min", "--as", "max"], "Backtest of temp, up to 15min ahead"),
        (["monitor", "MODEL", "my data.csv"], "Health of the sensors and the model"),
        (
            ["fill", "my data.csv", "--target", "temp", "--out", "whole.csv", "--set", "train.steps=2"],
            "The gaps in temp",
        ),
    ],
)
def test_each_command_takes_plot(model, run, tmp_path, command, title):
    status, *_ = run(*[model.run_folder if part == "MODEL" else part for part in command], "--plot", "drawn.svg")
    assert status in (0, 3) and texts_in((tmp_path / "drawn.svg").read_bytes())[0].startswith(title)


def test_monitoring_says_which_sensors_it_has_not_judged(readings, tmp_path):
    model = quick_train(readings, BRIEF, model="fc-lstm", target="temp")
    more = pd.concat([readings, readings[readings.node == "A"].assign(node="D")])
    stforecast.monitor(model, more, plot=tmp_path / "health.html")
    assert "Not judged, as the model takes no new sensors: &#39;D&#39;." in (tmp_path / "health.html").read_text()


def test_a_page_replaces_only_one_of_its_own_kind(model, run):
    stforecast.report(model.run_folder, out="report.html")
    status, _, err = run("predict", model.run_folder, "my data.csv", "--plot", "report.html")
    assert status == 2 and "is not an earlier forecast" in err


def test_a_plot_of_the_first_release_is_replaced(model, run, tmp_path):
    (tmp_path / "old.svg").write_text(
        f'<svg viewBox="0 0 720 {72 * (1.2 + 2 * 2.1):.1f}"><title>Matplotlib v3.10</title></svg>'
    )
    assert run("predict", model.run_folder, "my data.csv", "--plot", "old.svg")[0] == 0


def test_the_libraries_are_bundled_once_and_a_damaged_copy_is_not_used(monkeypatch, tmp_path):
    bundles = iter(["first", "second"])
    monkeypatch.setattr(pages, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(pages.vl_convert, "javascript_bundle", lambda: next(bundles))
    load = pages.libraries.__wrapped__
    assert [load(), load()] == ["first", "first"]
    (copy,) = tmp_path.iterdir()
    copy.write_text(copy.read_text()[1:])
    assert load() == "second"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["report"], "no finished run under runs/"),
        (["report", "."], "no finished run or comparison here"),
        (["report", "MODEL", "--target", "rian"], "Did you mean 'rain'"),
        (["report", "MODEL", "--out", "my data.csv"], "ends in .html"),
        (["predict", "MODEL", "my data.csv", "--plot", "x.csv"], ".png, .svg or .pdf"),
        (["predict", "MODEL", "my data.csv", "--plot", "x.png", "--plot-node", "Z"], "none of the forecast's nodes"),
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


def test_the_report_of_an_update_has_both_errors_and_its_own_times(readings):
    old = quick_train(readings[: 3 * 600], BRIEF, target="temp")
    new = stforecast.update(old, readings[3 * 400 :], settings=BRIEF)
    page, before = new.plot(), new.metrics["update"]["old_mae"]["temp"]
    assert f"the MAE of the old model is {before:.3g}" in page.html
    assert page.subject.endswith("to 2024-03-04 11:15")
