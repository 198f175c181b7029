"""Records: one file's readings, parsed but not yet on a clock."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from stforecast.data.grid import Grid, Level
from stforecast.data.panel import Coordinates
from stforecast.errors import InputError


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


@dataclass(frozen=True)
class Records:
    source: str
    label: str  # the file's or the sheet's own name
    layout: str  # what was understood, in words
    times: pd.DatetimeIndex  # [row]
    values: np.ndarray  # [row, node or 1, variable or 1], float32
    nodes: Labels
    variables: Labels
    units: Mapping[str, str] = field(default_factory=dict)
    coordinates: Coordinates | None = None  # of `nodes.names`, like the rows of `facts`
    facts: pd.DataFrame | None = None
    grid: Grid | None = None
    levels: Mapping[str, Level] = field(default_factory=dict)
    calendar: str = "standard"
    dayfirst: bool | None = None
    time_columns: Sequence[str] = ()
    is_counted: bool = False  # the file has no times, so they come from data.start and data.step
    notes: Mapping[str, list[str]] = field(default_factory=dict)  # a sentence with {} and the names that go in it
    blame: Callable[[int, str], InputError] | None = None  # points at a row's time

    def readings(self, variable: str) -> np.ndarray:
        return self.values[self._cells(variable)]

    def occurrences(self, variable: str, markers: np.ndarray) -> np.ndarray:
        readings = self.readings(variable)
        return readings[np.isin(readings, markers)]

    def blank(self, variable: str, markers: np.ndarray) -> np.ndarray:
        """Turn a variable's markers into gaps, in place, and return them."""
        if not len(markers):
            return markers
        readings = self.readings(variable)
        is_marker = np.isin(readings, markers)
        found = readings[is_marker]
        readings[is_marker] = np.nan
        if self.variables.of_row is not None:  # rows that are picked out are a copy
            self.values[self._cells(variable)] = readings
        return found

    def _cells(self, variable: str) -> tuple[np.ndarray | slice, slice, int]:
        position, of_row = self.variables.names.index(variable), self.variables.of_row
        return (slice(None), slice(None), position) if of_row is None else (of_row == position, slice(None), 0)

    def fault(self, row: int, problem: str) -> InputError:
        return self.blame(row, problem) if self.blame else InputError(f"{self.source}, time {row + 1}: {problem}")
