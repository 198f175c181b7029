"""Made-up times say nothing of which steps a model has seen, so those are known by their readings."""

import zlib
from collections import Counter

import numpy as np

_DIGITS = 8
_RUN = 4  # steps in a row that mark a place, since one step's readings may well recur


def step_digests(readings: np.ndarray) -> str:
    """A checksum for each step of [time, node], in one text."""
    return "".join(f"{zlib.crc32(step.tobytes()):08x}" for step in np.nan_to_num(readings))


def place_among(seen: str, fresh: str) -> int:
    """The seen step at which the fresh ones start: below 0 if they start earlier, and the end if they are all new.

    Most of the steps that they share must agree, so a few readings may have been revised.
    """
    width = min(_RUN * _DIGITS, len(seen), len(fresh))
    runs = {fresh[at : at + width]: at for at in range(0, len(fresh) - width + 1, _DIGITS)}
    found = ((at, runs.get(seen[at : at + width])) for at in range(0, len(seen) - width + 1, _DIGITS))
    for start, _ in Counter(at - own for at, own in found if own is not None).most_common(1):
        shared = range(max(start, 0), min(len(seen), start + len(fresh)), _DIGITS)
        if sum(seen.startswith(fresh[at - start : at - start + _DIGITS], at) for at in shared) > len(shared) / 2:
            return start // _DIGITS
    return len(seen) // _DIGITS
