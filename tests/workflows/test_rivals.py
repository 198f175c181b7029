import json
import shutil
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, long_table
from mlflow import MlflowClient

import stforecast
from stforecast.config.comparison import rival_name
from stforecast.errors import InputError
from stforecast.reports.leaderboard import rank
from stforecast.workflows.train import run_training

VALUES = (
    20 + 5 * np.sin(np.arange(1000)[:, None] * np.pi / 12) + np.random.default_rng(0).normal(size=(1000, 2))
).round(2)
READINGS = long_table("AB", "1h", x=VALUES)
ORIGINS = np.arange(799, 998)
ODD = "=1+1|<b>x</b> ![a](../b) $c$"
JOB = {"horizon": 2, "seeds": 1, "settings": QUICK}


def off_by(error, origins=ORIGINS):
    keys = pd.MultiIndex.from_product([origins, [1, 2], [0, 1]]).to_frame(index=False).to_numpy().T
    columns = {"origin": READINGS.time.unique()[keys[0]], "lead": keys[1], "node": np.array(["A", "B"])[keys[2]]}
    return pd.DataFrame(columns | {"forecast": VALUES[keys[0] + keys[1], keys[2]] + error})


def train_here(jobs, *_):
    for name, job in jobs.items():
        run_training(job)
        yield name, None


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    tables = {ODD: off_by(2), "some": off_by(0.25, ORIGINS[::5]), "broken": off_by(1).head(3)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("stforecast.workflows.compare.run_jobs", train_here)
        models, out = "gcn,gcn:no-graph,usual-median,last-week,zero", tmp_path_factory.mktemp("rivals") / "out"
        return stforecast.compare(READINGS, models=models, forecasts=tables, out=out, **JOB)


def test_rivals_are_scored_on_the_readings_that_the_models_are(comparison):
    table = pd.read_csv(comparison.folder / "leaderboard.csv", index_col="model")
    truth, week_before = (VALUES[ORIGINS[:, None] + np.array([1, 2]) - lag] for lag in (0, 168))
    assert table.mae["last-week"] == pytest.approx(abs(truth - week_before).mean())
    assert table.mae["zero"] == pytest.approx(truth.mean())
    assert table.mae[f"'{ODD}"] == pytest.approx(2)
    baselines = comparison.board.runs["gcn"][0].metrics["baselines"]
    assert table.mae["usual-median"] == pytest.approx(baselines["usual-median"]["mae"])
    assert table.gap["zero"] == pytest.approx(truth.mean() - table.mae.iloc[0])


def test_a_rival_with_fewer_origins_comes_last_and_meets_the_leader_on_those(comparison):
    board, row = comparison.board, comparison.leaderboard.iloc[-1]
    leaders = board.leader.evidence.origin_error[::5].sum() / (40 * 4)
    assert (row.name, row.origins, row.standing) == ("some", 40, "ahead")
    assert (row.mae, row.leader_mae, row.gap) == pytest.approx((0.25, leaders, 0.25 - leaders), rel=1e-4)
    assert "lowest error on all 199 origins" in board.verdict() and "clearly lower for some, on" in board.verdict()
    finding = next(text for text in board.findings() if text.startswith("some is scored on 40 of the 199 origins."))
    assert f"its MAE is 0.2500 and that of {board.table.index[0]} is {leaders:.4f}" in finding
    assert board.text_rows()[-1][:3] == ["some", "0.2500", "40"]


def test_every_model_that_ran_here_has_the_cost_of_a_forecast(comparison):
    costs = comparison.leaderboard.forecast_seconds
    assert set(costs.index[costs.isna()]) == {ODD, "some"} and (costs.dropna() > 0).all()


@pytest.mark.parametrize(
    ("share", "swing", "origins", "words"),
    [
        (0.9, 0, 199, "lowers the error of gcn by 10.0% (95% interval 10.0% to 10.0%), which is more than noise."),
        (1.2, 0, 199, "raises the error of gcn by 20.0% (95% interval 20.0% to 20.0%), which is more than noise."),
        (0.99, 0.5, 198, "%), which is within noise."),
        (0.9, 0, 3, "lowers the error of gcn by 10.0%, on too few origins to tell that from noise."),
    ],
)
def test_the_graphs_worth_is_told_as_the_table_has_it(comparison, share, swing, origins, words):
    def with_errors(name, errors):
        (run,) = comparison.board.runs[name]
        parts = {"origins": ORIGINS[:origins], "origin_error": errors[:, None], "origin_weight": np.ones((origins, 1))}
        metrics = json.loads(json.dumps(run.metrics))
        metrics["splits"]["test"]["x"]["model"]["mae"] = errors.mean()
        return [run._replace(metrics=metrics, evidence=run.evidence._replace(**parts))]

    errors = {"gcn": share + swing * np.sign(np.arange(origins) - (origins - 1) / 2), "gcn:no-graph": np.ones(origins)}
    board = rank({name: with_errors(name, own) for name, own in errors.items()})
    (finding,), row, second = (
        [text for text in board.findings() if "graph " in text[:10]],
        board.table.loc["gcn"],
        board.table.iloc[1],
    )
    assert finding.endswith(words) and row.graph_gain == pytest.approx(1 - share)
    assert (second.standing == "within noise") == (row.graph_gain_low < 0 < row.graph_gain_high) == bool(swing)
    assert (second.standing == "too few origins") == (origins == 3)


def test_a_table_at_fault_is_left_out_with_its_cause(comparison):
    assert list(comparison.failures) == ["rival-broken"] and "broken" not in comparison.leaderboard.index
    assert "none for lead 2 at 'B'" in str(comparison.failures["rival-broken"])


def test_the_report_is_drawn_from_the_folder_alone_and_names_stay_text(comparison, tmp_path):
    folder = shutil.copytree(comparison.folder, tmp_path / "moved", ignore=shutil.ignore_patterns("report.html"))
    page = stforecast.report(folder).read_text("utf-8")
    assert page == (comparison.folder / "report.html").read_text("utf-8")
    assert "=1+1|&lt;b&gt;x" in page and "<b>x" not in page and "40 of the 199 origins" in page
    assert rival_name(ODD).startswith("rival-1-1-b-x-b-a-b-c-") and rival_name("A") != rival_name("a")
    shutil.copy(folder / "rival-zero/rival.json", folder / "rival-some")
    with pytest.raises(InputError, match="rival-some holds another member"):
        stforecast.report(folder)
    (folder / "rival-some/rival.json").write_text('{"label": "some"}')
    with pytest.raises(InputError, match=r"rival\.json: the file is missing or damaged"):
        stforecast.report(folder)


def test_rivals_are_child_runs_in_mlflow(comparison):
    client = MlflowClient()
    member = client.get_run(comparison.board.runs["gcn"][0].metrics["mlflow_run_id"])
    parent = client.get_run(member.data.tags["mlflow.parentRunId"])
    children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{parent.info.run_id}'")
    by_name = {child.info.run_name.partition(" · ")[0]: child for child in children}
    assert len(children) == 8 and by_name["broken"].info.status == "FAILED"
    assert by_name[ODD].data.metrics["test/mae"] == pytest.approx(2)
    assert by_name["some"].data.metrics["test/origins"] == 40
    assert len([name for name in parent.data.metrics if name.startswith("mae/")]) == 7
    description = parent.data.tags["mlflow.note.content"]
    assert "=1+1&#124;&#60;b&#62;" in description and "![" not in description


def test_a_rerun_keeps_what_is_finished_and_reads_tables_again(comparison, tmp_path, monkeypatch):
    for name in ("compare.run_jobs", "rivals.simple_rule", "rivals.time_forecasts"):
        monkeypatch.delattr(f"stforecast.workflows.{name}")
    monkeypatch.setattr("stforecast.workflows.compare._record", lambda *_: None)
    out = shutil.copytree(comparison.folder, tmp_path / "copy")
    again = stforecast.compare(READINGS, models="gcn,zero", forecasts={"some": off_by(3)}, out=out, **JOB)
    kept = again.leaderboard.loc[["gcn", "zero"], ["mae", "forecast_seconds"]]
    assert kept.equals(comparison.leaderboard.loc[kept.index, kept.columns])
    assert again.leaderboard.mae["some"] == pytest.approx(3) and not again.failures


@pytest.mark.skipif(not find_spec("lightgbm"), reason="needs lightgbm")
def test_rivals_alone_are_compared_from_the_command_line(run):
    READINGS.to_csv("x.csv", index=False)
    off_by(3).to_csv("theirs=1.csv", index=False)
    arguments = ["--models", "lightgbm,zero", "--forecasts", "_theirs=theirs=1.csv", "--horizon", 2, "--out", "out"]
    status, out, err = run("compare", "x.csv", *arguments)
    assert status == 0 and "could not be made" not in err, err
    assert [line.split()[0] for line in out.strip().splitlines()[2:5]] == ["lightgbm", "_theirs", "zero"]
    assert "lightgbm has the lowest error" in out and "With one seed" not in out and "nan" not in out
    assert run("report", "out")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--models", "lightgbm"], "-m pip install lightgbm"),
        (["--models", "gcn,chronos-2:amazon/chronos-bolt-tiny"], "-m pip install chronos-forecasting"),
        (["--models", "lightgmb"], "Did you mean 'lightgbm'"),
        (["--models", "chronos-2:no-graph"], "Write it as chronos-2"),
        (["--models", "gcn", "--forecasts", "my data.csv"], "like mine=forecasts.csv"),
        (["--models", "gcn", "--forecasts", "mine=absent.csv"], "no such file"),
        (["--models", "gcn", "--forecasts", "gcn=my data.csv"], "another name"),
        (["--models", "gcn", "--forecasts", "a\x1b[2J=my data.csv"], "printable"),
        (["--models", "gcn", "--forecasts", "a=my data.csv", "--forecasts", "a=b.csv"], "two files"),
    ],
)
def test_a_bad_rival_is_refused_before_any_work(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr("stforecast.config.comparison.find_spec", lambda _: None)
    status, out, err = run("compare", "my data.csv", *arguments)
    assert (status, out, (tmp_path / "runs").exists()) == (2, "", False)
    assert message in err.splitlines()[-1]
