"""The Question: what is asked of a forecast beyond its quantiles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, TypedDict

from stforecast.config.durations import parse_duration
from stforecast.errors import InputError, suggestion

WAYS = ("sum", "mean", "max", "min")
MOST_SAMPLES, MOST_THRESHOLDS = 100_000, 100

Thresholds = float | str | Sequence[float | str] | None


class Asked(TypedDict, total=False):
    """The keywords of a question. They are the commands' options, with `how` for `--as`."""

    over: str | int | None
    how: str | None
    by: str | None
    above: Thresholds
    below: Thresholds
    mean: bool
    samples: int | None


@dataclass(frozen=True)
class Question:
    over: str | None = None
    how: str | None = None
    by: str | None = None
    events: tuple[tuple[str, str], ...] = ()  # "above" or "below", and a number as it was typed
    mean: bool = False
    samples: int | None = None

    @classmethod
    def of(cls, asked: Asked) -> Self:
        if unknown := asked.keys() - Asked.__annotations__.keys():
            name = min(unknown)
            raise InputError(f"{name!r} is no option of a forecast. {suggestion(name, Asked.__annotations__)}")
        over, how, by, samples = (asked.get(name) for name in ("over", "how", "by", "samples"))
        if (over is None) != (how is None):
            raise InputError(f"--over and --as go together, like --over 24h --as sum. --as takes {', '.join(WAYS)}.")
        if over is not None:
            parse_duration(over := str(over))
            if (how := str(how).lower()) not in WAYS:
                raise InputError(f"--as {how!r} is no way to sum a window up. {suggestion(how, WAYS)}")
        if samples is not None and not (str(samples).isdecimal() and 1 <= int(str(samples)[:9]) <= MOST_SAMPLES):
            raise InputError(f"--samples {samples!r:.40}: give a whole number from 1 to {MOST_SAMPLES:,}.")
        events = dict.fromkeys((side, text) for side in ("above", "below") for text in _numbers(side, asked.get(side)))
        if len(events) > MOST_THRESHOLDS:
            raise InputError(f"--above and --below take at most {MOST_THRESHOLDS} numbers. Use --samples for more.")
        column, count = None if by is None else str(by), None if samples is None else int(str(samples))
        return cls(over, how, column, tuple(events), bool(asked.get("mean") or over), count)  # type: ignore[arg-type]

    @property
    def aggregates(self) -> bool:
        return self.over is not None or self.by is not None

    def __bool__(self) -> bool:
        return bool(self.aggregates or self.events or self.mean or self.samples)


def _numbers(option: str, given: Any) -> list[str]:
    many = [] if given is None else [given] if isinstance(given, str) or not hasattr(given, "__len__") else given
    texts = [str(number).strip() for number in many]
    for text in texts:
        try:
            if not math.isfinite(float(text)):
                raise ValueError
        except ValueError:
            raise InputError(f"--{option} {text!r:.40}: give a number in the data's unit, like 80 or 0.5.") from None
    return texts
