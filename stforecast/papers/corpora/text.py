"""The Penn Treebank as Mikolov prepared it, and a graph of its words."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import coo_array
from torch import Tensor

from stforecast.data.named.downloads import fetch
from stforecast.graphs.builders import correlation_graph
from stforecast.graphs.graph import Graph

_WINDOW = 2
_CONTEXT_SMOOTHING = 0.75


class Text(NamedTuple):
    words: tuple[str, ...]  # the commonest first
    train: Tensor  # each is a stream of places in `words`
    validation: Tensor
    test: Tensor


def read_ptb() -> Text:
    files = (fetch("ptb", f"ptb.{part}.txt") for part in ("train", "valid", "test"))
    streams = [file.read_text("utf-8").replace("\n", " <eos> ").split() for file in files]
    numbers = {word: number for number, (word, _) in enumerate(Counter(streams[0]).most_common())}
    return Text(tuple(numbers), *(torch.tensor([numbers[word] for word in stream]) for stream in streams))


def word_vectors(stream: np.ndarray, words: int, size: int) -> np.ndarray:
    """Factorise the positive mutual information of nearby words, as word2vec does implicitly (Levy and Goldberg)."""
    pairs = np.hstack([np.stack([stream[:-gap], stream[gap:]]) for gap in range(1, _WINDOW + 1)])
    counts = coo_array((np.ones(2 * pairs.shape[1], np.float32), np.hstack([pairs, pairs[::-1]])), (words, words))
    counts.sum_duplicates()
    totals = counts.sum(axis=1)
    contexts = totals**_CONTEXT_SMOOTHING / (totals**_CONTEXT_SMOOTHING).sum()
    counts.data = np.log(counts.data / totals[counts.row] / contexts[counts.col]).clip(min=0)
    places, values = torch.tensor(np.stack(counts.coords)), torch.tensor(counts.data)
    information = torch.sparse_coo_tensor(places, values, counts.shape, check_invariants=True)
    vectors, strengths, _ = torch.svd_lowrank(information, min(size, words), niter=4)
    return (vectors * strengths.sqrt()).numpy()


def cosine_graph(words: tuple[str, ...], vectors: np.ndarray, neighbours: int) -> Graph:
    """The words' nearest-neighbour graph by cosine. Beside its negative a vector has mean 0, so r is the cosine."""
    return correlation_graph(words, np.vstack([vectors.T, -vectors.T]), neighbours, np.arange(len(words)))
