"""The Rival: anything that forecasts the first target from some origins."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.inference.baselines import baseline_forecast
from stforecast.models.batch import Inputs

MEDIAN = (0.5,)


class Rival(NamedTuple):
    forecast: Callable[[np.ndarray], np.ndarray]  # from origins to [origin, lead, node, level], in the data's units
    origins: np.ndarray  # those that it is scored on
    levels: tuple[float, ...] = MEDIAN
    parameters: int | None = None


def band_levels(schema: Schema) -> tuple[float, ...]:
    """The median and the outer quantiles, which are all that the leaderboard judges."""
    return tuple(sorted({schema.quantiles[0], 0.5, schema.quantiles[-1]}))


def baseline_readings(name: str, windows: Windows, origins: np.ndarray, inputs: Inputs) -> np.ndarray:
    """A baseline's forecast [origin, lead, node, 1] of the first target, in the data's units."""
    values = windows.features.scaler.restore(baseline_forecast(name, windows, origins, inputs)[..., None])
    return _decoded(values, windows, origins, None)


def as_readings(
    scaled: np.ndarray, levels: tuple[float, ...], windows: Windows, origins: np.ndarray, inputs: Inputs
) -> np.ndarray:
    """The first target's scaled quantiles [origin, lead, node, level] in the data's units, and within its bounds."""
    scaler, quantiles = windows.features.scaler, windows.schema.quantiles
    values = scaler.in_range(scaler.restore(scaled[:, :, :, None]), levels.index(0.5), inputs.readings.numpy())
    if levels == MEDIAN:
        return _decoded(values, windows, origins, None)
    # A running total is added up as a trained model's is, which takes all of the model's quantiles.
    padded = values[..., [levels.index(level if level in levels else 0.5) for level in quantiles]]
    return _decoded(padded, windows, origins, inputs)[..., [quantiles.index(level) for level in levels]]


def simple_rule(name: str, windows: Windows, origins: np.ndarray) -> Rival:
    """One of the baselines that every model is scored beside."""
    return Rival(lambda some: baseline_readings(name, windows, some, windows.batch(some).inputs), origins)


def scorable_truth(windows: Windows, origins: np.ndarray) -> np.ndarray:
    """The first target's readings [origin, lead, node], with NaN for those that no model is scored on."""
    steps = origins[:, None] + np.arange(1, windows.schema.horizon + 1)
    return windows.decoder.scorable(windows.truth(steps), steps)[..., 0]


def _decoded(values: np.ndarray, windows: Windows, origins: np.ndarray, inputs: Inputs | None) -> np.ndarray:
    """The first target of [origin, lead, node, target, level] as readings, such as totals in place of increments."""
    if windows.schema.targets[0] not in windows.panel.exact:
        return values[:, :, :, 0]
    every_target = values[:, :, :, :1].repeat(len(windows.schema.targets), axis=3)
    # A total that has never been read has no forecast, and nothing that can be scored.
    return np.nan_to_num(windows.decoder.forecasts(every_target, origins, inputs)[:, :, :, 0])
