"""The Panel: readings on a regular clock."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from stforecast.data.clock import Clock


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

    def __len__(self) -> int:
        return len(self.values)

    def has_readings(self) -> np.ndarray:
        """Whether anything was observed, for each step."""
        return ~np.isnan(np.fmax.reduce(self.values, axis=(1, 2)))

    def fingerprint(self) -> str:
        """A digest of the content, the same however the files spelled or ordered it."""
        labels = [self.clock.start.isoformat(), self.clock.step.value, self.nodes, self.variables]
        digest = hashlib.sha256(json.dumps(labels).encode())
        digest.update(np.ascontiguousarray(self.values).data)
        return digest.hexdigest()[:16]
