"""Recurring days off: the holidays that a record of some years shows by itself.

A rule names one day of each year, like "25 Dec", "Easter+1", "4th Thu of Nov" or "last Mon of May".
"""

import numpy as np
import pandas as pd
from dateutil.easter import easter

_MONTHS = np.array(["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"])
_WEEKDAYS = np.array(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
_ORDINALS = np.array(["1st", "2nd", "3rd", "4th", "5th"])
_FEASTS_FROM_EASTER = 64  # days: from Carnival to Corpus Christi
_NEIGHBOURS = 21  # working days, whose median is the level of the time
_LEAST_EVIDENCE = 7  # a log likelihood ratio. By luck, one of the 900 rules passes it in under a tenth of records
# Many countries keep these, so they start with some evidence.
_COMMON = ("1 Jan", "Easter-2", "Easter+1", "1 May", "Easter+39", "Easter+50", "24 Dec", "25 Dec", "26 Dec", "31 Dec")
_COMMON_EVIDENCE = 5


def rules_of(days: pd.DatetimeIndex) -> np.ndarray:
    """The rules [kind of rule, day] that name each day. An empty one is no rule."""
    months, weekdays = _MONTHS[days.month - 1], _WEEKDAYS[days.day_of_week]
    years, which = np.unique(days.year, return_inverse=True)
    offsets = days.day_of_year - np.array([easter(year).timetuple().tm_yday for year in years.tolist()])[which]
    of_month = " " + weekdays + " of " + months
    return np.stack(
        [
            days.day.to_numpy().astype(str) + " " + months,
            np.where(abs(offsets) <= _FEASTS_FROM_EASTER, np.char.mod("Easter%+d", offsets), ""),
            np.where(days.day + 7 > days.days_in_month, "last" + of_month, ""),
            _ORDINALS[(days.day - 1) // 7] + of_month,
        ]
    )


def recurring_days_off(anomalies: np.ndarray, gaps: np.ndarray, times: pd.DatetimeIndex) -> tuple[str, ...]:
    """The rules whose days were nearer to a Sunday than to their own kind, year after year.

    The `anomalies` [time, ...] are of working days, and the `gaps` lead from their usual values to Sunday's.
    """
    axes, gaps = tuple(range(1, gaps.ndim)), np.where(np.isnan(anomalies), 0, gaps)
    sums = pd.DataFrame({"along": np.nansum(anomalies * gaps, axes), "whole": np.square(gaps).sum(axes)})
    sums = sums.groupby(times.tz_localize(None).normalize()).sum()
    ways = (sums.along / sums.whole)[sums.whole > sums.whole.median() / 4]  # a day of few readings says little
    ways -= ways.rolling(_NEIGHBOURS, center=True, min_periods=1).median()
    rules = rules_of(pd.DatetimeIndex(ways.index))
    found: list[str] = []
    by_rule = pd.DataFrame({"rule": rules.ravel(), "way": np.tile(ways, len(rules))}).query("rule != ''")
    while True:
        own = by_rule.groupby("rule", sort=False).way
        evidence = (own.mean() - 0.5) * own.count() / by_rule.way.var()
        evidence += _COMMON_EVIDENCE * evidence.index.isin(_COMMON)
        evidence = evidence[(own.count() > 1) & (own.quantile(0.25) > 0.5) & (evidence > _LEAST_EVIDENCE)]
        if evidence.empty:
            return tuple(sorted(found, key=lambda rule: ways.index[(rules == rule).any(axis=0)].day_of_year[0]))
        found.append(best := str(evidence.idxmax()))
        by_rule = by_rule[~(rules == best).any(axis=0)[by_rule.index % len(ways)]]
