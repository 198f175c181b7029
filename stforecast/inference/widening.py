"""Wider bands for the rows whose status says that the network's own cannot be trusted."""

from statistics import NormalDist

import numpy as np

from stforecast.angles import SCALED_TURN
from stforecast.features.usual import LEVELS
from stforecast.features.windows import Windows
from stforecast.inference.status import Status
from stforecast.models.batch import Inputs

_FIRST_DOUBT = 0.5  # how much wider a band is after one reading
_LEAST_SWING_DOUBT = 0.3  # a standard deviation of the logarithm


def widened(
    quantiles: np.ndarray,
    status: np.ndarray,
    windows: Windows,
    origins: np.ndarray,
    inputs: Inputs,
    unaided: np.ndarray,
) -> np.ndarray:
    """The scaled quantiles [origin, lead, node, target, quantile], with bands that take in each way it could be.

    A sensor that is constant or doubtful may be right, or may be broken while all is as usual. `unaided` marks the
    forecasts that lack readings in a way that the network has not learnt to do without.
    """
    levels, scaler, targets = windows.schema.quantiles, windows.features.scaler, len(windows.schema.targets)
    if len(levels) == 1 or not status.any():
        return quantiles
    if (may_be_usual := unaided | np.isin(status, [Status.constant, Status.doubtful])).any():
        usual = inputs.usual.numpy()[:, windows.schema.history :, 1 : 1 + len(LEVELS)]
        wide = _with_usual_range(quantiles, levels, usual, scaler.is_angle[:targets])
        quantiles = np.where(may_be_usual[..., None], wide, quantiles)

    median, moments = quantiles[..., levels.index(0.5)], windows.features.nodes.moments
    given = scaler.scale(windows.panel.read(origins)[..., :targets])  # frozen or not
    latest = median + scaler.shorter_way(np.where(np.isnan(given), inputs.last.numpy(), given)[:, None] - median)
    possible = [np.where(status >= Status.out_of_range, latest, median)]
    for extreme in (moments.lowest, moments.highest, np.where(np.isfinite(scaler.floor), scaler.floor, np.nan)):
        possible.append(np.where(status == Status.unseen_time, scaler.scale(extreme[..., :targets]), median))
    quantiles[..., 0] = np.fmin.reduce([quantiles[..., 0], *possible]) if levels[0] < 0.5 else median
    quantiles[..., -1] = np.fmax.reduce([quantiles[..., -1], *possible]) if levels[-1] > 0.5 else median
    return quantiles


def widen_newcomers(
    quantiles: np.ndarray, newcomers: np.ndarray, windows: Windows, origins: np.ndarray, inputs: Inputs
) -> None:
    """Widen the scaled quantiles of the `newcomers` in place, by what their short records leave open.

    At a time of day that one has not had, its swing may differ from the forecast's as the sensors' swings differ.
    """
    schema, state, slots = windows.schema, windows.features.nodes, windows.features.calendar.slots
    targets, own = len(schema.targets), quantiles[:, :, newcomers]
    counts = np.floor(state.usual.counts[:, newcomers, :targets]).reshape(-1, slots, *own.shape[2:4]).sum(axis=0)
    is_unseen = counts[windows.slots[windows.steps(origins)[:, schema.history :]] % slots] == 0
    usual = inputs.usual.numpy()[:, schema.history - 1 :, 0, newcomers]
    swings = windows.features.scaler.shorter_way(usual[:, 1:] - usual[:, :1]) * is_unseen
    doubts = np.hypot(np.log(state.scale[:, :targets]).std(axis=0), _LEAST_SWING_DOUBT)
    deviations = np.array([NormalDist().inv_cdf(level) for level in schema.quantiles])
    median = own[..., [schema.quantiles.index(0.5)]]
    distances = (own - median) * (1 + _FIRST_DOUBT / np.sqrt(counts.sum(axis=0).clip(min=1)))[..., None]
    further = abs(swings)[..., None] * np.expm1(doubts[:, None] * abs(deviations))
    quantiles[:, :, newcomers] = median + np.sign(deviations) * np.hypot(distances, further)


def _with_usual_range(
    quantiles: np.ndarray, levels: tuple[float, ...], usual: np.ndarray, is_angle: np.ndarray
) -> np.ndarray:
    """Quantiles that take in the `usual` range [origin, lead, LEVELS, node, target], extended by a normal law.

    An angle's band takes its share of the compass.
    """
    middle, low, high = np.moveaxis(usual, 2, 0)[..., None]
    deviations = np.array([NormalDist().inv_cdf(level) for level in levels]) / NormalDist().inv_cdf(LEVELS[-1])
    edges = middle + deviations * np.where(deviations > 0, high - middle, middle - low)
    round_the_compass = quantiles[..., [levels.index(0.5)]] + SCALED_TURN * (np.array(levels) - 0.5)
    edges = np.where(is_angle[:, None], round_the_compass, edges).astype(np.float32)
    return np.where((edges - quantiles) * deviations > 0, edges, quantiles)
