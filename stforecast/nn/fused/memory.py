"""A pool of large buffers, since touching fresh pages would take a third of a training step.

Up to eight freed blocks are held until the process ends.
"""

import mmap
import weakref
from collections import deque
from contextlib import suppress
from functools import cache

import torch
from torch import Tensor

_SMALLEST_KEPT, _LARGEST_KEPT = 1 << 20, 1 << 28
_spare: deque[mmap.mmap] = deque(maxlen=8)


def recycled(length: int, dtype: torch.dtype) -> Tensor:
    """An empty vector, whose memory goes to a later call when it and all of its views are gone."""
    size = length * dtype.itemsize
    if not _SMALLEST_KEPT <= size <= _LARGEST_KEPT:
        return torch.empty(length, dtype=dtype)
    _keep_freed_pages()
    for _ in range(len(_spare)):
        try:
            block = _spare.pop()
        except IndexError:  # another thread was first
            continue
        if size <= len(block) <= 2 * size:
            break
        _spare.appendleft(block)
    else:
        block = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
        with suppress(AttributeError, OSError):  # only Linux has huge pages, which are quicker to read
            block.madvise(mmap.MADV_HUGEPAGE)
    view = memoryview(block)[:size]
    weakref.finalize(view, _spare.append, block)
    return torch.frombuffer(view, dtype=dtype)


@cache
def _keep_freed_pages() -> None:
    """Free one large block, after which glibc stops handing freed memory back to the system (mallopt(3))."""
    torch.empty(31 << 20, dtype=torch.uint8)
