import numpy as np
import pytest
import torch
from literal import (
    DENSE_AND_SPARSE,
    adjacency,
    assert_same_function,
    chain,
    chebyshev_matrices,
    filtered,
    laplacian,
    normalised,
    random_graph,
    random_input,
    randomised,
)

from stforecast.nn import (
    DCNN,
    GCRN,
    GCRN1,
    ChebConv,
    ChebGraph,
    DiffusionGraph,
    GCNConv,
    GCNGraph,
    PolynomialConv,
    SpectralConv,
)


@DENSE_AND_SPARSE
@pytest.mark.parametrize("kind", [ChebConv, PolynomialConv, GCNConv])
def test_a_local_filter_matches_its_formula(kind, nodes, edges):
    index, weights = random_graph(nodes, edges)
    x = random_input(nodes, 2)
    if kind is GCNConv:
        layer, graph = randomised(GCNConv(2, 3)), GCNGraph(index, weights, nodes)
        matrices, bias = [normalised(adjacency(index, weights, nodes) + torch.eye(nodes))], layer.bias
    else:
        layer, graph = randomised(kind(2, 3, 4)), ChebGraph(index, weights, nodes)
        powers = [laplacian(index, weights, nodes).matrix_power(k) for k in range(4)]
        matrices, bias = chebyshev_matrices(index, weights, nodes, 4) if kind is ChebConv else powers, layer.linear.bias
    assert_same_function(layer(x, graph), filtered(matrices, x, layer.linear.weight) + bias, x, layer)


@DENSE_AND_SPARSE
@pytest.mark.parametrize("terms", [1, 2, 5])
def test_a_narrowing_chebyshev_filter_matches_its_formula_on_dense_and_sparse_input(terms, nodes, edges):
    index, weights = random_graph(nodes, edges)
    layer, graph, x = randomised(ChebConv(4, 2, terms)), ChebGraph(index, weights, nodes), random_input(nodes, 4)
    matrices = chebyshev_matrices(index, weights, nodes, terms)
    assert_same_function(layer(x, graph), filtered(matrices, x, layer.linear.weight) + layer.linear.bias, x, layer)
    assert_same_function(layer(x.detach().to_sparse(), graph), layer(x, graph), layer)


def test_the_free_spectral_filter_matches_its_formula():
    index, weights = random_graph(7, 15)
    eigenvalues, vectors = map(torch.tensor, np.linalg.eigh(laplacian(index, weights, 7).numpy()))
    assert eigenvalues.diff().min() > 1e-3  # or U would not be unique
    layer, x = randomised(SpectralConv(2, 3, 7)), random_input(7, 2)
    columns = [sum(vectors @ layer.theta[:, i, j].diag() @ vectors.T @ x[:, i] for i in range(2)) for j in range(3)]
    assert_same_function(layer(x, ChebGraph(index, weights, 7)), torch.stack(columns, dim=1), x, layer)


@pytest.mark.parametrize("terms", [1, 2, 3, 5])
@pytest.mark.parametrize("kind", [ChebConv, PolynomialConv, GCRN, GCRN1, DCNN])
def test_k_terms_reach_exactly_k_minus_one_hops(kind, terms):
    x, graph = random_input(9, 2), ChebGraph(chain(9), None, 9)
    if kind is DCNN:
        outputs = randomised(DCNN(2, 2, hops=terms - 1))(x, DiffusionGraph(chain(9), None, 9))
    elif kind in (GCRN, GCRN1):
        outputs = randomised(kind(2, 2, terms))(x[None, None], graph)[0][0, 0]
    else:
        outputs = randomised(kind(2, 2, terms))(x, graph)
    (influence,) = torch.autograd.grad(outputs[0].sum(), x)
    assert influence.abs().sum(dim=1).nonzero().max() == terms - 1


@pytest.mark.parametrize("layer", [GCNConv(1, 1), DCNN(1, 1, 2)])
def test_a_layer_refuses_another_layers_matrix(layer):
    with pytest.raises(TypeError, match="not a ChebGraph"):
        layer(torch.ones(3, 1), ChebGraph(chain(3), None, 3))


def test_the_order_of_edges_does_not_matter():
    index, weights = random_graph(20, 50)
    order, x = torch.randperm(50), torch.randn(20, 3)
    assert torch.equal(ChebGraph(index, weights, 20)(x), ChebGraph(index[:, order], weights[order], 20)(x))


@pytest.mark.parametrize("nodes", [9, 1501])
def test_lambda_max_of_an_odd_ring(nodes):
    ring = torch.stack([torch.arange(nodes), torch.arange(nodes).roll(1)])
    assert ChebGraph(ring, None, nodes).lambda_max == pytest.approx(1 + np.cos(np.pi / nodes), abs=1e-4)


def diffused(matrix, x):
    """P* X for two hops, as [node, hop, feature]."""
    walk = (matrix / matrix.sum(dim=1, keepdim=True)).nan_to_num()
    return torch.stack([walk.matrix_power(hop) @ x for hop in range(3)], dim=1)


def read_out(layer, rows):
    return torch.stack([layer.dense(torch.tanh(layer.diffusion_weight * row).flatten()) for row in rows])


@DENSE_AND_SPARSE
def test_dcnn_matches_its_equations_for_nodes_and_graphs(nodes, edges):
    index, weights = random_graph(nodes, edges)
    layer, x, graph = randomised(DCNN(2, 3, hops=2)), random_input(nodes, 2), DiffusionGraph(index, weights, nodes)
    rows = diffused(weights.new_zeros(nodes, nodes).index_put(tuple(index), weights, accumulate=True), x)
    assert_same_function(layer(x, graph), read_out(layer, rows), x, layer)
    means = [rows[:3].mean(dim=0), rows[3:].mean(dim=0)]
    assert_same_function(layer.graphs(x, graph, (torch.arange(nodes) >= 3).long()), read_out(layer, means), x, layer)


def test_dcnn_matches_its_equations_for_edges():
    index, weights = torch.tensor([[0, 1, 1, 3], [1, 2, 3, 0]]), torch.tensor([1, 2, 3, 4.0]).double()
    incidence = torch.tensor([[1, 1, 0, 0, 0], [0, 1, 1, 0, 0], [0, 1, 0, 1, 0], [1, 0, 0, 1, 0.0]])
    joined = torch.cat(
        [torch.cat([adjacency(index, weights, 5), incidence.T], 1), torch.cat([incidence, torch.zeros(4, 4)], 1)]
    )
    layer, x, features = randomised(DCNN(2, 3, hops=2)), random_input(5, 2), random_input(4, 2)
    graph = DiffusionGraph.with_edge_nodes(index, weights, 5)
    literal = read_out(layer, diffused(joined, torch.cat([x, features]))[5:])
    assert_same_function(layer.edges(x, graph, features), literal, x, features, layer)
    assert layer.edges(x, graph).equal(layer.edges(x, graph, 0 * features))
