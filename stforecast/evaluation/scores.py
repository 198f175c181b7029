"""Scores kept as sums and counts, so that a mean depends on neither the batch size nor the gaps."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from stforecast.angles import shorter_way
from stforecast.errors import ForecastError
from stforecast.evaluation.probabilistic import crps


class Scores:
    """Totals for each lead and variable, in the data's units. Variables are never pooled."""

    def __init__(
        self,
        horizon: int,
        variables: Sequence[str],
        quantiles: Sequence[float] = (0.5,),
        areas: np.ndarray | None = None,
        angles: Collection[str] = (),
    ) -> None:
        """`areas` [node] weigh the cells of a grid. `angles` are the variables that are directions in degrees."""
        self.variables, self.quantiles, self._areas = tuple(variables), tuple(quantiles), areas
        self._is_angle = np.array([name in angles for name in variables])
        self._totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((horizon, len(self.variables))))

    def add(self, forecast: np.ndarray, truth: np.ndarray, ordered: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Add forecasts to the totals, and return what each reading added, for a report to sum in other ways.

        `forecast` is [origin, lead, node, variable, quantile]. `truth` lacks the last axis, and its NaNs are skipped.
        `ordered` has equally likely values in place of the quantiles, for the CRPS.
        """
        if not np.isfinite(forecast).all():
            raise ForecastError("A forecast is not finite, so it cannot be scored.")
        observed, median = ~np.isnan(truth), forecast[..., self.quantiles.index(0.5)]
        if self._is_angle.any():
            truth = np.where(self._is_angle, median + shorter_way(truth - median), truth)
        truth = np.where(observed, truth, median)
        error = np.abs(median - truth).astype(float)
        nonzero = observed & (truth != 0) & ~self._is_angle
        terms = {
            "weight": observed,
            "absolute": error,
            "squared": error**2,
            "signed": median - truth,
            "nonzero": nonzero,
            "percent": 100 * error / np.where(nonzero, np.abs(truth), np.inf),
        }
        if len(self.quantiles) > 1:
            low, high = forecast[..., 0], forecast[..., -1]
            misses = [truth - forecast[..., index] for index in range(len(self.quantiles))]
            losses = [
                miss * (level - (miss < 0).astype(miss.dtype))
                for miss, level in zip(misses, self.quantiles, strict=True)
            ]
            terms |= {"covered": (low <= truth) & (truth <= high) & observed, "width": (high - low) * observed}
            terms["pinball"] = sum(losses) * observed / len(losses)
        if ordered is not None:
            mean = ordered @ np.full(ordered.shape[-1], 1 / ordered.shape[-1], ordered.dtype)
            terms |= {"crps": crps(ordered, truth) * observed, "reading": truth * observed}
            terms["signed_mean"] = (mean - truth) * observed
        self._totals["count"] += observed.sum(axis=(0, 2))
        for name, term in terms.items():
            by_node = term.sum(axis=0, dtype=float)
            self._totals[name] += by_node.sum(axis=1) if self._areas is None else self._areas @ by_node
        return terms

    def summary(self, variable: str) -> dict[str, Any]:
        """Each score over all leads, and as `NAME_by_lead`. With nothing observed a score is NaN, never 0."""
        index = self.variables.index(variable)
        ratios = {"mae": ("absolute", "weight"), "rmse": ("squared", "weight"), "mape": ("percent", "nonzero")}
        ratios["bias"] = ("signed", "weight")
        if "crps" in self._totals:
            ratios |= {"crps": ("crps", "weight"), "mean_bias": ("signed_mean", "weight")}
            ratios["mean_reading"] = ("reading", "weight")
        elif len(self.quantiles) == 1:  # a single value's CRPS is its absolute error
            ratios["crps"] = ratios["mae"]
        if len(self.quantiles) > 1:
            ratios |= {
                "coverage": ("covered", "weight"),
                "width": ("width", "weight"),
                "pinball": ("pinball", "weight"),
            }
        summary: dict[str, Any] = {"count": int(self._totals["count"][:, index].sum())}
        for name, parts in ratios.items():
            total, count = (self._totals[part][:, index] for part in parts)
            with np.errstate(invalid="ignore"):
                means = np.append(total / count, total.sum() / count.sum())
            *by_lead, overall = (np.sqrt(means) if name == "rmse" else means).tolist()
            summary |= {name: overall, f"{name}_by_lead": by_lead}
        return summary


def skill(error: float, reference: float) -> float:
    """The skill score: the share of the reference's error that is removed."""
    return 1 - error / reference if reference else math.nan


def best_baseline(by_model: Mapping[str, Any]) -> str:
    """The baseline with the lowest MAE, among the scores of the "model" and of each baseline."""
    return min((name for name in by_model if name != "model"), key=lambda name: by_model[name]["mae"])


def skill_vs_best(by_model: Mapping[str, Any]) -> float:
    return skill(by_model["model"]["mae"], by_model[best_baseline(by_model)]["mae"])
