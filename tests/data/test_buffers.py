"""A worker thread's arrays share memory only with those that are gone."""

import numpy as np

from stforecast.data.buffers import recycled
from stforecast.data.progress import in_threads


def test_memory_is_used_again_only_when_the_last_view_is_gone():
    def addresses(_):
        view = recycled((1000, 1000), np.float32)[:500].T[..., None]
        first, beside = view.ctypes.data, recycled((1000, 1000), np.float32)
        del view
        return first, beside.ctypes.data, recycled((999, 1000), np.float32).ctypes.data

    [(first, beside, later)] = in_threads("", addresses, [None])
    assert later == first != beside
