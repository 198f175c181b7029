"""The frozen runs of a stored panel, found in one pass that looks closely only where readings stand still."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from stforecast.data.panel import Flag
from stforecast.data.progress import in_threads
from stforecast.data.store.panel import StoredPanel
from stforecast.data.store.views import Spans, SparseFlags, View, spans_in

_LONGEST_STRIP = 32  # steps


def with_frozen_flags(panel: StoredPanel, limit: np.ndarray, rests: np.ndarray, starts: Sequence[int]) -> StoredPanel:
    """The panel with the flags that `FrozenRule.flagged` describes. `starts` are those of its splits."""
    found = [] if panel.doubts is None else [spans_in(panel.doubts)]
    if (limit <= len(panel)).any():
        unfinished, blocks = Spans.joined(), [steps for steps, _ in panel.shards()]
        for steps, spans in zip(
            blocks, in_threads("Looking for frozen sensors", partial(_still, panel, limit), blocks), strict=True
        ):
            spans = Spans.joined(unfinished, spans)
            spans = spans.where(np.lexsort((spans.node, spans.variable)))
            is_new = (np.diff(spans.node, prepend=-1) != 0) | (np.diff(spans.variable, prepend=-1) != 0)
            runs = np.cumsum(is_new | (np.diff(spans.level, prepend=np.nan) != 0)) - 1
            # Each series' last run may go on in the next block.
            goes_on = np.isin(runs, runs[np.roll(is_new, -1)]) & (steps.stop < len(panel))
            unfinished, cells = spans.where(goes_on), (spans.node, spans.variable)
            is_long = np.bincount(runs, spans.stop - spans.first)[runs] >= limit[cells]
            is_rest = (spans.level == 0) | (spans.level[:, None] == rests[cells]).any(axis=1)
            chosen = is_long & ~is_rest & ~goes_on
            found += _flagged(spans.where(chosen), runs[chosen], limit, np.array([0, *starts]))
    return replace(panel, flags=View.of(SparseFlags(Spans.joined(*found), panel.shape)))


def _still(panel: StoredPanel, limit: np.ndarray, steps: range) -> Spans:
    """The spans of equal readings in these steps that could be part of a frozen run, by series and then by time.

    Time is cut into strips of half the shortest limit. A frozen run covers a whole strip, in which nothing changes,
    and ends in the strips beside those. What is left out lies between strips that do change, so it joins no long run.
    """
    found, margin = [], 2 * _LONGEST_STRIP
    start = max(steps.start - margin, 0)
    block = panel.read(slice(start, steps.stop + margin))
    for variable in np.flatnonzero((limit <= len(panel)).any(axis=0)):
        width = int(np.clip(limit[:, variable].min() // 2, 1, _LONGEST_STRIP))
        values = block[-start % width :, :, variable]
        whole = len(values) - len(values) % width
        strips = values[:whole].reshape(-1, width, values.shape[1])
        lowest, highest = np.fmin.reduce(strips, axis=1), np.fmax.reduce(strips, axis=1)
        is_still = np.pad(~(lowest < highest) & (lowest != 0), ((1, 2), (0, 0)))  # the last strip may be short
        is_near = (is_still[:-2] | is_still[1:-1] | is_still[2:]) & (limit[:, variable] <= len(panel))
        is_near[:-1] &= ~np.isnan(lowest)
        nodes, near = np.nonzero(is_near.T)
        rows = near[:, None] * width + np.arange(width)
        readings, at = values[rows.clip(max=len(values) - 1), nodes[:, None]], rows + start + -start % width
        is_read = ~np.isnan(readings) & (steps.start <= at) & (at < steps.stop)
        readings, at, nodes = readings[is_read], at[is_read], nodes.repeat(is_read.sum(axis=1))
        is_first = (np.diff(at, prepend=-2) != 1) | (np.diff(nodes, prepend=-1) != 0)
        firsts = np.flatnonzero(is_first | (np.diff(readings, prepend=np.nan) != 0))
        lengths, zeros = np.diff(firsts, append=len(at)), np.zeros(len(firsts), int)
        found.append(Spans(at[firsts], at[firsts] + lengths, nodes[firsts], zeros + variable, zeros, readings[firsts]))
    return Spans.joined(*found)


def _flagged(spans: Spans, runs: np.ndarray, limit: np.ndarray, starts: np.ndarray) -> list[Spans]:
    """The parts of frozen `runs` from before they were known to be, back to their split's start, and from then on."""
    lengths, (_, firsts, runs) = spans.stop - spans.first, np.unique(runs, return_index=True, return_inverse=True)
    before = lengths.cumsum() - lengths
    offsets = limit[spans.node, spans.variable] - 1 - (before - before[firsts][runs])  # of the reading that shows it
    known = (spans.first + offsets)[(offsets >= 0) & (offsets < lengths)][runs]
    hindsight = np.sort(starts)[np.searchsorted(np.sort(starts), known, "right") - 1]
    early = spans._replace(first=np.maximum(spans.first, hindsight), stop=np.minimum(spans.stop, known))
    late = spans._replace(first=np.maximum(spans.first, known))
    return [
        part._replace(flag=np.full(len(known), flag)).where(part.first < part.stop)
        for part, flag in ((early, Flag.FROZEN), (late, Flag.FROZEN | Flag.KNOWN_FROZEN))
    ]
