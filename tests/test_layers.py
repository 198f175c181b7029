import copy

import numpy as np
import pytest
import torch

from stforecast.nn import GCRN, ChebConv, ChebGraph


def random_graph(nodes, edges):
    generator = torch.Generator().manual_seed(nodes)
    index = torch.randint(nodes, (2, edges), generator=generator)
    return index, torch.rand(edges, generator=generator, dtype=torch.float64) + 0.1


def chain(nodes):
    return torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])


def chebyshev_matrices(index, weights, nodes, terms):
    """T_k(L̃) = U cos(k arccos Λ̃) Uᵀ, which shares nothing with the recursion."""
    adjacency = np.zeros((nodes, nodes))
    for source, target, weight in zip(*index.tolist(), weights.tolist(), strict=True):
        if source != target:
            adjacency[source, target] = adjacency[target, source] = max(adjacency[source, target], weight)
    root = np.sqrt(adjacency.sum(axis=1))
    root[root == 0] = 1
    eigenvalues, vectors = np.linalg.eigh(np.eye(nodes) - adjacency / root / root[:, None])
    angles = np.arccos(np.clip(2 * eigenvalues / eigenvalues[-1] - 1, -1, 1))
    return [torch.tensor(vectors * np.cos(k * angles) @ vectors.T) for k in range(terms)]


def literal_gcrn(layer, cell, x, matrices, hidden):
    """The paper's equations, one gate and one term at a time."""

    def gate(gates, index, now, h):
        rows = slice(index * hidden, (index + 1) * hidden)
        thetas = gates.linear.weight[rows].split([now.shape[-1]] * len(matrices) + [hidden] * len(matrices), dim=1)
        filtered = [matrix @ signal for signal in (now, h) for matrix in matrices]
        return gates.linear.bias[rows] + sum(term @ theta.T for term, theta in zip(filtered, thetas, strict=True))

    gates = layer.cell.gates
    h = c = x.new_zeros(x.shape[0], x.shape[2], hidden)
    outputs = []
    for now in x.unbind(dim=1):
        if cell == "lstm":
            i, f, o = (torch.sigmoid(gate(gates, index, now, h)) for index in (0, 1, 3))
            c = f * c + i * torch.tanh(gate(gates, 2, now, h))
            h = o * torch.tanh(c)
        elif cell == "gru":
            z, r = (torch.sigmoid(gate(gates, index, now, h)) for index in (0, 1))
            h = z * h + (1 - z) * torch.tanh(gate(layer.cell.candidate, 0, now, r * h))
        else:
            h = torch.tanh(gate(gates, 0, now, h))
        outputs.append(h)
    return torch.stack(outputs, dim=1)


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("terms", [1, 2, 4])
@pytest.mark.parametrize(("nodes", "edges"), [(7, 15), (60, 70)], ids=["dense", "sparse"])
def test_gcrn_matches_the_equations_in_outputs_and_gradients(cell, terms, nodes, edges):
    torch.manual_seed(0)
    index, weights = random_graph(nodes, edges)
    layer = GCRN(2, 3, terms, cell).double()
    x = torch.randn(2, 4, nodes, 2, dtype=torch.float64, requires_grad=True)
    ours, state = layer(x, ChebGraph(index, weights, nodes))
    literal = literal_gcrn(layer, cell, x, chebyshev_matrices(index, weights, nodes, terms), 3)
    probe, leaves = torch.randn_like(ours), [x, *layer.parameters()]
    gradients = [torch.autograd.grad((outputs * probe).sum(), leaves) for outputs in (ours, literal)]
    torch.testing.assert_close(
        (ours, state[0], gradients[0]), (literal, literal[:, -1], gradients[1]), atol=1e-9, rtol=0
    )


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_a_sequence_can_be_continued_from_its_state(cell):
    layer, graph, x = GCRN(2, 3, 2, cell), ChebGraph(chain(5), None, 5), torch.randn(2, 6, 5, 2)
    _, state = layer(x[:, :4], graph)
    torch.testing.assert_close(layer(x[:, 4:], graph, state)[0], layer(x, graph)[0][:, 4:])


@pytest.mark.parametrize("terms", [1, 2, 3, 5])
def test_k_terms_reach_k_minus_one_hops(terms):
    impulse = torch.zeros(8, 1)
    impulse[0] = 1
    response = ChebConv(1, 1, terms, bias=False)(impulse, ChebGraph(chain(8), None, 8))
    assert response.nonzero()[:, 0].max() == terms - 1


@pytest.mark.parametrize(
    ("index", "weight", "nodes"),
    [(chain(5), 1, 5), (chain(3), 1, 5), (chain(1), 1, 4), (chain(5), 1e6, 5), (chain(1), 1, 1)],
    ids=["one-way chain", "isolated nodes", "no edges", "huge weights", "one node"],
)
def test_awkward_graphs_give_finite_outputs_and_gradients(index, weight, nodes):
    layer = GCRN(2, 4, 3)
    outputs, _ = layer(torch.randn(2, 3, nodes, 2), ChebGraph(index, torch.full([index.shape[1]], weight), nodes))
    outputs.sum().backward()
    assert outputs.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in layer.parameters())


def test_the_order_of_edges_does_not_matter():
    index, weights = random_graph(20, 50)
    order, x = torch.randperm(50), torch.randn(20, 3)
    assert torch.equal(ChebGraph(index, weights, 20)(x), ChebGraph(index[:, order], weights[order], 20)(x))


@pytest.mark.parametrize("nodes", [9, 1501])
def test_lambda_max_of_an_odd_ring(nodes):
    ring = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
    assert ChebGraph(ring, None, nodes).lambda_max == pytest.approx(1 + np.cos(np.pi / nodes), abs=1e-4)


def test_a_sparse_graph_can_be_copied_and_used_in_bf16():
    torch.manual_seed(0)
    graph, layer, x = copy.deepcopy(ChebGraph(chain(100), None, 100)), GCRN(2, 4, 3), torch.randn(2, 3, 100, 2)
    with torch.autocast("cpu", torch.bfloat16):
        outputs, _ = layer(x, graph)
    outputs.sum().backward()
    torch.testing.assert_close(outputs.float(), layer(x, graph)[0], atol=0.03, rtol=0)
