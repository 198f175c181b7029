"""Checksums of readings, which tell the steps that a model has seen where the times are made up."""

import zlib
from collections import Counter

import numpy as np

from stforecast.data.panel import Panel

_DIGITS = 8
_RUN = 4  # steps in a row that mark a place, since one step's readings may well recur


def step_digests(panel: Panel, variable: str) -> str:
    """A checksum of the variable's readings at each step, in one text."""
    exact = panel.exact.get(variable)  # an aligned panel has only its changes among the values
    blocks = panel.of_variables([variable]).blocks() if exact is None else [exact.astype(np.float32)]
    return "".join(f"{zlib.crc32(step.tobytes()):08x}" for block in blocks for step in np.nan_to_num(block))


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
