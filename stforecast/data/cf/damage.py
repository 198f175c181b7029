"""Refuse the files whose libraries would read a lost part as zeros, or as whatever lies in memory."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from stforecast.config.paths import Location
from stforecast.data.names import is_flag
from stforecast.data.sources import Item, files_under
from stforecast.errors import InputError
from stforecast.remote.zarr_store import zarr_store

Part = TypeVar("Part")

_CELLS_SEEN_WHOLE, _PARTS_SEEN = 250_000_000, 32
_JUST_BEYOND = 0.1  # of a variable's range
_READ_AHEAD = 1 << 16
_ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
_BLOSC_LENGTH = slice(12, 16)  # where a chunk states its own


def check_netcdf(item: Item) -> None:
    """Refuse a classic NetCDF file that is cut short. HDF5, and so NetCDF-4, checks its own length."""
    with item.content.open("rb") as file:
        signature = file.read(4)
    if not signature.startswith(b"CDF"):
        return
    with suppress(RuntimeError):
        try:
            _last_cells(np.memmap(item.content, mode="r").data)
            return
        except PermissionError:  # netCDF reads ahead in the header, past the end of a small file
            content = item.content.read_bytes()
            if len({_last_cells(content + filler * (len(content) + _READ_AHEAD)) for filler in (b"\0", b"\1")}) == 1:
                return
    raise InputError(f"{item.name}: the file is shorter than its header says. Copy or download it again.")


def _last_cells(content: Any) -> bytes:
    """Every variable's last cell. In memory, unlike on disk, netCDF raises RuntimeError for one past the end."""
    import netCDF4

    with netCDF4.Dataset("content", memory=content) as dataset:
        dataset.set_auto_maskandscale(False)
        dataset.set_auto_chartostring(False)
        return b"".join(own[(slice(-1, None),) * own.ndim].tobytes() for own in dataset.variables.values())


def check_zarr(item: Item, dataset: xr.Dataset) -> None:
    """Refuse a store that lost a chunk. Zarr omits chunks of fill values, so this shows only if that is no reading."""
    import zarr

    group: Any = zarr.open_group(zarr_store(item.content), mode="r")
    for folder in (entry for entry in item.content.iterdir() if entry.name[0] not in "._" and entry.is_dir()):
        if folder.name not in group and not any((folder / name).exists() for name in _ZARR_METADATA):
            raise InputError(f"{item.name}: {folder.name!r} has lost its metadata. Copy the store again.")
    for key, variable in dataset.variables.items():
        array, stored, absent = group[key], list[str](), list[str]()
        is_blosc = not array.shards and "blosc" in repr(array.compressors[-1:]).lower()
        chunks = _chunks(array)
        # One listing is quicker than a request for each chunk. A web server has none, so only some are asked for.
        listed = (item.content / array.path).is_dir() and files_under(item.content / array.path)
        for name in chunks if listed else some_of(list(chunks), array.size):
            is_there = name in listed if listed else (item.content / array.path / name).exists()
            (stored if is_there else absent).append(name)
        for name in stored if is_blosc and isinstance(item.content, Path) else ():  # a remote one's, as they are read
            if _is_cut(item.content / array.path / name):
                raise InputError(f"{item.name}: the chunk {key}/{name} is cut short or damaged. Copy the store again.")
        fill = array.fill_value or 0
        # A time that was appended on its own may well be 0.
        if not absent or not stored or {*array.chunks} == {1} or is_flag(str(key)) or array.dtype.kind not in "iuf":
            continue
        is_gap = np.isnan(fill) or fill == variable.encoding.get("_FillValue")
        if not is_gap and not _is_in_range(fill, (array[chunks[name]] for name in some_of(stored, array.size))):
            raise InputError(
                f"{item.name}: the chunk {key}/{absent[0]} is missing, and would be read as {fill:g} throughout, far "
                f"from the rest of {key!r}. Copy the store again or, if that is right, save it as NetCDF."
            )


def some_of(parts: list[Part], cells: int) -> list[Part]:
    """All the parts of an array of so many cells or, of a large one, a few from all over."""
    return parts if cells <= _CELLS_SEEN_WHOLE else parts[:: len(parts) // _PARTS_SEEN + 1]


def _is_in_range(fill: float, chunks: Iterable[np.ndarray]) -> bool:
    """Whether the fill value is in the chunks' range, or just beyond it, as the night's radiation is."""
    ends = np.array([(np.fmin.reduce(chunk, None), np.fmax.reduce(chunk, None)) for chunk in chunks], float)
    low, high = np.fmin.reduce(ends, None), np.fmax.reduce(ends, None)
    return not abs(fill - np.clip(fill, low, high)) > _JUST_BEYOND * (high - low)


def _chunks(array: Any) -> dict[str, tuple[slice, ...]]:
    """The cells in each of an array's files."""
    lengths = array.shards or array.chunks
    places = product(*(range(-(-size // length)) for size, length in zip(array.shape, lengths, strict=True)))
    return {
        array.metadata.encode_chunk_key(place): tuple(
            slice(at * length, (at + 1) * length) for at, length in zip(place, lengths, strict=True)
        )
        for place in places
    }


def _is_cut(blosc_chunk: Location) -> bool:
    with blosc_chunk.open("rb") as file:
        return int.from_bytes(file.read(_BLOSC_LENGTH.stop)[_BLOSC_LENGTH], "little") != blosc_chunk.stat().st_size
