"""From a trained network to a record without gaps."""

import numpy as np
import pandas as pd
import pyarrow as pa
from torch import nn

from stforecast.errors import listing
from stforecast.features.schema import Schema
from stforecast.imputation.estimates import Estimates, estimate
from stforecast.imputation.gaps import gap_lengths
from stforecast.imputation.places import krige
from stforecast.imputation.record import Record
from stforecast.imputation.result import FillResult
from stforecast.imputation.sampler import FillSampler
from stforecast.imputation.scoring import Candidates, Policy, Trial


def complete(record: Record, schema: Schema, sampler: FillSampler, network: nn.Module) -> FillResult:
    """The filled record and its scores. The `schema` is the record's, with any places after its nodes."""
    trials = _trials(record, sampler, network)
    estimates = estimate(record, record.coded)
    quantiles, panel, sensors = sampler.quantiles(network, estimates), record.panel, len(record.nodes)
    dtype = np.float64 if panel.exact.keys() & set(record.targets) else np.float32
    bands = np.full((3, len(panel), len(schema.nodes), len(record.targets)), np.nan, dtype)
    filled, scores, notices = np.zeros(bands.shape[1:], bool), [], []
    for variable, name in enumerate(record.targets):
        readings, own = record.readings[variable], bands[..., variable].mT  # [3, node, time]
        given = readings if record.replaces_flagged else panel.series(name).T
        is_kept = ~np.isnan(given)
        real, at = _candidates(record, variable, readings, estimates, quantiles, np.isnan(readings) & ~record.idle)
        policy = Policy.fit(record.codings[variable], trials[variable], (schema.quantiles[0], schema.quantiles[-1]))
        own[:, :sensors] = readings
        own[:, :sensors][:, at] = policy.apply(real)
        notices += krige(record, schema, variable, own)
        own[:, :sensors] = np.where(is_kept, _as_written(given, dtype), own[:, :sensors])
        filled[..., variable] = ~np.isnan(own[1].T)
        filled[:, :sensors, variable] &= ~is_kept.T
        scores.append(policy.scores(trials[variable], real.lengths[~is_kept[at]]))
        notices += _notices(record, variable, np.isnan(own[1, :sensors]))
    if record.idle.any():
        notices.append(
            f"{record.idle.sum():,} steps stay empty, as their time of day or of the week never has a reading. "
            f"The first is {panel.clock.label(int(record.idle.argmax()))}."
        )
    table = pd.concat(scores, keys=record.targets, names=["variable"]).reset_index(level=0).reset_index(drop=True)
    lower, values, upper = bands
    return FillResult(values, lower, upper, filled, table, panel.clock, schema, record.graph, panel.source, (*notices,))


def _trials(record: Record, sampler: FillSampler, network: nn.Module) -> list[Trial]:
    """Each target's candidates for the held-out readings."""
    trials: list[list[Trial]] = [[] for _ in record.targets]
    for held in sampler.held_out:
        quantiles = sampler.quantiles(network, held.estimates)
        for variable, (own, truth, hidden) in enumerate(zip(trials, record.readings, held.hidden, strict=False)):
            readings = np.where(hidden, np.nan, truth)
            candidates, at = _candidates(
                record, variable, readings, held.estimates, quantiles, hidden & ~np.isnan(truth)
            )
            gaps = (~np.isnan(readings)).cumsum(axis=1) + np.arange(len(truth))[:, None] * (truth.shape[1] + 1)
            own.append(Trial(candidates, truth[at], np.diff(gaps[at], prepend=-1) > 0))
    return list(map(Trial.joined, trials))


def _candidates(
    record: Record, variable: int, readings: np.ndarray, estimates: Estimates, quantiles: np.ndarray, wanted: np.ndarray
) -> tuple[Candidates, np.ndarray]:
    """The candidates for those of the `wanted` places [node, time] that can have a value, and which those are."""
    coding, channels, missing = record.codings[variable], record.channels_of(variable), np.isnan(readings)
    network, limits = coding.decode(quantiles[:, channels], readings), coding.limits(readings)
    at = wanted & ~missing.all(axis=1, keepdims=True) & ~np.isnan(network.value)
    simple = (
        np.broadcast_to(own[channels], quantiles[:, channels].shape) for own in (estimates.base, estimates.neighbours)
    )
    values = [network.value[at], *(coding.decode(own, readings).value[at] for own in simple)]
    bounded = coding.bounded(np.stack([*values, coding.interpolate(readings)[at]]), limits[:, at])
    reaches = np.stack([network.below[at], network.above[at]])
    return Candidates(
        bounded, reaches, gap_lengths(missing)[at], estimates.peers_at_hand[channels.start][at], limits[:, at]
    ), at


def _as_written(readings: np.ndarray, dtype: type) -> np.ndarray:
    """The readings in a wider type, as 61.53 and not as 61.529998779296875."""
    if readings.dtype == dtype:
        return readings
    return pa.array(readings.ravel()).cast("string").cast("float64").to_numpy().reshape(readings.shape)


def _notices(record: Record, variable: int, is_empty: np.ndarray) -> list[str]:
    """What is not as a user would expect of a variable: flagged readings, and gaps that stay."""
    name, nodes, notices = record.targets[variable], np.array(record.nodes), []
    is_flagged = np.isnan(record.readings[variable]) & ~np.isnan(record.panel.series(name).T)
    if is_flagged.any():
        fate = "are replaced" if record.replaces_flagged else "are frozen. They stay, unless you add --replace-flagged"
        notices.append(
            f"{name!r}: {is_flagged.sum():,} flagged readings at {listing(nodes[is_flagged.any(axis=1)])} {fate}."
        )
    stays, is_unread = (is_empty & ~record.idle).any(axis=1), np.isnan(record.readings[variable]).all(axis=1)
    if (stays & is_unread).any():
        notices.append(f"{name!r} stays empty at {listing(nodes[stays & is_unread])}, with no reading to go by.")
    if (stays & ~is_unread).any():
        notices.append(
            f"{name!r}: gaps stay empty at {listing(nodes[stays & ~is_unread])}, where the total is lower after a gap "
            "than before it."
        )
    return notices
