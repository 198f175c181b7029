"""Directions in degrees, for which 355 lies next to 5."""

import re

import numpy as np

from stforecast.data.names import plain_name

_DIRECTION = re.compile(r".*(?:direction|richt(?:ung|ing)|bearing|heading|azimuth).*|(?:.*(?:wind|from|wave))?dir\d*m?")
_ABBREVIATION = re.compile(r"wd\d*m?|wdir|mwd|drct|dd|winddeg|(?:sfc)?wind\w*dir\w*")
_POINTS = "n nne ne ene e ese se sse s ssw sw wsw w wnw nw nnw"
COMPASS_POINTS = {point: 22.5 * index for index, point in enumerate(_POINTS.split())}
COMPASS_POINTS |= dict.fromkeys(("calm", "var", "variable", "vrb"), np.nan)


def names_wind(name: str) -> bool:
    """Whether a column's N and S would be a wind's direction, and not a road's."""
    plain = plain_name(name)
    return bool(_ABBREVIATION.fullmatch(plain) or ("wind" in plain and _DIRECTION.fullmatch(plain)))


def is_angle(name: str, unit: str | None, span: tuple[float, float], changes: np.ndarray) -> bool:
    """Whether readings of this span are directions: by a name that leaves no doubt, or by passing through north."""
    (low, high), plain = span, plain_name(name)
    in_degrees = bool(
        re.fullmatch(r"[°º][tn]?|deg(?:rees?)?(?:[ _]?(?:t|true|n|north|compass))?|grad", unit or "", re.I)
    )
    if low < -180 or high > 360 or (unit and not in_degrees):
        return False
    is_named = bool(_DIRECTION.fullmatch(plain) or _ABBREVIATION.fullmatch(plain))
    if is_named and "temp" not in plain and (in_degrees or re.search("wind(?:from)?(?:dir|richt|deg)", plain)):
        return high - low > 90
    in_compass_tens = high == 360 and not (np.nan_to_num(changes) % 10).any()
    return (is_named or in_degrees or in_compass_tens) and high - low > 330 and np.sum(np.abs(changes) > 320) > 1
