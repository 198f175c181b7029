"""A record's gaps: where they are, how long, and how to hide readings in the same patterns."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.sparse import csgraph, csr_array

from stforecast.data.clock import DAY

_GENERIC_SHARE = 0.25  # of the hidden readings lie in gaps of any length, so that rare lengths are learnt too
_LONGEST_SHARE = 0.25  # of the record
_LONGEST_WITHOUT_GAPS = 24
_PERIODS = 8  # no outage has gaps that start in two of them
_MOST_NEIGHBOURS = 32
_FEWEST_IDLE_TURNS = 3
_CHANCE_OF_IDLING = 0.01


def nearest_readings(missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps of the last reading and of the next, for [..., time]. Where there is none they lie just outside."""
    steps = np.arange(length := missing.shape[-1], dtype=np.int32)
    last = np.maximum.accumulate(np.where(missing, -1, steps), axis=-1)
    return last, np.minimum.accumulate(np.where(missing, length, steps)[..., ::-1], axis=-1)[..., ::-1]


def gap_lengths(missing: np.ndarray) -> np.ndarray:
    """The length of the gap that each step of [..., time] lies in. At an end it counts twice, as it has one side."""
    last, following = nearest_readings(missing)
    return (following - last - 1) * (1 + ((last < 0) | (following == missing.shape[-1]))) * missing


def interpolated(values: np.ndarray) -> np.ndarray:
    """[..., time] with straight lines across the gaps, and level ones to the ends. An empty series stays so."""
    result = values.copy()
    for series in result.reshape(-1, values.shape[-1]):
        if 0 < len(gaps := np.flatnonzero(missing := np.isnan(series))) < len(series):
            series[gaps] = np.interp(gaps, np.flatnonzero(~missing), series[~missing])
    return result


