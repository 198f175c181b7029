"""Cora and Citeseer, with the Planetoid split (Yang, Cohen and Salakhutdinov, 2016)."""

import pickle
import warnings
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stforecast.data.named.downloads import fetch

_VALIDATION_NODES = 500


class Citations(NamedTuple):
    words: Tensor  # [node, word], 0 or 1
    classes: Tensor
    edge_index: Tensor  # both ways
    train: Tensor  # each lists nodes
    validation: Tensor
    test: Tensor

    @property
    def class_count(self) -> int:
        return int(self.classes.max()) + 1


def read_citations(name: str) -> Citations:
    def part(ending: str) -> Any:
        content = fetch("planetoid", f"ind.{name}.{ending}").read_bytes()  # only if it has the published checksum
        with warnings.catch_warnings(action="ignore"):  # of the old module names in these Python 2 pickles
            return pickle.loads(content, encoding="latin1")

    links, known, training = part("graph"), part("allx").toarray(), len(part("y"))
    test = np.loadtxt(fetch("planetoid", f"ind.{name}.test.index"), dtype=np.int64)
    # Citeseer has 15 nodes with neither words nor a class. They are in no split, and their rows stay zero.
    words, classes = np.zeros((len(links), known.shape[1]), np.float32), np.zeros(len(links), np.int64)
    words[: len(known)], classes[: len(known)] = known, part("ally").argmax(axis=1)
    words[test], classes[test] = part("tx").toarray(), part("ty").argmax(axis=1)
    pairs = np.unique([(node, other) for node, others in links.items() for other in others if other != node], axis=0)
    train, validation = np.split(np.arange(len(known))[: training + _VALIDATION_NODES], [training])
    return Citations(*map(torch.from_numpy, (words, classes, pairs.T, train, validation, test)))
