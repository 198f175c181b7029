"""The status of each forecast: `ok`, or one word for why it deserves less trust."""

from enum import IntEnum

import numpy as np

from stforecast.data.panel import Flag
from stforecast.errors import listing
from stforecast.features.fitted import FAR_OUTSIDE
from stforecast.features.windows import Windows
from stforecast.models.batch import Inputs


class Status(IntEnum):
    """The names and the numbers are written to users' files. Where several apply, the highest is given."""

    ok = 0
    stale = 1  # the latest reading is older than the origin
    absent = 2  # the history has no reading
    unseen_time = 3  # training had no reading at such a time
    out_of_range = 4  # the readings lie outside those of the training period
    doubtful = 5  # the latest reading may be a gap mark
    constant = 6  # the sensor repeats one value, and may be stuck
    new = 7  # the model has not learnt this sensor, or not where it is now
    place = 8  # there is no sensor, and the forecast is interpolated


def status_of(windows: Windows, origins: np.ndarray, inputs: Inputs) -> np.ndarray:
    """The Status of each [origin, lead, node, target]."""
    schema, readings, targets = windows.schema, inputs.readings.numpy(), len(windows.schema.targets)
    assert windows.panel.flags is not None
    is_missing, flags = np.isnan(readings[..., :targets]), windows.panel.flags[origins, None, :, :targets]
    applies = {
        Status.constant: flags & Flag.KNOWN_FROZEN > 0,
        Status.doubtful: flags & Flag.DOUBTFUL > 0,
        Status.out_of_range: _is_out_of_range(windows, inputs)[:, None],
        Status.unseen_time: _is_unseen(windows, windows.steps(origins)[:, schema.history :]),
        Status.absent: is_missing.all(axis=1, keepdims=True),
        Status.stale: is_missing[:, -1:],
    }
    return np.select(list(applies.values()), list(map(np.int8, applies)), np.int8(Status.ok))


def unit_notices(windows: Windows, inputs: Inputs) -> list[str]:
    """A notice for each variable whose readings seem to be in another unit at some nodes."""
    nodes, is_strange = np.array(windows.schema.nodes), np.asarray(_is_strange(windows, inputs).any(axis=0))
    return [
        f"{windows.panel.source}: {name!r} is far outside its range in training at {listing(nodes[own])}. "
        "Check its unit."
        for name, own in zip(windows.schema.variables, is_strange.T, strict=True)
        if own.any()
    ]


def _is_out_of_range(windows: Windows, inputs: Inputs) -> np.ndarray:
    """Whether a target's latest reading is far outside the training range, or its window's mean is outside at all.

    Another input counts where it is strange.
    """
    targets, means = len(windows.schema.targets), inputs.readings.nanmean(dim=1).numpy()
    is_beyond = _is_beyond(windows, inputs.last.numpy(), FAR_OUTSIDE) | _is_beyond(windows, means[..., :targets], 0)
    return np.asarray(is_beyond | _is_strange(windows, inputs)[..., targets:].any(axis=-1, keepdims=True))


def _is_strange(windows: Windows, inputs: Inputs) -> np.ndarray:
    """Whether the window's mean [origin, node, variable] is a whole range away, as in another unit."""
    moments = windows.features.nodes.moments
    return np.asarray(
        _is_beyond(windows, inputs.readings.nanmean(dim=1).numpy(), 1) & (moments.highest > moments.lowest)
    )


def _is_beyond(windows: Windows, values: np.ndarray, share: float) -> np.ndarray:
    """Whether scaled values of the first variables are outside the training range by this share of it."""
    scaler, moments, count = windows.features.scaler, windows.features.nodes.moments, values.shape[-1]
    low, high = scaler.scale(moments.lowest[:, :count]), scaler.scale(moments.highest[:, :count])
    span = np.where(scaler.is_angle[:count], np.nan, high - low)
    margin = share * span + 1e-5 * (1 + abs(high))  # a mean of equal readings may be rounded
    return np.asarray((values < low - margin) | (values > high + margin))


def _is_unseen(windows: Windows, steps: np.ndarray) -> np.ndarray:
    """Whether training never had a node's reading at that time of day, or any reading on that day of the week."""
    calendar, counts = (
        windows.features.calendar,
        windows.features.nodes.usual.counts[..., : len(windows.schema.targets)],
    )
    by_kind = windows.slots[steps, None] % calendar.slots + calendar.slots * np.arange(calendar.kinds)
    is_unseen = ~counts[by_kind].any(axis=2)
    if calendar.idle_weekdays:
        weekdays = windows.schema.local_times(windows.panel.clock, steps.ravel()).day_of_week
        is_unseen |= np.isin(weekdays, calendar.idle_weekdays).reshape(*steps.shape, 1, 1)
    return is_unseen
