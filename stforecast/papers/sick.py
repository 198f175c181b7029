"""Semantic relatedness on dependency trees (Tai, Socher and Manning, 2015)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from stforecast.nn import ChildSumTreeLSTM, Relatedness
from stforecast.papers.corpora.trees import Pair, read_sick
from stforecast.papers.lab import Batch, Batches, Lab, averaged
from stforecast.papers.recipe import Recipe, Result
from stforecast.papers.sentences import TreeSetup, Vocabulary, batched
from stforecast.training.task import Step, Task

_WORD_DEVIATION = 0.4  # about GloVe's
_HEAD_WIDTH = 50

Data = tuple[list[list[Pair]], Vocabulary]


class Similarity(Task):
    def __init__(self, words: nn.Embedding, setup: TreeSetup) -> None:
        super().__init__()
        self.words, self.dropout = words, nn.Dropout(setup.dropout)
        self.tree, self.head = (
            ChildSumTreeLSTM(words.embedding_dim, setup.hidden),
            Relatedness(setup.hidden, _HEAD_WIDTH),
        )

    def forward(self, batch: Batch) -> Tensor:
        words, forest, roots, _ = batch
        return self.head(*self.tree(self.dropout(self.words(words)), forest)[roots].chunk(2))

    def step(self, batch: Batch) -> Step:
        log_probabilities, scores = self(batch).float(), batch[-1]
        error = (Relatedness.score(log_probabilities) - scores).square().mean()
        return averaged(Relatedness.loss(log_probabilities, scores), len(scores), mse=error)


def _load(setup: TreeSetup) -> Data:
    splits = read_sick()
    return splits, Vocabulary((tree for pairs in splits for pair in pairs for tree in pair[:2]), setup, _WORD_DEVIATION)


def _run(data: Data, setup: TreeSetup, lab: Lab) -> list[Result]:
    splits, vocabulary = data

    def batch(pairs: Sequence[Pair]) -> Batch:
        lefts, rights, scores = zip(*pairs, strict=True)
        return *vocabulary.batch(lefts + rights), torch.tensor(scores)

    def pearson(batches: Batches) -> float:
        task = lab.train("child_sum", lambda: Similarity(vocabulary.embedding(), setup), batches)
        predicted = Relatedness.score(torch.cat(lab.apply(task, test))).cpu()
        return float(np.corrcoef(predicted, [pair.relatedness for pair in splits[-1]])[0, 1])

    repeats, test = batched(splits, batch, setup)
    return [Result("Child-Sum", "pearson", list(map(pearson, repeats)), "0.868", 3)]


RECIPE = Recipe(
    about="The Child-Sum Tree-LSTM rates how related two sentences are (Tai, Socher and Manning 2015)",
    measure="Pearson's r on the test pairs",
    load=_load,
    run=_run,
    default=TreeSetup(steps=450, learning_rate=5e-3, batch_size=50, hidden=150, word_size=100),
    full={"steps": 1800, "learning_rate": 2e-3, "batch_size": 25, "word_size": 300, "repeats": 5},
    differences="The published figure starts from GloVe vectors, and ours from random ones unless --glove is given. "
    "The parses are model-made, by spaCy. Word vectors are tuned, and it is trained with Adam.",
)
