"""Records: one file's readings, parsed but not yet on a clock."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from stforecast.data.grid import Grid, Level
from stforecast.data.panel import Coordinates
from stforecast.errors import InputError

_FINE = 2**-17  # of a reading. float32 gets a smaller change wrong by up to 1 %
_SMALL = 1 << 22  # readings that cost little in float64

LEFT_EMPTY = "left out {} as empty"  # a note


def has_fine_changes(series: np.ndarray) -> bool:
    """Whether one node's readings are too large, beside their changes, for float32."""
    series = series[~np.isnan(series)]
    if not len(changes := (changes := np.abs(np.diff(series)))[changes > 0]) or (series == series.astype("f4")).all():
        return False
    return bool(
        np.median(changes) < _FINE * np.median(np.abs(series)) and np.ptp(series) < np.median(np.abs(series)) / 100
    )


def precision_for(readings: int, first_steps: Callable[[], np.ndarray]) -> type[np.floating]:
    """The type for so many wide `readings`: float64 if they are few, or their `first_steps` [time, ...] need it."""
    if readings <= _SMALL:
        return np.float64
    columns = (steps := first_steps()).reshape(len(steps), -1).T
    return np.float64 if any(map(has_fine_changes, columns[:: len(columns) // 64 + 1].astype(float))) else np.float32


class Labels(NamedTuple):
    """Names that run along an axis of the values or, with `of_row`, one for each row."""

    names: tuple[str, ...]
    of_row: np.ndarray | None = None

    @classmethod
    def by_row(cls, ids: pd.Categorical) -> Self:
        return cls(tuple(ids.categories.tolist()), ids.codes)

    def positions(self, among: Mapping[str, int]) -> np.ndarray:
        """[row, 1] or [1, name]; -1 for a name that is not `among` those."""
        found = np.array([among.get(name, -1) for name in self.names] if self.names else range(len(among)), np.int64)
        return found[None] if self.of_row is None else found[self.of_row, None]


def numbered(names: Iterable[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


UNNAMED = Labels(("",))  # only the file's name can tell
EVERYWHERE = Labels(())  # such as a holiday, which holds for all nodes


class FieldReader(Protocol):
    """Gives rows of a field, with its levels first. `data/cf/fields.py` has the one that there is."""

    @property
    def chunk(self) -> int: ...

    def __call__(self, rows: np.ndarray) -> np.ndarray: ...

    def spill(self, rows: np.ndarray, folder: Path) -> None: ...


@dataclass(frozen=True, eq=False)
class Unread:
    """Values [row, node, 1] that are still in their file."""

    read: FieldReader
    level: tuple[int, ...]
    rows: np.ndarray
    nodes: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.rows), self.nodes, 1

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.of(self.read(self.rows[rows]))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def of(self, field: np.ndarray) -> np.ndarray:
        return field[self.level].reshape(-1, self.nodes, 1)


class Spilled(Protocol):
    size: int
    times: int  # distinct ones

    def between(self, outline: "Records", first: int, stop: int) -> "Records": ...


@dataclass(frozen=True)
class Records:
    """One file's readings with their labels, not yet on a clock."""

    source: str
    label: str  # the file's or the sheet's own name
    layout: str  # what was understood, in words
    times: pd.DatetimeIndex  # [row]
    values: Any  # [row, node or 1, variable or 1], float32 or, where that may lose changes, float64; or Unread
    nodes: Labels
    variables: Labels
    units: Mapping[str, str] = field(default_factory=dict)
    coordinates: Coordinates | None = None  # of `nodes.names`, like the rows of `facts`
    facts: pd.DataFrame | None = None
    grid: Grid | None = None
    levels: Mapping[str, Level] = field(default_factory=dict)
    issued: np.ndarray | None = None  # [row]: when a weather model's run began, in microseconds since 1970
    is_summed: bool = False  # the metadata calls the readings sums over time
    was_accumulated: bool | None = None  # whether those ran on through a run, where that showed
    calendar: str = "standard"
    dayfirst: bool | None = None
    time_columns: Sequence[str] = ()
    is_counted: bool = False  # the file has no times, so they come from data.start and data.step
    notes: Mapping[str, list[str]] = field(default_factory=dict)  # a sentence with {} and the names that go in it
    blame: Callable[[int, str], InputError] | None = None  # points at a row's time
    spill: Spilled | None = None  # has all the rows, where these are only a few of them

    @property
    def size(self) -> int:
        return int((self.spill or self.values).size)

    @property
    def cells(self) -> int:
        """The readings and, in a long table, the time and the node of each row."""
        return self.size + 2 * self.size // prod(self.values.shape[1:]) * (self.nodes.of_row is not None)

    @property
    def ticks(self) -> np.ndarray:
        """The times in microseconds since 1970."""
        return np.asarray(self.times.as_unit("us").asi8)

    def rows(self, chosen: np.ndarray | slice) -> "Records":
        """The records of the rows at these positions. Nothing is read for that, and a slice is not copied."""
        values, blame, count = self.values, self.blame, len(self.times)
        nodes, variables = (
            own if own.of_row is None else Labels(own.names, own.of_row[chosen]) for own in (self.nodes, self.variables)
        )
        return replace(
            self,
            times=self.times[chosen],
            values=replace(values, rows=values.rows[chosen]) if isinstance(values, Unread) else values[chosen],
            nodes=nodes,
            variables=variables,
            issued=None if self.issued is None else self.issued[chosen],
            blame=blame and (lambda row, problem: blame(int(np.arange(count)[chosen][row]), problem)),
        )

    def between(self, first: int, stop: int) -> "Records":
        """A copy of the rows from one tick to before another."""
        if self.spill:
            return self.spill.between(self, first, stop)
        return self.rows(np.flatnonzero((first <= (ticks := self.ticks)) & (ticks < stop)))

    def fault(self, row: int, problem: str) -> InputError:
        return self.blame(row, problem) if self.blame else InputError(f"{self.source}, time {row + 1}: {problem}")


EARLIEST, LATEST = -(2**63) + 1, 2**63 - 1  # ticks


def in_memory(records: Iterable[Records]) -> list[Records]:
    """The records with all their values. The levels of a field are read together."""
    found, fields = [], dict[tuple[object, bytes], np.ndarray]()
    for part in records:
        if part.spill:
            part = part.between(EARLIEST, LATEST)
        elif isinstance(unread := part.values, Unread):
            if (key := (unread.read, unread.rows.tobytes())) not in fields:
                fields[key] = unread.read(unread.rows)
            part = replace(part, values=unread.of(fields[key]))
        found.append(part)
    return found
