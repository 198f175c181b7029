"""Where a time falls in the day, the week and the year."""

import math
from functools import cache
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from stforecast.data.clock import DAY
from stforecast.errors import InputError
from stforecast.features.days_off import rules_of

DayKinds = Literal["alike", "weekends", "weekdays"]

_KIND_OF_WEEKDAY = {"alike": (0,) * 7, "weekends": (0, 0, 0, 0, 0, 1, 1), "weekdays": tuple(range(7))}
_DAILY_HARMONICS, _SEASON_HARMONICS = 4, 2
_YEAR = 365.25 * DAY


class Calendar(BaseModel):
    """The cycles that a model knows of.

    Only those that the training period repeats are used: the network would learn any other by heart.
    """

    model_config = ConfigDict(frozen=True)

    slots: int = 1  # in a day
    day_kinds: DayKinds = "alike"
    seasons: bool = False  # in the usual values
    yearly: bool = False  # as an input
    holidays: str | None = None  # a country, perhaps with a region. Its holidays count as Sundays
    days_off: tuple[str, ...] = ()  # without a country: the rules of the holidays that the record has shown
    recent: bool = False  # whether the latest days and weeks are inputs
    idle_weekdays: tuple[int, ...] = ()  # which the training period has, but never with a reading

    @classmethod
    def candidates(cls, step: pd.Timedelta, steps: int, holidays: str | None = None) -> list["Calendar"]:
        """The calendars that a training period of this length could support, simplest first."""
        span = step * steps
        slots = math.ceil(DAY / step) if span >= 2 * DAY else 1
        needs: dict[DayKinds, int] = {"alike": 0, "weekends": 3, "weekdays": 21}
        kinds = [kind for kind, days in needs.items() if span >= days * DAY and (step <= DAY or not days)]
        cycles = {"seasons": span >= _YEAR > 4 * step, "yearly": span >= 1.5 * _YEAR}
        cycles["recent"] = span >= 14 * DAY and step <= DAY
        return [cls(slots=slots, day_kinds=kind, holidays=holidays, **cycles) for kind in kinds]

    @property
    def kinds(self) -> int:
        return max(_KIND_OF_WEEKDAY[self.day_kinds]) + 1

    @property
    def channels(self) -> int:
        return self.kinds + 2 * self._daily_harmonics + 2 * self.yearly + bool(self.holidays or self.days_off)

    @property
    def _daily_harmonics(self) -> int:
        return min(_DAILY_HARMONICS, self.slots // 2)

    def slots_of(self, times: pd.DatetimeIndex) -> np.ndarray:
        """Each time's slot in the day, counted on through the kinds of day."""
        slots = np.minimum(_share_of_day(times) * self.slots + 1e-6, self.slots - 1)
        return self._kinds_of(times) * self.slots + slots.astype(np.int64)

    def other_slots(self, slots: np.ndarray) -> np.ndarray:
        """The same times of day on the other kind of day: Sunday for a working day, and Wednesday for the rest."""
        kinds = _KIND_OF_WEEKDAY[self.day_kinds]
        return np.where(self.are_days_off(slots), kinds[2], kinds[6]) * self.slots + slots % self.slots

    def are_days_off(self, slots: np.ndarray) -> np.ndarray:
        return slots // self.slots >= _KIND_OF_WEEKDAY[self.day_kinds][5]

    def features(self, times: pd.DatetimeIndex) -> np.ndarray:
        """The network's calendar inputs, [time, channel]."""
        waves = [_waves(_share_of_day(times), self._daily_harmonics)]
        waves += [_waves(times.day_of_year.to_numpy() / 365.25, 1)] if self.yearly else []
        holidays = [self._are_holidays(times)] if self.holidays or self.days_off else []
        return np.column_stack([np.eye(self.kinds)[self._kinds_of(times)], *waves, *holidays]).astype(np.float32)

    def season_terms(self, times: pd.DatetimeIndex) -> np.ndarray:
        """Waves over the year [time, term], alone and times waves over the day, whose shape the seasons change."""
        if not self.seasons:
            return np.empty((len(times), 0), np.float32)
        yearly = _waves(times.day_of_year.to_numpy() / 365.25, _SEASON_HARMONICS)
        daily = _waves(_share_of_day(times), min(_SEASON_HARMONICS, (self.slots - 1) // 2))
        daily = np.column_stack([np.ones(len(times)), daily])
        terms = np.empty((len(times), yearly.shape[1], daily.shape[1]), np.float32)
        np.multiply(yearly[:, :, None], daily[:, None], terms)
        return terms.reshape(len(times), -1)

    def _kinds_of(self, times: pd.DatetimeIndex) -> np.ndarray:
        return np.array(_KIND_OF_WEEKDAY[self.day_kinds])[np.where(self._are_holidays(times), 6, times.day_of_week)]

    def _are_holidays(self, times: pd.DatetimeIndex) -> np.ndarray:
        if not (self.holidays or self.days_off):
            return np.zeros(len(times), bool)
        codes, days = times.tz_localize(None).normalize().factorize()
        if self.holidays:
            return days.isin(_holidays(self.holidays, days.min().year, days.max().year))[codes]
        return np.asarray(np.isin(rules_of(days), self.days_off).any(axis=0))[codes]


@cache
def _holidays(place: str, first_year: int, last_year: int) -> pd.DatetimeIndex:
    import holidays

    country, _, region = place.upper().partition("-")
    try:
        return pd.DatetimeIndex(
            list(holidays.country_holidays(country, region or None, range(first_year, last_year + 1)))
        )
    except NotImplementedError as error:
        raise InputError(f"data.holidays: {error}. Give ISO 3166 codes, like NL or US-CA.") from None


def _waves(turns: np.ndarray, harmonics: int) -> np.ndarray:
    codes, distinct = pd.factorize(turns, use_na_sentinel=False)  # years have only hundreds
    angles = 2 * np.pi * distinct[:, None] * np.arange(1, harmonics + 1)
    return np.asarray(np.column_stack([np.sin(angles), np.cos(angles)]).take(codes, axis=0))


def _share_of_day(times: pd.DatetimeIndex) -> np.ndarray:
    wall = times.tz_localize(None)
    return np.asarray((wall - wall.normalize()) / DAY)
