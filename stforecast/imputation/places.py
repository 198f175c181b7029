"""Values for places, and for stations that have next to no readings, kriged from the filled sensors."""

import numpy as np

from stforecast.data.panel import time_blocks
from stforecast.errors import InputError, listing
from stforecast.features.kriging import Kriging, sample_of
from stforecast.features.schema import Schema
from stforecast.geometry import cartesian
from stforecast.imputation.record import MOST_VALUES, Record

_FEWEST_READINGS = 12  # for a sensor to be a source
_FEWEST_SOURCES = 3


def require_sources(record: Record) -> None:
    """Refuse places that a target cannot be kriged at."""
    for variable, name in enumerate(record.targets):
        if record.codings[variable].variable.kind == "total":
            raise InputError(
                f"--places: {name!r} is a running total, which a place has not. Leave it out with --target."
            )
        if len(np.unique(record.schema.points[_are_sources(record, variable)], axis=0)) < _FEWEST_SOURCES:
            raise InputError(
                f"--places needs the coordinates of at least three sensors of {name!r}. Give them with --nodes."
            )


def require_room(schema: Schema) -> None:
    """Refuse more places than a result can hold."""
    if (count := schema.seen_steps * len(schema.nodes) * len(schema.targets)) > MOST_VALUES:
        raise InputError(
            f"--places: with them there are {count:,} values, more than the {MOST_VALUES:,} that fill takes. "
            "Give fewer places, or fill a part at a time, as with data.since and data.until."
        )


def krige(record: Record, schema: Schema, variable: int, bands: np.ndarray) -> list[str]:
    """Overwrite their `bands` [3, node, time], and say how far to trust them.

    A band is that of the sensors which were left out, and the filled neighbours' own, added as independent errors.
    """
    coding, readings, name = record.codings[variable], record.readings[variable], record.targets[variable]
    points, is_source = cartesian(schema.points, schema.is_in_degrees), _are_sources(record, variable)
    is_wanted = np.append(~is_source & (record.schema.grid is None), np.ones(schema.added_places, bool))
    sources, wanted = np.flatnonzero(is_source), np.flatnonzero(is_wanted & ~np.isnan(points).any(axis=1))
    if not len(wanted) or len(sources) < _FEWEST_SOURCES or coding.variable.kind == "total":
        return []
    is_angle, steps = coding.variable.kind == "angle", np.flatnonzero(~np.isnan(readings[sources]).all(axis=0))
    sample = readings[:, sample_of(steps)][sources]
    kriging = Kriging.fit(sample.T[..., None], points[sources], np.array([is_angle]))
    if not kriging.is_fitted[0]:
        return []
    weights = kriging.weights(0, points[sources], points[wanted])
    errors, limits = kriging.reach(0, weights, schema.quantiles[::2]).T[:, None], coding.limits(np.zeros((1, 1)))
    for block in time_blocks((bands.shape[2], len(points) + weights.sensors.size)):
        lower, values, upper = bands[:, sources, block].mT
        theirs = np.stack([values - lower, upper - values])[..., weights.sensors]
        theirs = np.einsum("stpn,pn->stp", theirs, weights.shares)
        bands[:, wanted, block] = coding.banded(weights(values, is_angle), np.hypot(theirs, errors), limits).mT
    unit, (own, plain) = f" {schema.units[name]}" if name in schema.units else "", kriging.mae[0]
    return [
        f"{name!r} is kriged at {listing(np.array(schema.nodes)[wanted])}. With a sensor left out, the others give "
        f"it to within {own:.3g}{unit} on average, and their plain mean to within {plain:.3g}."
    ]


def _are_sources(record: Record, variable: int) -> np.ndarray:
    counts = (~np.isnan(record.readings[variable])).sum(axis=1)
    return (counts >= _FEWEST_READINGS) & ~np.isnan(record.schema.points).any(axis=1)
