"""The Variable: what the numbers of one quantity mean."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

_LEAP = 100  # times the fastest rise in training


class Variable(BaseModel):
    """One quantity's description. It is decided once, from metadata and the training period, and a model keeps it."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    unit: str | None = None
    # On a longer step a level is averaged, an amount summed, a running total read off, and an angle averaged round.
    kind: Literal["level", "amount", "total", "angle"] = "level"
    floor: float | None = None
    ceiling: float | None = None
    span: tuple[float, float] = (0, 0)  # of the training readings, less the few that lie apart
    marks: tuple[float, ...] = ()  # the numbers that stood for gaps in training
    doubtful: tuple[float, ...] = ()  # those that may have
    accumulates: bool | None = None  # whether a weather model's files gave it as accumulations
    fastest_rise: float | None = None  # of a total, in a step
    offsets: dict[str, float] | None = None  # for each node, where float32 would lose the changes

    @property
    def is_encoded(self) -> bool:
        """Whether a network is given the changes in the readings, which are then kept in float64."""
        return self.kind == "total" or self.offsets is not None

    def encode(self, exact: np.ndarray, nodes: Sequence[str]) -> np.ndarray:
        """What a network is given for the readings [time, node]: a total's increments, or else those less offsets."""
        if self.kind != "total":
            return exact - self.offsets_of(exact, nodes)
        steps = increments(exact)
        return np.where(steps > _LEAP * (self.fastest_rise or np.inf), np.nan, steps)  # as when a meter is replaced

    def offsets_of(self, exact: np.ndarray, nodes: Sequence[str]) -> np.ndarray:
        """Each node's offset. One that training did not see has its first reading."""
        firsts = exact[np.isnan(exact).argmin(axis=0), np.arange(len(nodes))]
        return np.array([(self.offsets or {}).get(node, first) for node, first in zip(nodes, firsts, strict=True)])


def increments(totals: np.ndarray) -> np.ndarray:
    """The rise per step of running totals [time, node], from the past alone. After a gap it is the gap's mean.

    It is unknown where the total falls, as at a reset or a roll-over, and where it is back after a fall.
    """
    before, age = latest(np.vstack([np.full_like(totals[:1], np.nan), totals[:-1]]))
    peak, _ = latest(np.where(totals < before, before, np.nan))
    return np.where((totals < before) | ((before < peak) & (peak <= totals)), np.nan, (totals - before) / (age + 1))


def latest(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The latest value up to each step of [time, node], and its age in steps."""
    steps = np.arange(len(values))[:, None]
    found = np.maximum.accumulate(np.where(np.isnan(values), 0, steps))
    return np.take_along_axis(values, found, axis=0), steps - found
