import pytest
import torch
from literal import assert_same_function, random_input, randomised

from stforecast.nn import ScarselliGNN

EDGES = torch.tensor([[0, 1, 1, 2, 2, 3, 0], [1, 0, 2, 1, 3, 0, 2]])  # node 4 is isolated


def network(**options):
    torch.manual_seed(0)
    layer = randomised(
        ScarselliGNN(2, 3, 2, width=4, edge_channels=1, **{"tolerance": 1e-14, "max_iterations": 500} | options)
    )
    layer.from_state.weight.data *= 5  # slow to settle, so that the implicit part of the gradient is large
    return layer, random_input(5, 2, 2), random_input(7, 1), torch.rand(7).double()


def transition(layer, x, labels, edge_labels, scale):
    """x_n = Σ_u h_w(l_n, l_(n,u), x_u, l_u), an edge at a time."""
    rows = [torch.zeros_like(x[0]) for _ in x]
    for edge, (u, n) in enumerate(EDGES.T.tolist()):
        hidden = layer.from_own_label(labels[n]) + layer.from_edge_label(edge_labels[edge])
        hidden = torch.tanh(hidden + layer.from_state(x[u]) + layer.from_neighbour_label(labels[u]))
        rows[n] = rows[n] + scale[edge] * layer.to_state(hidden)
    return torch.stack(rows)


def unrolled(layer, *given):
    x = torch.zeros(5, 2, 3).double()
    for _ in range(120):
        x = transition(layer, x, *given)
    return x


def test_outputs_and_implicit_gradients_match_a_long_unrolling():
    layer, labels, edge_labels, scale = network()
    literal = layer.output(torch.cat([unrolled(layer, labels, edge_labels, scale), labels], dim=-1))
    assert_same_function(layer(labels, EDGES, edge_labels, scale)[0], literal, labels, edge_labels, layer)
    layer.max_iterations = 5
    with pytest.warns(RuntimeWarning, match="max_iterations"):
        assert not layer(labels, EDGES, edge_labels, scale)[0].allclose(literal, atol=1e-6)


def test_the_penalty_is_on_the_jacobians_norm():
    layer, labels, edge_labels, scale = network(mu=0.01, beta=3)
    resting = unrolled(layer, labels, edge_labels, scale).detach()
    jacobian = torch.autograd.functional.jacobian(
        lambda x: transition(layer, x, labels, edge_labels, scale), resting, create_graph=True
    )
    norms = torch.stack([torch.linalg.matrix_norm(jacobian[:, b, :, :, b].reshape(15, 15), 1) for b in range(2)])
    penalty = layer(labels, EDGES, edge_labels, scale)[1]
    assert_same_function(penalty, (3 * (norms - 0.01) ** 2).mean(), layer.from_state, layer.to_state)
    layer.mu = norms.max().item() + 1e-6
    assert layer(labels, EDGES, edge_labels, scale)[1] == 0


@pytest.mark.filterwarnings("ignore:ScarselliGNN reached")
def test_memory_does_not_grow_with_the_iterations():
    saved, calls = {}, {}
    for iterations in (5, 200):
        layer, labels, edge_labels, scale = network(tolerance=-1, max_iterations=iterations)
        sizes, steps = [], []
        layer.to_state.register_forward_hook(lambda *_, steps=steps: steps.append(1))
        with torch.autograd.graph.saved_tensors_hooks(lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t):
            layer(labels, EDGES, edge_labels, scale)[0].sum().backward()
        saved[iterations], calls[iterations] = sum(sizes), len(steps)
    assert calls == {5: 6, 200: 201}
    assert saved[200] == saved[5] > 0


def test_a_loose_tolerance_does_not_let_the_batch_leak():
    layer, labels, edge_labels, scale = network(tolerance=0.03)
    labels = labels * torch.tensor([[0.01], [5]])
    together = layer(labels, EDGES, edge_labels, scale)[0]
    apart = torch.cat([layer(one, EDGES, edge_labels, scale)[0] for one in labels.split(1, dim=1)], dim=1)
    assert together.detach() == pytest.approx(apart.detach(), abs=1e-12)
