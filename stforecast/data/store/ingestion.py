"""Ingestion: records become a local store, a block of time at a time, by the rules that hold in memory."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from math import prod
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from stforecast.config.settings import SplitSettings
from stforecast.data.assembly import (
    Assembled,
    Counted,
    Plan,
    check_density,
    checked,
    cleaned,
    combined,
    mark_notices,
    placed,
    series_of,
    unfilled,
)
from stforecast.data.limits import DEFAULT_LIMITS, check_stored
from stforecast.data.panel import Flag, Panel
from stforecast.data.progress import in_threads
from stforecast.data.records import EARLIEST, LATEST, Records, Unread, in_memory
from stforecast.data.steps import Snapped, by_part, common_calendar, common_times, moved_notice, steps_on
from stforecast.data.store.entries import Entry
from stforecast.data.store.panel import StoredPanel, as_kind, sample_size
from stforecast.data.store.places import explaining_full_disk
from stforecast.data.store.shards import Layout, Summary, write_shard, write_summaries
from stforecast.data.store.spills import Spill
from stforecast.data.store.views import Spans, SparseFlags, View
from stforecast.errors import InputError, listing

log = logging.getLogger(__name__)

_CELLS_A_BLOCK, _MOST_CELLS_A_BLOCK = 4_000_000, 64_000_000
_FEWEST_STEPS = 64
_ROW_COST = 6  # cells that take the memory of one row of a long table
_LEAD_IN = 9  # steps that show whether the last one is only partly filled
_ALL_TRAINING = SplitSettings(val=1e-12, test=0)


class _Written(NamedTuple):
    summary: Summary | None
    doubts: Spans
    gaps: Counted
    counts: Counter[str]


def ingest(records: list[Records], plan: Plan, entry: Entry) -> Assembled | None:
    """The records as a StoredPanel in the entry's draft. None if a variable is of a kind that needs memory."""
    common_calendar(records, plan.clock)
    common_times([part.rows(np.arange(1)) for part in records])
    width = len(plan.axes.nodes) * len(plan.axes.variables)
    check_stored(plan.axes.source, sum(part.size for part in records), DEFAULT_LIMITS)
    for unread in (part.values for part in records if isinstance(part.values, Unread)):
        if unread.read.chunk * width > _MOST_CELLS_A_BLOCK and unread.read.chunk > 8:
            unread.read.spill(unread.rows, entry.scratch.claim.folder)
    axes, snapped = _described(records, plan)
    if encoded := [name for name, variable in axes.descriptions.items() if variable.is_encoded]:
        if prod(axes.shape) <= DEFAULT_LIMITS.cells:
            return None
        raise InputError(
            f"{axes.source}: {listing(encoded)} is a running total, or has fine changes in large readings, so it is "
            f"held in memory, but {prod(axes.shape):,} cells are more than the limit of {DEFAULT_LIMITS.cells:,}. "
            "Give its changes instead, or fewer readings."
        )
    layout, folder = (
        Layout.of((len(axes), len(axes.nodes), len(axes.variables)), _block_length(records, axes, snapped)),
        entry.draft(),
    )
    log.info(
        "%s: %s cells are too many for memory, so they go into a local store.", axes.source, f"{prod(axes.shape):,}"
    )
    blocks, written = _Blocks(records, axes, snapped, plan, layout, folder), list[_Written]()

    def summaries() -> Iterator[Summary]:
        results = in_threads("Writing the local store", blocks.write, layout.blocks())
        for steps, block in zip(layout.blocks(), results, strict=True):
            blocks.discard_spills(steps)
            written.append(block._replace(summary=None))
            yield from filter(None, [block.summary])

    with explaining_full_disk():
        store = entry.store(*write_summaries(folder, layout, summaries()))
    counts, spans = sum((own.counts for own in written), Counter[str]()), Spans.joined(*(own.doubts for own in written))
    gaps: dict[str, Counter[float]] = defaultdict(Counter)
    for name, found in (pair for own in written for pair in own.gaps.items()):
        gaps[name].update(found)
    sentinels = {name: dict(sorted(gaps[name].items())) for name in axes.variables if name in gaps}
    doubts = {
        name: dict(zip(*np.unique(spans.level[spans.variable == index], return_counts=True), strict=True))
        for index, name in enumerate(axes.variables)
    }
    notices = moved_notice(axes.source, counts["moved"], axes.clock)
    notices += mark_notices(axes.source, axes.descriptions, sentinels, doubts, plan.settings, plan.has_told)
    flags = View.of(SparseFlags(spans, store.shape)) if len(spans.flag) else None
    panel = as_kind(StoredPanel, axes, values=View.of(store), doubts=flags, notices=(*axes.notices, *notices))
    return Assembled(checked(panel, counts["repeated"], counts["conflicts"]), sentinels, snapped.resampling)


