"""Write every file's readings into one array, and average those that share a cell."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np
import pandas as pd

from stforecast.angles import from_vector, to_vector
from stforecast.data.panel import time_blocks
from stforecast.data.series import Placed
from stforecast.errors import InputError

_CONFLICT_SHARE = 0.2


def merge(
    source: str, parts: list[Placed], shape: tuple[int, ...], angles: list[int], resampled: bool
) -> tuple[np.ndarray, list[str]]:
    """The readings as [time, node, variable], and notices."""
    if _are_separate_blocks(parts, shape):
        return _joined_blocks(parts, shape), []
    cells = np.full(shape, np.nan, np.float32).ravel()
    given = 0
    for slots, readings in _readings(parts, shape):
        cells[slots] = readings
        given += len(slots)
    if given == sum(np.count_nonzero(~np.isnan(cells[block])) for block in time_blocks(cells.shape)):
        return cells.reshape(shape), []

    counts, differs = np.zeros(len(cells), np.int32), np.zeros(len(cells), bool)
    for slots, readings in _readings(parts, shape):
        np.add.at(counts, slots, np.int32(1))
        differs[slots[readings.astype(np.float32) != cells[slots]]] = True
    notices = [] if resampled else [_check_duplicates(source, counts, int(differs.sum()))]

    def totals(term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        sums = np.zeros(len(mixed))
        for slots, readings in _readings(parts, shape):
            chosen = differs[slots]
            np.add.at(sums, np.searchsorted(mixed, slots[chosen]), term(readings[chosen].astype(float)))
        return sums

    mixed = np.flatnonzero(differs)
    means = totals(np.positive) / counts[mixed]
    if (is_angle := np.isin(mixed % shape[2], angles)).any():
        directions = from_vector(totals(lambda angle: to_vector(angle)[0]), totals(lambda angle: to_vector(angle)[1]))
        means = np.where(is_angle, directions.round(6) % 360, means)
    cells[mixed] = means
    return cells.reshape(shape), notices


def _are_separate_blocks(parts: list[Placed], shape: tuple[int, ...]) -> bool:
    """Whether each part has every node once, as wide tables and grids do, and no two rows share a cell."""
    if any(part.nodes.shape != (1, shape[1]) for part in parts):
        return False
    if any(part.values.shape[1] != shape[1] or len(np.unique(part.nodes)) < shape[1] for part in parts):
        return False
    slots = np.concatenate([(part.steps[:, None] * shape[2] + part.variables).ravel() for part in parts])
    return len(pd.unique(slots)) == len(slots)


def _joined_blocks(parts: list[Placed], shape: tuple[int, ...]) -> np.ndarray:
    first = parts[0]
    # One series that is on the clock already is sorted where it lies, which halves the memory for a large file.
    is_whole = first.values.shape == shape and shape[2] == 1 and np.array_equal(first.steps, np.arange(shape[0]))
    is_reusable = is_whole and first.values.flags.carray and first.values.dtype == np.float32
    cells = first.values if is_reusable else np.full(shape, np.nan, np.float32)
    for part in parts:
        order = np.argsort(part.nodes[0])
        for rows, (own, variable) in product(time_blocks(part.values.shape[:2]), enumerate(part.variables[0])):
            cells[part.steps[rows], :, variable] = part.values[rows, :, own].take(order, axis=1)
    return cells


def _readings(parts: list[Placed], shape: tuple[int, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Flat positions and their readings, without gaps, a few at a time."""
    for part in parts:
        for rows in time_blocks((len(part.steps), part.nodes.shape[1], part.variables.shape[1])):
            values, steps, _, nodes, variables = part.rows(rows)
            slots = ((steps[:, None] * shape[1] + nodes) * shape[2])[:, :, None] + variables[:, None]
            readings = np.broadcast_to(values, slots.shape).ravel()
            observed = ~np.isnan(readings)
            yield (slots.ravel(), readings) if observed.all() else (slots.ravel()[observed], readings[observed])


def _check_duplicates(source: str, counts: np.ndarray, conflicts: int) -> str:
    if conflicts > max(_CONFLICT_SHARE * np.count_nonzero(counts), 5):
        raise InputError(
            f"{source}: {conflicts:,} times have several different readings for one node. If a column tells the "
            "rows apart, name it with --set data.node=NAME, or several as [site, lane]. If the hour has a "
            'column of its own, name both, like --set "data.time=[date, hour]".'
        )
    equal = np.count_nonzero(counts > 1) - conflicts
    return f"{source}: merged {equal} equal duplicates and averaged {conflicts} conflicting ones."
