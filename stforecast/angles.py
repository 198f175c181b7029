"""Arithmetic on directions, for which 355° lies next to 5°. It serves NumPy arrays and torch tensors alike."""

import math
from types import ModuleType
from typing import Any

import numpy as np

SCALED_TURN = 4.0  # a full turn, as networks see it


def shorter_way(difference: Any, is_angle: Any = True, turn: float = 360) -> Any:
    """The differences, with those of angles taken the shorter way round."""
    return difference - is_angle * (difference / turn).round() * turn


def to_vector(angles: Any, turn: float = 360, library: ModuleType = np) -> tuple[Any, Any]:
    """The sines and the cosines, whose means make sense where those of the angles do not."""
    radians = angles * (2 * math.pi / turn)
    return library.sin(radians), library.cos(radians)


def from_vector(sines: np.ndarray, cosines: np.ndarray, turn: float = 360) -> np.ndarray:
    """The angles, within half a turn of zero."""
    return np.arctan2(sines, cosines) * (turn / (2 * math.pi))