def _described(records: list[Records], plan: Plan) -> tuple[Panel, Snapped]:
    """The axes with their clock, length and descriptions, from evenly spread stretches of the training period."""
    width, cells = len(plan.axes.nodes) * len(plan.axes.variables), sum(part.size for part in records)
    is_long = any(part.nodes.of_row is not None for part in records)
    stretches, length = sample_size(width * (_ROW_COST if is_long else 1))
    if is_whole := stretches * length * width >= cells:
        sample, end = _between(records, EARLIEST, LATEST), []
    else:
        ticks = np.unique(np.concatenate([part.ticks for part in records]))
        # A stray time, which is refused in a moment, must not make the stretches long.
        span = np.ptp(np.quantile(ticks, [0.05, 0.95], method="nearest")) / 0.9 or np.ptp(ticks)
        duration, share = (
            int(span * length * width / cells) + 1,
            1 - plan.split.val - plan.split.test if plan.split else 1,
        )
        stop = max(np.quantile(ticks, share).astype(int), ticks[0] + duration)
        starts = np.quantile(ticks, np.linspace(0, share, stretches)).astype(int).clip(max=stop - duration)
        starts[0] = ticks[0]
        stops = np.minimum(starts + duration, [*starts[1:], stop])
        sample = [own for ends in zip(starts, stops, strict=True) for own in _between(records, *ends)]
        end = _between(records, max(ticks[-1] - duration, stop), LATEST)
    axes, snapped = plan.snapped(sample + end)
    DEFAULT_LIMITS.check_shape(axes.source, len(axes), len(axes.nodes), 0)
    check_density(axes, sum(part.size // prod(part.values.shape[1:]) for part in records))
    check_stored(axes.source, prod(axes.shape), DEFAULT_LIMITS)
    if plan.split is None:
        return axes, snapped
    steps, short = snapped.steps[: len(sample)], axes
    if not is_whole:
        distinct, inverse = np.unique(np.concatenate(steps), return_inverse=True)
        steps, short = by_part(inverse, sample), unfilled(axes, len(distinct))
    parts = placed([own for part in in_threads("Sampling", in_memory, _alike(sample)) for own in part], steps, axes)
    short, _, _ = cleaned(short, parts, plan.amounts, plan.settings, plan.split if is_whole else _ALL_TRAINING, False)
    return replace(axes, descriptions=short.descriptions), snapped


def _alike(records: list[Records]) -> list[list[Records]]:
    """The records in their order, with those together that are levels of one field."""
    return [
        list(group) for _, group in groupby(records, lambda part: (getattr(part.values, "read", None), part.times[0]))
    ]


def _between(records: list[Records], first: int, stop: int) -> list[Records]:
    return [own for part in records if len((own := part.between(first, stop)).times)]


def _block_length(records: list[Records], axes: Panel, snapped: Snapped) -> int:
    """The steps in a block. It ends where a chunk of the source does, or that would be unpacked twice."""
    cells = sum(part.size * (_ROW_COST if part.nodes.of_row is not None else 1) for part in records)
    width = max(cells // len(axes), prod(axes.shape[1:]))
    chunk = max((part.values.read.chunk for part in records if isinstance(part.values, Unread)), default=1)
    chunk = max(chunk * (snapped.native or axes.clock.step) // axes.clock.step, 1)
    if chunk * width > _MOST_CELLS_A_BLOCK:
        return max(_MOST_CELLS_A_BLOCK // width, 1)
    chunk = 8 if chunk == 1 else chunk
    # Each block has a summary of every series, so it should not be short.
    cells = np.clip(_FEWEST_STEPS * width, _CELLS_A_BLOCK, _MOST_CELLS_A_BLOCK // 2)
    return int(min(max(cells // (chunk * width), 1), -(-len(axes) // chunk)) * chunk)


class _Blocks:
    """Makes and writes any block of the store, whatever other threads do."""

    def __init__(
        self, records: list[Records], axes: Panel, snapped: Snapped, plan: Plan, layout: Layout, folder: Path
    ) -> None:
        self._records, self._axes, self._plan, self._layout, self._folder = records, axes, plan, layout, folder
        self._native, self._resampling = snapped.native, snapped.resampling
        self._ends = np.array([(part.ticks.min(), part.ticks.max()) for part in records])
        self._is_spilled = np.array([isinstance(part.spill, Spill) for part in records])

    def write(self, steps: range) -> _Written:
        resampling, is_end = self._resampling, steps.stop == len(self._axes)
        start = max(min(steps.start, steps.stop - _LEAD_IN), 0) if resampling and is_end else steps.start
        records, own_steps, moved = self._rows(range(start, steps.stop))
        axes = unfilled(self._axes, steps.stop - start)
        parts = placed(in_memory(records), own_steps, self._axes)
        axes, parts, gaps = cleaned(axes, parts, self._plan.amounts, self._plan.settings, None, True)
        resampling = resampling and resampling._replace(edges=resampling.edges[start : steps.stop + 1])
        block, repeated, conflicts = combined(axes, parts, resampling, is_end)
        if resampling and is_end and np.isnan(block.values[-1]).all():
            steps = steps[:-1]
        block = block.period(range(steps.start - start, steps.stop - start))
        doubts = Spans.joined()
        if block.doubts is not None:
            at, *cells = (found := np.nonzero(block.doubts.astype(bool) & ~np.isnan(block.values)))
            at, flags = at + steps.start, np.full(len(at), Flag.DOUBTFUL)
            doubts = Spans(at, at + 1, cells[0], cells[1], flags, block.values[found])
        summary = write_shard(self._folder, self._layout, steps, block.values) if steps else None
        return _Written(summary, doubts, gaps, Counter(moved=moved, repeated=repeated, conflicts=conflicts))

    def discard_spills(self, written: range) -> None:
        """Delete those that no later block reads, so that the store takes their room on the disk and in its cache."""
        is_done = self._is_spilled & (self._ends[:, 1] < self._reach(range(written.stop - _LEAD_IN, written.stop))[0])
        self._is_spilled &= ~is_done
        for at in np.flatnonzero(is_done):
            cast(Spill, self._records[at].spill).discard()

    def _reach(self, steps: range) -> np.ndarray:
        """The ticks between which a row may belong to these steps."""
        return np.asarray(self._axes.clock.times(np.array([steps.start - 2, steps.stop + 1])).as_unit("us").asi8)

    def _rows(self, steps: range) -> tuple[list[Records], list[np.ndarray], int]:
        """The records of these steps, each row's step among them, and the number that were moved onto the clock."""
        clock, (first, stop) = self._axes.clock, self._reach(steps)
        near = np.flatnonzero((self._ends[:, 0] < stop) & (self._ends[:, 1] >= first))
        if not (records := _between([self._records[at] for at in near], first, stop)):
            return [], [], 0
        codes, ticks = pd.factorize(np.concatenate([part.ticks for part in records]))
        times = pd.DatetimeIndex(ticks.view("datetime64[us]"))
        times = times.tz_localize("UTC") if clock.zone else times
        stamps = self._resampling.stamps if self._resampling else None
        found, offsets = steps_on(clock, codes, times, series_of(records, self._axes), self._native, stamps)
        is_inside = (steps.start <= found) & (found < steps.stop)
        kept, own_steps = [], []
        for part, own, inside in zip(records, by_part(found, records), by_part(is_inside, records), strict=True):
            if len(at := np.flatnonzero(inside)):
                kept.append(part.rows(slice(at[0], at[-1] + 1) if at[-1] - at[0] < len(at) else at))
                own_steps.append(own[inside] - steps.start)
        return kept, own_steps, 0 if offsets is None else int(np.count_nonzero(offsets[is_inside] > 1e-6))
