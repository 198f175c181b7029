"""Forecasts for places that have no sensor, kriged from the sensors' forecasts."""

import numpy as np
from torch.nn.functional import pad

from stforecast.errors import InputError
from stforecast.features.kriging import Kriging, Weights, sample_of
from stforecast.features.newcomers import is_unread
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.geometry import cartesian
from stforecast.inference.status import Status
from stforecast.models.batch import Inputs

_USELESS = 0.9  # of the plain mean's error


def fit_kriging(windows: Windows) -> Kriging | None:
    """The kriging that suits a sample of the steps that the model has seen, if its nodes have coordinates."""
    schema = windows.schema
    steps = np.flatnonzero(windows.has_readings[: max(schema.seen_steps - windows.first_step, 0)])
    if np.isnan(schema.points).all() or not len(steps):
        return None
    values = windows.truth(sample_of(steps))
    is_angle = windows.features.scaler.is_angle[: len(schema.targets)]
    return Kriging.fit(values, cartesian(schema.points, schema.is_in_degrees), is_angle)


def require_kriging(kriging: Kriging | None) -> Kriging:
    if kriging is None or not kriging.is_fitted.all():
        raise InputError(
            "--places needs a model that has learnt the coordinates of at least three sensors of each target. "
            "Give them with --nodes to 'stforecast train', or to 'stforecast update'."
        )
    return kriging


def place_notices(schema: Schema, kriging: Kriging) -> list[str]:
    """What leaving the sensors out showed of each target."""
    notices = []
    for target in np.flatnonzero(kriging.is_fitted):
        name, (own, plain) = schema.targets[target], kriging.mae[target]
        if schema.descriptions[name].is_encoded:  # which has no forecast at a place
            continue
        verdict = " So a place says little here." * bool(own > _USELESS * plain)
        notices.append(
            f"Places: with a sensor left out, the others give its {name} to within {own:.3g}"
            f"{f' {schema.units[name]}' if name in schema.units else ''} on average, and their plain mean to within "
            f"{plain:.3g}. The forecast's own error comes on top.{verdict}"
        )
    return notices


def with_places(inputs: Inputs, count: int) -> Inputs:
    """The inputs, with `count` more nodes that have no readings."""
    fills = {"readings": np.nan, "last": np.nan, "future": np.nan, "recent": np.nan, "usual": 0, "other_kind": 0}
    longer = {name: pad(getattr(inputs, name), (0, 0, 0, count), value=fill) for name, fill in fills.items()}
    return inputs._replace(**longer)


class Interpolator:
    """Gives the nodes whose status is `place` their forecasts."""

    def __init__(self, windows: Windows, kriging: Kriging | None) -> None:
        self._levels, self._kriging = windows.schema.quantiles, kriging
        self._is_angle = windows.features.scaler.is_angle
        self._points = cartesian(windows.schema.points, windows.schema.is_in_degrees)
        is_placed = ~np.isnan(self._points).any(axis=1, keepdims=True)
        self._is_placed, self._is_source = is_placed[:, 0], is_placed & ~is_unread(windows)
        self._can_krige = is_placed & self._is_source.any(axis=0) & (False if kriging is None else kriging.is_fitted)
        self._latest: dict[int, tuple[bytes, Weights]] = {}

    def fill(self, values: np.ndarray, status: np.ndarray) -> None:
        """Overwrite their `values` [origin, lead, node, target, quantile], which are in the data's units.
        One that has no coordinates becomes `absent`.

        A band is the neighbours' own and that of the sensors which were left out, added as independent errors.
        """
        if not (is_place := status == Status.place).any():
            return
        status[is_place & ~self._can_krige] = Status.absent
        middle, sides = self._levels.index(0.5), np.sign(np.array(self._levels) - 0.5)
        for origin, target in np.argwhere((status[:, 0] == Status.place).any(axis=1)):
            assert self._kriging is not None
            own, states = values[origin, :, :, target], status[origin, 0, :, target]
            is_live = self._is_placed & ~np.isin(states, [Status.absent, Status.constant, Status.place])
            places, sensors = states == Status.place, is_live if is_live.any() else self._is_source[:, target]
            weights, medians = self._weights(target, sensors, places), own[:, sensors, middle]
            theirs = (own[:, sensors] - medians[..., None])[:, weights.sensors]
            theirs = np.einsum("lpnq,pn->lpq", theirs, weights.shares)
            reach = np.hypot(theirs, self._kriging.reach(target, weights, self._levels))
            own[:, places] = weights(medians, self._is_angle[target])[..., None] + sides * reach

    def _weights(self, target: int, sensors: np.ndarray, places: np.ndarray) -> Weights:
        assert self._kriging is not None
        key = sensors.tobytes() + places.tobytes()
        if self._latest.get(target, [None])[0] != key:
            self._latest[target] = key, self._kriging.weights(target, self._points[sensors], self._points[places])
        return self._latest[target][1]
