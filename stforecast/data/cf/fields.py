"""A field's values: masked, with its levels first, and read only at the times that are asked for."""

from itertools import pairwise, product, starmap
from math import prod
from pathlib import Path
from uuid import uuid4

import numpy as np
import xarray as xr

from stforecast.data.cf.files import load_masked, precision_of
from stforecast.data.progress import in_threads
from stforecast.data.sources import reading
from stforecast.data.store.places import explaining_full_disk
from stforecast.data.store.spills import save_array

_CELLS_A_TILE = 16_000_000


class Field:
    """Reads one variable of a dataset as [level..., time..., space...]."""

    def __init__(self, source: str, field: xr.DataArray, time_dims: list[str], space_dims: list[str]) -> None:
        self._source, self._field, self._time_dims = source, field, time_dims
        self.levels = [str(dim) for dim in field.dims if dim not in (*time_dims, *space_dims, "expver")]
        self._has_versions = "expver" in field.dims and "expver" not in (*time_dims, *space_dims)
        self._order = field.get_axis_num([*["expver"] * self._has_versions, *self.levels, *time_dims, *space_dims])
        self._dtype = precision_of(field, time_dims)
        self._chunks = dict.fromkeys(map(str, field.dims), 1) | field.encoding.get("preferred_chunks", {})
        self._tiles: list[tuple[Path, tuple[slice, ...]]] = []

    @property
    def chunk(self) -> int:
        """The times that the file unpacks together."""
        return 1 if self._tiles else int(min(self._chunks[self._time_dims[0]], self._field.sizes[self._time_dims[0]]))

    def whole(self) -> np.ndarray:
        return self._arranged(load_masked(self._field, self._dtype))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """The values at these rising positions along the one dimension of time."""
        if self._tiles:
            return self._arranged(self._from_tiles(rows))
        field, time = self._field, self._time_dims[0]
        length = max(_CELLS_A_TILE * field.sizes[time] // (field.size * self.chunk), 1) * self.chunk

        def load(own: slice) -> np.ndarray:
            with reading(self._source):
                return load_masked(field.isel({time: as_slice(rows[own])}), self._dtype)

        if len(rows) <= length:
            return self._arranged(load(slice(None)))
        # Pieces end where chunks do, so that none is unpacked twice.
        ends = [0, *np.flatnonzero(np.diff(rows // length)) + 1, len(rows)]
        pieces, axis = list(starmap(slice, pairwise(ends))), field.get_axis_num(time)
        values = np.empty((*field.shape[:axis], len(rows), *field.shape[axis + 1 :]), self._dtype)
        for own, piece in zip(pieces, in_threads(f"Reading {self._source}", load, pieces), strict=True):
            values[(*[slice(None)] * axis, own)] = piece
        return self._arranged(values)

    def spill(self, rows: np.ndarray, folder: Path) -> None:
        """Unpack each chunk at these times once, into tiles from which a few times can be read cheaply.

        Where a chunk has all times of a few nodes, each block of time would otherwise unpack the whole file.
        """
        field, time = self._field, self._time_dims[0]
        lengths = {dim: min(self._chunks[dim], size) for dim, size in field.sizes.items()}
        for dim in [*(dim for dim in field.dims[::-1] if dim != time), time]:
            lengths[dim] = min(lengths[dim] * max(_CELLS_A_TILE // prod(lengths.values()), 1), field.sizes[dim])
        ends = {dim: (rows[0], rows[-1] + 1) if dim == time else (0, size) for dim, size in field.sizes.items()}
        cuts = [
            [
                slice(max(at, first), min(at + lengths[dim], stop))
                for at in range(first - first % lengths[dim], stop, lengths[dim])
            ]
            for dim, (first, stop) in ends.items()
        ]

        def tile(index: tuple[slice, ...]) -> tuple[Path, tuple[slice, ...]]:
            with reading(self._source):
                values = load_masked(field[index], self._dtype)
            with explaining_full_disk():
                save_array(path := folder / f"{uuid4().hex}.npy", np.moveaxis(values, field.get_axis_num(time), 0))
            return path, index

        self._tiles = list(in_threads(f"Unpacking {self._source}", tile, list(product(*cuts))))

    def _from_tiles(self, rows: np.ndarray) -> np.ndarray:
        axis = self._field.get_axis_num(self._time_dims[0])
        values = np.empty((len(rows), *np.delete(self._field.shape, axis)), self._dtype)
        for path, index in self._tiles:
            own = slice(*np.searchsorted(rows, [index[axis].start, index[axis].stop]))
            if own.start < own.stop:
                values[(own, *index[:axis], *index[axis + 1 :])] = np.load(path, "r")[rows[own] - index[axis].start]
        return np.moveaxis(values, 0, axis)

    def _arranged(self, values: np.ndarray) -> np.ndarray:
        values = values.transpose(self._order)
        # ERA5's final and preliminary versions fill each other's gaps.
        return np.fmax.reduce(values) if self._has_versions else values


def as_slice(positions: np.ndarray) -> slice | np.ndarray:
    """Positions that follow one another as a slice, which files read much faster."""
    return (
        slice(int(positions[0]), int(positions[-1]) + 1)
        if len(positions) and (np.diff(positions) == 1).all()
        else positions
    )
