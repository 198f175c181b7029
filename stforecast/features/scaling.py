"""Scaling, fitted on the training period alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from stforecast.angles import SCALED_TURN, from_vector, shorter_way, to_vector
from stforecast.data.moments import Moments
from stforecast.data.panel import Flag, Panel, time_blocks
from stforecast.data.store.panel import StoredPanel
from stforecast.data.variables import Variable

MOST_LOADED_TARGETS = 50_000_000
_FINEST_SPREAD = 1e-3  # of a node's distance from the mean


@dataclass(frozen=True)
class Scaler:
    """Each variable's mean and spread over all nodes, and its bounds."""

    mean: np.ndarray  # [variable]
    spread: np.ndarray  # [variable]
    lowest: np.ndarray  # [variable]: the floor or -inf, and where an angle's range starts
    is_angle: np.ndarray  # [variable]
    ceiling: np.ndarray  # [variable]: or inf

    @classmethod
    def fit(cls, moments: Moments, variables: Sequence[Variable]) -> Self:
        """`moments` are each node's, and every variable has a reading."""
        rows, middles, spreads = [], _middles(moments), np.sqrt(moments.pooled().variance)
        for index, variable in enumerate(variables):
            is_angle = variable.kind == "angle"
            centre = (0, 360 / SCALED_TURN) if is_angle else (middles[index], spreads[index] or 1)
            floor, ceiling = variable.floor, variable.ceiling
            if variable.is_encoded:  # the bounds are not those of its changes
                floor, ceiling = 0 if variable.kind == "total" else None, None
            rows.append(
                (*centre, -np.inf if floor is None else floor, is_angle, np.inf if ceiling is None else ceiling)
            )
        means, spreads, lowest, are_angles, ceilings = np.array(rows, np.float32).T.copy()
        return cls(means, spreads, lowest, are_angles.astype(bool), ceilings)

    def encoded_targets(self, panel: Panel, targets: int) -> Any:
        """The scaled targets [time, node, target], with an angle's sine in its place and its cosine appended.

        Those of a large store are StoredTargets, and no array.
        """
        chosen = panel.of_variables(panel.variables[:targets])
        if isinstance(chosen, StoredPanel) and chosen.values.size > MOST_LOADED_TARGETS:
            return StoredTargets(chosen, self)
        unfolded = np.empty((*panel.shape[:2], targets + self.is_angle[:targets].sum()), np.float32)
        for steps in time_blocks(chosen.shape):
            unfolded[steps] = self.unfold(self.scale(chosen.read(steps, without=Flag.FROZEN)))
        return unfolded

    def unfold(self, scaled: np.ndarray) -> np.ndarray:
        """The scaled [..., target] with each angle's sine in its place, and its cosine appended."""
        if not (is_angle := self.is_angle[: scaled.shape[-1]]).any():
            return scaled
        scaled[..., is_angle], cosines = to_vector(scaled[..., is_angle], SCALED_TURN)
        return np.concatenate([scaled, cosines], axis=-1, dtype=np.float32)

    def fold(self, unfolded: np.ndarray, targets: int) -> np.ndarray:
        """The scaled [..., target], with each angle made again from its sine and its cosine."""
        is_angle, scaled = self.is_angle[:targets], unfolded[..., :targets]
        if is_angle.any():
            scaled = scaled.copy()
            scaled[..., is_angle] = from_vector(scaled[..., is_angle], unfolded[..., targets:], SCALED_TURN)
        return scaled

    def shorter_way(self, differences: np.ndarray) -> np.ndarray:
        """The scaled differences [..., target], with an angle's taken the shorter way round."""
        is_angle = self.is_angle[: differences.shape[-1]]
        return shorter_way(differences, is_angle, SCALED_TURN) if is_angle.any() else differences

    def scale(self, values: np.ndarray) -> np.ndarray:
        """The scaled [..., variable], of which the last may be left out."""
        scaled = values - self.mean[: values.shape[-1]]
        scaled /= self.spread[: values.shape[-1]]
        return scaled

    def restore(self, quantiles: np.ndarray) -> np.ndarray:
        """Scaled [..., target, quantile] back in the data's units."""
        count = quantiles.shape[-2]
        return quantiles * self.spread[:count, None] + self.mean[:count, None]

    @property
    def floor(self) -> np.ndarray:
        """Each variable's lower bound, such as no rain, or else -inf."""
        return np.where(self.is_angle, -np.inf, self.lowest)

    def in_range(self, values: np.ndarray, median: int, readings: np.ndarray) -> np.ndarray:
        """Keep [origin, lead, node, target, quantile] between floor and ceiling, unless the node's own scaled
        `readings` [origin, step, node, variable] pass them.

        An angle's median is turned into the range that the data uses, and its band turns with it.
        """
        targets = values.shape[-2]
        if (is_angle := self.is_angle[:targets]).any():
            lowest = np.where(is_angle, self.lowest[:targets], 0)
            values = values - (is_angle * (values[..., median] - lowest) // 360 * 360)[..., None]
        own, floor, ceiling = readings[..., :targets], self.floor[:targets], self.ceiling[:targets]
        floors = np.where((own < self.scale(floor)).any(axis=1), -np.inf, floor)
        ceilings = np.where((own > self.scale(ceiling)).any(axis=1), np.inf, ceiling)
        return values.clip(floors[:, None, :, :, None], ceilings[:, None, :, :, None])


@dataclass(frozen=True)
class StoredTargets:
    """What `Scaler.encoded_targets` would be, read only at the steps that it is indexed with."""

    panel: StoredPanel
    scaler: Scaler

    def __len__(self) -> int:
        return len(self.panel)

    @property
    def shape(self) -> tuple[int, ...]:
        *others, targets = self.panel.shape
        return *others, targets + int(self.scaler.is_angle[:targets].sum())

    def __getitem__(self, steps: np.ndarray | slice) -> np.ndarray:
        values = self.panel.read(steps, without=Flag.FROZEN)
        values -= self.scaler.mean[: values.shape[-1]]
        values /= self.scaler.spread[: values.shape[-1]]
        return self.scaler.unfold(values)

    def few_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The positions of a few nodes, and their targets at all steps."""
        few = self.panel.few_nodes()
        positions = np.array([self.panel.node_numbers[node] for node in few.nodes])
        return positions, self.scaler.encoded_targets(few, few.shape[2])


def _middles(moments: Moments) -> np.ndarray:
    """Each variable's mean or, where float32 would then blur a creek's changes beside a river, the creek's mean."""
    spreads = np.where(moments.highest > moments.lowest, np.sqrt(moments.variance), np.inf)
    finest = np.take_along_axis(moments.mean, spreads.argmin(axis=0)[None], axis=0)[0]
    mean = moments.pooled().mean
    return np.where(spreads.min(axis=0) < _FINEST_SPREAD * (abs(mean - finest) - abs(finest)), finest, mean)
