"""What holds for every model."""

import numpy as np
import pytest
import torch
from helpers import dataset_of, long_table, quick_train
from literal import chain
from model_variants import EDGES, NEURAL, ON_GRAPHS, PAPER, QUANTILES, VARIANTS, WEIGHTS

import stforecast
from stforecast import InputError
from stforecast.config.overrides import resolve
from stforecast.graphs.leaders import Leaders
from stforecast.models.baselines import BASELINES
from stforecast.models.batch import Batch, Inputs, NodeArrays, Sizes
from stforecast.models.network import build_network
from stforecast.nn import ChebGraph, SpectralConv
from stforecast.training.sampler import WindowSampler
from stforecast.training.task import ForecastTask


def leaders_along(edges, nodes):
    """Each node follows the next two. Without edges there are none, as in training."""
    if not edges.numel():
        return Leaders.none(nodes)
    strengths = np.random.default_rng(0).random((nodes, 2, 2), np.float32)
    return Leaders((np.arange(nodes)[:, None] + [1, 2]) % nodes, strengths)


def task_for(variant, edges=EDGES, weights=WEIGHTS, nodes=5, untrained=False, leaders=None, kinds=2):
    torch.manual_seed(0)
    plain = {"model.hidden": 8, "model.dropout": 0, "model.patches": 3, "train.sensor_dropout": 0}
    settings = resolve(None, VARIANTS[variant], plain)
    sizes = Sizes(
        nodes, variables=2, targets=1, calendar=2, history=5, horizon=2, quantiles=3, recent=2, slots=3, kinds=kinds
    )
    units, drifts = np.ones((nodes, 2), np.float32), np.array([True])
    facts = NodeArrays(
        units[:, :0],
        0 * units,
        units,
        np.stack([-2 * units, 2 * units]),
        drifts,
        leaders or leaders_along(edges, nodes),
    )
    network = build_network(settings.model, sizes, QUANTILES, ChebGraph(edges, weights, nodes), None, facts)
    for parameter in [] if untrained else network.parameters():  # a head of zeros would hide the backbone
        torch.nn.init.normal_(parameter, std=0.2)
    return ForecastTask(network, sizes, QUANTILES, 1)


def options_of(variant):
    return {key.removeprefix("model.") for key in VARIANTS[variant]}


def batch_for(nodes=5, windows=4):
    torch.manual_seed(1)
    readings, targets = torch.randn(windows, 5, nodes, 2), torch.randn(windows, 2, nodes, 1)
    readings[0, :, 0] = readings[1, -1] = targets[0, 0] = torch.nan
    usual, calendar = torch.randn(windows, 7, 4, nodes, 1), torch.randn(windows, 7, 2)
    departures, days = (torch.randn(windows, 2, 2, nodes, 1), torch.randn(windows, 7, nodes, 1)), torch.arange(7) // 3
    inputs = Inputs(
        readings, usual, calendar, readings[:, -1, :, :1], targets[..., :0], *departures, days.expand(windows, -1)
    )
    return Batch(inputs, targets)


def forecast(task, inputs):
    with torch.no_grad():
        return task.network.eval()(inputs).quantiles


@pytest.mark.parametrize("variant", NEURAL)
def test_it_can_fit_a_tiny_set(variant):
    task, batch = task_for(variant, untrained=True), batch_for(windows=2)
    optimizer, losses = torch.optim.Adam(task.parameters(), 0.01), []
    while len(losses) < 600 and not (losses and losses[-1] < 0.1 * losses[0]):
        optimizer.zero_grad()
        loss = task.step(batch).loss
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.1 * losses[0]


