"""Sufficient statistics of readings, which add up over blocks of time and over nodes."""

from typing import NamedTuple

import numpy as np

_CELLS_IN_CACHE, _MOST_STEPS_SUMMED = 1 << 18, 256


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

    @classmethod
    def quickly(cls, values: np.ndarray, is_missing: np.ndarray) -> "Moments":
        """The same to six digits, several times faster. It sums each reading's distance from the lowest in float32."""
        lowest, highest = (pick.reduce(values, initial=np.nan) for pick in (np.fmin, np.fmax))
        counts, sums, squares = np.zeros(lowest.shape, int), np.zeros(lowest.shape), np.zeros(lowest.shape)
        if not np.fmax.reduce(highest - lowest.astype(float), None) < 1e15:
            return cls.of(values)
        length = int(np.clip(_CELLS_IN_CACHE // lowest.size, 16, _MOST_STEPS_SUMMED))
        for start in range(0, len(values), length):
            above = values[start : start + length] - lowest
            above[gaps := is_missing[start : start + length]] = 0
            counts += len(above) - gaps.sum(axis=0, dtype=np.int16)
            sums += above.sum(axis=0)
            squares += np.einsum("tnv,tnv->nv", above, above)
        squares = (squares - np.square(sums) / np.maximum(counts, 1)).clip(min=0)
        return cls(counts, sums + counts * np.nan_to_num(lowest).astype(float), squares, lowest, highest)

    @property
    def mean(self) -> np.ndarray:
        return self.sums / np.maximum(self.counts, 1)

    @property
    def variance(self) -> np.ndarray:
        return self.squares / np.maximum(self.counts, 1)

    def merged(self, other: "Moments") -> "Moments":
        """The moments of both sets of readings."""
        return Moments(*map(np.stack, zip(self, other, strict=True))).pooled()

    def without(self, cells: tuple[np.ndarray, np.ndarray], levels: np.ndarray, repeats: np.ndarray) -> "Moments":
        """The sums less some readings, which are these `levels` so many times over. The extremes stay."""
        counts, sums, squares = self.counts.copy(), self.sums.copy(), self.squares.copy()
        np.subtract.at(counts, cells, repeats)
        np.subtract.at(sums, cells, repeats * levels.astype(float))
        np.subtract.at(squares, cells, repeats * np.square(levels - self.mean[cells]))
        left = self._replace(counts=counts, sums=sums * (counts > 0))
        return left._replace(squares=(squares - counts * np.square(left.mean - self.mean)).clip(min=0) * (counts > 0))

    def pooled(self) -> "Moments":
        """The moments over the first axis: those of each variable at all nodes."""
        counts, sums = self.counts.sum(axis=0), self.sums.sum(axis=0)
        between = self.counts * np.square(self.mean - sums / np.maximum(counts, 1))
        extremes = np.fmin.reduce(self.lowest), np.fmax.reduce(self.highest)
        return Moments(counts, sums, (self.squares + between).sum(axis=0), *extremes)
