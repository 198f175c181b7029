"""Statistics by slot of targets that are too many for memory, from a few times of day at a time."""

from collections.abc import Iterator
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.data.panel import time_blocks
from stforecast.data.progress import in_threads
from stforecast.features.calendar import Calendar
from stforecast.features.scaling import StoredTargets
from stforecast.features.seasons import season_sums, solve_seasons
from stforecast.features.slots import ENOUGH_READINGS, LEVELS, SlotStatistics, quantiles_of, shrunk_mean

MOST_READINGS = 500_000_000  # beyond these a slot rests on an even sample of its readings, though on enough
_MOST_SEASON_READINGS, _FEWEST_TIMES_OF_DAY, _FEWEST_DAYS = 12_000_000, 6, 366
_CELLS_AT_ONCE = 16_000_000


class Known(NamedTuple):
    """What has been fitted to the steps before `stop`, so that they need not be read again."""

    table: np.ndarray
    counts: np.ndarray
    stop: int


class StoredStatistics(SlotStatistics):
    """One pass gives the sums and the quantiles. Where steps are left out, the quantiles move as the mean does."""

    def __init__(
        self,
        values: StoredTargets,
        slots: np.ndarray,
        calendar: Calendar,
        terms: np.ndarray,
        seasons: np.ndarray,
        known: Known | None = None,
    ) -> None:
        self._targets, self._terms, self._seasons = values, terms, seasons
        self._slots, self._calendar, shape = slots, calendar, values.shape[1:]
        start, count = known.stop if known else 0, calendar.kinds * calendar.slots
        sampled = _sampled(slots, start or len(slots), prod(shape))
        self._steps = {slot: steps[steps >= start] for slot, steps in sampled.items()}
        self._sums = np.zeros((count, 2, *shape), np.float32)
        self._known, has_later = known, start < len(slots)
        self.whole_table = (
            known.table if known and not has_later else np.full((count, 1 + len(LEVELS), *shape), np.nan, np.float32)
        )
        if known:
            # The sums whose shrunk means are those of the table.
            self._sums[:, 0], self._sums[:, 1] = known.table[:, 0] * known.counts, known.counts
            self._sums[:, 0] += (known.table[:, 0] - self.means()) * known.counts
        if has_later:
            for _ in in_threads("Fitting the usual values", self._gather, list(self._bands(prod(shape)))):
                pass
            for row, means in zip(self.whole_table, self.means(), strict=True):
                np.copyto(row, means, where=np.isnan(row))
        self.counts, self._steps = self._sums[:, 1].copy(), sampled
        self._last_left_out = range(0), self._sums

    def sums(self, left_out: range = range(0)) -> np.ndarray:
        if not left_out:
            return self._sums
        if left_out != self._last_left_out[0]:
            sums, steps = self._sums.copy(), np.sort(np.concatenate(list(self._steps.values())))
            steps = steps[(left_out.start <= steps) & (steps < left_out.stop)]
            blocks = [steps[block] for block in time_blocks((len(steps), *sums.shape[2:]), cells=_CELLS_AT_ONCE // 4)]
            for own, read in zip(blocks, in_threads("Fitting the usual values", self._present, blocks), strict=True):
                for slot, row, is_there in zip(self._slots[own].tolist(), *read, strict=True):
                    sums[slot, 0] -= row
                    sums[slot, 1] -= is_there
            sums[:, 0] *= sums[:, 1] > 0  # or rounding would be left
            self._last_left_out = left_out, sums
        return self._last_left_out[1]

    def means(self, left_out: range = range(0)) -> np.ndarray:
        sums = self.sums(left_out)
        by_time = sums.reshape(self._calendar.kinds, -1, *sums.shape[1:]).sum(axis=0)
        means = [shrunk_mean(by_time.sum(axis=0), by_time, kind) for kind in np.split(sums, self._calendar.kinds)]
        return np.concatenate(means)

    def table(self, wanted: np.ndarray, left_out: range = range(0)) -> np.ndarray:
        if not left_out:
            return self.whole_table if np.array_equal(wanted, range(len(self._sums))) else self.whole_table[wanted]
        return moved_to(self.means(left_out)[wanted], self.whole_table[wanted])

    def _bands(self, width: int) -> Iterator[np.ndarray]:
        """Groups of slots at neighbouring times of day, whose steps follow one another in the store."""
        slots = np.arange(len(self._sums)).reshape(self._calendar.kinds, -1)
        steps = sum(map(len, self._steps.values())) // slots.size + 1
        length = max(_CELLS_AT_ONCE // (steps * width), 1)
        return (kind[start : start + length] for kind in slots for start in range(0, len(kind), length))

    def _gather(self, slots: np.ndarray) -> None:
        none = np.arange(0)
        own, pools = [self._steps.get(slot, none) for slot in slots], [self._pool(slot, range(0)) for slot in slots]
        steps = np.unique(np.concatenate(own + pools))
        # One slot of daily readings may be more than memory holds.
        values = self._read(steps) if len(slots) > 1 else None

        def at(some: np.ndarray) -> np.ndarray:
            return self._read(some) if values is None else values[np.searchsorted(steps, some)]

        for slot, some, pool in zip(slots, own, pools, strict=True):
            if len(pool):
                self.whole_table[slot, 1:] = quantiles_of(readings := at(pool))
            is_read = len(pool) and np.array_equal(some, pool)
            for part in [readings] if is_read else (at(some[block]) for block in self._blocks(some)):
                part[is_missing := np.isnan(part)] = 0
                self._sums[slot] += part.sum(axis=0), len(part) - is_missing.sum(axis=0, dtype=np.int32)
            if self._known:
                self._merge(slot, self._known.table[slot, 1:], self._known.counts[slot])

    def _merge(self, slot: int, earlier: np.ndarray, counts: np.ndarray) -> None:
        """Weigh a slot's quantiles with the `earlier` ones, of which a median on a pile stays there."""
        later, share = self.whole_table[slot, 1:], 1 - counts / self._sums[slot, 1].clip(min=1)
        moves = np.nan_to_num(later - earlier) * np.where(counts > 0, share, 1)
        moves[:2] *= (earlier[0] != earlier[1]) | (share > 0.5)
        later[:] = earlier + moves

    def _blocks(self, steps: np.ndarray) -> Iterator[slice]:
        return time_blocks((len(steps), *self._sums.shape[2:]), cells=_CELLS_AT_ONCE)

    def _present(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The readings with zeros in their gaps, and where there is no gap."""
        values = self._read(steps)
        values[is_missing := np.isnan(values)] = 0
        return values, ~is_missing

    def _read(self, steps: np.ndarray) -> np.ndarray:
        values = self._targets[steps]
        for block in time_blocks(values.shape) if len(self._seasons) else ():
            values[block] -= np.tensordot(self._terms[steps[block]], self._seasons, 1)
        return values


def moved_to(means: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The `table` itself, with these means [row, node, target], and its quantiles moved as far."""
    for row, own in zip(table, means, strict=True):
        # A median that lies on a pile, as that of rain does on zero, is not moved by a few readings.
        row[1:] += (own - row[0]) * ((row[2] < row[1]) & (row[1] < row[3]))
        row[0] = own
    return table


def stored_seasons(values: StoredTargets, slots: np.ndarray, terms: np.ndarray, calendar: Calendar) -> np.ndarray:
    """The seasons' weights [term, node, target], from a few times of day on many days.

    An anomaly is a reading less the mean of the others that were read with it, which are all of one slot.
    """
    width, by_slot = prod(values.shape[1:]), _by_slot(slots)
    days = max(len(values) // calendar.slots, 1)
    count = int(np.clip(_MOST_SEASON_READINGS // (days * width), _FEWEST_TIMES_OF_DAY, None))
    times = _evenly(np.arange(calendar.slots), count)
    share = max(_MOST_SEASON_READINGS / (len(times) * days * width), _FEWEST_DAYS / days)
    chosen = [
        _evenly(steps, int(share * len(steps)) + 1) for slot, steps in by_slot.items() if slot % calendar.slots in times
    ]
    # Each group has steps from all seasons.
    groups = [
        steps[at::parts]
        for steps in chosen
        for parts in [min(len(steps) * width // _CELLS_AT_ONCE, len(steps) // 24) + 1]
        for at in range(parts)
    ]

    def sums(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = values[steps]
        counts = len(own) - np.isnan(own).sum(axis=0, dtype=np.float32)
        own -= np.nansum(own, axis=0) / counts.clip(min=1)
        own *= counts / (counts - 1).clip(min=1)
        # At one time of day the terms are a few waves over the year, and the work goes with the square of their number.
        _, sizes, basis = np.linalg.svd(terms[steps], full_matrices=False)
        basis = basis[sizes > 1e-4 * sizes[0]]
        grams, moments = season_sums(own, terms[steps] @ basis.T)
        return (grams.reshape(width, -1) @ np.kron(basis, basis)).reshape(width, terms.shape[1], -1), moments @ basis

    grams, moments = np.zeros((width, terms.shape[1], terms.shape[1])), np.zeros((width, terms.shape[1]))
    for own_grams, own_moments in in_threads("Fitting the seasons", sums, groups):
        grams += own_grams
        moments += own_moments
    return solve_seasons(grams, moments, sum(map(len, groups))).reshape(-1, *values.shape[1:])


def _sampled(slots: np.ndarray, stop: int, width: int) -> dict[int, np.ndarray]:
    """The steps of each slot that are read: as many before `stop` as are allowed, and the same share after it."""
    by_slot = _by_slot(slots)
    if stop * width <= MOST_READINGS:
        return by_slot
    most = max(MOST_READINGS // (len(by_slot) * width), ENOUGH_READINGS)
    later = round(most * (len(slots) - stop) / stop)
    return {
        slot: np.r_[_evenly(own[own < stop], most), _evenly(own[own >= stop], later)] for slot, own in by_slot.items()
    }


def _by_slot(slots: np.ndarray) -> dict[int, np.ndarray]:
    return dict(pd.Series(slots).groupby(slots).indices)


def _evenly(steps: np.ndarray, most: int) -> np.ndarray:
    return steps[np.arange(most) * len(steps) // most] if len(steps) > most else steps
