"""Where a time falls in the day, the week and the year."""

import math
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from stforecast.data.clock import DAY

DayKinds = Literal["alike", "weekends", "weekdays"]

_KIND_OF_WEEKDAY = {"alike": (0,) * 7, "weekends": (0, 0, 0, 0, 0, 1, 1), "weekdays": tuple(range(7))}
_DAILY_HARMONICS = 4
_YEAR = 365.25 * DAY


class Calendar(BaseModel):
    """Only cycles that the training period repeats are used: the network would learn any other by heart."""

    model_config = ConfigDict(frozen=True)

    slots: int = 1  # in a day
    day_kinds: DayKinds = "alike"
    yearly: bool = False

    @classmethod
    def candidates(cls, step: pd.Timedelta, steps: int) -> list["Calendar"]:
        """The calendars that a training period of this length could support, simplest first."""
        span = step * steps
        slots = math.ceil(DAY / step) if span >= 2 * DAY else 1
        needs: dict[DayKinds, int] = {"alike": 0, "weekends": 3, "weekdays": 21}
        kinds = [kind for kind, days in needs.items() if span >= days * DAY]
        return [cls(slots=slots, day_kinds=kind, yearly=span >= 1.5 * _YEAR) for kind in kinds]

    @property
    def kinds(self) -> int:
        return max(_KIND_OF_WEEKDAY[self.day_kinds]) + 1

    @property
    def channels(self) -> int:
        return self.kinds + 2 * self._daily_harmonics + 2 * self.yearly

    @property
    def _daily_harmonics(self) -> int:
        return min(_DAILY_HARMONICS, self.slots // 2)

    def cells(self, times: pd.DatetimeIndex) -> np.ndarray:
        """[time, 2]: the kind of day and the slot in the day."""
        kinds = np.array(_KIND_OF_WEEKDAY[self.day_kinds])[times.day_of_week]
        slots = np.minimum(_share_of_day(times) * self.slots + 1e-6, self.slots - 1)
        return np.column_stack([kinds, slots.astype(np.int64)])

    def features(self, times: pd.DatetimeIndex) -> np.ndarray:
        """[time, channels]."""
        turns = _share_of_day(times)[:, None] * np.arange(1, self._daily_harmonics + 1)
        if self.yearly:
            turns = np.column_stack([turns, times.day_of_year / 365.25])
        kinds = np.eye(self.kinds)[self.cells(times)[:, 0]]
        return np.column_stack([kinds, np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)]).astype(np.float32)


def _share_of_day(times: pd.DatetimeIndex) -> np.ndarray:
    wall = times.tz_localize(None)
    return np.asarray((wall - wall.normalize()) / DAY)
