"""What the default model adds to the published one."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import dataset_of, long_table, quick_train
from literal import chain

from stforecast.config.overrides import resolve
from stforecast.features.calendar import Calendar
from stforecast.features.usual import UsualValues
from stforecast.graphs import leaders
from stforecast.graphs.graph import Graph
from stforecast.inference.baselines import mostly_zero
from stforecast.training.optimizers import MuonAdamW
from stforecast.training.sampler import WindowSampler


def chain_graph(nodes):
    return Graph.from_pairs(tuple(map(str, range(nodes))), chain(nodes).numpy(), np.ones(nodes - 1)).symmetrised()


def test_a_leaders_strength_is_its_partial_correlation():
    own, far, noise = np.random.default_rng(0).uniform(-1, 1, (3, 20_000)).astype(np.float32)
    # Node 1 only repeats what node 0 knows. Node 2 knows half the variance of the rest.
    cues, change = np.stack([own, own, far, noise[::-1]]), np.tile(3 * own + far + noise, (4, 1))
    regressors = np.stack([np.ones_like(cues), cues], axis=1)
    found = leaders.find_leaders(leaders.Regression(change, regressors, cues[None]), chain_graph(4), 3)
    assert found.nodes[0, 0] == 2
    assert found.strengths[0, 0] == pytest.approx([0.5**0.5, 0, 0], abs=0.02)


def test_in_a_large_network_leaders_are_found_nearby():
    cues = np.random.default_rng(0).normal(size=(1, 700, 200)).astype(np.float32)
    evidence = leaders.Regression(np.roll(cues[0], 2, axis=0), np.ones((700, 1, 200), np.float32), cues)
    found = leaders.find_leaders(evidence, chain_graph(700), 4)
    assert found.nodes[2:, 0].tolist() == list(range(698))
    assert (found.nodes != np.arange(700)[:, None]).all()


def test_noise_has_no_leaders():
    noise = long_table([f"n{node}" for node in range(30)], x=np.random.default_rng(0).normal(size=(400, 30)))
    assert not quick_train(noise, {"train.steps": 1}).features.nodes.leaders.nodes.size


def test_a_leader_is_heard_though_the_graph_does_not_join_them():
    noise = np.random.default_rng(0).normal(size=(1501, 3))
    table = long_table("ABCDEF", x=np.column_stack([noise[1:], noise[:-1, ::-1]]))  # F copies A a step later, and so on
    edges = pd.DataFrame({"source": list("ACE"), "target": list("BDF"), "weight": 1})
    model = quick_train(table, {"train.steps": 150}, edges=edges, horizon=1)
    ends = table.time.unique()[-20:]
    copies = [float(model.predict(table[table.time <= end][-6 * 12 :]).x.sel(node="F")[0]) for end in ends]
    assert np.corrcoef(copies, noise[-20:, 0])[0, 1] > 0.9


def test_the_usual_range_is_of_the_readings_within_ten_minutes():
    values = np.random.default_rng(0).exponential(size=(4, 288, 2, 1)).astype(np.float32)
    values[1, 99] = np.nan
    times = pd.date_range("2024-03-01", periods=4 * 288, freq="5min")
    table = UsualValues.fit(values.reshape(-1, 2, 1), times, Calendar(slots=288)).table
    assert table[100, 1:] == pytest.approx(np.nanquantile(values[:, 98:103], [0.5, 0.15, 0.85], axis=(0, 1)))


def test_over_a_year_the_usual_value_follows_the_seasons():
    days = pd.date_range("2020-01-01", periods=4 * 900, freq="6h")
    summer, noon = -np.cos(2 * np.pi * days.day_of_year / 365.25), -np.cos(2 * np.pi * days.hour / 24)
    values = np.array(10 * summer + (3 + 2 * summer) * noon)
    windows = dataset_of(long_table("A", step="6h", start="2020-01-01", x=values[:, None])).windows
    usual = windows.features.scaler.restore(windows.usual(np.arange(3000, 3600))[:, 0, ..., None])
    assert usual.ravel() == pytest.approx(values[3000:], abs=0.7)


def test_years_of_rain_are_mostly_zero_and_sunshine_keeps_its_seasons():
    days = pd.date_range("2020-01-01", periods=4 * 900, freq="6h")
    summer, chances = 1.5 - np.cos(2 * np.pi * days.day_of_year / 365.25), np.random.default_rng(0).random(len(days))
    rain, sun = (np.array(summer * is_on)[:, None] for is_on in (chances < 0.2, days.hour == 12))
    windows = dataset_of(long_table("A", step="6h", start="2020-01-01", rain=rain, sun=sun)).windows
    assert mostly_zero(windows)[0] and windows.features.nodes.usual.seasons.any(axis=(0, 1)).tolist() == [False, True]


def test_only_a_wandering_level_counts_as_drift():
    noise = np.random.default_rng(0).normal(size=(3000, 3))
    dataset = dataset_of(long_table("ABC", steady=noise, wandering=noise.cumsum(axis=0)))
    assert dataset.windows.features.nodes.usual.drifts.tolist() == [False, True]


def test_a_quiet_node_is_forecast_as_well_as_a_busy_one():
    random = np.random.default_rng(0)
    wave = 2 + np.sin(np.arange(1500)[:, None] / 3 + random.uniform(0, 6, 4)) + random.normal(0, 0.05, (1500, 4))
    sizes = np.array([1e-3, 1, 15, 1e4])
    table = long_table("ABCD", count=wave * sizes)
    model = quick_train(table, {"train.steps": 120, "graph.kind": "none"})
    spreads = model.features.nodes.scale[:, 0] * model.features.scaler.spread
    assert spreads == pytest.approx(sizes * 0.5**0.5, rel=0.03)
    errors = abs(model.predict(table[:-12])["count"].values / sizes - wave[-3:])
    assert errors.mean(axis=0).max() < 0.2


@pytest.mark.parametrize(
    ("step", "horizon", "history"), [("5min", 6, 12), ("5min", 36, 36), ("1h", 6, 48), ("1D", 3, 14)]
)
def test_the_history_follows_the_step(step, horizon, history):
    table = long_table("A", step=step, x=np.random.default_rng(0).normal(size=(600, 1)))
    assert dataset_of(table, {"forecast.horizon": horizon}).windows.schema.history == history


def test_only_the_closing_steps_draw_on_the_validation_period():
    dataset = dataset_of(long_table("A", x=np.arange(1000)[:, None]), {"model.adaptive": False})
    validated, closing = (WindowSampler(dataset, resolve(None), closing) for closing in (False, True))
    restore = dataset.windows.features.scaler.restore

    def targets(batches):
        return np.concatenate([restore(batch.targets.numpy()[..., None]).round().ravel() for batch in batches])

    assert targets(validated.training(step, 1, slice(None)) for step in range(60)).max() == 699
    assert targets(closing.training(step, 1, slice(None)) for step in range(60)).max() == 799


def test_the_closing_steps_learn_what_only_the_validation_period_shows_and_its_score_stays_honest():
    values = np.random.default_rng(0).normal(0, 0.1, (1000, 4))
    values[700:] += 3 * (np.arange(300) % 2)[:, None]
    scores = [
        quick_train(long_table("ABCD", x=values), {"train.steps": steps, "train.closing_share": share}).metrics
        for steps, share in ((120, 0.5), (60, 0))
    ]
    assert scores[0]["validation"]["mae"] == pytest.approx(scores[1]["validation"]["mae"], rel=0.1)
    assert scores[0]["test"]["mae"] < 0.5 * scores[1]["test"]["mae"]


def test_an_ensemble_forecasts_the_mean_of_different_members(readings):
    model = quick_train(readings, {"model.members": 2, "train.steps": 10}, target="temp")
    inputs = model.forecast_at(model.read(readings)).inputs
    first, second = model.network(inputs).members
    assert not first.allclose(second)
    torch.testing.assert_close(model.network(inputs).quantiles, (first + second) / 2)


def test_muon_follows_torchs_own_and_leaves_the_rest_to_adamw():
    torch.manual_seed(0)
    ours, x = torch.nn.Sequential(torch.nn.Linear(12, 20), torch.nn.Tanh(), torch.nn.Linear(20, 8)), torch.randn(64, 12)
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    optimizers = [
        MuonAdamW(ours, 0.01, 0.1),
        torch.optim.Muon([theirs[0].weight, theirs[2].weight], 0.01, 0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([theirs[0].bias, theirs[2].bias], 0.01, weight_decay=0.1),
    ]
    for _ in range(3):
        sum((network(x) - x[:, :8]).square().mean() for network in (ours, theirs)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    for own, expected, first in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (own - expected).norm() < 0.05 * (expected - first).norm()


def test_batches_gathered_on_the_device_are_those_gathered_from_the_series():
    values = np.random.default_rng(0).uniform(0, 360, (3, 700, 3))
    values[np.random.default_rng(1).random(values.shape) < 0.2] = values[:, 200:260] = np.nan
    table = long_table("ABC", step="1D", wind_direction=values[0], x=values[1], known=values[2])
    dataset = dataset_of(table, {"data.future": "known", "forecast.horizon": 4})
    plain, resident = (WindowSampler(dataset, resolve(None, {"train.batch_size": 600}), True) for _ in range(2))
    resident.to(torch.device("cpu"))
    assert resident.folds._on_device
    torch.testing.assert_close(*(own.training(0, 1, slice(None)) for own in (plain, resident)), equal_nan=True)
