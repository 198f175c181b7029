"""Blosc chunks of LZ4 on shuffled bits, which halves most readings at several times the speed of a disk."""

import struct
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import Any

import numpy as np

LEVEL = 5  # higher ones take longer and gain nothing
_HEADER = struct.Struct("<4sIII")  # the versions and flags, and the lengths unpacked, of a block, and packed
_FLAGS, _IS_PLAIN = 2, 0x2  # a chunk that would not shrink has no blocks
_START = 4  # bytes after the header for each block, which say where it starts


def compressed(array: np.ndarray) -> bytes:
    return bytes(_blosc().compress(array, b"lz4", LEVEL, _blosc().BITSHUFFLE, 0))


def decompress(chunks: Sequence[bytes | memoryview], into: np.ndarray) -> None:
    """Unpack each chunk into its own entry along the first axis.

    Threads that make a call for each small chunk mostly wait for the GIL. So chunks of one block each become the blocks
    of one chunk, which takes only a new header and a list of their starts.
    """
    size, kinds = into[0].nbytes, set()
    for chunk in chunks:
        # Blosc believes the lengths that a chunk states.
        if len(chunk) < _HEADER.size or (header := _HEADER.unpack_from(chunk))[1::2] != (size, len(chunk)):
            raise ValueError("a chunk is damaged")
        kinds.add(header[::2])
    (kind, block), *others = kinds
    if len(chunks) == 1 or others or block != size or kind[_FLAGS] & _IS_PLAIN:
        for chunk, own in zip(chunks, into, strict=True):
            _blosc().decompress(chunk, own)
        return
    *offsets, end = accumulate(map(len, chunks), initial=_HEADER.size + _START * len(chunks))
    starts = np.array(offsets, "<u4") + np.array(_HEADER.size + _START, "<u4")
    _blosc().decompress(b"".join([_HEADER.pack(kind, size * len(chunks), size, end), starts.data, *chunks]), into)


@cache
def _blosc() -> Any:
    from numcodecs import blosc  # type: ignore[import-untyped]  # small data does without

    blosc.use_threads = False  # as Zarr sets it. The shared threads would let only one call in at a time
    return blosc
