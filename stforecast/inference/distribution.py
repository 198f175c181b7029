"""The Distribution: what a model's errors on the validation period say of each step, and of the steps together."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from stforecast.angles import shorter_way
from stforecast.features.windows import Windows
from stforecast.inference.copula import Copula
from stforecast.inference.forecast import Forecast
from stforecast.inference.headroom import bend_under, tops_of
from stforecast.inference.marginals import PILED, Knots, Marginal

_NEGLIGIBLE = 0.02  # of a node's standard deviation
_MOST_ERRORS, _FEWEST_ORIGINS = 1_000_000, 16


class Distribution(NamedTuple):
    """Each target's Marginal, for single steps, and the Copula that joins the steps into paths."""

    marginals: tuple[Marginal, ...]  # by target
    copula: Copula | None = None  # a model of format 1 has none

    @classmethod
    def normal(cls, levels: tuple[float, ...], targets: int) -> Self:
        return cls((Marginal.normal(levels),) * targets)

    @classmethod
    def of_arrays(cls, arrays: Mapping[str, np.ndarray], targets: int) -> Self:
        marginals = tuple(
            Marginal(*(arrays[f"{name}.{target}"] for name in Marginal._fields)) for target in range(targets)
        )
        return cls(marginals, Copula(*(arrays[name] for name in Copula._fields)))

    def arrays(self) -> dict[str, np.ndarray]:
        """What a saved model holds of it. That is nothing where it was not fitted."""
        if self.copula is None:
            return {}
        by_target = enumerate(marginal._asdict().items() for marginal in self.marginals)
        return {f"{name}.{target}": part for target, parts in by_target for name, part in parts} | self.copula._asdict()

    def values(self, windows: Windows, quantiles: np.ndarray, count: int) -> np.ndarray:
        """`count` equally likely values [origin, lead, node, target, count] for a Forecast's `encoded` quantiles.

        They rise, and keep within the variable's bounds wherever the quantiles do.
        """
        scaler, by_target = windows.features.scaler, []
        for target, (marginal, top) in enumerate(zip(self.marginals, tops_of(windows), strict=True)):
            values, own = marginal.values(_knots(windows, quantiles, target), count), quantiles[..., target, :]
            if not np.isnan(top):
                bend_under(values[..., int(windows.schema.quantiles[-1] * count) :], own, top)
            if np.isfinite(floor := scaler.floor[target]):
                np.maximum(values, np.where(own[..., :1] < floor, -np.inf, floor), out=values)
            if np.isfinite(ceiling := scaler.ceiling[target]) and not scaler.is_angle[target]:
                np.minimum(values, np.where(own[..., -1:] > ceiling, np.inf, ceiling), out=values)
            by_target.append(values[:, :, :, None])
        return np.concatenate(by_target, axis=3) if len(by_target) > 1 else by_target[0]


class DistributionFitter:
    """Keeps the forecasts from an even sample of a period's origins, and fits a Distribution to their errors."""

    def __init__(self, windows: Windows, origins: np.ndarray) -> None:
        schema = windows.schema
        most = max(_MOST_ERRORS // (schema.horizon * len(schema.nodes) * len(schema.targets)), _FEWEST_ORIGINS)
        self._windows, self.origins = windows, origins[:: -(-len(origins) // most)]
        self._truth = windows.truth(windows.steps(self.origins)[:, schema.history :])
        self._at_floor = self._truth == windows.features.scaler.floor[: len(schema.targets)]
        self.piles_up = self._at_floor.sum(axis=(0, 1, 2)) > PILED * np.isfinite(self._truth).sum(axis=(0, 1, 2))
        self._quantiles: list[np.ndarray] = []

    def add(self, forecast: Forecast) -> None:
        self._quantiles.append(forecast.encoded[np.isin(forecast.origins, self.origins)])

    def distribution(self, longer: "DistributionFitter | None" = None) -> Distribution:
        """The distribution. A target that `piles_up` takes its marginal from the `longer` period, if there is one."""
        marginals, shares = zip(*map(self._marginal, range(len(self.piles_up))), strict=True)
        if longer:
            marginals = tuple(longer._marginal(at)[0] if self.piles_up[at] else own for at, own in enumerate(marginals))
        copula = Copula.fit(np.stack(shares, axis=-1).reshape(*shares[0].shape[:3], -1))
        return Distribution(marginals, copula.leaning(1 + np.ptp(self.origins) / self._windows.schema.horizon))

    def _marginal(self, target: int) -> tuple[Marginal, np.ndarray]:
        knots = _knots(self._windows, np.concatenate(self._quantiles), target)
        errors = self._truth[..., target] - knots.quantiles[..., knots.levels.index(0.5)]
        is_angle = self._windows.features.scaler.is_angle[target]
        return Marginal.fit(knots, shorter_way(errors, is_angle), self._at_floor[..., target])


def _knots(windows: Windows, quantiles: np.ndarray, target: int) -> Knots:
    scaler, nodes = windows.features.scaler, windows.features.nodes
    least = _NEGLIGIBLE * windows.features.node_spreads()[:, target]
    is_apart = not len(nodes.graph.weights)
    return Knots.of(windows.schema.quantiles, quantiles[..., target, :], least, scaler.floor[target], is_apart)
