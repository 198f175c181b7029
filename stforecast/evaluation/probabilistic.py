"""Scores of distributions and of chances: the CRPS, the Brier score and the reliability table."""

import math
from typing import Any

import numpy as np

CRPS_VALUES = 20  # equally likely values that stand for a distribution
_RELIABILITY_BINS = 10
_WARNING_CHANCE = 0.5


def crps(ordered: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score of equally likely values that rise along the last axis."""
    count, errors = ordered.shape[-1], ordered - truth[..., None]
    spread = ((2 * np.arange(count) + 1 - count) / count**2).astype(errors.dtype)
    return abs(errors) @ np.full(count, 1 / count, errors.dtype) - errors @ spread


def happened(values: np.ndarray, side: str, threshold: float) -> np.ndarray:
    """Whether each value is strictly `side` ("above" or "below") the threshold, as its own type spells that."""
    return (np.greater if side == "above" else np.less)(values, values.dtype.type(threshold))


def chance(values: np.ndarray, side: str, threshold: float) -> np.ndarray:
    """The share of the equally likely values along the last axis for which the event happens."""
    return (np.count_nonzero(happened(values, side, threshold), axis=-1) / values.shape[-1]).astype(np.float32)


class EventScores:
    """Totals of how well the chance of one event, such as a reading above 80, was forecast for one variable."""

    def __init__(self, side: str, threshold: float) -> None:
        self.side, self.threshold = side, threshold
        self._bins = np.zeros((5, _RELIABILITY_BINS))  # forecasts, their chances, events, squared errors, events held

    def add(self, chances: np.ndarray, truth: np.ndarray, band: np.ndarray) -> None:
        """`band` has the quantiles along a further axis. A truth of NaN is skipped."""
        is_known = ~np.isnan(truth)
        chances, truth, band = chances[is_known].astype(float), truth[is_known], band[is_known]
        events = happened(truth, self.side, self.threshold)
        is_held = (band[:, 0] <= truth) & (truth <= band[:, -1])
        bins = np.minimum((chances * _RELIABILITY_BINS + 1e-6).astype(int), _RELIABILITY_BINS - 1)
        for totals, term in zip(
            self._bins, (None, chances, events, (chances - events) ** 2, events & is_held), strict=True
        ):
            totals += np.bincount(bins, term, _RELIABILITY_BINS)

    def summary(self) -> dict[str, Any]:
        """The scores. Skill is over always giving the period's own share of events, and a warning is a chance of ½."""
        counts, chances, events, squares, held = self._bins
        total, warned = counts.sum(), slice(int(_WARNING_CHANCE * _RELIABILITY_BINS), None)
        rate, brier = (part.sum() / total if total else math.nan for part in (events, squares))
        hits = int(events[warned].sum())
        return {
            "count": int(total),
            "events": int(events.sum()),
            "brier": float(brier),
            "brier_skill": float(1 - brier / (rate * (1 - rate))) if 0 < rate < 1 else math.nan,
            "hits": hits,
            "misses": int(events.sum()) - hits,
            "false_alarms": int(counts[warned].sum()) - hits,
            "coverage": float(held.sum() / events.sum()) if events.any() else math.nan,
            "reliability": [
                {"chance": float(own / count), "share": float(seen / count), "count": int(count)}
                for count, own, seen in zip(counts, chances, events, strict=True)
                if count
            ],
        }
