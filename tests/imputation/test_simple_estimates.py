import numpy as np
import pytest
import torch
from helpers import long_table

from stforecast.config.overrides import resolve
from stforecast.data.sensor_data import read_sources
from stforecast.data.variables import Variable
from stforecast.imputation.coding import Coding
from stforecast.imputation.estimates import estimate
from stforecast.imputation.record import Record
from stforecast.imputation.regression import ridge, smoothed
from stforecast.imputation.sampler import FillSampler
from stforecast.imputation.scoring import METHODS, Candidates, Policy, Trial

SETTINGS = resolve(None, {"data.files": "in memory"}, {})
NAN = np.nan


def record_of(values, settings=SETTINGS):
    table = long_table([f"n{node:03}" for node in range(values.shape[1])], "1h", temp=values)
    return Record.of(read_sources(settings, {"data.files": table}), settings)


def decoded_base(record, coded):
    base = estimate(record, coded).base
    return record.codings[0].decode(np.stack([base] * 3), record.readings[0]).value


def test_ridge_solves_the_weighted_normal_equations():
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(3, 50)), rng.normal(size=50), rng.random(50)
    found, _ = ridge(*(torch.tensor(part[None]).float() for part in (x, y, weights, np.arange(3.0))), strength=2)
    expected = np.linalg.solve(x * weights @ x.T + np.diag([0, 2, 4]), x * weights @ y)
    assert found[0].numpy() == pytest.approx(expected, abs=1e-4)


def test_smoothing_gives_the_conditional_mean_of_an_autoregression():
    known = np.ones(40, bool)
    known[10:17] = known[25] = False
    series = np.random.default_rng(0).normal(size=40) * known
    covariance = 0.8 ** abs(np.subtract.outer(np.arange(40), np.arange(40)))
    expected = covariance[:, known] @ np.linalg.solve(covariance[known][:, known], series[known])
    found = smoothed(
        torch.tensor(series[None]).float(), torch.tensor(known[None]), torch.tensor([1]), torch.tensor([[0.8]]), 40
    )
    assert found[0].numpy() == pytest.approx(expected, abs=1e-4)


def test_a_long_gap_follows_a_peer_that_leads_it():
    noise = np.random.default_rng(0).normal(size=(602, 3))
    truth = np.column_stack([noise[2:, 0], 3 * noise[:-2, 0] + 10, noise[2:, 1:]])
    values = truth.copy()
    values[200:400, 1] = NAN
    record = record_of(values)
    assert abs(decoded_base(record, record.coded)[1] - truth[:, 1])[200:400].mean() < 0.3  # the mean is 2.4 off


def test_an_outage_of_nearly_all_sensors_follows_the_few_that_are_left():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(600, 1)) + rng.normal(0, 0.1, (600, 20))
    values = truth.copy()
    values[300:400, :18] = NAN
    record = record_of(values)
    assert abs(decoded_base(record, record.coded).T - truth)[300:400, :18].mean() < 0.12  # the best is 0.098


def test_the_usual_value_does_not_give_a_reading_away():
    truth = np.zeros(24 * 20)
    for step, shock in enumerate(np.random.default_rng(0).normal(size=len(truth))):
        truth[step] = 0.95 * truth[step - 1] + shock
    values = np.where(np.arange(len(truth)) % 7 == 3, NAN, truth)[:, None]
    record = record_of(values)
    assert abs(decoded_base(record, record.coded)[0] - truth)[3::7].mean() < 0.7  # the best is 0.58


def test_a_large_network_finds_its_peers_through_the_graph():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(120, 225)).repeat(2, axis=1) + rng.normal(0, 0.01, (120, 450))
    values = truth.copy()
    values[50:60, ::2] = NAN
    record = record_of(values)
    assert abs(decoded_base(record, record.coded).T - truth)[50:60, ::2].mean() < 0.2  # the mean is 0.8 off


def test_without_a_graph_no_node_is_told_of_another():
    values = np.random.default_rng(0).normal(size=(300, 1)).repeat(2, axis=1)
    truth, values[100:200, 0] = values[100:200, 0].copy(), NAN
    record = record_of(values, resolve(None, {"data.files": "in memory"}, {"graph.kind": "none"}))
    assert abs(decoded_base(record, record.coded)[0, 100:200] - truth).mean() > 0.6


def test_the_estimates_know_nothing_of_the_hidden_readings():
    record = record_of(np.random.default_rng(0).normal(size=(300, 4)).cumsum(axis=0))
    hidden = record.gaps.drawn(0.1, np.random.default_rng(0))
    before = estimate(record, record.coded_without(hidden))
    record.readings[0][hidden[0]] += 100
    record.coded[hidden] += 100
    for part, earlier in zip(estimate(record, record.coded_without(hidden)), before, strict=True):
        assert np.array_equal(part, earlier)


def test_held_out_readings_are_never_targets_in_training():
    sampler = FillSampler(record_of(np.random.default_rng(0).normal(size=(200, 3))), SETTINGS.train)
    held_out, trained = (
        np.isfinite([own.targets for own in part]).any(axis=0) for part in (sampler.held_out, sampler._rounds)
    )
    assert held_out.any()
    assert trained.any()
    assert not (held_out & trained).any()


def test_a_skewed_quantity_gets_a_root_and_comes_back():
    readings = np.random.default_rng(0).lognormal(size=(3, 500)).astype(np.float32)
    coding = Coding.fit(Variable(floor=0), readings)
    assert coding.power == 1 / 3
    assert coding.decode(np.stack([coding.encode(readings)] * 3), readings).value == pytest.approx(readings, rel=1e-4)
    assert Coding.fit(Variable(), 280 + readings).power == 1


def test_a_total_rises_in_proportion_and_is_not_guessed_across_a_reset():
    totals = np.array([[NAN, 10, NAN, NAN, 22, NAN, 3, NAN]])
    rises = np.array([9, 4, 1, 2, 3, 1, 1, 5.0])
    found = Coding(Variable(kind="total"), np.zeros((1, 1))).decode(np.broadcast_to(rises, (3, 1, 1, 8)), totals).value
    assert found[0, [0, 2, 3, 5, 7]] == pytest.approx([6, 12, 16, NAN, 8], nan_ok=True)


def test_each_length_of_gap_gets_its_best_method_and_a_true_band():
    rng, count = np.random.default_rng(0), 4000
    lengths = np.repeat([1, 100], count // 2)
    sizes = np.where(lengths == 1, np.array([[2], [3], [3], [1]]), np.array([[5], [9], [9], [9]]))
    limits = np.full((2, count), [[-np.inf], [np.inf]])
    candidates = Candidates(rng.normal(size=(4, count)) * sizes, np.ones((2, count)), lengths, np.ones(count), limits)
    trial = Trial(candidates, np.zeros(count), np.ones(count, bool))
    scores = Policy.fit(Coding(Variable(), np.zeros((1, 1))), trial, (0.05, 0.95)).scores(trial, lengths)
    assert scores.gap.tolist() == ["1", "48-100", "all"]
    assert scores.method.tolist() == [METHODS[3], METHODS[0], "mixed"]
    assert scores.mae.tolist() == pytest.approx(np.sqrt(2 / np.pi) * np.array([1, 5, 3]), rel=0.05)
    assert scores.width.tolist() == pytest.approx(2 * 1.645 * np.array([1, 5, 3]), rel=0.06)
    assert scores.coverage.tolist() == pytest.approx([0.9] * 3, abs=0.015)
