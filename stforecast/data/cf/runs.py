"""Join the runs of a weather model into one series for each variable."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from stforecast.data.records import Records

_PACKING_NOISE = 0.002  # of the largest value. Packed accumulations may fall by their rounding


def joined_runs(records: list[Records], per_step: Collection[str]) -> list[Records]:
    """The records, with accumulations as amounts per step, and each time from the run of the shortest lead.

    `per_step` are known to be no accumulations, though a short shower may look like one.
    """
    groups = defaultdict(list)
    for part in records:
        if part.issued is not None:  # a lone station may be named by its file alone
            groups[part.variables.names, part.nodes.names if any(part.nodes.names) else part.label].append(part)
    joined = (_joined(parts, parts[0].is_summed and names[0] not in per_step) for (names, _), parts in groups.items())
    return [*(part for part in records if part.issued is None), *chain.from_iterable(joined)]


def _joined(parts: list[Records], may_accumulate: bool) -> list[Records]:
    times = parts[0].times.append([part.times for part in parts[1:]])
    issued = np.concatenate([part.issued for part in parts if part.issued is not None])
    if not isinstance(times, pd.DatetimeIndex) or any(part.units != parts[0].units for part in parts):
        return parts  # which are refused later, by name
    leads, order = times.asi8 - issued, np.lexsort((times.asi8, issued))
    if not leads.any() or not (may_accumulate or times.has_duplicates):
        return parts
    order = order[(np.diff(issued[order], prepend=-1) != 0) | (np.diff(leads[order], prepend=-1) != 0)]
    values, times, leads = np.concatenate([part.values for part in parts])[order], times[order], leads[order]
    was_accumulated = _difference(values, leads, np.diff(issued[order]) == 0) if may_accumulate else None
    order = np.lexsort((leads, np.isnan(values).all(axis=(1, 2)), times.asi8))
    order = order[~times[order].duplicated()]
    return [replace(parts[0], times=times[order], values=values[order], was_accumulated=was_accumulated)]


def _difference(values: np.ndarray, leads: np.ndarray, is_same_run: np.ndarray) -> bool | None:
    """Turn values that only rise within a run into amounts per step, in place.

    Returns whether they did, or None if nothing shows it. Some archives hold amounts per step under the same label.
    """
    rows = np.flatnonzero(is_same_run) + 1
    rises = values[rows] - values[rows - 1]
    rises *= (sign := -1 if np.nansum(values) < 0 else 1)  # evaporation accumulates downwards
    if not (np.abs(rises) > 0).any():
        return None
    if (rises < -_PACKING_NOISE * np.nanmax(np.abs(values))).any():
        return False
    lengths = leads.copy()
    lengths[rows] -= leads[rows - 1]
    values[rows] = sign * rises.clip(min=0)
    values[lengths != lengths[rows].min()] = np.nan  # what spans several steps belongs to none
    return True
