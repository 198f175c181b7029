"""A grid whose cells are the nodes, with all that is needed to write a field back onto it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from stforecast.geometry import on_unit_sphere


class Level(NamedTuple):
    """The field and the vertical level that a variable such as `t_850` stands for."""

    field: str
    dimension: str
    value: int | float | str
    attributes: dict[str, Any]


class Grid(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")

    rows: str  # the dimensions: south to north or the reverse, and west to east
    columns: str
    degrees: tuple[str, str] | None  # the coordinates that hold latitude and longitude
    coordinates: dict[str, dict[str, Any]]  # each as `xarray.Variable.to_dict` gives it, with its dtype
    mapping: str | None = None  # the coordinate that describes the projection

    def values(self, name: str) -> np.ndarray:
        return np.array(self.coordinates[name]["data"], self.coordinates[name]["dtype"])

    @property
    def is_regular(self) -> bool:
        return self.degrees is not None and len(self.coordinates[self.degrees[0]]["dims"]) == 1

    @cached_property
    def ids(self) -> np.ndarray:
        """Node ids [row, column], made from the coordinates so that they are the same however a file turns its axes."""
        if self.degrees and self.is_regular:
            latitudes, longitudes = (self.values(name).astype(float) for name in self.degrees)
            rows = [_compass(latitude, "NS") for latitude in latitudes]
            columns = [_compass((longitude + 180) % 360 - 180, "EW") for longitude in longitudes]
        else:
            rows, columns = ([f"{name}{value:.7g}" for value in self.values(axis)] for name, axis in self._axes)
        return np.add.outer(np.array(rows, object) + "_", np.array(columns, object))

    @property
    def _axes(self) -> tuple[tuple[str, str], tuple[str, str]]:
        return ("y", self.rows), ("x", self.columns)

    def cells(self, nodes: Sequence[str]) -> np.ndarray:
        """[row, column]: each cell's position among the nodes, or -1."""
        return pd.Index(nodes).get_indexer(self.ids.ravel()).reshape(self.ids.shape)

    def points(self) -> np.ndarray:
        """[row, column, 2]: latitude and longitude, or else x and y."""
        if self.degrees is None:
            pair = (self.values(self.columns), self.values(self.rows)[:, None])
        else:
            latitudes, longitudes = map(self.values, self.degrees)
            pair = (latitudes[:, None] if self.is_regular else latitudes, longitudes)
        return np.stack(np.broadcast_arrays(*pair), axis=-1).astype(float)

    def wraps(self) -> bool:
        """Whether the last column lies next to the first, round the globe."""
        if self.degrees is None or self.ids.shape[1] < 3:
            return False
        longitudes = self.points()[len(self.ids) // 2, :, 1]
        gaps = np.abs((np.roll(longitudes, -1) - longitudes + 180) % 360 - 180)
        return bool(gaps.sum() > 359 and gaps[-1] < 1.5 * np.median(gaps[:-1]))

    def areas(self, nodes: Sequence[str]) -> np.ndarray:
        """The cells' areas [node], scaled to a mean of 1."""
        points = self.points()
        if self.is_regular:
            latitudes, longitudes = points[:, 0, 0], np.unwrap(points[0, :, 1], period=360)
            areas = np.outer(np.cos(np.radians(latitudes)) * _widths(latitudes), _widths(longitudes))
        elif self.degrees is None or min(points.shape[:2]) < 2:
            areas = np.outer(_widths(self.values(self.rows)), _widths(self.values(self.columns)))
        else:
            areas = np.linalg.norm(np.cross(*np.gradient(on_unit_sphere(points), axis=(0, 1))), axis=-1)
        by_node, cells = np.ones(len(nodes)), self.cells(nodes)
        by_node[cells[cells >= 0]] = np.nan_to_num(areas, nan=np.nanmean(areas))[cells >= 0]
        return by_node / by_node.mean()


def _compass(degrees: float, letters: str) -> str:
    degrees = round(degrees, 4)
    return f"{abs(degrees):.7g}{letters[int(degrees < 0)]}"


def _widths(centres: np.ndarray) -> np.ndarray:
    return np.abs(np.gradient(centres.astype(float))) if len(centres) > 1 else np.ones(1)
