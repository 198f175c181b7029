"""Semi-supervised classification of papers (Kipf and Welling, 2017)."""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn

from stforecast.nn import ChebConv, ChebGraph, GCNConv, GCNGraph
from stforecast.papers.corpora.citations import Citations, read_citations
from stforecast.papers.lab import Batch, Batches, Lab, classified
from stforecast.papers.recipe import Recipe, Result, Setup
from stforecast.training.task import Step, Task


class GCNSetup(Setup):
    hidden: int = Field(default=16, ge=1)
    cheb_terms: int = Field(default=3, ge=1)
    dropout: float = Field(default=0.5, ge=0, lt=1)
    l2: float = Field(default=5e-4, ge=0)
    repeats: int = Field(default=10, ge=1)


class NodeClassifier(Task):
    """softmax(Â ReLU(Â X W⁰) W¹), or the same with Chebyshev filters where the graph is a ChebGraph."""

    def __init__(self, graph: GCNGraph | ChebGraph, words: int, classes: int, setup: GCNSetup) -> None:
        super().__init__()
        layer = partial(ChebConv, terms=setup.cheb_terms) if isinstance(graph, ChebGraph) else partial(GCNConv)
        self.first, self.second = layer(words, setup.hidden, bias=False), layer(setup.hidden, classes, bias=False)
        self.graph, self.dropout, self.l2 = graph, nn.Dropout(setup.dropout), setup.l2
        for weight in self.parameters():
            nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor) -> Tensor:
        """x [node, word] is sparse, so only its few entries are drawn for dropout."""
        kept = self.dropout(x.values())
        x = torch.sparse_coo_tensor(x.indices(), kept, x.shape, is_coalesced=True, check_invariants=False)
        return self.second(self.dropout(self.first(x, self.graph).relu()), self.graph)

    def step(self, batch: Batch) -> Step:
        x, nodes, classes = batch
        return classified(self(x)[nodes], classes, self.l2 * self.first.linear.weight.square().sum() / 2)


def _run(data: Citations, setup: GCNSetup, lab: Lab, published: str) -> list[Result]:
    x = nn.functional.normalize(data.words, p=1).to_sparse()
    train, validation, test = ((x, nodes, data.classes[nodes]) for nodes in (data.train, data.validation, data.test))

    def accuracies(name: str, kind: type[GCNGraph | ChebGraph]) -> list[float]:
        build = partial(NodeClassifier, kind(data.edge_index, None, len(x)), x.shape[1], data.class_count, setup)
        tasks = (lab.train(name, build, Batches(lambda _: train, [validation])) for _ in range(setup.repeats))
        return [lab.score(task, [test], "accuracy") for task in tasks]

    return [
        Result("GCN", "accuracy", accuracies("gcn", GCNGraph), published),
        Result(f"Chebyshev, {setup.cheb_terms} terms", "chebyshev_accuracy", accuracies("chebyshev", ChebGraph)),
    ]


def _recipe(name: str, published: str) -> Recipe:
    return Recipe(
        about=f"GCN and the Chebyshev filter classify {name.capitalize()}'s papers (Kipf and Welling 2017)",
        measure="Test accuracy in %, over seeds",
        load=lambda _: read_citations(name),
        run=partial(_run, published=published),
        default=GCNSetup(steps=200, learning_rate=0.01, schedule="constant"),
        differences="Training does not stop early: of the validations, the one with the lowest loss is kept.",
    )


CORA, CITESEER = _recipe("cora", "81.5"), _recipe("citeseer", "70.3")
