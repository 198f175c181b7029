"""A GPU idles whenever the host reads from it or copies to it. The meta device shows both without a GPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from model_variants import EDGES, QUANTILES, VARIANTS, WEIGHTS
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from stforecast.config.overrides import resolve
from stforecast.graphs.leaders import Leaders
from stforecast.models.batch import Batch, Inputs, NodeArrays, Sizes
from stforecast.models.network import build_network
from stforecast.nn import ChebGraph
from stforecast.training.task import ForecastTask


class HostOperands(TorchDispatchMode):
    """Reading a meta tensor raises by itself. This notes the operations that are handed an array from the host."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if any(isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.dim() for leaf in tree_leaves((args, kwargs))):
            self.found.append(function)
        return function(*args, **kwargs or {})


# Scarselli's iteration has to ask whether it has converged, and PyG's cells are not ours.
@pytest.mark.parametrize("variant", [name for name in VARIANTS if not name.startswith(("scarselli", "pygt"))])
def test_a_step_neither_reads_from_the_device_nor_copies_to_it(variant, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # which the meta device lacks
    sizes = Sizes(5, variables=3, targets=2, calendar=2, history=5, horizon=2, quantiles=3, future=1, angles=(1, 2))
    sizes = sizes._replace(recent=2, slots=3, kinds=2)
    units, leaders = np.ones((5, 3), np.float32), Leaders(np.zeros((5, 2), np.int64), np.ones((5, 1, 2), np.float32))
    facts = NodeArrays(units, units, units, np.stack([units, units]), np.array([True, False]), leaders)
    settings, graph = resolve(None, VARIANTS[variant]).model, ChebGraph(EDGES, WEIGHTS, 5)
    task = ForecastTask(build_network(settings, sizes, QUANTILES, graph, None, facts), sizes, QUANTILES, 1).to("meta")
    shapes = [(5, 5, 3), (7, 4, 5, 2), (7, 2), (5, 2), (2, 5, 1), (2, 2, 5, 2), (7, 5, 2), (2, 5, 2)]
    *inputs, targets = (torch.empty(4, *shape, device="meta") for shape in shapes)
    days = torch.empty(4, 7, dtype=torch.long, device="meta")
    with HostOperands() as operands:
        task.step(Batch(Inputs(*inputs, days), targets, targets)).loss.backward()
    assert operands.found == []
