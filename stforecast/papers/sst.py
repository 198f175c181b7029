"""Sentiment on constituency trees (Tai, Socher and Manning, 2015)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from stforecast.nn import NaryTreeLSTM, TreeClassifier
from stforecast.nn.tree_heads import UNLABELLED
from stforecast.papers.corpora.trees import Tree, read_sst
from stforecast.papers.lab import Batch, Lab, classified
from stforecast.papers.recipe import Recipe, Result
from stforecast.papers.sentences import TreeSetup, Vocabulary, batched
from stforecast.training.task import Step, Task

# The class of each label, from very negative to very positive.
FIVE_CLASS, BINARY = (0, 1, 2, 3, 4), (0, 0, UNLABELLED, 1, 1)
_WORD_DEVIATION = 0.05

Data = tuple[list[list[Tree]], Vocabulary]


class Sentiment(Task):
    """A sentiment classifier. It learns from every labelled phrase, and is scored on whole sentences."""

    def __init__(self, words: nn.Embedding, classes: int, setup: TreeSetup) -> None:
        super().__init__()
        self.words, self.dropout = words, nn.Dropout(setup.dropout)
        self.tree, self.head = NaryTreeLSTM(words.embedding_dim, setup.hidden), TreeClassifier(setup.hidden, classes)

    def step(self, batch: Batch) -> Step:
        words, forest, roots, classes = batch
        h = self.tree(self.dropout(self.words(words)), forest)
        scored = classes != UNLABELLED if self.training else roots
        return classified(self.head(self.dropout(h))[scored], classes[scored])


def _load(setup: TreeSetup) -> Data:
    splits = read_sst()
    return splits, Vocabulary((tree for trees in splits for tree in trees), setup, _WORD_DEVIATION)


def _accuracies(name: str, classes: Sequence[int], data: Data, setup: TreeSetup, lab: Lab) -> list[float]:
    splits, vocabulary = data
    splits = [[tree for tree in trees if classes[tree.labels[0]] != UNLABELLED] for trees in splits]

    def batch(trees: Sequence[Tree]) -> Batch:
        return *vocabulary.batch(trees), torch.tensor(classes)[np.concatenate([tree.labels for tree in trees])]

    def build() -> Sentiment:
        return Sentiment(vocabulary.embedding(), max(classes) + 1, setup)

    repeats, test = batched(splits, batch, setup)
    return [lab.score(lab.train(name, build, batches), test, "accuracy") for batches in repeats]


def _run(data: Data, setup: TreeSetup, lab: Lab) -> list[Result]:
    return [
        Result("N-ary, five classes", "accuracy", _accuracies("five_class", FIVE_CLASS, data, setup, lab), "51.0"),
        Result("N-ary, binary", "binary_accuracy", _accuracies("binary", BINARY, data, setup, lab), "88.0"),
    ]


RECIPE = Recipe(
    about="The N-ary Tree-LSTM reads the sentiment of film reviews (Tai, Socher and Manning 2015)",
    measure="Test accuracy in % of sentences",
    load=_load,
    run=_run,
    default=TreeSetup(steps=600, learning_rate=0.01, batch_size=64, hidden=64, word_size=64, dropout=0.4),
    full={"steps": 3000, "learning_rate": 2e-3, "batch_size": 25, "hidden": 150, "word_size": 300, "repeats": 5},
    differences="The published figures start from GloVe vectors, and ours from random ones unless --glove is given. "
    "Words are in lower case, and it is trained with Adam.",
)
