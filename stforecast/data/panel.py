"""The Panel: readings on a regular clock."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from stforecast.data.clock import Clock
from stforecast.data.grid import Grid, Level
from stforecast.data.names import require_names
from stforecast.errors import InputError


@dataclass(frozen=True)
class Coordinates:
    points: np.ndarray  # [node, 2]; NaN where a node's place is unknown
    geographic: bool  # latitude and longitude in degrees, or else x and y


@dataclass(frozen=True)
class Panel:
    """Readings in their original units. NaN is the only mark of a missing value."""

    values: np.ndarray  # [time, node, variable], float32
    clock: Clock
    nodes: tuple[str, ...]
    variables: tuple[str, ...]
    units: Mapping[str, str] = field(default_factory=dict)
    coordinates: Coordinates | None = None
    source: str = "the data"  # names the files in messages
    facts: pd.DataFrame | None = None  # a row for each node, of what does not change, such as its height
    grid: Grid | None = None
    levels: Mapping[str, Level] = field(default_factory=dict)  # of the variables that are one level of a field
    future: tuple[str, ...] = ()  # the variables that are known ahead, and so are no readings
    notices: tuple[str, ...] = ()  # what the user should know of how the files were read

    def __len__(self) -> int:
        return len(self.values)

    def of_nodes(self, positions: np.ndarray) -> "Panel":
        places, facts = self.coordinates, self.facts
        return replace(
            self,
            values=self.values.take(positions, axis=1),
            nodes=tuple(self.nodes[position] for position in positions),
            coordinates=places and replace(places, points=places.points[positions]),
            facts=None if facts is None else facts.iloc[positions].reset_index(drop=True),
        )

    def targets_named(self, names: Iterable[str]) -> tuple[str, ...]:
        """The variables that --target means. The name of a field, like `t`, stands for all of its levels."""
        targets: list[str] = []
        for name in names:
            levels = [own for own, level in self.levels.items() if level.field.casefold() == name.casefold()]
            targets += require_names(self.source, "--target", [name], self.variables, strict=not levels) or levels
        if known := [name for name in targets if name in self.future]:
            raise InputError(f"{known[0]!r} is both a target and in data.future. What is known needs no forecast.")
        return tuple(dict.fromkeys(targets))

    def has_readings(self) -> np.ndarray:
        """Whether anything was observed, for each step."""
        measured = [index for index, name in enumerate(self.variables) if name not in self.future]
        return np.any([~np.isnan(np.fmax.reduce(self.values[:, :, index], axis=1)) for index in measured], axis=0)

    def fingerprint(self) -> str:
        """A digest of the content, the same however the files spelled or ordered it."""
        labels = [self.clock.label(0), self.clock.step.value, self.nodes, self.variables]
        digest = hashlib.sha256(json.dumps(labels).encode())
        digest.update(np.ascontiguousarray(self.values).data)
        return digest.hexdigest()[:16]
