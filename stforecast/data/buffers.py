"""Large arrays whose memory a worker thread uses again, since fresh pages cost as much as the work on them."""

import threading
import weakref
from collections import deque
from math import prod

import numpy as np
from numpy.typing import DTypeLike

_SMALLEST_KEPT, _MOST_KEPT = 1 << 20, 4
_thread = threading.local()


def keep_buffers() -> None:
    """Let this thread keep a few of its freed arrays until it ends."""
    _thread.spare = deque(maxlen=_MOST_KEPT)


def recycled(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An empty array, whose memory goes to a later call in this thread when it and all of its views are gone."""
    spare, size = getattr(_thread, "spare", None), prod(shape) * np.dtype(dtype).itemsize
    if spare is None or size < _SMALLEST_KEPT:
        return np.empty(shape, dtype)
    for _ in range(len(spare)):
        if size <= len(block := spare.popleft()) <= 2 * size:
            break
        spare.append(block)
    else:
        block = np.empty(size + size // 8, np.uint8)  # the next may be a little larger
    # Views refer to the last array in a chain of bases, so the chain has to end here.
    whole = np.frombuffer(block.data[:size], dtype)
    weakref.finalize(whole, spare.append, block)
    return whole.reshape(shape)
