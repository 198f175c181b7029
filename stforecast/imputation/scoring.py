"""What the held-out readings show for each length of gap: the best method, its error, and the width of a true band."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from stforecast.angles import shorter_way
from stforecast.imputation.coding import Coding

METHODS = ("network", "regression", "neighbours", "interpolation")

_SHORTEST = np.array([1, 2, 4, 12, 48, 192, 768])  # of each class of gap, in steps
_COMPANY = (0.05, 0.5)
_ENOUGH_GAPS = 20  # readings in one gap err together, so it is gaps that count as evidence
_LEAST_FACTOR = 0.25
_LEAST_REACH = 1e-12


class Candidates(NamedTuple):
    """Each method's values for some places in gaps, and the network's band round its own."""

    values: np.ndarray  # [method, value]
    reaches: np.ndarray  # [2, value]: below and above
    lengths: np.ndarray  # of their gaps
    peers_at_hand: np.ndarray  # a share
    limits: np.ndarray  # [2, value]: the least and the most that is possible

    @property
    def classes(self) -> np.ndarray:
        return _classes(self.lengths)

    @property
    def company(self) -> np.ndarray:
        """Whether hardly any of the peers have a reading, or some, or most."""
        return np.searchsorted(_COMPANY, self.peers_at_hand)


class Trial(NamedTuple):
    """The candidates for hidden readings."""

    candidates: Candidates
    truth: np.ndarray
    is_first: np.ndarray  # in its gap

    @classmethod
    def joined(cls, trials: Sequence[Self]) -> Self:
        candidates, truth, is_first = zip(*trials, strict=True)
        parts = (np.concatenate(own, axis=-1) for own in zip(*candidates, strict=True))
        return cls(Candidates(*parts), np.concatenate(truth), np.concatenate(is_first))


class Policy(NamedTuple):
    """How each class of gap is filled."""

    coding: Coding
    methods: np.ndarray  # [class]: positions in METHODS
    factors: np.ndarray  # [2, class, company]: of the band's reach below and above

    @classmethod
    def fit(cls, coding: Coding, trial: Trial, levels: tuple[float, float]) -> Self:
        """A class with few gaps follows all classes together."""
        classes, errors = trial.candidates.classes, _errors(coding, trial.candidates.values, trial.truth)
        members = [classes == own for own in range(len(_SHORTEST))]
        gaps, overall = np.array([trial.is_first[own].sum() for own in members]), abs(errors).sum(axis=1).argmin()
        best = [abs(errors[:, own]).sum(axis=1).argmin() for own in members]
        methods = np.where(gaps >= _ENOUGH_GAPS, best, overall)
        missed = errors[methods[classes], np.arange(len(classes))]
        scores = np.stack([missed, -missed]) / trial.candidates.reaches.clip(min=_LEAST_REACH)
        company = trial.candidates.company
        by_company = _factors(scores, company, len(_COMPANY) + 1, trial.is_first, levels)
        by_class = _factors(scores / by_company[:, company], classes, len(_SHORTEST), trial.is_first, levels)
        return cls(coding, methods, (by_class[:, :, None] * by_company[:, None]).clip(min=_LEAST_FACTOR))

    def apply(self, candidates: Candidates) -> np.ndarray:
        """The band's lower edge, the value and the upper edge, [3, value]."""
        classes = candidates.classes
        values = candidates.values[self.methods[classes], np.arange(len(classes))]
        return self.coding.banded(
            values, candidates.reaches * self.factors[:, classes, candidates.company], candidates.limits
        )

    def scores(self, trial: Trial, real: np.ndarray) -> pd.DataFrame:
        """A row for each class of gap that is hidden or among the `real` lengths, and a last one for all."""
        lower, values, upper = self.apply(trial.candidates)
        errors = _errors(self.coding, np.vstack([values, trial.candidates.values]), trial.truth)
        is_held = (-errors[0] >= lower - values) & (-errors[0] <= upper - values)
        by_value = {"mae": abs(errors[0]), "coverage": is_held, "width": upper - lower}
        by_value |= {f"mae_{name}": abs(own) for name, own in zip(METHODS, errors[1:], strict=True)}
        classes, real_classes = trial.candidates.classes, _classes(real)
        longest = max(trial.candidates.lengths.max(initial=1), real.max(initial=1))
        rows = []
        for own in np.union1d(classes, real_classes):
            first, last = _SHORTEST[own], min([*(_SHORTEST[own + 1 :] - 1), longest])
            labels = (f"{first}-{last}" if last > first else str(first), first, last, (real_classes == own).sum())
            rows.append(_row(labels, METHODS[self.methods[own]], classes == own, trial, by_value))
        used = {row["method"] for row in rows}
        labels = ("all", 1, longest, len(real_classes))
        method = "mixed" if len(used) != 1 else used.pop()
        return pd.DataFrame([*rows, _row(labels, method, classes >= 0, trial, by_value)])


def _factors(
    scores: np.ndarray, groups: np.ndarray, count: int, is_first: np.ndarray, levels: tuple[float, float]
) -> np.ndarray:
    """Each group's split conformal quantiles [2, group] of the scores [2, value], drawn to those of all groups."""

    def logs(own: np.ndarray) -> np.ndarray:
        sides = zip(scores[:, own], (1 - levels[0], levels[1]), strict=True)
        return np.log([max(np.quantile(*side, method="higher"), _LEAST_FACTOR) if own.any() else 1 for side in sides])

    gaps, pooled = np.bincount(groups, is_first, count), logs(groups >= 0)[:, None]
    each = np.transpose([logs(groups == own) for own in range(count)])
    return np.exp(pooled + gaps / (gaps + _ENOUGH_GAPS) * (each - pooled))


def _classes(lengths: np.ndarray) -> np.ndarray:
    return np.searchsorted(_SHORTEST, lengths, side="right") - 1


def _row(
    labels: tuple[object, ...], method: str, chosen: np.ndarray, trial: Trial, by_value: Mapping[str, np.ndarray]
) -> dict:
    means = {name: own[chosen].mean(dtype=float) if chosen.any() else np.nan for name, own in by_value.items()}
    named = dict(zip(("gap", "shortest", "longest", "filled"), labels, strict=True))
    return named | {"hidden": chosen.sum(), "hidden_gaps": trial.is_first[chosen].sum(), "method": method} | means


def _errors(coding: Coding, values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return shorter_way(values - truth, coding.variable.kind == "angle")
