"""The status of each forecast: `ok`, or one word for why it deserves less trust."""

from enum import IntEnum

import numpy as np

from stforecast.data.panel import Flag
from stforecast.features.windows import Windows
from stforecast.models.batch import Inputs

_FAR_OUTSIDE = 0.25  # of a node's training range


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


def _is_out_of_range(windows: Windows, inputs: Inputs) -> np.ndarray:
    """Whether a target's latest reading is far outside the training range, or its window's mean is outside at all.

    Another input counts where its mean is a whole range away, as in another unit.
    """
    scaler, moments, targets = windows.features.scaler, windows.features.nodes.moments, len(windows.schema.targets)
    low, high = scaler.scale(moments.lowest), scaler.scale(moments.highest)
    span = np.where(scaler.is_angle, np.nan, high - low)

    def beyond(values: np.ndarray, share: float) -> np.ndarray:
        some = np.s_[:, : values.shape[-1]]
        margin = share * span[some] + 1e-5 * (1 + abs(high[some]))  # a mean of equal readings may be rounded
        return (values < low[some] - margin) | (values > high[some] + margin)

    means = inputs.readings.nanmean(dim=1).numpy()
    is_strange = (beyond(means, 1) & (span > 0))[..., targets:].any(axis=-1, keepdims=True)
    return beyond(inputs.last.numpy(), _FAR_OUTSIDE) | beyond(means[..., :targets], 0) | is_strange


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
