"""Scaling, fitted on the training period alone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

# A summer of readings says nothing about frost.
_MAY_TURN_NEGATIVE = re.compile(
    r"temperat|(?<![a-z])(?:air|soil)?(?:temp|dew)|^(?:t2m|t|tas|tmp[cf]?|tmin|tmax)$", re.I
)
_SIGNED_UNIT = re.compile(r"(?:°|deg(?:rees?)?)?[ _]?(?:c|f|celsius|fahrenheit)", re.IGNORECASE)
_PERCENTAGE = re.compile(r"humid|feuchte|cloud|(?<![a-z])(?:rh|relh|hurs)(?![a-z])", re.I)
_QUARTER_TURN = 90  # an angle's spread, so that a full turn is the networks' 4
_READINGS_AT_ONCE = 1 << 22


@dataclass(frozen=True)
class Scaler:
    mean: np.ndarray  # [variable]
    spread: np.ndarray  # [variable]
    never_negative: np.ndarray  # [variable]
    is_angle: np.ndarray  # [variable]
    ceiling: np.ndarray  # [variable]: 100 for a share in per cent, or else inf

    @classmethod
    def fit(cls, values: np.ndarray, variables: Sequence[str], units: Mapping[str, str], angles: Sequence[str]) -> Self:
        """`values` is [time, node, variable], and every variable has a reading."""
        moments = []
        for index, name in enumerate(variables):
            mean, spread, lowest = _moments(values[:, :, index])
            is_signed = _MAY_TURN_NEGATIVE.search(name) or _SIGNED_UNIT.fullmatch(units.get(name, ""))
            is_angle = name in angles
            centre = (0, _QUARTER_TURN) if is_angle else (mean, spread or 1)
            is_per_cent = _PERCENTAGE.search(name) or ("occupancy" in name.casefold() and units.get(name) == "%")
            is_share = is_per_cent and np.fmax.reduce(values[:, :, index], axis=None) <= 100
            moments.append((*centre, lowest >= 0 and not is_signed, is_angle, 100 if is_share else np.inf))
        means, spreads, never_negative, are_angles, ceilings = np.array(moments, np.float32).T.copy()
        return cls(means, spreads, never_negative.astype(bool), are_angles.astype(bool), ceilings)

    def unfold(self, scaled: np.ndarray) -> np.ndarray:
        """[..., target] with an angle's sine in its place and its cosine appended, so that means can be taken."""
        is_angle = self.is_angle[: scaled.shape[-1]]
        if not is_angle.any():
            return scaled
        radians = np.radians(scaled * _QUARTER_TURN)
        return np.concatenate([np.where(is_angle, np.sin(radians), scaled), np.cos(radians[..., is_angle])], axis=-1)

    def fold(self, unfolded: np.ndarray, targets: int) -> np.ndarray:
        is_angle, scaled = self.is_angle[:targets], unfolded[..., :targets]
        if is_angle.any():
            scaled = scaled.copy()
            scaled[..., is_angle] = (
                np.degrees(np.arctan2(scaled[..., is_angle], unfolded[..., targets:])) / _QUARTER_TURN
            )
        return scaled

    def turn(self, differences: np.ndarray) -> np.ndarray:
        """Scaled [..., target], with an angle's taken the shorter way round."""
        is_angle = self.is_angle[: differences.shape[-1]]
        return differences - is_angle * 4 * np.rint(differences / 4) if is_angle.any() else differences

    def scale(self, values: np.ndarray, *, in_place: bool = False) -> np.ndarray:
        """[..., variable], of which the last may be left out."""
        count = values.shape[-1]
        scaled = np.subtract(values, self.mean[:count], out=values if in_place else None)
        scaled /= self.spread[:count]
        return scaled

    def restore(self, quantiles: np.ndarray) -> np.ndarray:
        """Scaled [..., target, quantile] back in the data's units."""
        count = quantiles.shape[-2]
        return quantiles * self.spread[:count, None] + self.mean[:count, None]

    @property
    def floor(self) -> np.ndarray:
        """[variable]: 0 where readings can pile up there, such as no rain, or else -inf."""
        return np.where(self.never_negative & ~self.is_angle, np.float32(0), -np.inf)

    def in_range(self, values: np.ndarray, median: int, readings: np.ndarray) -> np.ndarray:
        """Keep [origin, lead, node, target, quantile] between floor and ceiling, unless the node's own scaled
        `readings` [origin, step, node, variable] pass them.

        An angle's median is turned into the range that the data uses, and its band turns with it.
        """
        targets = values.shape[-2]
        if (is_angle := self.is_angle[:targets]).any():
            lowest = np.where(self.never_negative[:targets], np.float32(0), np.float32(-180))
            values = values - (is_angle * (values[..., median] - lowest) // 360 * 360)[..., None]
        own, floor, ceiling = readings[..., :targets], self.floor[:targets], self.ceiling[:targets]
        floors = np.where((own < self.scale(floor)).any(axis=1), -np.inf, floor)
        ceilings = np.where((own > self.scale(ceiling)).any(axis=1), np.inf, ceiling)
        return values.clip(floors[:, None, :, :, None], ceilings[:, None, :, :, None])


def _moments(values: np.ndarray) -> tuple[np.float32, float, float]:
    """The mean, the standard deviation and the lowest, a few steps at a time so that no copy is large."""
    parts = np.array_split(values, values.size // _READINGS_AT_ONCE + 1)
    count = sum(np.count_nonzero(~np.isnan(part)) for part in parts)
    mean = np.float32(sum(np.nansum(part, dtype=float) for part in parts) / count)
    variance = sum(np.nansum(np.square(part - mean, dtype=float)) for part in parts) / count
    return mean, np.sqrt(variance), np.fmin.reduce(values, axis=None)
