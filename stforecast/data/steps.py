"""Give every row a step on one regular clock."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.durations import format_duration, parse_duration
from stforecast.config.settings import ReadSettings
from stforecast.data.clock import DAY, Clock, fit_clock, round_clock, usual_step
from stforecast.data.limits import DEFAULT_LIMITS
from stforecast.data.records import Records
from stforecast.data.zones import utc_offsets, zone_with
from stforecast.errors import InputError

_STRAY_STEPS = 1000
_JITTER = 0.1  # of a step, like the next
_OFF_CLOCK = 0.25


class Resampling(NamedTuple):
    """How the readings fall into the steps."""

    stamps: str  # as data.stamps
    native: int  # the readings' own step, in microseconds like the next
    edges: np.ndarray  # [step + 1]: where the steps begin and end


class Snapped(NamedTuple):
    clock: Clock
    steps: list[np.ndarray]  # of each file's rows
    resampling: Resampling | None  # where several readings are meant to share a step
    notices: list[str]
    native: pd.Timedelta | None  # the readings' own step


def snap(
    records: list[Records], series: np.ndarray, source: str, settings: ReadSettings, trained: Clock | None, sums: bool
) -> Snapped:
    """The clock, and each row's step on it. `sums` tells whether any variable is an amount.

    `series` numbers each row's node and variable. `trained` is a saved model's clock: fresh data must tick with it.
    """
    calendar = common_calendar(records, trained)
    times = common_times(records)
    codes, distinct = pd.factorize(times)
    native = usual_step(times, series)
    asked = pd.Timedelta(parse_duration(settings.step)).as_unit("us") if settings.step else None
    step = _choose_step(source, native, asked, trained)
    _refuse_strays(records, times, distinct, step)

    if trained:
        clock = Clock(_in_zone_of(trained, times, source), step)
    elif asked and native != step:
        clock = round_clock(distinct.min(), step)
    else:
        clock = fit_clock(distinct, np.bincount(codes), step)
    if clock.months and calendar != "standard":
        raise InputError(f"{source}: a {calendar} calendar cannot be averaged by month. Give the step in days.")
    stamps = None
    if native is not None and native < step:
        stamps = (
            _stamps(distinct.min(), clock, native, sums, bool(trained))
            if settings.stamps == "auto"
            else settings.stamps
        )
    steps, offsets = steps_on(clock, codes, distinct, series, native, stamps)
    notices = [] if offsets is None else _check_offsets(source, offsets, clock, settings)
    first = int(steps.min())
    steps -= first
    clock, resampling = replace(clock, start=clock.time(first), calendar=calendar), None
    if stamps and native:
        bounds = np.arange(min(steps.max(), DEFAULT_LIMITS.steps) + 2) - (
            not _is_period(clock, stamps) or bool(clock.months)
        )
        resampling = Resampling(stamps, native // pd.Timedelta(microseconds=1), clock.times(bounds).as_unit("us").asi8)
    return Snapped(clock, by_part(steps, records), resampling, notices, native)


def steps_on(
    clock: Clock,
    codes: np.ndarray,
    distinct: pd.DatetimeIndex,
    series: np.ndarray,
    native: pd.Timedelta | None,
    stamps: str | None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """The step of each row, whose time is `distinct[codes]`, and how far off the clock it is, if any should not be."""
    if _is_period(clock, stamps) and native:
        exact = clock.positions(distinct - native * (_JITTER if stamps == "end" else 0))
        return (np.ceil(exact) if clock.months else np.floor(exact + 1e-9)).astype(np.int64)[codes], None
    exact = clock.positions(distinct)
    if (offsets := np.abs(exact - np.rint(exact))).max() < 1e-9:
        return np.rint(exact).astype(np.int64)[codes], None
    steps = _never_early(exact[codes], series, min(_JITTER, (native or clock.step) / clock.step / 2))
    return steps, None if stamps else offsets[codes]


def by_part(steps: np.ndarray, records: list[Records]) -> list[np.ndarray]:
    return np.split(steps, np.cumsum([len(part.times) for part in records])[:-1])


def moved_notice(source: str, moved: int, clock: Clock) -> list[str]:
    return [f"{source}: moved {moved} stamps onto the {format_duration(clock.step)} clock."] * bool(moved)


def _is_period(clock: Clock, stamps: str | None) -> bool:
    """Whether steps are named after their start, and months after their last day. Others take what leads up to them."""
    return stamps == "start" or (stamps == "end" and bool(clock.months or not clock.step % DAY))


def _stamps(first: pd.Timestamp, clock: Clock, native: pd.Timedelta, sums: bool, is_fresh: bool) -> str:
    """What the stamps stand for, by the first: exports begin at 00:00 if they stamp starts, and at 01:00 if ends."""
    since_midnight = None if is_fresh else first - first.normalize()  # fresh data begins anywhere
    if clock.months or not clock.step % DAY:
        return "end" if since_midnight == native else "start"
    return "start" if sums and since_midnight is not None and not since_midnight % clock.step else "instant"


def _never_early(exact: np.ndarray, series: np.ndarray, jitter: float) -> np.ndarray:
    """Each reading's step: the next one, so that no forecast uses a reading from after its origin.

    The exception is a logger that is a little late: its first reading around a step belongs to that step.
    """
    steps = np.ceil(exact - 1e-9).astype(np.int64)
    if (steps - exact >= 1 - jitter).any():
        nearest = np.rint(exact).astype(np.int64)
        near = np.flatnonzero(np.abs(exact - nearest) <= jitter)
        earliest = pd.Series(exact[near]).groupby([series[near], nearest[near]], sort=False).transform("min")
        first = near[exact[near] == earliest.to_numpy()]
        steps[first] = nearest[first]
    return steps


def common_calendar(records: list[Records], trained: Clock | None) -> str:
    owner, calendar = ("the model", trained.calendar) if trained else (records[0].source, records[0].calendar)
    for part in records:
        if part.calendar != calendar:
            raise InputError(
                f"{part.source}: its calendar is {part.calendar}, but that of {owner} is {calendar}. "
                "Convert it, as with xarray's convert_calendar."
            )
    return calendar


def common_times(records: list[Records]) -> pd.DatetimeIndex:
    first = records[0]
    for part in records:
        if (part.times.tz is None) != (first.times.tz is None):
            raise InputError(
                f"{first.source} and {part.source}: only one has times with a zone. "
                "Say which zone the other is in with --set data.timezone=NAME."
            )
    if len({str(part.times.tz) for part in records}) == 1:
        return first.times.append([part.times for part in records[1:]])
    distinct = [part.times.unique() for part in records]
    offsets, times = [utc_offsets(some) for some in distinct], [some.tz_convert("UTC") for some in distinct]
    zone = zone_with(offsets[0].append(offsets[1:]), times[0].append(times[1:]))
    return first.times.tz_convert(zone).append([part.times.tz_convert(zone) for part in records[1:]])


def _choose_step(
    source: str, native: pd.Timedelta | None, asked: pd.Timedelta | None, trained: Clock | None
) -> pd.Timedelta:
    if trained is None:
        step = asked or native
        if step is None:
            raise InputError(f"{source}: no node has readings at two different times. Check data.time and data.node.")
        return step
    if native is not None and trained.step not in (native, asked):
        mend = f"Add --set data.step={format_duration(trained.step)} to average them."
        raise InputError(
            f"{source}: its step is {format_duration(native)}, but the model was trained on a step of "
            f"{format_duration(trained.step)}. {mend if native < trained.step else 'Give readings at that step.'}"
        )
    return trained.step


def _in_zone_of(trained: Clock, times: pd.DatetimeIndex, source: str) -> pd.Timestamp:
    start = trained.start
    if start.tz is not None and times.tz is None:
        raise InputError(
            f"{source}: its times have no zone, but the model's had ({start.tz}). "
            "Say which zone they are in with --set data.timezone=NAME."
        )
    if start.tz is None and times.tz is not None:
        raise InputError(
            f"{source}: its times have a zone, but the model's had none. "
            "Give local times without offsets, as in training."
        )
    # Whole days follow the wall clock, which a bare offset would get wrong for half of the year.
    keeps_own_zone = start.tz is None or (not trained.step % DAY and "/" not in str(times.tz))
    return start if keeps_own_zone else start.tz_convert(times.tz)


def _refuse_strays(
    records: list[Records], times: pd.DatetimeIndex, distinct: pd.DatetimeIndex, step: pd.Timedelta
) -> None:
    """Refuse a stamp far from all others: one in 1970 would make a clock of millions of empty steps."""
    ordered = distinct.sort_values()
    margin = max(len(ordered) // 20, 1) if len(ordered) > 2 else 0
    first, last = ordered[margin], ordered[-1 - margin]
    reach = max(last - first, min(_STRAY_STEPS * step.as_unit("us"), 3000 * DAY))
    if first - ordered[0] <= reach and ordered[-1] - last <= reach:
        return
    row = int(((times - first < -reach) | (times - last > reach)).argmax())
    for part in records:
        if row < len(part.times):
            problem = f"{part.times[row]} is far from the other times ({first:%Y-%m-%d} to {last:%Y-%m-%d})."
            raise part.fault(row, f"{problem} Correct it or delete the row.")
        row -= len(part.times)


def _check_offsets(source: str, offsets: np.ndarray, clock: Clock, settings: ReadSettings) -> list[str]:
    step = format_duration(clock.step)
    may_shift = clock.zone and not settings.timezone and not clock.step % DAY
    if may_shift and np.isclose(offsets, pd.Timedelta(hours=1) / clock.step).mean() > 0.02:
        raise InputError(
            f"{source}: its days start an hour apart in summer and winter, so their offsets are not enough. "
            "Name the zone, like --set data.timezone=Europe/Berlin."
        )
    if not settings.step and (offsets > _OFF_CLOCK).mean() > 0.2:
        raise InputError(
            f"{source}: many times fall between the steps of the {step} clock. "
            f"Choose a step to put them on, like --set data.step={step}."
        )
    return moved_notice(source, int(np.count_nonzero(offsets > 1e-6)), clock)