def idle_steps(has_readings: np.ndarray, times: pd.DatetimeIndex, step: pd.Timedelta) -> np.ndarray:
    """The steps whose time of day, or of the week, never has a reading, and too often for that to be chance."""
    wall, idle = times.tz_localize(None), np.zeros(len(times), bool)
    of_day = np.asarray((wall - wall.normalize()) // step)
    for slots in (of_day, of_day * 7 + np.asarray(wall.day_of_week)) if step <= DAY else ():
        turns, is_empty = np.bincount(slots)[slots], np.bincount(slots, has_readings)[slots] == 0
        chance = (1 - has_readings[~is_empty].mean()) ** turns * len(np.unique(slots))
        idle |= is_empty & (turns >= _FEWEST_IDLE_TURNS) & (chance < _CHANCE_OF_IDLING)
    return idle


class Gaps(NamedTuple):
    """The gaps of the targets, by their outage."""

    outages: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    nodes: np.ndarray  # -1 for the whole network
    variables: np.ndarray  # [gap, variable]: which are missing in it
    shape: tuple[int, ...]  # variable, node, time
    targets: int

    @classmethod
    def of(cls, missing: np.ndarray, targets: int, idle: np.ndarray, links: csr_array) -> Self:
        """The gaps of `missing` [variable, node, time], whose first variables are the targets."""
        is_dark = missing[:targets].all(axis=(0, 1))
        series = missing[:targets] & ~missing[:targets].all(axis=2, keepdims=True) & ~idle
        series = np.concatenate([series, np.broadcast_to(is_dark & ~idle, series[:, :1].shape)], axis=1)
        edges = np.diff(series.astype(np.int8), prepend=np.int8(0), append=np.int8(0))
        (_, nodes, starts), stops = np.nonzero(edges > 0), np.nonzero(edges < 0)[2]
        nodes, dark_before = np.where(nodes == missing.shape[1], -1, nodes), np.append(0, np.cumsum(is_dark))
        is_own = (nodes < 0) | (dark_before[stops] - dark_before[starts] < stops - starts)
        starts, lengths, nodes = np.unique(np.stack([starts, stops - starts, nodes])[:, is_own], axis=1)
        outages = _outages(starts, lengths, nodes, links, missing.shape[2])
        outages, starts, lengths, nodes = (
            part[outages.argsort(kind="stable")] for part in (outages, starts, lengths, nodes)
        )
        return cls(outages, starts, lengths, nodes, missing[:, nodes, starts + lengths // 2].T, missing.shape, targets)

    def drawn(self, share: float, rng: np.random.Generator, generic: float = _GENERIC_SHARE) -> np.ndarray:
        """A mask [variable, node, time] over about this share of the targets: mostly real outages, at other times."""
        count, nodes, steps = self.shape
        wanted, longest = share * nodes * steps, max(int(_LONGEST_SHARE * steps), 1)
        parts = [self._generic(wanted * (generic if len(self.starts) else 1), longest, rng)]
        if len(self.starts):
            parts.append(self._copied(wanted * (1 - generic), longest, rng))
        starts, lengths, where, variables = map(np.concatenate, zip(*parts, strict=True))
        gap, variable = np.nonzero(variables)
        edges = np.zeros((count, nodes + 1, steps + 1), np.int32)
        np.add.at(edges, (variable, where[gap], starts[gap].clip(0, steps)), 1)
        np.add.at(edges, (variable, where[gap], (starts + lengths)[gap].clip(0, steps)), -1)
        mask = edges.cumsum(axis=2, out=edges)[..., :-1] > 0
        return mask[:, :-1] | mask[:, -1:]

    def _copied(self, wanted: float, longest: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Whole outages, moved in time. Half of the lone gaps go to another node, and stay at an end if they were."""
        (_, nodes, steps), lengths = self.shape, self.lengths.clip(max=longest)
        _, firsts, counts = np.unique(self.outages, return_index=True, return_counts=True)
        cells = lengths * np.where(self.nodes < 0, nodes, 1) * self.variables[:, : self.targets].mean(axis=1)
        # A systematic sample by size, since a few large outages may hold most of what is missing.
        by_size = np.lexsort((rng.random(len(firsts)), np.add.reduceat(cells, firsts)))
        spacing = min(cells.sum() / wanted, len(firsts))
        chosen = by_size[np.arange(rng.random() * spacing, len(firsts), spacing).astype(int).clip(max=len(firsts) - 1)]
        copy = np.arange(len(chosen)).repeat(counts[chosen])
        gaps = np.arange(len(copy)) + (firsts[chosen] - np.cumsum(counts[chosen]) + counts[chosen])[copy]

        begin, end = np.minimum.reduceat(self.starts, firsts), np.maximum.reduceat(self.starts + lengths, firsts)
        shifts = rng.integers(-begin[chosen], steps - end[chosen] + 1)[copy]
        real, lengths, where = self.starts[gaps], lengths[gaps], self.nodes[gaps]
        moves = (counts[chosen] == 1)[copy] & (where >= 0) & (rng.random(len(gaps)) < 0.5) & (nodes > 1)
        starts = np.where(moves & (real + self.lengths[gaps] == steps), steps - lengths, real + shifts)
        starts[moves & (real == 0)] = 0
        return starts, lengths, np.where(moves, rng.integers(nodes, size=len(gaps)), where), self.variables[gaps]

    def _generic(self, wanted: float, longest: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Gaps at single nodes, with lengths that are even on a log scale."""
        variables, nodes, steps = self.shape
        longest = min(longest, max(self.lengths.max(initial=0), _LONGEST_WITHOUT_GAPS))
        count = int(np.ceil(wanted * np.log(longest + 1) / longest))
        lengths = np.exp(rng.uniform(0, np.log(longest + 1), count)).astype(int)
        masks = rng.choice(self.variables, count) if len(self.starts) else np.ones((count, variables), bool)
        masks[np.arange(count), rng.integers(self.targets, size=count)] = True
        return rng.integers(steps - lengths + 1), lengths, rng.integers(nodes, size=count), masks


def _outages(starts: np.ndarray, lengths: np.ndarray, nodes: np.ndarray, links: csr_array, steps: int) -> np.ndarray:
    """A number for each gap's outage. Gaps at neighbouring nodes that mostly overlap are one, as under a cloud."""
    order = np.lexsort((starts, nodes))
    keys, stops, pairs = (nodes * steps + starts)[order], starts + lengths, [np.empty((2, 0), int)]
    degrees, own = np.append(np.diff(links.indptr), 0)[nodes], np.arange(len(starts))
    for rank in range(min(degrees.max(initial=0), _MOST_NEIGHBOURS)):
        own = own[degrees[own] > rank]
        beside = links.indices[links.indptr[nodes[own]] + rank].astype(np.int64)
        other = order[np.searchsorted(keys, beside * steps + starts[own] + lengths[own] // 2, side="right") - 1]
        shared = np.minimum(stops[own], stops[other]) - np.maximum(starts[own], starts[other])
        is_one = (nodes[other] == beside) & (2 * shared >= lengths[own] + lengths[other] - shared)
        pairs.append(np.stack([own[is_one], other[is_one]]))
    ends = np.hstack(pairs)
    joined = csr_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(starts),) * 2)
    # In a very gappy record nearly all would be one.
    return csgraph.connected_components(joined, directed=False)[1] * _PERIODS + starts * _PERIODS // steps
