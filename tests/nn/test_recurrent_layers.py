import copy
from functools import partial

import pytest
import torch
from literal import (
    DENSE_AND_SPARSE,
    assert_same_function,
    chain,
    chebyshev_matrices,
    filtered,
    random_graph,
    random_input,
    randomised,
)

from stforecast.nn import FCLSTM, GCRN, GCRN1, ChebGraph, ConvLSTM, FlatGCRN1

HIDDEN = 3
KINDS = pytest.mark.parametrize(
    ("cell", "peepholes", "layers"),
    [("lstm", False, 1), ("lstm", True, 2), ("gru", False, 1), ("gru", False, 2), ("rnn", False, 1)],
)


def dense(signal, weight):
    return signal @ weight.T


def literal_cell(module, cell, sequence, operator):
    """The paper's equations, a gate at a time, with `operator(signal, weight)` for its *."""

    def gate(gates, index, x, h):
        rows = slice(index * HIDDEN, (index + 1) * HIDDEN)
        weight = gates.linear.weight[rows]
        w_x, w_h = weight.tensor_split([weight.shape[1] * x.shape[-1] // (x.shape[-1] + HIDDEN)], dim=1)
        return operator(x, w_x) + operator(h, w_h) + gates.linear.bias[rows]

    h = c = sequence.new_zeros(*sequence[:, 0].shape[:-1], HIDDEN)
    outputs = []
    for x in sequence.unbind(dim=1):
        if cell == "lstm":
            w_ci, w_cf, w_co = (0, 0, 0) if module.peepholes is None else module.peepholes.squeeze()
            i = torch.sigmoid(gate(module.gates, 0, x, h) + w_ci * c)
            f = torch.sigmoid(gate(module.gates, 1, x, h) + w_cf * c)
            c = f * c + i * torch.tanh(gate(module.gates, 2, x, h))
            h = torch.sigmoid(gate(module.gates, 3, x, h) + w_co * c) * torch.tanh(c)
        elif cell == "gru":
            z, r = (torch.sigmoid(gate(module.gates, index, x, h)) for index in (0, 1))
            h = z * h + (1 - z) * torch.tanh(gate(module.candidate, 0, x, r * h))
        else:
            h = torch.tanh(gate(module.gates, 0, x, h))
        outputs.append(h)
    return torch.stack(outputs, dim=1)


def literal_stack(cells, cell, sequence, operator):
    for module in cells:
        sequence = literal_cell(module, cell, sequence, operator)
    return sequence


@KINDS
@DENSE_AND_SPARSE
@pytest.mark.parametrize("terms", [1, 2, 4])
def test_model_2_matches_its_equations(cell, peepholes, layers, nodes, edges, terms):
    index, weights = random_graph(nodes, edges)
    layer, x = randomised(GCRN(2, HIDDEN, terms, cell, peepholes, layers)), random_input(2, 4, nodes, 2)
    literal = literal_stack(layer.cells, cell, x, partial(filtered, chebyshev_matrices(index, weights, nodes, terms)))
    assert_same_function(layer(x, ChebGraph(index, weights, nodes))[0], literal, x, layer)


@KINDS
@pytest.mark.parametrize("flat", [False, True])
def test_model_1_matches_its_equations(cell, peepholes, layers, flat):
    index, weights = random_graph(7, 15)
    sizes = (2, HIDDEN, 3, cell, peepholes, layers)
    layer, x = randomised(FlatGCRN1(7, *sizes) if flat else GCRN1(*sizes, num_nodes=7)), random_input(2, 4, 7, 2)
    x_cnn = filtered(chebyshev_matrices(index, weights, 7, 3), x, layer.convolution.linear.weight)
    literal = literal_stack(
        *((layer.flat.cells, cell, x_cnn.flatten(2)) if flat else (layer.cells, cell, x_cnn)), dense
    )
    assert_same_function(layer(x, ChebGraph(index, weights, 7))[0], literal, x, layer)


def test_fc_lstm_is_torchs_lstm_on_all_nodes_at_once():
    layer, reference, x = (
        randomised(FCLSTM(5, 2, HIDDEN)),
        torch.nn.LSTM(10, HIDDEN, batch_first=True),
        random_input(2, 4, 5, 2),
    )
    linear = layer.cells[0].gates.linear
    weights = {"weight_ih_l0": linear.weight[:, :10], "weight_hh_l0": linear.weight[:, 10:], "bias_ih_l0": linear.bias}
    literal, _ = torch.func.functional_call(reference, weights | {"bias_hh_l0": 0 * linear.bias}, x.flatten(2))
    assert_same_function(layer(x)[0], literal, x, layer)


@KINDS
def test_conv_lstm_matches_its_equations(cell, peepholes, layers):
    def convolve(image, weight):
        kernel = weight.unflatten(1, (3, 3, -1)).permute(0, 3, 1, 2)
        return torch.nn.functional.conv2d(image.permute(0, 3, 1, 2), kernel, padding=1).permute(0, 2, 3, 1)

    layer, x = randomised(ConvLSTM(2, HIDDEN, 3, cell, peepholes, layers)), random_input(2, 3, 4, 5, 2)
    assert_same_function(layer(x)[0], literal_stack(layer.cells, cell, x, convolve), x, layer)


@KINDS
def test_a_sequence_can_be_continued_from_its_state(cell, peepholes, layers):
    layer, graph, x = (
        randomised(GCRN(2, 3, 2, cell, peepholes, layers)),
        ChebGraph(chain(5), None, 5),
        random_input(2, 6, 5, 2),
    )
    _, state = layer(x[:, :4], graph)
    assert state[0].shape == (2, 5, 3)
    torch.testing.assert_close(layer(x[:, 4:], graph, state)[0], layer(x, graph)[0][:, 4:])


@pytest.mark.parametrize("terms", [3, 9])
def test_the_published_moving_mnist_parameter_count(terms):
    encoder, decoder = (GCRN(channels, 256, terms, peepholes=True) for channels in (16, 0))
    modules = torch.nn.ModuleList([encoder, decoder, torch.nn.Linear(256, 16)])
    assert sum(parameter.numel() for parameter in modules.parameters()) == 540_672 * terms + 7_696
    graph = ChebGraph(chain(40), None, 40)
    _, state = encoder(torch.randn(1, 2, 40, 16), graph)
    assert decoder(torch.empty(1, 2, 40, 0), graph, state)[0].isfinite().all()


def test_a_sparse_graph_can_be_copied_and_used_in_bf16():
    torch.manual_seed(0)
    graph, layer, x = copy.deepcopy(ChebGraph(chain(100), None, 100)), GCRN(2, 4, 3), torch.randn(2, 3, 100, 2)
    with torch.autocast("cpu", torch.bfloat16):
        outputs, _ = layer(x, graph)
    outputs.sum().backward()
    torch.testing.assert_close(outputs.float(), layer(x, graph)[0], atol=0.03, rtol=0)
