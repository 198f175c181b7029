"""What the two Tree-LSTM recipes share: word vectors, and trees as a batch."""

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from stforecast.config.paths import user_path
from stforecast.errors import InputError
from stforecast.nn import Forest
from stforecast.papers.corpora.trees import NO_PARENT, NO_WORD, Tree
from stforecast.papers.lab import Batch, Batches, shuffled
from stforecast.papers.recipe import Setup

log = logging.getLogger(__name__)

_SCORING_BATCH = 256


class TreeSetup(Setup):
    batch_size: int = Field(ge=1)
    hidden: int = Field(ge=1)
    word_size: int = Field(ge=1)  # a GloVe file has its own
    dropout: float = Field(default=0, ge=0, lt=1)
    glove: Path | None = None
    repeats: int = Field(default=1, ge=1)


class Vocabulary:
    """The words of all splits. One that training never meets keeps its first vector, GloVe's or a random one."""

    def __init__(self, trees: Iterable[Tree], setup: TreeSetup, deviation: float) -> None:
        words = sorted({NO_WORD}.union(*(tree.words for tree in trees)))
        self.numbers = {word: number for number, word in enumerate(words)}
        self._known = read_glove(setup.glove, self.numbers) if setup.glove else {}
        self._size, self._deviation = max(map(len, self._known.values()), default=setup.word_size), deviation

    def embedding(self) -> nn.Embedding:
        vectors = self._deviation * torch.randn(len(self.numbers), self._size)
        for number, vector in self._known.items():
            vectors[number] = torch.from_numpy(vector)
        vectors[self.numbers[NO_WORD]] = 0
        return nn.Embedding.from_pretrained(vectors, freeze=False, padding_idx=self.numbers[NO_WORD])

    def batch(self, trees: Sequence[Tree]) -> tuple[Tensor, Forest, Tensor]:
        """Each node's word, the trees side by side, and each tree's root."""
        sizes = [len(tree.words) for tree in trees]
        parents = np.concatenate([tree.parents for tree in trees])
        is_root = parents == NO_PARENT
        parents = np.where(is_root, NO_PARENT, parents + np.repeat(np.cumsum(sizes) - sizes, sizes))
        words = torch.tensor([self.numbers[word] for tree in trees for word in tree.words])
        return words, Forest.from_parents(torch.from_numpy(parents)), torch.from_numpy(np.flatnonzero(is_root))


def batched(
    splits: Sequence[Sequence[Any]], batch: Callable[[Any], Batch], setup: TreeSetup
) -> tuple[list[Batches], list[Batch]]:
    """From training, validation and test items to the batches of each repeat, and the test batches."""
    train, *others = splits
    validation, test = (
        [batch(items[at : at + _SCORING_BATCH]) for at in range(0, len(items), _SCORING_BATCH)] for items in others
    )

    def training(seed: int) -> Batches:
        pick = shuffled(len(train), setup.batch_size, seed)
        return Batches(lambda step: batch([train[row] for row in pick(step)]), validation)

    return [training(setup.seed + repeat) for repeat in range(setup.repeats)], test


def read_glove(path: Path, numbers: dict[str, int]) -> dict[int, np.ndarray]:
    """The vectors that the file has, by their words' `numbers`. Others are not parsed: there may be two million."""
    found: dict[int, np.ndarray] = {}
    advice = "Give an unzipped GloVe file: on each line a word and its numbers."
    try:
        with user_path(path).open(encoding="utf-8", errors="replace") as lines:
            size = len(next(lines, "").split()) - 1
            lines.seek(0)
            for place, line in enumerate(lines, 1):
                word, _, rest = line.partition(" ")
                # A few of GloVe's own words have spaces, and so more fields.
                if word and word in numbers and 0 < len(fields := rest.split()) <= size:
                    try:
                        found[numbers[word]] = np.asarray_chkfinite(fields, np.float32).reshape(size)
                    except ValueError:
                        raise InputError(f"{path}, line {place}: expected {size} numbers. {advice}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path given to --glove.") from None
    if not found:
        raise InputError(f"{path}: it has a vector for none of the words. {advice}")
    log.info("%s has vectors for %d of %d words.", path, len(found), len(numbers) - 1)
    return found
