"""Sufficient statistics of readings, which add up over blocks of time and over nodes."""

from typing import NamedTuple

import numpy as np


class Moments(NamedTuple):
    """Each field is [node, variable]. Without a reading the sums are 0, and the extremes are NaN."""

    counts: np.ndarray
    sums: np.ndarray
    squares: np.ndarray  # of the distances from the mean, which keep their digits where plain squares would not
    lowest: np.ndarray
    highest: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        """The moments of [time, node, variable]."""
        observed = ~np.isnan(values)
        counts, sums = observed.sum(axis=0), values.sum(axis=0, dtype=float, where=observed)
        squares = np.square(values - sums / np.maximum(counts, 1)).sum(axis=0, where=observed)
        return cls(counts, sums, squares, *(pick.reduce(values, initial=np.nan) for pick in (np.fmin, np.fmax)))

    @property
    def mean(self) -> np.ndarray:
        return self.sums / np.maximum(self.counts, 1)

    @property
    def variance(self) -> np.ndarray:
        return self.squares / np.maximum(self.counts, 1)

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both sets of readings."""
        return Moments(*map(np.stack, zip(self, other, strict=True))).pooled()

    def pooled(self) -> "Moments":
        """The moments over the first axis: those of each variable at all nodes."""
        counts, sums = self.counts.sum(axis=0), self.sums.sum(axis=0)
        between = self.counts * np.square(self.mean - sums / np.maximum(counts, 1))
        extremes = np.fmin.reduce(self.lowest), np.fmax.reduce(self.highest)
        return Moments(counts, sums, (self.squares + between).sum(axis=0), *extremes)
