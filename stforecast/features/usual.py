"""Usual values: a node's mean, median and range at a time of day, on a kind of day, in a season."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stforecast.data.progress import in_threads, one_blas_thread
from stforecast.features.calendar import Calendar
from stforecast.features.days_off import recurring_days_off
from stforecast.features.scaling import StoredTargets
from stforecast.features.seasons import fit_seasons
from stforecast.features.slots import LEVELS as LEVELS
from stforecast.features.slots import SlotStatistics as SlotStatistics
from stforecast.features.slots import sums_of
from stforecast.features.stored_slots import StoredStatistics, stored_seasons

_WORTHWHILE_GAIN = 0.03
_READINGS_COMPARED = 2_000_000
_PERIODS = 8
_DRIFTING_SHARE, _DRIFTING_SHARE_BY_KIND = 0.25, 0.4  # where kinds of day differ, one holiday could pass for drift


@dataclass(frozen=True)
class UsualValues:
    """A slot is a time of day on a kind of day. An angle has two targets here: its sine and its cosine."""

    table: np.ndarray  # [slot, statistic, node, target], scaled and less the seasons: the mean, and then the LEVELS
    counts: np.ndarray  # [slot, node, target]: the readings behind the table
    seasons: np.ndarray  # [term, node, target]: the weights of the calendar's season terms
    drifts: np.ndarray  # [target]: whether its level wanders, so that only the usual shape says much

    @classmethod
    def fit(cls, values: np.ndarray | StoredTargets, times: pd.DatetimeIndex, calendar: Calendar) -> Self:
        """The usual values of `values` [time, node, target], which loses its seasons in place if it is an array."""
        slots, terms = calendar.slots_of(times), calendar.season_terms(times)
        seasons = np.zeros((terms.shape[1], *values.shape[1:]), np.float32)
        if isinstance(values, StoredTargets):
            kept, few = values.few_nodes()
            if calendar.seasons:
                seasons = ~_mostly_lowest(few, slots % calendar.slots) * stored_seasons(values, slots, terms, calendar)
            stored = StoredStatistics(values, slots, calendar, terms, seasons)
            few -= np.tensordot(terms, seasons[:, kept], 1) + stored.whole_table[:, 0, kept][slots]
            return cls(stored.whole_table, stored.counts, seasons, _drifts(few, calendar))
        if calendar.seasons:
            width = max(_READINGS_COMPARED // values[:, 0].size, 1)
            # Seasons would lift the usual median of rain off zero.
            is_seasonal = ~_mostly_lowest(values[:, :: -(-values.shape[1] // width)], slots % calendar.slots)
            for nodes in (slice(first, first + width) for first in range(0, values.shape[1], width)):
                part = values[:, nodes]
                seasons[:, nodes] = is_seasonal * fit_seasons(
                    part - SlotStatistics(part, slots, calendar).means_of_the_others(), terms
                )
                part -= np.tensordot(terms, seasons[:, nodes], 1)
        by_slot = SlotStatistics(values, slots, calendar)
        table = by_slot.table(np.arange(calendar.kinds * calendar.slots))
        some = slice(None, None, values.size // _READINGS_COMPARED + 1)
        return cls(table, by_slot.counts, seasons, _drifts(values[:, some] - table[slots, 0, some], calendar))

    def with_seasons(self, rows: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """The table's rows [..., statistic, node, target] at the times that have these terms [..., term]."""
        if not len(self.seasons):
            return rows
        # NumPy's threads would go on spinning while torch's run the network, which halves its speed.
        with one_blas_thread():
            return rows + np.tensordot(terms, self.seasons, 1)[..., None, :, :]


def _mostly_lowest(values: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Whether most of each target's readings are at their lowest at every time of day, unlike those of sunshine."""
    is_lowest = values == np.fmin.reduce(values, axis=(0, 1))
    surplus = pd.DataFrame(2 * is_lowest.sum(axis=1) - (~np.isnan(values)).sum(axis=1)).groupby(slots).sum()
    return np.asarray((surplus >= 0).all())


def _drifts(anomalies: np.ndarray, calendar: Calendar) -> np.ndarray:
    return np.asarray(_slow_share(anomalies) > (_DRIFTING_SHARE_BY_KIND if calendar.kinds > 1 else _DRIFTING_SHARE))


def _slow_share(anomalies: np.ndarray) -> np.ndarray:
    """For each target, the share of their variance that lies between long periods."""
    totals, counts = np.stack([sums_of(part) for part in np.array_split(anomalies, _PERIODS)], axis=1)
    between = (np.square(totals) / np.maximum(counts, 1)).sum(axis=(0, 1))
    return between / np.maximum(np.nansum(np.square(anomalies), axis=(0, 1), dtype=float), 1e-12)


def choose_calendar(
    values: np.ndarray | StoredTargets, times: pd.DatetimeIndex, step: pd.Timedelta, holidays: str | None
) -> Calendar:
    """The calendar that best explains left-out training readings: kinds of day count for roads, not for weather."""
    few = values.few_nodes()[1] if isinstance(values, StoredTargets) else values
    few = few[:, :: few.size // _READINGS_COMPARED + 1]
    candidates = Calendar.candidates(step, len(few), holidays)
    terms = candidates[0].season_terms(times)  # the candidates differ only in their kinds of day

    def error_of(calendar: Calendar) -> float:
        errors = few - SlotStatistics(few, calendar.slots_of(times), calendar).means_of_the_others()
        if calendar.seasons:
            errors -= np.tensordot(terms, fit_seasons(errors, terms), 1)
        if calendar.slots > 1:  # a warm weekend is luck; a weekend without a rush hour is a pattern
            by_day = pd.DataFrame(errors.reshape(len(errors), -1)).groupby(times.tz_localize(None).normalize())
            errors = errors.reshape(len(errors), -1) - by_day.transform("mean").to_numpy()
        return float(np.nansum(np.abs(errors), dtype=float))

    is_long = isinstance(values, StoredTargets)
    errors = in_threads("Choosing the calendar", error_of, candidates) if is_long else map(error_of, candidates)
    best, least = None, np.inf
    for calendar, error in zip(candidates, errors, strict=True):
        if error < (1 - _WORTHWHILE_GAIN) * least:
            best, least = calendar, error
    assert best is not None
    return _with_days_off(best, few, times, terms) if best.kinds > 1 and best.seasons and not holidays else best


def _with_days_off(calendar: Calendar, values: np.ndarray, times: pd.DatetimeIndex, terms: np.ndarray) -> Calendar:
    slots = calendar.slots_of(times)
    means, is_working = SlotStatistics(values, slots, calendar).means(), ~calendar.are_days_off(slots)
    slots, terms, anomalies = slots[is_working], terms[is_working], (values - means[slots])[is_working]
    anomalies -= np.tensordot(terms, fit_seasons(anomalies, terms), 1)
    gaps = means[calendar.other_slots(slots)] - means[slots]
    return calendar.model_copy(update={"days_off": recurring_days_off(anomalies, gaps, times[is_working])})
