"""Open an HDF5 file, which may be NetCDF-4 or a pandas table."""

import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stforecast.data.sources import Item, reading

_BYTES_SEARCHED = 1 << 24  # NetCDF writes its heaps with the definitions, ahead of the data
_HEAP = re.compile(b"GCOL\x01\0\0\0")
_RECORD = struct.Struct("<H6xQ")  # an object's number and size, or the size of the heap that it starts


@contextmanager
def open_hdf5(item: Item) -> Iterator[Any]:
    import h5py  # slow to load

    with reading(item.name):
        with item.content.open("rb") as file:
            _check_heaps(file.read(_BYTES_SEARCHED))
        with h5py.File(item.content) as file:
            yield file


def _check_heaps(start: bytes) -> None:
    """The HDF5 library loops for ever, deaf to signals, on zeros where a global heap should have its next object."""
    for heap in _HEAP.finditer(start, endpos=len(start) - _RECORD.size):
        at, end = heap.start() + _RECORD.size, heap.start() + _RECORD.unpack_from(start, heap.start())[1]
        while at + _RECORD.size <= min(end, len(start)):
            number, size = _RECORD.unpack_from(start, at)
            if not number and not size:
                raise OSError(f"it is damaged at byte {at:,}")
            at += _RECORD.size + -(-size // 8) * 8 if number else size  # object 0 is the free space
