import numpy as np
import pandas as pd
import pytest
from helpers import dataset_of, long_table

pytest.importorskip("lightgbm")

from stforecast.rivals import boosting
from stforecast.rivals.boosting import fit_lightgbm
from stforecast.rivals.scoring import score_rival

NOISE_MAE = (2 / np.pi) ** 0.5  # of a perfect forecast, under noise of sd 1


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(boosting, "_MOST_ROUNDS", 40)


def fitted(table, **settings):
    dataset = dataset_of(table, {"forecast.horizon": 3, "forecast.history": 12, "data.targets": ["x"]} | settings)
    return fit_lightgbm(dataset, dataset.origins(dataset.splits.test or dataset.splits.validation), 0), dataset


def scores(table, **settings):
    rival, dataset = fitted(table, **settings)
    return score_rival(rival, dataset.windows).scores


def daily_cycle(steps=1500, nodes=4):
    noise = np.random.default_rng(0).normal(size=(steps, nodes))
    return 50 + 10 * np.sin(np.arange(steps) * np.pi / 12)[:, None] + noise


@pytest.mark.parametrize("settings", [{}, {"split.test": 0, "split.val": 0.3}], ids=["test", "no test"])
def test_it_comes_near_the_noise_and_its_band_holds(settings):
    own = scores(long_table("ABCD", "1h", x=daily_cycle()), **settings)["model"]
    assert 0.95 < own["mae"] / NOISE_MAE < 1.08
    assert 0.85 < own["coverage"] < 0.94


def test_nothing_after_an_origin_changes_its_forecast():
    """A horizon of over a day is where yesterday's reading could lie ahead."""
    values, settings, origin = daily_cycle(700, 3), {"forecast.horizon": 30}, 600
    spoilt = np.where(np.arange(700)[:, None] > origin, 120 - values, values)
    tables = (long_table("ABC", "1h", x=own, other=np.roll(own, 1, axis=1) ** 2) for own in (values, spoilt))
    true, other = (fitted(table, **settings)[0].forecast(np.array([origin, origin + 1])) for table in tables)
    np.testing.assert_array_equal(true[0], other[0])
    assert not np.allclose(true[1], other[1])


def test_a_neighbour_that_is_ahead_is_heard(tmp_path):
    random = np.random.default_rng(0)
    first = random.normal(20, 3, 1503)
    table = long_table("AB", "1h", x=np.column_stack([first[1:], first[:-1]]))
    pd.DataFrame({"source": ["A"], "target": ["B"]}).to_csv(edges := tmp_path / "edges.csv", index=False)
    rival, dataset = fitted(table, **{"data.edges": str(edges), "forecast.horizon": 1})
    errors = abs(rival.forecast(rival.origins)[:, 0, :, 1] - dataset.windows.truth(rival.origins + 1)[..., 0])
    assert errors[:, 0].mean() == pytest.approx(3 * NOISE_MAE, rel=0.12)
    assert errors[:, 1].mean() < 0.6 * 3 * NOISE_MAE


def test_a_direction_is_forecast_through_north():
    directions = np.random.default_rng(0).normal(0, 5, (1000, 3)) % 360
    own = scores(long_table("ABC", "1h", x=directions), **{"data.angles": ["x"]})["model"]
    assert own["mae"] == pytest.approx(5 * NOISE_MAE, rel=0.1)


def test_a_running_total_is_forecast_as_a_total():
    totals = (np.random.default_rng(0).normal(10, 1, (1000, 3)).cumsum(axis=0) + np.array([1e3, 1e5, 4e7])).round(2)
    by_model = scores(long_table("ABC", "1h", x=totals))
    np.testing.assert_allclose(by_model["model"]["mae_by_lead"], NOISE_MAE * np.sqrt([1, 2, 3]), rtol=0.15)


def test_gaps_and_a_dead_node_leave_every_forecast_finite():
    values = np.where(np.random.default_rng(1).random((600, 3)) < 0.3, np.nan, daily_cycle(600, 3))
    values[:, 2] = np.nan
    by_model = scores(long_table("ABC", "1h", x=values), **{"forecast.history": 1})
    assert by_model["model"]["mae"] < by_model["persistence"]["mae"] / 2


def test_the_rows_and_origins_that_it_learns_from_are_bounded(monkeypatch):
    dataset = dataset_of(long_table("ABCD", "1h", x=daily_cycle()), {"forecast.horizon": 3})
    monkeypatch.setattr(boosting, "_CELLS_READ", 1)
    read = []

    def batch(origins):
        read.extend(origins)
        return dataset.windows.batch(origins)

    sample = boosting._sample(dataset.windows, batch, np.arange(100, 1100), 500, np.random.default_rng(0))
    assert (len(sample.changes), len(read)) == (500, boosting._FEWEST_ORIGINS)
