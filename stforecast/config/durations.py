"""Durations as users write them: `90min`, `1h`, `2d`, `3mo`, or a bare number of steps."""

import re
from datetime import timedelta

from stforecast.errors import InputError

MONTH = timedelta(days=365.2425 / 12)  # the mean one, which stands for a calendar month
_UNITS = {
    "y": 12 * MONTH,
    "mo": MONTH,
    "w": timedelta(weeks=1),
    "d": timedelta(days=1),
    "h": timedelta(hours=1),
    "min": timedelta(minutes=1),
    "s": timedelta(seconds=1),
    "ms": timedelta(milliseconds=1),
}
_SPELLINGS = {
    **{"year": "y", "yr": "y", "month": "mo", "week": "w", "day": "d"},
    **{"hour": "h", "hr": "h", "minute": "min", "second": "s", "sec": "s"},
}
_LONGEST = 200 * _UNITS["y"]


def parse_duration(text: str) -> timedelta | int:
    """Return a length of time, or a count of steps for a bare number."""
    match = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) *([a-z]*)", text.strip().lower())
    if match and float(match[1]) > 0:
        number, unit = match.groups()
        if not unit and number.isdigit():
            return int(number)
        if unit not in _UNITS:
            unit = unit.removesuffix("s")
        if (length := _UNITS.get(_SPELLINGS.get(unit, unit))) and float(number) <= _LONGEST / length:
            return float(number) * length
    raise InputError(f"{text!r} is not a duration. Write it like 90min, 1h, 2d or 3mo, or as a number of steps.")


def count_steps(setting: str, text: str, step: timedelta) -> int:
    """A duration as a number of the data's steps. `setting` is named in the error where that is not whole."""
    duration = parse_duration(text)
    if isinstance(duration, int):
        return duration
    if duration % step:
        below = max(duration // step, 1)
        raise InputError(
            f"{setting} is {text}, which is not a whole number of the data's {format_duration(step)} steps. "
            f"Use {format_duration(below * step)} or {format_duration((below + 1) * step)}."
        )
    return duration // step


def format_duration(duration: timedelta) -> str:
    """A duration in the largest unit that divides it, like 90min or 2d."""
    for unit, length in _UNITS.items():
        if unit != "w" and not duration % length:
            return f"{duration // length}{unit}"
    return f"{duration / _UNITS['ms']:g}ms"
