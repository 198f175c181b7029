"""The Panel: readings on a regular clock."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntFlag
from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from stforecast.data.clock import Clock
from stforecast.data.grid import Grid, Level
from stforecast.data.moments import Moments
from stforecast.data.names import require_names
from stforecast.data.variables import Variable
from stforecast.errors import InputError

_READINGS_AT_ONCE = 1 << 20


def time_blocks(shape: Sequence[int], multiple: int = 1, cells: int = 0) -> Iterator[slice]:
    """Slices of the first axis, short enough that no copy of a block is large. Their length is a `multiple`."""
    length = max((cells or _READINGS_AT_ONCE) // max(prod(shape[1:]), 1) // multiple, 1) * multiple
    return (slice(start, start + length) for start in range(0, max(shape[0], 1), length))


class Flag(IntFlag):
    """The quality of a reading."""

    NONE = 0
    FROZEN = 1  # in a frozen run. No target is, since that takes hindsight
    KNOWN_FROZEN = 2  # so far into such a run that it was known at the time. No input is
    DOUBTFUL = 4  # kept, though it may be a gap mark


@dataclass(frozen=True)
class Coordinates:
    points: np.ndarray  # [node, 2]; NaN where a node's place is unknown
    geographic: bool  # latitude and longitude in degrees, or else x and y


@dataclass(frozen=True)
class Panel:
    """Readings in their original units. NaN is the only mark of a missing value.

    Outside `data`, the readings are reached through `read` and `blocks`, and never through `values`.
    """

    values: np.ndarray  # [time, node, variable], float32
    clock: Clock
    nodes: tuple[str, ...]
    variables: tuple[str, ...]
    descriptions: Mapping[str, Variable] = field(default_factory=dict)
    coordinates: Coordinates | None = None
    source: str = "the data"  # names the files in messages
    facts: pd.DataFrame | None = None  # a row for each node, of what does not change, such as its height
    grid: Grid | None = None
    levels: Mapping[str, Level] = field(default_factory=dict)  # of the variables that are one level of a field
    future: tuple[str, ...] = ()  # the variables that are known ahead, and so are no readings
    flags: np.ndarray | None = None  # a Flag for each reading, once `FrozenRule.flagged` has judged them
    doubts: np.ndarray | None = None  # the flags that reading gave, from which those start
    # [time, node] in float64, for totals and the like. Once aligned with a model, `values` holds their changes.
    exact: Mapping[str, np.ndarray] = field(default_factory=dict)
    notices: tuple[str, ...] = ()  # what the user should know of how the files were read

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @cached_property
    def node_numbers(self) -> dict[str, int]:
        return {node: position for position, node in enumerate(self.nodes)}

    @property
    def units(self) -> dict[str, str]:
        return {name: variable.unit for name, variable in self.descriptions.items() if variable.unit}

    def of_kind(self, kind: str) -> tuple[str, ...]:
        return tuple(name for name, variable in self.descriptions.items() if variable.kind == kind)

    def encoded(self) -> "Panel":
        """The panel as a network is given it: see `Variable.encode`."""
        values = self.values.copy() if self.exact else self.values
        for name, exact in self.exact.items():
            values[:, :, self.variables.index(name)] = self.descriptions[name].encode(exact, self.nodes)
        return replace(self, values=values)

    def series(self, name: str) -> np.ndarray:
        """One variable's readings [time, node] as the files gave them, even in an encoded panel."""
        return self.exact.get(name, self.values[:, :, self.variables.index(name)])

    def read(self, steps: np.ndarray | slice = slice(None), without: Flag = Flag.NONE) -> np.ndarray:
        """The readings [..., node, variable] at these steps, with NaN for those that are flagged so."""
        if not without or self.flags is None:
            return self.values[steps]
        return np.where(self.flags[steps] & np.uint8(without), np.nan, self.values[steps])

    def blocks(self, without: Flag = Flag.NONE) -> Iterator[np.ndarray]:
        """All readings, a block of time after another."""
        return (self.read(steps, without) for steps in time_blocks(self.shape))

    def spread_steps(self) -> np.ndarray:
        """All steps or, of a large store, evenly spread ones."""
        return np.arange(len(self))

    def loaded(self) -> "Panel":
        """The panel with all its readings in memory, which those of a StoredPanel are not."""
        return self

    def sample(self) -> "Panel":
        """All of a panel in memory. Of a large store, evenly spread stretches end to end, whose times say nothing."""
        return self

    def counts(self, without: Flag = Flag.NONE) -> np.ndarray:
        """The number of readings, [node, variable]."""
        return reduce(np.add, (len(block) - np.isnan(block).sum(axis=0) for block in self.blocks(without)))

    def moments(self, without: Flag = Flag.NONE) -> Moments:
        return reduce(Moments.merged, map(Moments.of, self.blocks(without)))

    def last_steps(self) -> np.ndarray:
        """The step of each series' last reading [node, variable], or -1."""
        last = np.full(self.shape[1:], -1)
        for block in time_blocks(self.shape):
            backwards = ~np.isnan(self.read(block)[::-1])
            last = np.where(backwards.any(axis=0), block.start + len(backwards) - 1 - backwards.argmax(axis=0), last)
        return last

    def local_times(self) -> pd.DatetimeIndex:
        return self.clock.local_times(np.arange(len(self)))

    def period(self, steps: range) -> "Panel":
        """The panel of these steps, which shares its readings with this one."""
        clock = replace(self.clock, start=self.clock.time(steps.start)) if steps.start else self.clock
        return replace(self._indexed(slice(steps.start, steps.stop), 0), clock=clock)

    def of_variables(self, names: Sequence[str]) -> "Panel":
        positions = [self.variables.index(name) for name in names]
        run = range(positions[0], positions[-1] + 1)
        chosen = slice(run.start, run.stop) if positions == list(run) else positions  # a slice needs no copy
        descriptions = {name: self.descriptions[name] for name in names if name in self.descriptions}
        exact = {name: self.exact[name] for name in names if name in self.exact}
        return replace(self._indexed(chosen, 2), variables=tuple(names), descriptions=descriptions, exact=exact)

    def of_nodes(self, positions: np.ndarray) -> "Panel":
        places, facts = self.coordinates, self.facts
        return replace(
            self._indexed(positions, 1),
            nodes=tuple(self.nodes[position] for position in positions),
            coordinates=places and replace(places, points=places.points[positions]),
            facts=None if facts is None else facts.iloc[positions].reset_index(drop=True),
        )

    def reindexed(self, nodes: tuple[str, ...], positions: np.ndarray) -> "Panel":
        """The readings of other `nodes`, which are at these `positions` here. One at -1 has none."""
        panel = self._indexed(positions, 1)
        for readings in (panel.values, *panel.exact.values()):
            readings[:, positions < 0] = np.nan
        if panel.doubts is not None:
            panel.doubts[:, positions < 0] = Flag.NONE
        return replace(panel, nodes=nodes, coordinates=None, facts=None)

    def without_readings(self, steps: range, nodes: np.ndarray) -> "Panel":
        """The panel with gaps for these nodes' readings at these steps."""
        values, exact = self.values.copy(), {name: own.copy() for name, own in self.exact.items()}
        for readings in (values, *exact.values()):
            readings[steps.start : max(steps.stop, 0), nodes] = np.nan
        return replace(self, values=values, exact=exact)

    def targets_named(self, names: Iterable[str]) -> tuple[str, ...]:
        """The variables that --target means. The name of a field, like `t`, stands for all of its levels."""
        targets: list[str] = []
        for name in names:
            levels = [own for own, level in self.levels.items() if level.field.casefold() == name.casefold()]
            targets += require_names(self.source, "--target", [name], self.variables, strict=not levels) or levels
        if known := [name for name in targets if name in self.future]:
            raise InputError(f"{known[0]!r} is both a target and in data.future. What is known needs no forecast.")
        return tuple(dict.fromkeys(targets))

    def has_readings(self, variables: Sequence[str] = (), without: Flag = Flag.NONE) -> np.ndarray:
        """Whether each step has a reading of these variables: by default, of any that is not known ahead."""
        names = variables or [name for name in self.variables if name not in self.future]
        chosen = np.isin(self.variables, names)
        return np.concatenate([(chosen & ~np.isnan(block)).any(axis=(1, 2)) for block in self.blocks(without)])

    def fingerprint(self) -> str:
        """A digest of the content, the same however the files spelled or ordered it."""
        labels = [self.clock.label(0), self.clock.step.value, self.nodes, self.variables]
        digest = hashlib.sha256(json.dumps(labels).encode())
        for block in self.blocks():
            digest.update(np.ascontiguousarray(block).data)
        return digest.hexdigest()[:16]

    def _indexed(self, index: Any, axis: int) -> "Panel":
        def part(array: np.ndarray) -> np.ndarray:
            return array[(*[slice(None)] * axis, index)] if isinstance(index, slice) else array.take(index, axis)

        flags, doubts = (None if array is None else part(array) for array in (self.flags, self.doubts))
        exact = {name: part(array) if axis < 2 else array for name, array in self.exact.items()}
        return replace(self, values=part(self.values), flags=flags, doubts=doubts, exact=exact)
