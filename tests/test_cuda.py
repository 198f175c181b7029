import numpy as np
import pytest
import torch
from helpers import quick_train

import stforecast
from stforecast.nn import GCRN, ChebGraph

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("nodes", [50, 3000], ids=["dense", "sparse"])
def test_the_layer_gives_the_cpus_outputs_and_gradients(cell, nodes):
    torch.manual_seed(0)
    edges, x, layer = torch.randint(nodes, (2, 4 * nodes)), torch.randn(2, 4, nodes, 3), GCRN(3, 8, 3, cell)
    results = []
    for device in ("cpu", "cuda"):
        inputs = x.to(device).detach().requires_grad_()
        outputs, _ = layer.to(device)(inputs, ChebGraph(edges.to(device), None, nodes))
        results.append([outputs.cpu(), torch.autograd.grad(outputs.sum(), inputs)[0].cpu()])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("precision", ["32", "bf16"])
def test_a_model_trained_on_the_gpu_scores_the_same_on_the_cpu(readings, precision):
    model = quick_train(readings, {"train.device": "cuda", "train.precision": precision}, target="temp")
    on_cpu = stforecast.backtest(model.run_folder, readings).scores["temp"]["model"]["mae"]
    assert on_cpu == pytest.approx(model.metrics["test"]["mae"], rel=1e-4)
    assert np.array_equal(model.predict(readings).temp, stforecast.predict(model.run_folder, readings).temp)
