"""Made-up times say nothing of which steps a model has seen, so those are known by their readings."""

import zlib

import numpy as np

_DIGITS = 8


def step_digests(readings: np.ndarray) -> str:
    """A checksum for each step of [time, node], in one text."""
    return "".join(f"{zlib.crc32(step.tobytes()):08x}" for step in np.nan_to_num(readings))


def place_among(seen: str, fresh: str) -> int:
    """The seen step at which the fresh ones start: below 0 if they start earlier, and the end if they are all new."""
    later, earlier = _repeats_from(seen, fresh), _repeats_from(fresh, seen)
    shares_more = min(len(fresh) - earlier, len(seen)) > min(len(seen) - later, len(fresh))
    return (-earlier if shares_more else later) // _DIGITS


def _repeats_from(first: str, second: str) -> int:
    """The first place in `first` from which `second` repeats it, for as long as both last."""
    whole, start = first.encode(), memoryview(second.encode())
    return next(at for at in range(0, len(whole) + 1, _DIGITS) if whole.startswith(start[: len(whole) - at], at))
