"""Scores kept as sums and counts, so that no batch size or gap can bend a mean."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from stforecast.errors import ForecastError


class Scores:
    """Totals for each lead and variable, in the data's units. Variables are never pooled."""

    def __init__(self, horizon: int, variables: Sequence[str], quantiles: Sequence[float] = (0.5,)) -> None:
        self.variables = tuple(variables)
        self.quantiles = tuple(quantiles)
        self._totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((horizon, len(self.variables))))

    def add(self, forecast: np.ndarray, truth: np.ndarray) -> None:
        """`forecast` is [origin, lead, node, variable, quantile]; `truth` lacks the last axis, and NaN is skipped."""
        if not np.isfinite(forecast).all():
            raise ForecastError("A forecast is not finite, so it cannot be scored.")
        observed = ~np.isnan(truth)
        error = np.where(observed, np.abs(forecast[..., self.quantiles.index(0.5)] - truth), 0).astype(float)
        nonzero = observed & (truth != 0)
        terms = {
            "count": observed,
            "absolute": error,
            "squared": error**2,
            "nonzero": nonzero,
            "percent": 100 * error / np.where(nonzero, np.abs(truth), np.inf),
        }
        if len(self.quantiles) > 1:
            low, high = forecast[..., 0], forecast[..., -1]
            terms |= {"covered": (low <= truth) & (truth <= high), "width": (high - low) * observed}
        for name, term in terms.items():
            self._totals[name] += term.sum(axis=(0, 2), dtype=float)

    def summary(self, variable: str) -> dict[str, Any]:
        """Each score over all leads, and as `NAME_by_lead`. With nothing observed a score is NaN, never 0."""
        index = self.variables.index(variable)
        ratios = {"mae": ("absolute", "count"), "rmse": ("squared", "count"), "mape": ("percent", "nonzero")}
        if len(self.quantiles) > 1:
            ratios |= {"coverage": ("covered", "count"), "width": ("width", "count")}
        summary: dict[str, Any] = {"count": int(self._totals["count"][:, index].sum())}
        for name, parts in ratios.items():
            total, count = (self._totals[part][:, index] for part in parts)
            with np.errstate(invalid="ignore"):
                means = np.append(total / count, total.sum() / count.sum())
            *by_lead, overall = (np.sqrt(means) if name == "rmse" else means).tolist()
            summary |= {name: overall, f"{name}_by_lead": by_lead}
        return summary
