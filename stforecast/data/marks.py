"""Gap marks: numbers such as -999 that stand for a missing reading."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from stforecast.data.series import Readings, Series
from stforecast.data.variables import Variable
from stforecast.errors import question

_NINES = [float(f"{'9' * digits}{tail}") for digits in range(2, 10) for tail in ("", ".9", ".99", ".999")]
_OTHERS = [990, 997, 998, 9997, 9998, 6999, 7777, 8888, 32767, 32768, 65535, 2**31, 1e10, 1e15]
_CONVENTIONAL = np.array([*_NINES, *_OTHERS], np.float32)  # of either sign
_OUTERMOST = 8  # the most values at each end that may lie apart
_FEWEST_VALUES = 20  # fewer distinct ones are codes or states, which all lie apart
_APART = 0.1  # of the span
_EPISODES, _EPISODES_TO_ASK = 3, 10
_USUAL = 0.05  # of the readings
_LONG_EPISODE = 8  # readings
_NODES_SAMPLED = 32
_MANY_NEGATIVES = 4  # distinct values


def is_among(readings: np.ndarray, numbers: Sequence[float] | np.ndarray) -> np.ndarray:
    """Whether each reading is one of the numbers in float32, to which a file may have rounded them."""
    with np.errstate(over="ignore"):
        return np.isin(readings.astype(np.float32, copy=False), np.array(numbers, np.float32))


def is_conventional(values: np.ndarray) -> np.ndarray:
    """Whether each value is one of the likes of -999 and 32767."""
    return is_among(np.abs(values), _CONVENTIONAL)


def listed_marks(missing: Sequence[str], variable: str) -> np.ndarray:
    """The numbers in data.missing, where `speed=0` is for one variable and a bare `0` for all."""
    entries = [entry.rpartition("=") for entry in missing]
    numbers = [number for name, _, number in entries if name.strip().casefold() in ("", variable.casefold())]
    return pd.to_numeric(np.array(numbers, object), errors="coerce").astype(float) if numbers else np.empty(0)


def span_of(values: np.ndarray) -> tuple[float, float]:
    """The range of sorted distinct readings, less conventional marks and the outermost that lie apart."""
    values = values[~is_conventional(values) & (np.abs(values) < 1e19)].astype(float)
    if not len(values):
        return 0, 0
    low = min(len(values) // 10 + 1, _OUTERMOST) * (len(values) >= _FEWEST_VALUES)
    high = len(values) - 1 - low
    breaks = np.flatnonzero(np.diff(values) > _APART * (values[high] - values[low]))
    low, high = breaks[breaks < low].max(initial=-1) + 1, breaks[breaks >= high].min(initial=len(values) - 1)
    return float(values[low]), float(values[high])


def with_marks(
    source: str, name: str, variable: Variable, training: Readings, sample: np.ndarray, missing: Sequence[str]
) -> Variable:
    """The variable with the marks that recur in training: in separate episodes, to which the readings jump."""
    low, high = variable.span
    values, times = training.counts(lambda readings: (readings < max(low, 0)) | (readings > high))
    is_evident, (seen, counts) = _are_evident(variable, values), np.unique(sample.astype("f4"), return_counts=True)
    marks, doubtful, values, times = [*values[is_evident]], list[float](), values[~is_evident], times[~is_evident]
    negatives = np.count_nonzero(values < 0)
    if variable.floor != 0 and negatives >= _MANY_NEGATIVES:  # plain readings then, and there may be millions
        values, times = (each[(values < low) | (values > high)] for each in (values, times))
    for value, count in zip(values[times > 1], times[times > 1], strict=True):
        # In a long tail, rare readings lead up to the value, and it lies apart only if it does from those.
        rare = values[(times < max(3, count / 10)) & (min(value, low) < values) & (values < max(value, high))]
        inner = np.array([low, high, *rare])
        apartness = max(inner.min() - value, value - inner.max()) / (np.ptp(inner) or 1)
        # As -1 beside counts. Frost is too varied for that.
        is_odd = variable.floor == 0 or (count >= _FEWEST_VALUES and negatives < _MANY_NEGATIVES)
        is_impossible = is_odd and value <= -1 and len(seen) >= _FEWEST_VALUES
        if value == 0 or (apartness <= _APART and not is_impossible):
            continue
        near = abs(value - np.median(sample.clip(low, high))) / 2 if apartness > _APART else 3
        if apartness <= _APART and negatives > 1:  # noise dips below zero from low readings
            near = max(near, np.quantile(sample, 0.15) - value)
        episodes, levels, length = _jumps_to(value, near, training)
        if levels < _FEWEST_VALUES and not is_impossible and not (is_conventional(value) and apartness > 1):
            continue  # a state, such as a pump's full power
        if is_impossible and episodes:  # a dead sensor has but one episode
            episodes, apartness = max(episodes, count // _LONG_EPISODE), 1
        # Readings that stay at a round number may be at a limit, as visibility is on a clear day.
        may_be_limit = value > 0 and value == np.float32(f"{value:.2g}") and length > 1.5 and not is_conventional(value)
        if may_be_limit and count > _USUAL * training.size:
            continue
        if episodes > 1 and episodes * apartness >= 1:  # the nearer it lies, the more often it has to occur
            is_mark = episodes >= _EPISODES and episodes * apartness >= 2 and not may_be_limit
            (marks if is_mark else doubtful).append(value)
    for at in np.flatnonzero(is_conventional(seen) & ((seen < 0) | (seen >= 999))):
        if len(seen) < _FEWEST_VALUES or (value := seen[at]) in (*marks, *doubtful):
            continue
        is_frequent = counts[at] > 10 * np.sort(counts[max(at - 5, 0) : at + 6])[-2]
        if is_frequent and _jumps_to(value, None, training)[0] >= _EPISODES_TO_ASK:
            problem = f"{source}: {name!r} jumps to {value:g} again and again, but other readings lie around that."
            gap, reading = {"data.missing": [*missing, f"{name}={value:g}"]}, {"data.mask_sentinels": "false"}
            raise question(problem, {"It marks a gap": gap, "It is a reading": reading})
    return variable.model_copy(update={"marks": _plain(marks), "doubtful": _plain(doubtful)})


def _jumps_to(value: float, near: float | None, training: Readings) -> tuple[int, int, float]:
    """A value's separate episodes, the number of distinct readings at its nodes, and an episode's mean length.

    There are no episodes if it is often reached from within `near`, which by default is a usual change, or if it
    keeps to the clock, as an inverter's rest at night or a heater's start does.
    """
    series = training.series(training.nodes_with(partial(is_among, numbers=[value]))[:_NODES_SAMPLED])
    is_value, jumps = is_among(series.values, [value]), np.abs(series.values - series.before)
    starts, usual = is_value & (jumps != 0), jumps[~is_value & (jumps > 0)]
    is_reached = np.mean(jumps[starts] <= (near or (np.median(usual) if len(usual) else 0))) >= 0.4
    episodes = np.count_nonzero(np.diff(np.unique(series.steps[starts]), prepend=-9) > 1)
    days = series.ticks / 86_400e6
    is_daily = np.ptp(days % 1) > 0.5 and abs(np.exp(2j * np.pi * days[starts]).mean()) > 0.8
    is_rest = is_daily and (value > 0 or is_value.mean() > 0.3) and episodes > np.ptp(days) / 2 > 1
    return 0 if is_reached or is_rest else int(episodes), len(np.unique(series.values)), is_value.sum() / starts.sum()


def remove_marks(variable: Variable, readings: Readings, blank: bool) -> tuple[dict[float, int], list[Series]]:
    """Blank the marks, and return how often each stood for a gap, and the suspects that are readings after all.

    Those are the ones that the node's readings build up to, and those that are only doubtful.
    """
    low, high = variable.span
    own = [*variable.marks, *variable.doubtful]
    outer, _ = readings.counts(lambda values: (values < low) | (values > high))
    suspects = np.union1d(outer[_are_far(variable, outer) | _are_evident(variable, outer)], np.array(own, np.float32))
    if not len(suspects):
        return {}, []
    is_certain = _are_evident(variable, suspects) | is_among(suspects, variable.marks)
    codes = suspects[is_certain & is_doubtful(variable, suspects)]  # which lead to nothing

    def way_to(value: np.ndarray) -> np.ndarray:
        """How far beyond the span a reading is on the way to this one: a tenth of the way, or ten spans."""
        return np.minimum(_APART * np.abs(value - value.clip(low, high)), (high - low) / _APART or np.inf)

    below, above = suspects[suspects < low].max(initial=-np.inf), suspects[suspects > high].min(initial=np.inf)
    is_on_the_way = np.where(outer < low, outer <= low - way_to(below), outer >= high + way_to(above))
    leading = [*outer[is_on_the_way & ~is_among(outer, codes)], *suspects[~is_certain]]
    kept = []
    for series in readings.all_series(readings.nodes_with(partial(is_among, numbers=leading))) if leading else ():
        values, before, edge = series.values, series.before, series.values.clip(low, high)
        is_led_to = ((before - edge) * np.sign(values - edge) >= way_to(values)) & (values != edge)
        starts = np.flatnonzero(values != before)
        is_led_to = (is_led_to & ~is_among(before, codes))[starts].repeat(np.diff(starts, append=len(values)))
        kept.append(series.where(is_among(values, suspects) & (is_led_to | is_among(values, suspects[~is_certain]))))
    counts = pd.Series(*readings.counts(partial(is_among, numbers=suspects), blank)[::-1])
    for series in kept:
        counts = counts.sub(pd.Series(series.values.astype(np.float32)).value_counts(), fill_value=0)
    counts = counts[counts > 0].sort_values(ascending=False, kind="stable").astype(int)
    return dict(zip(_plain(counts.index), counts.tolist(), strict=True)), kept


def is_doubtful(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Whether each suspect that was kept could be a mark. Readings that merely went below zero could not."""
    return is_conventional(values) | is_among(values, [*variable.marks, *variable.doubtful])


def _are_far(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Whether each value is a conventional mark, and far from the readings."""
    (low, high), sizes = variable.span, np.abs(values.astype(float))
    is_far = np.maximum(low - values, values - high) > np.maximum((high - low) / 2, sizes / 4)
    is_huge = sizes > max(1e19, 1e6 * max(-low, high))
    return is_huge | (is_conventional(values) & (is_far | ((values < 0) & (low >= 0))))


def _are_evident(variable: Variable, values: np.ndarray) -> np.ndarray:
    """Whether each value is a mark even if it is lone. A cloudburst may bring 99 mm, so a small one has to recur."""
    low, high = variable.span
    has_floor = variable.floor is not None and min(variable.floor, low) >= 0
    is_impossible = has_floor & (values < min(low - _APART * (high - low), 0))
    return is_impossible | (_are_far(variable, values) & ((values < 0) | (values >= 997)))


def _plain(numbers: Sequence[float]) -> tuple[float, ...]:
    """The shortest spelling of each float32: -999.9, and not -999.9000244."""
    return tuple(float(str(np.float32(number))) for number in numbers)
