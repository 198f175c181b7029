"""Race the GCRN layer, forward and backward, against PyG Temporal's and a plain dense one."""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import torch
from memory import peak_bytes
from timing import DEVICE, Work, race
from torch import Tensor, nn

from stforecast.config.settings import TrainSettings
from stforecast.graphs.builders import nearest_graph
from stforecast.interop.cells import PygtRecurrence
from stforecast.nn import GCRN, ChebGraph
from stforecast.nn.products import gradient_adder, gradient_totals, multiplier
from stforecast.training.hardware import uses_bf16

STEPS, CHANNELS = 12, 2


class Shape(NamedTuple):
    cell: str = "lstm"
    nodes: int = 207
    batch: int = 32
    hidden: int = 64
    terms: int = 3

    def __str__(self) -> str:
        return f"{self.cell}, {self.nodes:,} nodes, batch {self.batch}, hidden {self.hidden}, {self.terms} terms"


class PlainDense(nn.Module):
    """Model 2 as one would first write it: a dense Laplacian, one recursion on [x, h] and one Linear."""

    def __init__(self, laplacian: Tensor, shape: Shape) -> None:
        super().__init__()
        self.laplacian, self.shape, width = laplacian, shape, shape.terms * (CHANNELS + shape.hidden)
        self.gates = nn.Linear(width, {"lstm": 4, "gru": 2, "rnn": 1}[shape.cell] * shape.hidden)
        self.candidate = nn.Linear(width, shape.hidden)
        self.peepholes = nn.Parameter(torch.zeros(3, shape.hidden))

    def forward(self, x: Tensor) -> Tensor:
        h = c = x.new_zeros(x.shape[2], x.shape[0], self.shape.hidden)
        outputs = []
        for now in x.permute(1, 2, 0, 3):
            gates = self.gates(self._terms(now, h))
            if self.shape.cell == "lstm":
                i, f, candidate, o = gates.chunk(4, dim=-1)
                c = (f + self.peepholes[1] * c).sigmoid() * c + (i + self.peepholes[0] * c).sigmoid() * candidate.tanh()
                h = (o + self.peepholes[2] * c).sigmoid() * c.tanh()
            elif self.shape.cell == "gru":
                z, r = gates.sigmoid().chunk(2, dim=-1)
                h = z * h + (1 - z) * self.candidate(self._terms(now, r * h)).tanh()
            else:
                h = gates.tanh()
            outputs.append(h)
        return torch.stack(outputs)

    def _terms(self, x: Tensor, h: Tensor) -> Tensor:
        terms = [torch.cat([x, h], dim=-1)]
        while len(terms) < self.shape.terms:
            product = (self.laplacian @ terms[-1].flatten(1)).view_as(terms[0])
            terms.append(product if len(terms) == 1 else 2 * product - terms[-2])
        return torch.cat(terms, dim=-1)


def rivals(shape: Shape, *names: str) -> dict[str, Work]:
    points = np.random.default_rng(0).random((shape.nodes, 2))
    links = nearest_graph(tuple(map(str, range(shape.nodes))), points, geographic=False, neighbours=10)
    graph = ChebGraph(torch.from_numpy(links.edges), torch.from_numpy(links.weights).float(), shape.nodes).to(DEVICE)
    x = torch.randn(shape.batch, STEPS, shape.nodes, CHANNELS, device=DEVICE)

    def build(name: str) -> Work:
        if name == "plain dense":
            plain = PlainDense(graph.to_dense().float(), shape).to(DEVICE)
            return lambda: plain(x).sum().backward()
        if name == "its matrix products alone":
            return _products(shape)
        if name == "PyG Temporal":
            layer: nn.Module = PygtRecurrence(f"gconv-{shape.cell}", CHANNELS, shape.hidden, shape.terms, layers=1)
        else:
            layer = GCRN(CHANNELS, shape.hidden, shape.terms, shape.cell, peepholes=shape.cell == "lstm")
        forward = torch.autocast(DEVICE, torch.bfloat16, enabled="bf16" in name)(partial(layer.to(DEVICE), x, graph))
        return lambda: forward()[0].sum().backward()

    return {name: build(name) for name in names}


def _products(shape: Shape) -> Work:
    """The three products of an LSTM's gates, for each step but the first, whose state is zero."""
    samples = shape.batch if DEVICE == "cuda" else min(4 * torch.get_num_threads(), shape.batch)  # to stay in the cache
    terms, gates = (torch.randn(shape.nodes * samples, n * shape.hidden, device=DEVICE) for n in (shape.terms, 4))
    weight = torch.randn(terms.shape[-1], gates.shape[-1], device=DEVICE)
    forward, backward = multiplier(weight, terms), multiplier(weight.T, gates)
    add_gradient = gradient_adder(gradient_totals(terms, gates.shape[-1]), gates, terms)

    def multiply() -> None:
        for _ in range((STEPS - 1) * shape.batch // samples):
            forward(terms), backward(gates), add_gradient()

    return multiply


def _first_call_seconds() -> float:
    (work,) = rivals(Shape(batch=1), "ours").values()
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _extra_memory(name: str) -> int:
    (warm_up,), (work,) = (rivals(shape, name).values() for shape in (Shape(batch=1), Shape()))
    warm_up()
    peak = torch.cuda.max_memory_allocated if DEVICE == "cuda" else peak_bytes
    before = peak()
    work()
    return peak() - before


def time_main_shapes() -> None:
    names = ["ours", "plain dense", "PyG Temporal"]
    race(str(Shape()), rivals(Shape(), *names, "its matrix products alone"), rounds=8)
    if uses_bf16(TrainSettings(), DEVICE):
        race(str(Shape()), rivals(Shape(), "ours in bf16", "plain dense"), rounds=8)
    large = Shape(nodes=2000, batch=4)
    race(str(large), rivals(large, *names[:2]))
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as processes:
        ours, theirs = processes.map(_extra_memory, names[::2])
        print(f"The first call, with its compiling: {processes.submit(_first_call_seconds).result():.2f} s")
    print(f"Rise in peak memory: ours {ours / 1e6:,.0f} MB, PyG Temporal {theirs / 1e6:,.0f} MB ({theirs / ours:.1f}×)")


def time_states() -> None:
    """The standard shape with other sizes of state. Libraries have slow cases at powers of two."""
    for shape in (Shape(hidden=hidden) for hidden in (24, 32, 48, 64, 72, 96, 128)):
        race(str(shape), rivals(shape, "ours", "plain dense", "its matrix products alone"))


def time_other_shapes(count: int = 12) -> None:
    """The smallest of each cell, and then shapes drawn at random."""
    random, cells = np.random.default_rng(0), ("lstm", "gru", "rnn")
    shapes = [Shape(cell, 30, 32, 16, 2) for cell in cells]
    for index in range(count):
        nodes, hidden = (round(np.exp(random.uniform(*np.log(span)))) for span in ((30, 400), (16, 128)))
        shapes.append(Shape(cells[index % 3], nodes, 32, hidden, int(random.integers(2, 6))))
    for shape in shapes:
        race(str(shape), rivals(shape, "ours", "plain dense"), rounds=20 if shape.nodes * shape.hidden < 3000 else 4)
