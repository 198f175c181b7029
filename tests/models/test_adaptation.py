"""A network's answer moves with its window's level, scale and kind of day."""

import numpy as np
import pytest
import torch
from model_variants import EDGES, QUANTILES, WEIGHTS

from stforecast.config.overrides import resolve
from stforecast.graphs.leaders import Leaders
from stforecast.models import ensemble, exchange
from stforecast.models.batch import Inputs, NodeArrays, Sizes
from stforecast.models.network import build_network
from stforecast.nn import ChebGraph

NODES, HISTORY, HORIZON = 5, 12, 4
STEPS = HISTORY + HORIZON
ONES = np.ones((NODES, 1), np.float32)


def network_for(settings=None, centre=0 * ONES, scale=ONES, kinds=1, linked=True):
    """With random weights. Each node's training readings lay within 3 of its standard deviations."""
    torch.manual_seed(0)
    sizes = Sizes(NODES, 1, 1, 2, HISTORY, HORIZON, len(QUANTILES), recent=2, slots=8, kinds=kinds)
    strengths = np.random.default_rng(0).random((NODES, 2, 2), np.float32)
    leaders = Leaders((np.arange(NODES)[:, None] + [1, 2]) % NODES, strengths) if linked else Leaders.none(NODES)
    extremes = np.stack([centre - 3 * scale, centre + 3 * scale])
    arrays = NodeArrays(ONES[:, :0], centre, scale, extremes, np.array([False]), leaders)
    graph = ChebGraph(EDGES[:, : 7 * linked], WEIGHTS[: 7 * linked], NODES)
    network = build_network(resolve(None, settings or {}).model, sizes, QUANTILES, graph, None, arrays)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return network.eval()


def inputs_for(windows=2):
    """Days have 8 steps, so the origin is the fourth step of the second."""
    torch.manual_seed(1)
    readings, usual = 0.3 * torch.randn(windows, HISTORY, NODES, 1), 0.3 * torch.randn(windows, STEPS, 4, NODES, 1)
    recent, other_kind = 0.3 * torch.randn(windows, HORIZON, 2, NODES, 1), 1 + torch.rand(windows, STEPS, NODES, 1)
    future, days = torch.zeros(windows, HORIZON, NODES, 0), (torch.arange(STEPS) // 8 + 700).expand(windows, -1)
    return Inputs(readings, usual, torch.randn(windows, STEPS, 2), readings[:, -1], future, recent, other_kind, days)


def usual_ahead(network, inputs):
    """The usual mean [batch, lead, node] that the forecast is drawn to."""
    embedded = network.embedding(inputs)
    return (embedded.anchor + embedded.residuals[0] * embedded.scale)[:, 0].transpose(0, 1)


@pytest.mark.parametrize("decoder", ["direct", "recurrent"])
@pytest.mark.parametrize(("near", "far"), [(10, 500), (-10, -70)])
def test_outside_the_training_range_the_forecast_moves_with_the_level(decoder, near, far):
    network, inputs = network_for({"model.decoder": decoder}), inputs_for()
    low, high = (network(inputs._replace(readings=inputs.readings + level)).quantiles for level in (near, far))
    torch.testing.assert_close(high - far, low - near, atol=1e-3, rtol=0)


def test_a_window_in_another_unit_gets_a_forecast_of_that_size():
    network, inputs = network_for(), inputs_for()
    small, large = (network(inputs._replace(readings=size * inputs.readings)).quantiles / size for size in (1e5, 1e6))
    changes = small - inputs.readings[:, -1:, ..., None]
    assert changes.abs().mean() > 0.01
    assert (large - small).abs().mean() < 0.2 * changes.abs().mean()  # the network is told the scale's logarithm


def test_a_node_is_forecast_alike_whatever_its_size():
    centre, scale = np.float32([[0, 1e-3, -4, 50, 0]]).T, np.float32([[1, 1e-3, 2, 100, 1e-5]]).T
    inputs, (moved, sized) = inputs_for(), map(torch.from_numpy, (centre, scale))
    levels = {name: getattr(inputs, name) * sized + moved for name in ("readings", "usual")}
    own = inputs._replace(**levels, recent=inputs.recent * sized, other_kind=inputs.other_kind * sized)
    forecast = network_for(centre=centre, scale=scale, kinds=2)(own).quantiles
    expected = network_for(kinds=2)(inputs).quantiles
    torch.testing.assert_close((forecast - moved[..., None]) / sized[..., None], expected, atol=1e-4, rtol=0)


def test_an_old_reading_is_carried_forward_along_the_usual_values():
    inputs = inputs_for(windows=1)
    inputs.readings[0, 8:, 0] = inputs.readings[0, :, 1] = torch.nan
    readings, means = inputs.readings[0, :, :, 0], inputs.usual[0, :, 0, :, 0]
    expected = [readings[7, 0] + means[11, 0] - means[7, 0], means[11, 1], readings[11, 2]]
    torch.testing.assert_close(network_for().embedding(inputs).anchor[0, 0, :3], torch.stack(expected))


@pytest.mark.parametrize(
    ("odd", "moved"), [(slice(0), 0), (slice(8, 12), 1), (slice(8), 0)], ids=["none", "today", "yesterday"]
)
def test_a_day_that_runs_like_the_other_kind_gets_its_usual_values_and_the_next_does_not(odd, moved):
    inputs = inputs_for()
    readings = inputs.usual[:, :HISTORY, 0].clone()
    readings[:, odd] += inputs.other_kind[:, odd]
    expected = inputs.usual[:, HISTORY:, 0] + moved * inputs.other_kind[:, HISTORY:]
    torch.testing.assert_close(usual_ahead(network_for(kinds=2), inputs._replace(readings=readings)), expected[..., 0])


@pytest.mark.parametrize("linked", [True, False])
def test_a_silent_node_learns_of_an_odd_day_from_the_others_only_with_a_graph(linked):
    inputs = inputs_for()
    readings = (inputs.usual[:, :, 0] + inputs.other_kind)[:, :HISTORY]
    readings[:, :, 0] = torch.nan
    found = usual_ahead(network_for(kinds=2, linked=linked), inputs._replace(readings=readings))
    torch.testing.assert_close(found[..., 0], (inputs.usual[:, :, 0] + linked * inputs.other_kind)[:, HISTORY:, 0, 0])


@pytest.mark.parametrize("name", ["gcrn2-gru", "gcrn2-lstm", "gcrn2-rnn", "gcrn1-gru", "gcrn1-lstm"])
def test_members_that_run_together_give_what_each_gives_alone(name, monkeypatch):
    settings = {"model.name": name, "model.members": 3, "model.layers": 2, "model.peepholes": True}
    together = network_for(settings)
    monkeypatch.setattr(ensemble, "_MOST_NODES_TOGETHER", 0)
    alone = network_for(settings)
    assert together.backbones.polynomials is not None and alone.backbones.polynomials is None
    results = []
    for network in (together, alone):
        members = network(inputs_for()).members
        results.append([members, *torch.autograd.grad(members.square().sum(), [*network.backbones.parameters()])])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_leaders_gathered_in_a_large_network_are_those_multiplied_in_a_small_one(monkeypatch):
    network = network_for({"model.members": 2})
    multiplied = network(inputs_for()).members
    monkeypatch.setattr(exchange, "_MOST_DENSE_NODES", 0)
    torch.testing.assert_close(network(inputs_for()).members, multiplied)
