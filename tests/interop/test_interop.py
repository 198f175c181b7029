import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import quick_train, read, weather
from literal import adjacency, assert_same_function, chain, random_graph

import stforecast
from stforecast import InputError
from stforecast.interop import from_signal, layer_from_pygt, to_signal
from stforecast.interop import pygt as importer
from stforecast.nn import ChebGraph

try:
    pygt = importer.import_pygt()
except InputError as error:
    pytest.skip(str(error), allow_module_level=True)

EDGES = pd.DataFrame({"source": ["A", "B"], "target": ["B", "C"], "weight": [1.0, 2.0]})


def signal_of(features, targets):
    return pygt.StaticGraphTemporalSignal(chain(3).numpy(), np.ones(2), list(features), list(targets))


@pytest.mark.parametrize("terms", [1, 2, 3, 4])
@pytest.mark.parametrize(("kind", "options"), [("GConvLSTM", {}), ("GConvGRU", {}), ("GConvLSTM", {"bias": False})])
def test_its_weights_give_its_outputs_and_input_gradients(kind, options, terms):
    matrix = adjacency(*random_graph(12, 14), 12).float() + torch.eye(12)
    index, weights = matrix.nonzero().T, matrix[matrix > 0]
    cell, x = getattr(pygt, kind)(2, 5, terms, **options), torch.randn(4, 12, 2, requires_grad=True)
    for parameter in cell.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    state, theirs = (), []
    for now in x:
        state = cell(now, index, weights, *state)
        state = state if isinstance(state, tuple) else (state,)
        theirs.append(state[0])
    ours, _ = layer_from_pygt(cell)(x[None], ChebGraph(index, weights, 12, lambda_max=2.0))
    assert_same_function(ours[0], torch.stack(theirs), x, atol=1e-5)


@pytest.mark.parametrize(
    ("index", "weights", "lambda_max", "message"),
    [
        ([[0, 1], [1, 2]], [1, 1], 2, "one-way"),
        ([[0, 1], [1, 0]], [1, 2], 2, "unequal"),
        ([[0, 0, 1, 1], [1, 1, 0, 0]], [1, 1, 1, 1], 2, "repeated"),
        ([[0, 1, 1, 2, 2, 0], [1, 0, 2, 1, 0, 2]], [1] * 6, None, "lambda_max=2.0, but the graph has 1.5"),
    ],
)
def test_a_converted_layer_refuses_a_graph_on_which_it_would_differ(index, weights, lambda_max, message):
    graph = ChebGraph(torch.tensor(index), torch.tensor(weights).float(), 3, lambda_max)
    with pytest.raises(ValueError, match=message):
        layer_from_pygt(pygt.GConvGRU(1, 2, 2))(torch.zeros(1, 1, 3, 1), graph)


def test_other_cells_and_laplacians_are_not_converted():
    with pytest.raises(TypeError, match="TGCN"):
        layer_from_pygt(pygt.TGCN(1, 2))
    with pytest.raises(ValueError, match="'rw'"):
        layer_from_pygt(pygt.GConvGRU(1, 2, 2, normalization="rw"))


def test_a_table_comes_back_from_a_signal_also_when_sliced():
    table = weather(steps=50)
    signal = to_signal(table, EDGES)
    assert signal[0].y.equal(signal[1].x)
    readings, edges = from_signal(signal)
    assert (read(readings).fingerprint(), edges.values.tolist()) == (read(table).fingerprint(), EDGES.values.tolist())
    later = from_signal(pygt.temporal_signal_split(pickle.loads(pickle.dumps(signal)), 0.5)[1]).readings
    assert read(later).fingerprint() == read(table[3 * 24 :]).fingerprint()


@pytest.mark.parametrize("form", ["lags", "variables and lags"])
def test_sliding_windows_are_unrolled_into_one_series(form):
    series = np.random.default_rng(0).normal(size=(20, 3, 2)).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(series, 4, axis=0)
    if form == "lags":
        signal, expected = signal_of(windows[:-1, :, 0], series[4:, :, 0]), series[..., :1]
    else:
        signal, expected = signal_of(windows[:-4], windows[4:, :, 0]), series[:-4]
    np.testing.assert_array_equal(read(from_signal(signal).readings).values, expected)


def test_other_targets_come_one_step_after_their_features():
    random = np.random.default_rng(0)
    features, targets = random.normal(size=(10, 3, 2)), random.normal(size=(10, 3))
    panel = read(from_signal(signal_of(features, targets)).readings)
    assert panel.variables == ("x0", "x1", "y")
    np.testing.assert_allclose(panel.values[..., 2], np.vstack([np.full(3, np.nan), targets[:-1]]), rtol=1e-6)


def test_a_signal_trains_and_predicts_like_its_table(readings):
    signal = to_signal(readings, EDGES)
    ours, theirs = quick_train(readings, edges=EDGES, target="temp"), quick_train(signal, target="temp")
    assert theirs.predict(signal).equals(ours.predict(readings))
    assert to_signal(readings, ours.graph).edge_index.tolist() == [[0, 1, 1, 2], [1, 0, 2, 1]]


def test_made_up_times_have_no_say_in_a_forecast(model):
    weekly = (np.arange(300) % 7 == 0)[:, None, None] + np.random.default_rng(0).normal(0, 0.1, (300, 3, 1))
    signal = signal_of(weekly[:-1], weekly[1:, :, 0])
    earlier, later = pygt.temporal_signal_split(signal, 0.8)
    undated = quick_train(earlier)
    np.testing.assert_array_equal(undated.predict(later).x0, undated.predict(signal).x0)
    assert stforecast.backtest(undated, later).scores["x0"]["model"]["count"] == (61 - 11 - 3) * 3 * 3
    with pytest.raises(InputError, match="needs times"):
        model.predict(signal)


def test_without_the_library_the_install_line_is_given(monkeypatch, readings):
    assert "torch_sparse" not in sys.modules or sys.modules["torch_sparse"].__spec__  # our stand-in has gone
    monkeypatch.setattr(importer, "find_spec", lambda name: None)
    importer.import_pygt.cache_clear()
    with pytest.raises(InputError, match="pip install --no-deps torch-geometric-temporal"):
        quick_train(readings, model="pygt-tgcn")


def test_targets_several_steps_ahead_do_not_become_an_input():
    series = np.random.default_rng(0).normal(size=(40, 3, 2)).astype(np.float32)
    readings = from_signal(signal_of(series[:-3], series[3:, :, 1])).readings
    np.testing.assert_array_equal(read(readings).values, series[:-3])
