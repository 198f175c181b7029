"""The stages of a new sensor's life. Its state is fitted again as its record grows, and never to later readings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stforecast.data.panel import Flag
from stforecast.features.newcomers import RECORD_STEPS, is_new
from stforecast.features.windows import Windows

_FITS_TO_DOUBLE = 4  # at least, while the youngest record doubles in length


class Stage(NamedTuple):
    origins: np.ndarray
    newcomers: np.ndarray  # the nodes that training had no reading of, and that have one by now
    last: int  # the step up to which they are fitted


def stages_of(windows: Windows, origins: np.ndarray) -> Iterator[Stage]:
    """The rising origins, stage by stage. Stages begin on a fixed grid, so a backtest and `predict` have the same."""
    unread = np.flatnonzero(is_new(windows.features, windows.schema))
    if not (len(unread) and len(origins)):
        yield Stage(origins, np.arange(0), 0)
        return
    period, targets = range(max(origins[0] + 1 - RECORD_STEPS, 0), origins[-1] + 1), len(windows.schema.targets)
    blocks = windows.panel.period(period).blocks(Flag.KNOWN_FROZEN)
    has_reading = np.concatenate([~np.isnan(block[:, unread, :targets]).all(axis=-1) for block in blocks])
    ages = np.zeros((len(origins), len(unread)), int)
    for column, own in enumerate(has_reading.T):
        steps = np.append(np.flatnonzero(own) + period.start, period.stop)
        ages[:, column] = (origins + 1 - steps[np.searchsorted(steps, origins + 1 - RECORD_STEPS)]).clip(min=0)
    youngest = np.where(ages > 0, ages, RECORD_STEPS).min(axis=1)
    lengths = 2 ** np.log2(np.maximum(youngest / _FITS_TO_DOUBLE, 1)).astype(int)
    lasts = np.where(ages.any(axis=1), origins - (origins + windows.first_step) % lengths, 0)
    starts = np.flatnonzero(np.diff(np.column_stack([lasts, ages > 0]), axis=0, prepend=-1).any(axis=1))
    for start, some in zip(starts, np.split(origins, starts[1:]), strict=True):
        yield Stage(some, unread[ages[start] > 0], int(lasts[start]))
