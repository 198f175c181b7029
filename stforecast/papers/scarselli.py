"""Mutagenesis and subgraph matching with a fixed point (Scarselli, Gori, Tsoi, Hagenbuchner and Monfardini, 2009)."""

from functools import partial
from typing import Self

import numpy as np
from pydantic import Field, model_validator
from torch import nn

from stforecast.nn import ScarselliGNN
from stforecast.papers import molecules
from stforecast.papers.corpora.graph_sets import Molecules, hide_pattern, random_graph, read_mutag
from stforecast.papers.lab import Batch, Batches, Lab, classified
from stforecast.papers.recipe import Recipe, Result, Setup
from stforecast.training.task import Step, Task

_TOLERANCE = 1e-3
_LABELS_ONLY_WIDTH = 20


class NetworkSetup(Setup):
    state: int = Field(default=5, ge=1)
    hidden: int = Field(default=16, ge=1)


class MutagSetup(NetworkSetup, molecules.FoldsSetup):
    pass


class SubgraphSetup(NetworkSetup):
    graphs: int = Field(default=200, ge=1, le=2000)  # in each of the three sets
    nodes: int = Field(default=14, ge=2, le=50)
    pattern_nodes: int = Field(default=5, ge=1)
    repeats: int = Field(default=5, ge=1)

    @model_validator(mode="after")
    def _pattern_fits(self) -> Self:
        if self.pattern_nodes >= self.nodes:
            raise ValueError("pattern_nodes must be fewer than nodes.")
        return self


class Classifier(Task):
    """The fixed-point network with two classes. A molecule's output is the sum of its atoms'."""

    def __init__(self, setup: NetworkSetup, label_channels: int, edge_channels: int = 0) -> None:
        super().__init__()
        self.network = ScarselliGNN(label_channels, setup.state, 2, setup.hidden, edge_channels, _TOLERANCE)

    def step(self, batch: Batch) -> Step:
        """A batch of molecules has bonds and each atom's molecule. Without those, each node is classified."""
        labels, edge_index, *of_molecules, classes = batch
        bonds, membership = of_molecules or (None, None)
        outputs, penalty = self.network(labels[:, None], edge_index, bonds)
        logits = outputs[:, 0]
        if membership is not None:
            logits = logits.new_zeros(len(classes), 2).index_add(0, membership, logits)
        return classified(logits, classes, penalty)


class LabelsOnly(Task):
    def __init__(self) -> None:
        super().__init__()
        self.network = nn.Sequential(nn.Linear(1, _LABELS_ONLY_WIDTH), nn.Tanh(), nn.Linear(_LABELS_ONLY_WIDTH, 2))

    def step(self, batch: Batch) -> Step:
        labels, _, classes = batch
        return classified(self.network(labels), classes)


def _run_mutag(data: Molecules, setup: MutagSetup, lab: Lab) -> list[Result]:
    build = partial(Classifier, setup, data.atoms.shape[1], data.bonds.shape[1])
    return molecules.cross_validate("Scarselli", build, tuple, data, setup, lab, "about 90")


def _generate(setup: SubgraphSetup) -> list[list[Batch]]:
    """For each repeat a new pattern, and its training, validation and test sets."""
    random = np.random.default_rng(setup.seed)
    patterns = (random_graph(setup.pattern_nodes, random) for _ in range(setup.repeats))
    return [[hide_pattern(pattern, setup.graphs, setup.nodes, random) for _ in range(3)] for pattern in patterns]


def _run_subgraph(problems: list[list[Batch]], setup: SubgraphSetup, lab: Lab) -> list[Result]:
    builders = {"scarselli": lambda: Classifier(setup, 1), "labels_only": LabelsOnly}

    def accuracy(name: str, problem: list[Batch]) -> float:
        train, validation, test = problem
        return lab.score(lab.train(name, builders[name], Batches(lambda _: train, [validation])), [test], "accuracy")

    ours, labels_only = (list(map(partial(accuracy, name), problems)) for name in builders)
    return [Result("Scarselli", "accuracy", ours), Result("Labels only", "labels_only_accuracy", labels_only)]


MUTAG = Recipe(
    about="The fixed-point network classifies MUTAG's molecules (Scarselli et al. 2009)",
    measure=molecules.MEASURE,
    load=lambda _: read_mutag(),
    run=_run_mutag,
    default=MutagSetup(steps=200, learning_rate=0.02),
    differences="MUTAG has 188 of the paper's 230 molecules, and none of their global features. A molecule's output "
    "is the sum of its atoms'. The published figure was not checked against the paper.",
)
SUBGRAPH = Recipe(
    about="The fixed-point network finds a pattern in generated graphs (Scarselli et al. 2009)",
    measure="Test accuracy in % of nodes, over patterns",
    load=_generate,
    run=_run_subgraph,
    default=SubgraphSetup(steps=400, learning_rate=0.05),
    differences="The graphs are generated here, at one size, so no published figure applies.",
)
