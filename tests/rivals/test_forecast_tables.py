import numpy as np
import pandas as pd
import pytest
from helpers import dataset_of, long_table

from stforecast.errors import InputError
from stforecast.inference.writers import write_tables
from stforecast.rivals.scoring import sample_origins, score_rival
from stforecast.rivals.tables import read_forecasts

NODES, HOUR = ["007", "=B"], pd.Timedelta("1h")
VALUES = np.random.default_rng(0).normal(20, 3, (200, 2)).round(2)
VALUES[170, 0] = np.nan
ORIGINS = np.arange(159, 198)


def prepared(zone=None):
    """The clocks of Berlin repeat an hour at steps 170 and 171."""
    readings = long_table(NODES, "1h", pd.Timestamp("2024-10-20", tz=zone), x=VALUES)
    return dataset_of(readings, {"forecast.horizon": 2}).windows, pd.DatetimeIndex(readings.time.unique())


def forecasts(times, origins=ORIGINS):
    """Off by its lead, with a band that holds only the first."""
    rows = [
        (times[origin], lead, times[origin + lead], node, "x", VALUES[origin + lead, at] + lead)
        for origin in origins
        for lead in (1, 2)
        for at, node in enumerate(NODES)
    ]
    table = pd.DataFrame(rows, columns=["origin", "lead", "time", "node", "variable", "forecast"])
    return table.assign(**{"q0.05": table.forecast - 1.5, "q0.95": table.forecast + 1})


def scored(table, windows):
    rival = read_forecasts(table, "mine", windows, ORIGINS)
    return rival.origins, score_rival(rival, windows).scores["model"]


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_table_as_we_write_it_is_scored_on_the_origins_of_the_period(tmp_path, suffix, zone):
    windows, times = prepared(zone)
    write_tables([forecasts(times, range(100, 198))], path := tmp_path / f"table{suffix}")
    origins, scores = scored(path, windows)
    assert origins.tolist() == ORIGINS.tolist() and scores["count"] == 39 * 4 - 2
    assert scores["mae_by_lead"] == pytest.approx([1, 2], abs=1e-5) and scores["coverage"] == 0.5


@pytest.mark.parametrize(
    "reshape",
    [
        lambda table: table.drop(columns=["time", "variable"]).sample(frac=1, random_state=0),
        lambda table: table.drop(columns="lead").dropna(),
        lambda table: pd.concat([table, table.head(9), table.assign(variable="y", forecast=0)]),
        lambda table: pd.concat([table, table.assign(node="elsewhere")]),
        lambda table: table.assign(node=table.node.replace("007", "7")),
        lambda table: table.assign(origin=table.origin.dt.tz_convert("UTC")),
        lambda table: table.assign(origin=table.origin.dt.tz_localize(None)).drop(columns="time"),
        lambda table: table[["node", "time", "origin", "forecast"]].set_axis(
            ["unique_id", "ds", "cutoff", "Mine"], axis=1
        ),
    ],
    ids=["shuffled", "no lead", "more rows", "more nodes", "ids as numbers", "UTC", "wall clock", "other names"],
)
def test_other_forms_of_a_table_score_the_same(reshape):
    windows, times = prepared("Europe/Berlin")
    assert scored(reshape(forecasts(times)), windows)[1]["mae_by_lead"] == pytest.approx([1, 2], abs=1e-5)


def test_a_table_with_some_origins_is_scored_on_those():
    windows, times = prepared()
    origins, scores = scored(forecasts(times, [160, 190]), windows)
    assert (origins.tolist(), scores["count"]) == ([160, 190], 8)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: table.drop(columns="origin"), "has the columns origin, lead or time, node and forecast"),
        (lambda table: table.drop(index=6), "from 2024-10-26T16:00:00, but none for lead 2 at '007'"),
        (lambda table: table[table.node == "007"], "none for lead 1 at '=B'"),
        (lambda table: table.drop(columns="time").assign(lead=table.lead - 1), "none for lead 2"),
        (lambda table: table.assign(lead=table.lead - 1), "the time is 1 steps after the origin"),
        (lambda table: table.drop(columns="time").assign(lead=table.lead / 2), "a whole number of steps"),
        (lambda table: pd.concat([table, table.head(1).assign(forecast=0)]), "row 157.* another forecast"),
        (lambda table: table.assign(variable="y"), "it forecasts 'y', but the comparison is of 'x'"),
        (lambda table: table.assign(node="C"), "none of its nodes"),
        (lambda table: table.assign(origin=table.origin + HOUR / 2), "not on the data's clock"),
        (lambda table: table.assign(origin=table.origin.dt.tz_localize("UTC")), "have no zone"),
        (lambda table: table.drop(columns="time").assign(origin=table.origin - 99 * HOUR), "none of its forecasts"),
        (lambda table: table.assign(forecast="high"), "holds text"),
    ],
)
def test_a_table_that_cannot_be_scored_as_it_stands_is_refused(spoil, message):
    windows, times = prepared()
    with pytest.raises(InputError, match=message):
        scored(spoil(forecasts(times)), windows)


def test_a_sample_spans_the_period_and_the_hours_of_the_day():
    sample = sample_origins(np.arange(2400), nodes=40, count=None)
    assert (sample // 24).tolist() == list(range(100)) and len({*sample % 24}) > 20
    assert sample_origins(np.arange(5), nodes=1, count=9).tolist() == list(range(5))
