"""Scaling, fitted on the training period alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

# A summer of readings says nothing about frost.
_MAY_TURN_NEGATIVE = re.compile(r"temperat|(?<![a-z])(?:air|soil)?(?:temp|dew)", re.IGNORECASE)


@dataclass(frozen=True)
class Scaler:
    mean: np.ndarray  # [variable]
    spread: np.ndarray  # [variable]
    never_negative: np.ndarray  # [variable]

    @classmethod
    def fit(cls, values: np.ndarray, variables: Sequence[str]) -> Self:
        """`values` is [time, node, variable], and every variable has a reading."""
        moments = []
        for index, name in enumerate(variables):
            readings = values[:, :, index]
            readings = readings[~np.isnan(readings)]
            mean = np.float32(readings.mean(dtype=float))
            spread = np.sqrt(np.square(readings - mean, dtype=float).mean())
            moments.append((mean, spread or 1, readings.min() >= 0 and not _MAY_TURN_NEGATIVE.search(name)))
        means, spreads, never_negative = np.array(moments, np.float32).T.copy()
        return cls(means, spreads, never_negative.astype(bool))

    def scale(self, values: np.ndarray) -> np.ndarray:
        """[..., variable], of which the last may be left out."""
        count = values.shape[-1]
        scaled = values - self.mean[:count]
        scaled /= self.spread[:count]
        return scaled

    def restore(self, quantiles: np.ndarray) -> np.ndarray:
        """Scaled [..., target, quantile] back in the data's units."""
        count = quantiles.shape[-2]
        return quantiles * self.spread[:count, None] + self.mean[:count, None]
