"""A regular clock, and how to find the one that a file's stamps follow."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)
_SECONDS = (1, 2, 5, 10, 15, 20, 30)
_ROUND_STEPS = pd.to_timedelta(
    [*_SECONDS, *(60 * m for m in _SECONDS), *(3600 * h for h in (1, 2, 3, 4, 6, 8, 12, 24, 168))], unit="s"
)
_NODES_SAMPLED = 32


@dataclass(frozen=True)
class Clock:
    """Steps of whole days follow the wall clock, so midnight stays midnight; shorter steps follow elapsed time."""

    start: pd.Timestamp
    step: pd.Timedelta

    @property
    def zone(self) -> str | None:
        return None if self.start.tz is None else str(self.start.tz)

    def times(self, positions: np.ndarray) -> pd.DatetimeIndex:
        offsets = pd.TimedeltaIndex(np.asarray(positions) * self.step.to_timedelta64())
        if self.step % DAY:
            return self.start + offsets
        wall = self.start.tz_localize(None) + offsets
        return wall.tz_localize(self.start.tz, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")

    def time(self, position: int) -> pd.Timestamp:
        return self.times(np.array([position]))[0]

    def positions(self, stamps: pd.DatetimeIndex) -> np.ndarray:
        """Steps since the start, fractional for a stamp that is off the clock."""
        if self.step % DAY or self.zone is None:
            return np.asarray((stamps - self.start) / self.step)
        wall = stamps.tz_convert(self.start.tz).tz_localize(None)
        return np.asarray((wall - self.start.tz_localize(None)) / self.step)

    def position(self, stamp: pd.Timestamp) -> float:
        return float(self.positions(pd.DatetimeIndex([stamp]))[0])


def usual_step(stamps: pd.DatetimeIndex, nodes: np.ndarray) -> pd.Timedelta | None:
    """The commonest gap between a node's readings; None where no node has two.

    Gaps are taken node by node, because loggers that report seconds apart do not make a clock of seconds.
    """
    sampled = np.flatnonzero(nodes % (nodes.max() // _NODES_SAMPLED + 1) == 0)
    ticks, owners = stamps[sampled].as_unit("us").asi8, nodes[sampled]
    order = np.lexsort((ticks, owners))
    gaps = np.diff(ticks[order])
    gaps = gaps[(gaps > 0) & (np.diff(owners[order]) == 0)]
    if not len(gaps):
        return None
    exact, share = _commonest(gaps)
    if share <= 0.9:  # jitter: let the gaps near a round step vote together
        for step in _ROUND_STEPS.as_unit("us").asi8:
            gaps = np.where(np.abs(gaps - step) < 0.12 * step, step, gaps)
        exact, _ = _commonest(gaps)
    return pd.Timedelta(exact, unit="us")


def fit_clock(stamps: pd.DatetimeIndex, rows: np.ndarray, step: pd.Timedelta) -> Clock:
    """A clock of this step that ticks where most `rows` are, counted for each stamp: on the hour, say, or at ten to."""
    midnight = stamps.min().normalize()
    phases = Clock(midnight, step).positions(stamps) % 1
    step_us = step // pd.Timedelta(microseconds=1)
    phase_us, share = _commonest(np.rint(phases * step_us).astype(np.int64), rows)
    if share <= 0.5:  # jitter: take the centre, to a twelfth of a step, and prefer the round time
        twelfths = np.angle(rows @ np.exp(2j * np.pi * phases)) / (2 * np.pi) * 12
        phase_us = 0 if abs(twelfths) < 1 else round(twelfths) * step_us // 12
    return Clock(midnight + pd.Timedelta(phase_us, unit="us"), step)


def _commonest(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[int, float]:
    codes, distinct = pd.factorize(values, sort=True)
    counts = np.bincount(codes, weights)
    return int(distinct[counts.argmax()]), counts.max() / counts.sum()
