"""A regular clock, and how to find the one that a file's stamps follow."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from stforecast.config import durations
from stforecast.errors import InputError

DAY = pd.Timedelta(days=1).as_unit("us")
MONTH = pd.Timedelta(durations.MONTH).as_unit("us")
# The calendars of climate models. Their stamps are kept as the time since 1970 that has passed in that calendar.
DAYS_IN_YEAR = {"noleap": 365, "all_leap": 366, "360_day": 360, "julian": 365.25}
SINCE_1970 = "microseconds since 1970-01-01"

_SECONDS = (1, 2, 5, 10, 15, 20, 30)
_ROUND_STEPS = pd.to_timedelta(
    [*_SECONDS, *(60 * m for m in _SECONDS), *(3600 * h for h in (1, 2, 3, 4, 6, 8, 12, 24, 168))], unit="s"
)
_SERIES_SAMPLED = 32


@dataclass(frozen=True)
class Clock:
    """A regular time axis: a first stamp and a step.

    Steps of whole days follow the wall clock, so midnight stays midnight; shorter steps follow elapsed time.
    A step that is a multiple of the mean MONTH stands for calendar months.
    """

    start: pd.Timestamp
    step: pd.Timedelta
    calendar: str = "standard"

    @property
    def zone(self) -> str | None:
        return None if self.start.tz is None else str(self.start.tz)

    @property
    def months(self) -> int:
        return 0 if self.step % MONTH else self.step // MONTH

    def times(self, positions: np.ndarray) -> pd.DatetimeIndex:
        if self.months:
            wall = self._month_stamps(np.asarray(positions) * self.months)
        else:
            offsets = pd.TimedeltaIndex(np.asarray(positions) * self.step.as_unit("us").to_timedelta64())
            if self.step % DAY:
                return self.start + offsets
            wall = self.start.tz_localize(None) + offsets
        return wall.tz_localize(self.start.tz, ambiguous=np.ones(len(wall), bool), nonexistent="shift_forward")

    def time(self, position: int) -> pd.Timestamp:
        return self.times(np.array([position]))[0]

    def positions(self, stamps: pd.DatetimeIndex) -> np.ndarray:
        """Steps since the start, fractional for a stamp that is off the clock. Any day stands for its month."""
        wall = stamps if self.zone is None else stamps.tz_convert(self.start.tz).tz_localize(None)
        if self.months:
            return np.asarray((wall.year - self.start.year) * 12 + wall.month - self.start.month) / self.months
        elapsed = stamps - self.start if self.step % DAY else wall - self.start.tz_localize(None)
        return np.asarray(elapsed / self.step.as_unit("us"))

    def dates(self, positions: np.ndarray) -> Any:
        """The times as users know them: a DatetimeIndex, or cftime objects for a climate model's calendar."""
        times = self.times(positions)
        if self.calendar == "standard":
            return times
        import cftime

        return cftime.num2date(times.as_unit("us").asi8, SINCE_1970, self.calendar)

    def label(self, position: int) -> str:
        return self.dates(np.array([position]))[0].isoformat()

    def local_times(self, positions: np.ndarray) -> pd.DatetimeIndex:
        """Real dates with the same time of day and the same place in the year, for calendar inputs."""
        times = self.times(positions)
        if self.calendar == "standard":
            return times
        years, days = np.divmod((times.normalize() - pd.Timestamp("1970").as_unit("us")).days, self._days_in_year)
        new_years = pd.DatetimeIndex(np.asarray(years, int).astype("datetime64[Y]").astype("datetime64[us]"))
        into_year = np.asarray(days * 365 // self._days_in_year, int).astype("timedelta64[D]")
        return new_years + into_year + (times - times.normalize())

    def locate(self, flag: str, when: object) -> float:
        """The position of a time that the user typed. Without an offset it is on the data's own clock."""
        stamp = parse_time(flag, when, self.zone) if self.calendar == "standard" else self._elapsed_to(flag, when)
        return float(self.positions(pd.DatetimeIndex([stamp]))[0])

    @property
    def _days_in_year(self) -> float:
        return DAYS_IN_YEAR[self.calendar]

    def _elapsed_to(self, flag: str, when: object) -> pd.Timestamp:
        import cftime

        try:
            date = cftime.datetime(*map(int, re.split(r"[-T :]", str(when))), calendar=self.calendar)  # type: ignore[arg-type,misc]
        except (TypeError, ValueError):
            raise InputError(f"{flag} {when}: not a {self.calendar} time. Write it like {self.label(0)}.") from None
        return pd.Timestamp(np.datetime64(int(cftime.date2num(date, SINCE_1970)), "us"))

    def _month_stamps(self, months: np.ndarray) -> pd.DatetimeIndex:
        start = self.start.tz_localize(None)
        firsts = start.to_datetime64().astype("datetime64[M]") + months
        lasts = (firsts + 1).astype("datetime64[D]") - 1
        days = lasts if start.is_month_end else np.minimum(firsts.astype("datetime64[D]") + start.day - 1, lasts)
        return pd.DatetimeIndex(days.astype("datetime64[us]")) + (start - start.normalize())


def parse_time(flag: str, when: object, zone: str | None) -> pd.Timestamp:
    stamp = pd.to_datetime(when, format="ISO8601", errors="coerce")
    if not isinstance(stamp, pd.Timestamp):
        raise InputError(f"{flag} {when}: not an ISO 8601 time. Write it like 2024-03-31T08:05.")
    if stamp.tz is None:
        stamp = stamp.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        if stamp is pd.NaT:
            raise InputError(f"{flag} {when}: the clocks of {zone} skip or repeat this time. Add its UTC offset.")
    elif zone is None:
        raise InputError(f"{flag} {when}: the data's times have no zone. Leave the offset out.")
    return stamp.as_unit("us")


def usual_step(stamps: pd.DatetimeIndex, series: np.ndarray) -> pd.Timedelta | None:
    """The commonest gap between the readings of one series; None where none has two.

    Gaps are taken series by series, because loggers that report seconds apart do not make a clock of seconds.
    """
    present = np.flatnonzero(np.bincount(series) > 1)
    sampled = np.flatnonzero(np.isin(series, present[:: len(present) // _SERIES_SAMPLED + 1], kind="table"))
    ticks, owners = stamps[sampled].as_unit("us").asi8, series[sampled]
    order = np.lexsort((ticks, owners))
    gaps = np.diff(ticks[order])
    gaps = gaps[(gaps > 0) & (np.diff(owners[order]) == 0)]
    if not len(gaps):
        return None
    exact, share = _commonest(gaps)
    if months := _whole_months(pd.Timedelta(exact, unit="us"), is_fixed=share > 0.9 and len(gaps) > 4):
        return months * MONTH
    if share <= 0.9:  # jitter: let the gaps near a round step vote together
        for step in _ROUND_STEPS.as_unit("us").asi8:
            gaps = np.where(np.abs(gaps - step) < 0.12 * step, step, gaps)
        exact, _ = _commonest(gaps)
    return pd.Timedelta(exact, unit="us")


def fit_clock(stamps: pd.DatetimeIndex, rows: np.ndarray, step: pd.Timedelta) -> Clock:
    """A clock of this step that ticks where most `rows` are, counted for each stamp: on the hour, say, or at ten to."""
    if not step % MONTH:
        return Clock(stamps.min(), step)
    midnight = stamps.min().normalize()
    phases = Clock(midnight, step).positions(stamps) % 1
    step_us = step // pd.Timedelta(microseconds=1)
    phase_us, share = _commonest(np.rint(phases * step_us).astype(np.int64), rows)
    if share <= 0.5:  # jitter: take the centre, to a twelfth of a step, and prefer the round time
        twelfths = np.angle(rows @ np.exp(2j * np.pi * phases)) / (2 * np.pi) * 12
        phase_us = 0 if abs(twelfths) < 1 else round(twelfths) * step_us // 12
    return Clock(midnight + pd.Timedelta(phase_us, unit="us"), step)


def round_clock(first: pd.Timestamp, step: pd.Timedelta) -> Clock:
    """A clock to average readings onto. It ticks from midnight, and months, quarters or years end on their last day."""
    return Clock(first.normalize() if step % MONTH else first.normalize().replace(month=12, day=31), step)


def _whole_months(gap: pd.Timedelta, is_fixed: bool) -> int:
    months = round(gap / MONTH)
    return 0 if is_fixed or abs(gap - months * MONTH) > 3 * DAY else months


def _commonest(values: np.ndarray, weights: np.ndarray | None = None) -> tuple[int, float]:
    codes, distinct = pd.factorize(values, sort=True)
    counts = np.bincount(codes, weights)
    return int(distinct[counts.argmax()]), counts.max() / counts.sum()
