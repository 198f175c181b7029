"""The faults of sensors: which kind each is, and when it began."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.angles import from_vector, shorter_way, to_vector
from stforecast.data.panel import Flag
from stforecast.features.windows import Windows
from stforecast.inference.baselines import mostly_zero
from stforecast.inference.departures import departures, runs_of
from stforecast.inference.peers import Expectation, expectation_of

_SHORTEST, _FEWEST_STEPS = pd.Timedelta(hours=12), 7
_SPELL_OF_CHANGES = 12  # steps. A jam lasts for hours, but the changes within it are nearly independent
_PEERS = 15, 5  # first so many that the broken are outvoted, and then the few best of the sound ones
_LONGER_IF_MOSTLY_ZERO = 8  # a shower over one gauge is no fault
_CLEAR_OF_ZERO = 0.5  # of a node's standard deviation
_OTHER_SCALE = 1.6  # the least factor that is called a change of scale


class Fault(NamedTuple):
    node: int | None  # or the whole model
    target: int
    kind: str
    steps: slice
    evidence: str


def shortest_fault(windows: Windows) -> int:
    """The fewest steps from which a sensor is judged."""
    return max(_SHORTEST // windows.panel.clock.step, _FEWEST_STEPS)


def sensor_faults(windows: Windows, target: int, learnt: int, steps: range, since: np.ndarray) -> list[Fault]:
    """One target's faults in these `steps`. The panel's first `learnt` steps show how its sensors behave when sound.

    No reading of a node is due before its step in `since`.
    """
    is_missing = np.isnan(windows.truth(slice(steps.start, steps.stop))[..., target])
    faults: list[Fault] = []
    for count in _PEERS:
        is_useless = is_missing.copy()
        for fault in faults:
            is_useless[_moved(fault.steps, -steps.start), fault.node] = True
        expectation = expectation_of(windows, target, learnt, count, is_useless.mean(axis=0))
        faults = list(_repeats(windows, target, steps, expectation))
        for fault in faults:
            expectation.readings[fault.steps, fault.node] = np.nan
        faults += _departures(windows, target, learnt, steps, expectation)
    return [*_silences(windows, target, steps, since), *faults]


def _silences(windows: Windows, target: int, steps: range, since: np.ndarray) -> Iterator[Fault]:
    """Runs of missing readings at times when training had some. Where all sensors are silent, that is one fault."""
    calendar, shortest, within = windows.features.calendar, shortest_fault(windows), slice(steps.start, steps.stop)
    counts = windows.features.nodes.usual.counts[..., target]
    is_due = counts.reshape(calendar.kinds, calendar.slots, -1).sum(axis=0)[windows.slots[within] % calendar.slots] > 0
    weekdays = windows.schema.local_times(windows.panel.clock, np.array(steps)).day_of_week
    is_due[np.isin(weekdays, calendar.idle_weekdays)] = False
    is_there = np.array(steps)[:, None] >= since
    is_read, is_due = ~np.isnan(windows.panel.series(windows.schema.targets[target])[within]), is_due & is_there
    any_read, any_due = is_read.any(axis=1, keepdims=True), is_due.any(axis=1, keepdims=True)
    for read, due, is_whole in ((any_read, any_due, True), (is_read | ~is_there, is_due & any_read, False)):
        for node, run in runs_of(~read):
            if run.stop - run.start >= shortest and (missed := int(due[run, node].sum())) >= shortest:
                evidence = f"{missed} readings are missing" + " at every sensor" * is_whole
                yield Fault(None if is_whole else node, target, "silent", _moved(run, steps.start), evidence)


def _repeats(windows: Windows, target: int, steps: range, expectation: Expectation) -> Iterator[Fault]:
    """Frozen runs, and runs of zeros in which the sensor and its peers should have read something."""
    assert windows.panel.flags is not None
    shortest, within, name = shortest_fault(windows), slice(steps.start, steps.stop), windows.schema.targets[target]
    values, is_frozen = (
        windows.panel.read(within)[..., target],
        windows.panel.flags[within, :, target] & Flag.FROZEN > 0,
    )
    is_total = name in windows.panel.of_kind("total")
    is_gap, readings, expected = np.isnan(values), expectation.readings[within], expectation.expected[within]
    for node, run in runs_of((is_frozen | is_gap) & is_frozen.any(axis=0)):
        frozen = run.start + np.flatnonzero(is_frozen[run, node])
        if len(frozen) >= (shortest if run.stop < len(steps) else 1):  # a brief one that is over needs no repair
            own = _moved(slice(frozen[0], frozen[-1] + 1), steps.start)
            what = (
                "equal increases" if is_total else f"readings of {windows.panel.series(name)[own.stop - 1, node]:.6g}"
            )
            yield Fault(node, target, "stuck", own, f"{len(frozen)} {what}")
    is_zero = readings == 0 if is_total else windows.panel.series(name)[within] == 0
    is_wrong = is_zero & (abs(expected) > _CLEAR_OF_ZERO * windows.features.node_spreads()[:, target])
    if windows.features.scaler.is_angle[target]:
        is_wrong = is_zero
    is_wrong &= 2 * is_zero[:, expectation.peers].sum(axis=-1) <= expectation.peers.shape[1]
    for node, run in runs_of((is_zero | is_gap) & (is_wrong.sum(axis=0) >= shortest)):
        if is_wrong[run, node].sum() >= shortest:
            zeros = run.start + np.flatnonzero(is_zero[run, node])
            what = "steps without an increase" if is_total else "readings of 0"
            evidence = f"{len(zeros)} {what}, where {expected[zeros, node].mean():.4g} was expected on average"
            yield Fault(node, target, "zero", _moved(slice(zeros[0], zeros[-1] + 1), steps.start), evidence)


def _departures(windows: Windows, target: int, learnt: int, steps: range, expectation: Expectation) -> Iterator[Fault]:
    """Departures of the residuals, and of their changes, which show noise more clearly."""
    readings, expected, spread, has_peers, peers = expectation
    is_angle = bool(windows.features.scaler.is_angle[target])
    longer = _LONGER_IF_MOSTLY_ZERO if mostly_zero(windows)[target] else 1
    shortest = shortest_fault(windows) * longer
    rows = np.flatnonzero(~np.isnan(readings[: steps.stop]).all(axis=1))
    residuals, spread = shorter_way(readings[rows] - expected[rows], is_angle), spread[rows]
    changes = shorter_way(np.diff(residuals, axis=0, prepend=np.float32(np.nan)), is_angle)
    # Without peers, a level that wanders may be the weather's.
    may_be_weather = ~has_peers[rows] & (windows.features.nodes.usual.drifts[target] | is_angle)
    past, first = np.searchsorted(rows, [learnt, steps.start]).tolist()
    levels = np.where(may_be_weather, np.nan, residuals)
    is_departed = departures(levels / spread, peers, past, first, shortest, shortest)
    is_departed |= departures(changes / spread, peers, past, first, shortest, min(shortest, _SPELL_OF_CHANGES * longer))
    for node, run in runs_of(is_departed):
        if len(own := rows[run][~np.isnan(residuals[run, node])]) >= shortest / 2:
            kind, evidence = _diagnosis(readings[own, node].astype(float), expected[own, node].astype(float), is_angle)
            yield Fault(node, target, kind, slice(own[0], own[-1] + 1), evidence)


def _diagnosis(readings: np.ndarray, expected: np.ndarray, is_angle: bool) -> tuple[str, str]:
    """The kind of a departure and the evidence for it, by the simplest change that explains most of it."""
    residuals = readings - expected
    offset = from_vector(*(part.mean() for part in to_vector(residuals))) if is_angle else residuals.mean()
    rest = shorter_way(residuals - offset, is_angle)
    if not is_angle and readings.std() > 0 and expected.std() > 0:
        slope, level = np.polyfit(expected - expected.mean(), readings, 1)
        left = readings - level - slope * (expected - expected.mean())
        explains = left.var() < 0.7 * min(rest.var(), readings.var())
        if explains and slope > 0 and abs(np.log(slope)) > np.log(_OTHER_SCALE):
            return "rescaled", f"varies {slope:.2g} times as much as expected"
    if abs(offset) > rest.std():
        return "shifted", f"reads {abs(offset):.4g} {'more' if offset > 0 else 'less'} than expected"
    if rest[1:] @ rest[:-1] < 0.3 * (rest @ rest):
        return "noisy", f"scatters by {rest.std():.4g} around what was expected"
    return "at_odds", f"is {abs(shorter_way(residuals, is_angle)).mean():.4g} from what was expected, on average"


def _moved(steps: slice, by: int) -> slice:
    return slice(int(steps.start + by), int(steps.stop + by))