@pytest.mark.parametrize("variant", [*ON_GRAPHS, *BASELINES])
def test_relabelling_the_nodes_relabels_the_forecast(variant):
    order = torch.tensor([3, 0, 4, 2, 1])  # the old number of each new node
    leaders = leaders_along(EDGES, 5)
    leaders = Leaders(order.argsort().numpy()[leaders.nodes[order]], leaders.strengths[order])
    task, relabelled, inputs = (
        task_for(variant),
        task_for(variant, order.argsort()[EDGES].flip(1), WEIGHTS.flip(0), leaders=leaders),
        batch_for().inputs,
    )
    for name, parameter in relabelled.named_parameters():
        if ".nodes." in name or (name.endswith("peepholes") and parameter.dim() == 4):
            parameter.data = parameter.data.index_select(1, order)
    by_node = ("readings", "usual", "last", "recent", "other_kind")
    moved = inputs._replace(**{name: getattr(inputs, name)[..., order, :] for name in by_node})
    torch.testing.assert_close(forecast(relabelled, moved), forecast(task, inputs)[:, :, order], atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_forecast_does_not_depend_on_the_rest_of_its_batch(variant):
    task, inputs = task_for(variant), batch_for().inputs
    alone = [forecast(task, Inputs(*(part[[window]] for part in inputs))) for window in range(4)]
    torch.testing.assert_close(torch.cat(alone), forecast(task, inputs), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("variant", NEURAL)
@pytest.mark.parametrize("linked", [True, False])
def test_a_neighbour_is_heard_exactly_when_there_is_a_graph(variant, linked):
    task, inputs = task_for(variant, EDGES[:, : 7 * linked], WEIGHTS[: 7 * linked]), batch_for().inputs
    louder = inputs._replace(readings=inputs.readings + 3 * (torch.arange(5) == 1)[:, None])
    assert forecast(task, louder)[:, :, 0].equal(forecast(task, inputs)[:, :, 0]) != linked


@pytest.mark.parametrize("variant", [name for name in ON_GRAPHS if not {"decoder", "embedding"} & options_of(name)])
@pytest.mark.parametrize("leader", [0, 4])
def test_a_node_outside_the_graph_matters_exactly_when_it_is_a_leader(variant, leader):
    leaders = Leaders(np.full((5, 1), leader), np.ones((5, 2, 1), np.float32))
    task, inputs = task_for(variant, EDGES[:, :4], WEIGHTS[:4], leaders=leaders, kinds=1), batch_for().inputs
    louder = inputs._replace(readings=inputs.readings + 3 * (torch.arange(5) == 4)[:, None])
    is_same = forecast(task, louder)[:, :, 1].allclose(forecast(task, inputs)[:, :, 1], atol=1e-4)
    assert is_same != (leader == 4)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("edges", "weight", "nodes"),
    [(chain(5), 1, 5), (chain(3), 1, 5), (chain(1), 1, 4), (chain(5), 1e6, 5), (chain(1), 1, 1)],
    ids=["one-way chain", "isolated nodes", "no edges", "huge weights", "one node"],
)
def test_awkward_graphs_give_finite_gradients(variant, edges, weight, nodes):
    task = task_for(variant, edges, torch.full([edges.shape[1]], float(weight)), nodes)
    loss = task.step(batch_for(nodes)).loss
    loss.backward()
    gradients = torch.cat([parameter.grad.flatten() for parameter in task.parameters() if parameter.grad is not None])
    assert loss.isfinite() and gradients.isfinite().all() and gradients.any()


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_trains_in_bf16_and_saving_changes_nothing(variant, readings):
    model = quick_train(readings, VARIANTS[variant] | {"model.hidden": 8, "train.steps": 5, "train.precision": "bf16"})
    assert stforecast.predict(model.run_folder, readings).equals(model.predict(readings))


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_as_a_model_has_the_baselines_error_and_learns_its_band(name):
    noise = long_table("ABCDEFGHIJ", x=np.random.default_rng(0).normal(size=(2000, 10)))
    metrics = quick_train(noise, {"train.steps": 300}, model=name).metrics
    assert metrics["test"]["mae"] == pytest.approx(metrics["baselines"][name]["mae"])
    assert metrics["test"]["coverage"] == pytest.approx(0.9, abs=0.02)


def test_the_decoder_is_fed_the_truth_less_and_less_and_never_when_scored(readings):
    feed = WindowSampler(dataset_of(readings), resolve(PAPER, {"train.batch_size": 300}))
    batches = [*(feed.training(0, progress, slice(None)) for progress in (0, 0.125, 0.5)), *feed.validation(slice(9))]
    shares = [0 if batch.teacher is None else batch.teacher.isfinite().float().mean().item() for batch in batches]
    assert shares == pytest.approx([1, 0.75, 0, 0], abs=0.03)


def test_a_teachers_target_reaches_only_later_leads():
    network, (inputs, targets, _) = task_for("paper").network, batch_for()
    free, taught = network(inputs).quantiles, network(inputs, targets).quantiles
    assert taught[:, 0].equal(free[:, 0])
    assert not taught[:, 1].allclose(free[:, 1])


def test_the_paper_config_trains_only_two_cells_and_a_read_out(readings):
    model = stforecast.train(readings, config=PAPER, target="temp", settings={"train.steps": 5})
    lstms = sum(4 * 32 * (3 * (channels + 32) + 1) + 3 * 32 for channels in (3, 1))
    assert sum(parameter.numel() for parameter in model.network.parameters()) == lstms + 33


class Mean(torch.nn.Module):
    def __init__(self, spec):
        super().__init__()
        self.graph, self.filter = spec.graph, SpectralConv(spec.in_channels, spec.hidden, spec.graph.num_nodes)
        self.not_a_weight = torch.randn(spec.hidden)

    def forward(self, x):
        return self.filter(x.mean(dim=1).transpose(0, 1), self.graph).transpose(0, 1) * self.not_a_weight


def test_a_backbone_of_ones_own_is_saved_without_its_code(readings):
    model = quick_train(readings, model=Mean)
    assert stforecast.load(model.run_folder, backbone=Mean).predict(readings).equals(model.predict(readings))
    with pytest.raises(InputError, match="backbone=Mean"):
        stforecast.load(model.run_folder)
    with pytest.raises(InputError, match="another backbone"):
        stforecast.load(model.run_folder, backbone=type("Mean", (torch.nn.Identity,), {}))


@pytest.mark.parametrize("result", [lambda x: None, lambda x: x, lambda x: (x[:, -1], x)])
def test_a_backbone_that_returns_the_wrong_thing_is_told_so(readings, result):
    wrong = type("Wrong", (Mean,), {"forward": lambda self, x: result(x)})
    with pytest.raises(InputError, match=r"must return \[batch, node, hidden\] = \[24, 3, 8\]"):
        quick_train(readings, model=wrong)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.name": "conv-lstm"}, "needs data on a grid"),
        ({"model.name": "gcn", "model.decoder": "recurrent"}, "no recurrent"),
    ],
)
def test_a_model_that_does_not_apply_says_why(readings, settings, message):
    with pytest.raises(InputError, match=message):
        quick_train(readings, settings)
