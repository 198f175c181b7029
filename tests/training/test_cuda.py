import pytest
import torch
from helpers import quick_train
from model_variants import VARIANTS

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


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_model_trains_on_the_gpu_and_scores_the_same_on_the_cpu(variant, readings):
    on_gpu = {"train.device": "cuda", "train.precision": "auto"}
    model = quick_train(readings, VARIANTS[variant] | on_gpu, target="temp")
    on_cpu = stforecast.backtest(model.run_folder, readings).scores["temp"]["model"]["mae"]
    assert on_cpu == pytest.approx(model.metrics["test"]["mae"], rel=1e-4)
    assert model.predict(readings).equals(stforecast.predict(model.run_folder, readings))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")
def test_two_gpus_train_the_model_of_one(readings):
    exact = {"train.device": "cuda", "model.dropout": 0, "train.learning_rate": 1e-4}
    alone, shared = (quick_train(readings, exact, target="temp", devices=count).metrics for count in (1, 2))
    assert shared["test"]["mae_by_lead"] == pytest.approx(alone["test"]["mae_by_lead"], rel=1e-3)
