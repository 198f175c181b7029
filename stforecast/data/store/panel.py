"""The StoredPanel: a Panel whose readings are in a local store."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import reduce
from math import prod
from typing import Any, TypeVar

import numpy as np

from stforecast.data.moments import Moments
from stforecast.data.panel import Flag, Panel
from stforecast.data.progress import in_threads
from stforecast.data.store.shards import Shards, last_of
from stforecast.data.store.views import Spans, SparseFlags, View, spans_in

AnyPanel = TypeVar("AnyPanel", bound=Panel)

SAMPLED_CELLS = 24_000_000
_STRETCHES, _SHORTEST_STRETCH = 12, 48
_FEWEST_SPREAD = 240


def as_kind(kind: type[AnyPanel], panel: Panel, **arrays: Any) -> AnyPanel:
    """A panel of this kind with the same labels, and other arrays."""
    return kind(**{own.name: getattr(panel, own.name) for own in fields(panel)} | arrays)


def sample_size(width: int) -> tuple[int, int]:
    """The number of stretches in a sample, and the steps in each, where a step has so many cells."""
    stretches = int(np.clip(SAMPLED_CELLS // (width * _SHORTEST_STRETCH), 1, _STRETCHES))
    return stretches, max(SAMPLED_CELLS // (stretches * width), _SHORTEST_STRETCH)


@dataclass(frozen=True)
class StoredPanel(Panel):
    """Counts and moments come from the store's summaries, so only `blocks` passes over the readings."""

    values: View[Shards]  # type: ignore[assignment]
    flags: View[SparseFlags] | None = None  # type: ignore[assignment]
    doubts: View[SparseFlags] | None = None  # type: ignore[assignment]

    def loaded(self) -> Panel:
        return self._at(slice(None))

    def sample(self) -> Panel:
        stretches, length = sample_size(prod(self.shape[1:]))
        if stretches * length >= len(self):
            return self.loaded()
        starts = np.linspace(0, len(self) - length, stretches).astype(int)
        return self._at((starts[:, None] + np.arange(length)).ravel())

    def few_nodes(self) -> Panel:
        """A few of the nodes, at all steps and in memory."""
        kept, values = self.values.source.whole(self.values.steps)
        positions = np.flatnonzero(np.isin(self.values.nodes, kept))
        values = values[:, np.searchsorted(kept, self.values.nodes[positions])][..., self.values.variables]
        if self.values.gaps or np.isnan(values).all(axis=(0, 1)).any():  # those that were kept will not do
            counts = self.counts()
            positions = np.unique(np.argsort(-counts, axis=0, kind="stable")[: len(kept)])
            values = np.concatenate(list(self.of_nodes(positions).blocks()))
        few = self._indexed(positions, 1)
        labels = self.of_nodes(positions)
        flags = SparseFlags(few._spans(), few.shape).rows(np.arange(len(few)))
        return as_kind(Panel, labels, values=values, flags=flags, doubts=None)

    def series(self, name: str) -> Any:
        return self.values.part(self.variables.index(name), 2)

    def read(self, steps: np.ndarray | slice = slice(None), without: Flag = Flag.NONE) -> np.ndarray:
        values = self.values[steps]
        if without and self.flags is not None and len(self.flags.source.spans.flag):
            np.copyto(values, np.nan, where=self.flags[steps] & np.uint8(without) > 0)
        return values

    def blocks(self, without: Flag = Flag.NONE) -> Iterator[np.ndarray]:
        blocks = [slice(steps.start, steps.stop) for steps, _ in self.shards()]
        return in_threads(f"Reading {self.source}", lambda steps: self.read(steps, without), blocks)

    def spread_steps(self) -> np.ndarray:
        count = min(max(SAMPLED_CELLS // prod(self.shape[1:]), _FEWEST_SPREAD), len(self))
        return np.arange(count) * len(self) // count

    def shards(self) -> list[tuple[range, int | None]]:
        """The panel's steps in each of the store's shards, with the shard's number if they are all of its steps."""
        own, found = self.values.steps, []
        for number, block in enumerate(self.values.source.layout.blocks()):
            if shared := range(max(block.start, own.start), min(block.stop, own.stop)):
                is_whole = shared == block and not self.values.gaps
                found.append((range(shared.start - own.start, shared.stop - own.start), number if is_whole else None))
        return found

    def counts(self, without: Flag = Flag.NONE) -> np.ndarray:
        counts = np.zeros(self.shape[1:], int)
        for steps, number in self.shards():
            if number is None:
                counts += len(steps) - np.isnan(self.values[steps.start : steps.stop]).sum(axis=0)
            else:
                counts += self.values.picked(self.values.source.moments(number).counts)
        spans = self._spans(without)
        np.subtract.at(counts, (spans.node, spans.variable), spans.stop - spans.first)
        return counts

    def moments(self, without: Flag = Flag.NONE) -> Moments:
        shards, spans = self.shards(), self._spans(without)
        total = reduce(Moments.merged, (self._moments(*shard) for shard in shards), Moments.of(self.values[:0]))
        if not len(spans.flag):
            return total
        cells = spans.node, spans.variable
        left, is_hit = total.without(cells, spans.level, spans.stop - spans.first), np.zeros(self.shape[1:], bool)
        is_hit[_at_extremes(spans, total)[2:4]] = True
        if not len((suspects := spans.where(is_hit[cells])).flag):
            return left

        def ends(shard: tuple[range, int | None]) -> np.ndarray:
            """Sums can be taken apart again, but a shard has to be read if its extreme is flagged, and matters."""
            own, steps = self._moments(*shard), shard[0]
            if not len(_at_extremes(suspects.within(steps), own).flag):
                return np.stack([own.lowest, -own.highest])
            values = self.read(slice(steps.start, steps.stop), without)
            return np.stack([np.fmin.reduce(values), -np.fmax.reduce(values)])

        lowest, highest = reduce(np.fmin, in_threads("Finding each node's range", ends, shards))
        return left._replace(lowest=lowest, highest=-highest)

    def has_readings(self, variables: Sequence[str] = (), without: Flag = Flag.NONE) -> np.ndarray:
        view, store = self.values, self.values.source
        others = np.setdiff1d(np.arange(store.shape[1]), view.nodes)
        numbers = range(len(store.layout.blocks()) * bool(len(others)))
        # The store's counts are of all its readings.
        if view.gaps or any(store.moments(number).counts[others].any() for number in numbers):
            return super().has_readings(variables, without)
        spans, changes = self._spans(without), np.zeros((len(self) + 1, self.shape[2]), int)
        np.add.at(changes, (spans.first, spans.variable), 1)
        np.subtract.at(changes, (spans.stop, spans.variable), 1)
        counts = store.counts(view.steps)[:, view.variables] - changes.cumsum(axis=0)[:-1]
        names = variables or [name for name in self.variables if name not in self.future]
        return np.asarray(counts[:, np.isin(self.variables, names)].any(axis=1))

    def last_steps(self) -> np.ndarray:
        last = np.full(self.shape[1:], -1)
        for steps, number in reversed(self.shards()):
            if ((is_open := last < 0) & (self._moments(steps, number).counts > 0)).any():
                backwards = ~np.isnan(self.values[steps.start : steps.stop][::-1, is_open])
                last[is_open] = np.where(backwards.any(axis=0), steps.stop - 1 - backwards.argmax(axis=0), -1)
        return last

    def latest(self, step: int) -> np.ndarray:
        """The last readings [node, variable] up to this step, however old."""
        view = self.values
        start, earlier = view.source.latest_before(own := view.steps[step])
        rows = view.source.rows(np.arange(start, own + 1))
        latest = np.where(np.isnan(latest := last_of(rows)), earlier, latest)
        for period, nodes in view.gaps:
            if period.start <= own:  # only what was read since is sure not to be left out
                latest[nodes] = last_of(np.concatenate([latest[None] * np.nan, rows[max(period.stop - start, 0) :]]))[
                    nodes
                ]
        return view.picked(latest)

    def without_readings(self, steps: range, nodes: np.ndarray) -> "StoredPanel":
        view = self.values
        gap = view.steps[steps.start : max(steps.stop, 0)], (own := view.nodes[nodes])[own >= 0]
        return replace(self, values=replace(view, gaps=(*view.gaps, gap)))

    def reindexed(self, nodes: tuple[str, ...], positions: np.ndarray) -> "StoredPanel":
        views = {name: view.reindexed(positions) for name, view in self._views().items()}
        return replace(self, **views, nodes=nodes, coordinates=None, facts=None)

    def fingerprint(self) -> str:
        view = self.values
        labels = [self.clock.label(0), self.clock.step.value, self.nodes, self.variables, view.source.digest]
        places = [view.steps.start, view.steps.stop, view.nodes.tolist(), view.variables.tolist()]
        places += [[period.start, period.stop, nodes.tolist()] for period, nodes in view.gaps]
        return hashlib.sha256(json.dumps([labels, places]).encode()).hexdigest()[:16]

    def _views(self) -> dict[str, Any]:
        return {own.name: view for own in fields(self) if isinstance(view := getattr(self, own.name), View)}

    def _at(self, steps: np.ndarray | slice) -> Panel:
        return as_kind(Panel, self, **{name: view[steps] for name, view in self._views().items()})

    def _indexed(self, index: Any, axis: int) -> "StoredPanel":
        return replace(self, **{name: view.part(index, axis) for name, view in self._views().items()})

    def _spans(self, flag: Flag = ~Flag.NONE) -> Spans:
        if self.flags is None or not flag:
            return Spans.joined()
        return (spans := spans_in(self.flags)).where(spans.flag & np.uint8(flag) > 0)

    def _moments(self, steps: range, shard: int | None) -> Moments:
        if shard is None:
            values = self.values[steps.start : steps.stop]
            return Moments.quickly(values, np.isnan(values))
        absent = (0, 0, 0, np.nan, np.nan)
        return Moments(*map(self.values.picked, self.values.source.moments(shard), absent))


def _at_extremes(spans: Spans, moments: Moments) -> Spans:
    cells = spans.node, spans.variable
    return spans.where((spans.level == moments.lowest[cells]) | (spans.level == moments.highest[cells]))
