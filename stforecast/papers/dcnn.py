"""Classification of nodes and of graphs by diffusion (Atwood and Towsley, 2016)."""

from functools import partial

import numpy as np
import torch
from pydantic import Field
from torch import nn

from stforecast.nn import DCNN, DiffusionGraph
from stforecast.papers import molecules
from stforecast.papers.corpora.citations import Citations, read_citations
from stforecast.papers.corpora.graph_sets import Molecules, read_mutag
from stforecast.papers.lab import Batch, Batches, Lab, classified, shuffled
from stforecast.papers.recipe import Recipe, Result, Setup
from stforecast.training.task import Step, Task


class NodeSetup(Setup):
    hops: int = Field(default=2, ge=0)
    batch_size: int = Field(default=64, ge=1)
    repeats: int = Field(default=10, ge=1)


class GraphSetup(molecules.FoldsSetup):
    hops: int = Field(default=2, ge=0)


class NodeClassifier(Task):
    def __init__(self, words: int, classes: int, hops: int) -> None:
        super().__init__()
        self.layer = DCNN(words, classes, hops)
        nn.init.normal_(self.layer.diffusion_weight, std=0.01)

    def step(self, batch: Batch) -> Step:
        diffused, classes = batch
        return classified(self.layer.read(diffused), classes)


class GraphClassifier(Task):
    def __init__(self, elements: int, hops: int) -> None:
        super().__init__()
        self.layer = DCNN(elements, 2, hops)

    def step(self, batch: Batch) -> Step:
        atoms, graph, membership, classes = batch
        return classified(self.layer.graphs(atoms, graph, membership), classes)


def _run_cora(data: Citations, setup: NodeSetup, lab: Lab) -> list[Result]:
    nodes, words = data.words.shape
    build = partial(NodeClassifier, words, data.class_count, setup.hops)
    diffused = build().layer.diffuse(data.words, DiffusionGraph(data.edge_index, None, nodes))

    def batch(rows: np.ndarray) -> Batch:
        return diffused.index_select(0, torch.from_numpy(rows)), data.classes[rows]

    def accuracy(seed: int) -> float:
        train, validation, test = np.array_split(np.random.default_rng(seed).permutation(nodes), 3)
        pick = shuffled(len(train), setup.batch_size, seed)
        task = lab.train("dcnn", build, Batches(lambda step: batch(train[pick(step)]), [batch(validation)]))
        return lab.score(task, [batch(test)], "accuracy")

    return [Result("DCNN", "accuracy", [accuracy(setup.seed + n) for n in range(setup.repeats)], "about 86.8")]


def _run_mutag(data: Molecules, setup: GraphSetup, lab: Lab) -> list[Result]:
    def batch(part: Molecules) -> Batch:
        return part.atoms, DiffusionGraph(part.edge_index, None, len(part.atoms)), part.membership, part.classes

    build = partial(GraphClassifier, data.atoms.shape[1], setup.hops)
    return molecules.cross_validate("DCNN", build, batch, data, setup, lab, "about 67")


CORA = Recipe(
    about="DCNN classifies Cora's papers (Atwood and Towsley 2016)",
    measure="Test accuracy in %, over random splits into thirds",
    load=lambda _: read_citations("cora"),
    run=_run_cora,
    default=NodeSetup(steps=200, learning_rate=0.01),
    differences="It is trained with cross-entropy and Adam. The published figure was not checked against the paper.",
)
MUTAG = Recipe(
    about="DCNN classifies MUTAG's molecules (Atwood and Towsley 2016)",
    measure=molecules.MEASURE,
    load=lambda _: read_mutag(),
    run=_run_mutag,
    default=GraphSetup(steps=300, learning_rate=0.2),
    differences="Cross-validation replaces random thirds, and it is trained with cross-entropy and Adam. "
    "The published figure was not checked against the paper.",
)
