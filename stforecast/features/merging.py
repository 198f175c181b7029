"""Usual values from a model's old ones and the readings at hand, in which no reading counts twice.

The readings at hand that the model has learnt are first taken out of its usual values. All that is at hand is then
added, so the more of the old readings there are, the nearer the result is to a fit from the start.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from stforecast.features.calendar import Calendar
from stforecast.features.slots import SlotStatistics
from stforecast.features.usual import UsualValues

_LEAST_RECORD = 0.25  # of the longest. A node with a shorter one has borrowed its seasons, which count for that much


class EarlierUsual(NamedTuple):
    """What a model's usual values hold of the readings that are not at hand. Shapes are those of its table."""

    table: np.ndarray  # the model's own
    totals: np.ndarray  # the sum of the readings, and each quantile's distance from the mean times its weight
    weights: np.ndarray  # of those totals. The first is the count
    is_refitted: np.ndarray  # [slot, node, target]: all its readings are at hand, or all of its node's
    is_piled: np.ndarray  # [slot, node, target]: its median lies on a pile, as that of rain does on zero

    @classmethod
    def of(cls, usual: UsualValues, table: np.ndarray, sums: np.ndarray) -> Self:
        """The `usual` values less the readings at hand that they have learnt, which have this `table` and `sums`."""
        counts, (totals, weights) = usual.counts[:, None], _weighted(table, sums)
        totals, weights = counts * _from_mean(usual.table) - totals, counts - weights
        has_others = weights[:, 0] > 0.5
        is_refitted = ~has_others & ((sums[:, 1] > 0) | ~has_others.any(axis=0))
        is_piled = usual.table[:, 1] == usual.table[:, 2]
        is_piled &= (is_piled & (usual.counts > 1)).mean(axis=(0, 1)) > 0.5
        return cls(usual.table, totals * has_others[:, None], weights * has_others[:, None], is_refitted, is_piled)


class MergedStatistics:
    """Stands in for the SlotStatistics of the readings at hand, and has the earlier ones too.

    Means are exact. Quantiles are merged by weight, which is approximate.
    """

    def __init__(self, earlier: EarlierUsual, at_hand: SlotStatistics) -> None:
        self._earlier, self._at_hand = earlier, at_hand
        self._is_refitted = earlier.is_refitted & at_hand.counts.any(axis=0)
        self.counts = earlier.weights[:, 0] + at_hand.counts

    def means(self, left_out: range = range(0)) -> np.ndarray:
        own = self._at_hand.means(left_out)[:, None]
        return self._merged(own, self._at_hand.sums(left_out), slice(None))[:, 0]

    def table(self, wanted: np.ndarray, left_out: range = range(0)) -> np.ndarray:
        own, sums = self._at_hand.table(wanted, left_out), self._at_hand.sums(left_out)[wanted]
        table, earlier = self._merged(own, sums, wanted), self._earlier
        # A few wet days would lift the median off the pile, though not that of all the readings together.
        stays = earlier.is_piled[wanted] & (earlier.weights[wanted, 0] > sums[:, 1])
        np.copyto(table[:, 1:3], earlier.table[wanted, 1:3], where=stays[:, None])
        return table

    def _merged(self, own: np.ndarray, sums: np.ndarray, slots: np.ndarray | slice) -> np.ndarray:
        """The first statistics of some `slots`, from the same of the readings at hand."""
        earlier, part = self._earlier, (slots, slice(own.shape[1]))
        totals, weights = _weighted(own, sums)
        totals, weights = totals + earlier.totals[part], weights + earlier.weights[part]
        merged = np.divide(totals, weights, out=_from_mean(earlier.table[part]), where=weights > 0)
        merged[:, 1:] += merged[:, :1]
        return np.where(self._is_refitted[slots, None], own, merged)


def with_seasons_of(
    usual: UsualValues, anomalies: np.ndarray, terms: np.ndarray, calendar: Calendar, step: pd.Timedelta, share: float
) -> UsualValues:
    """The usual values with the seasons that least squares gives for the old readings and for fresh ones.

    `anomalies` [time, node, target] are a `share` of the fresh readings less the usual means, and `terms` their season
    terms. The old readings are taken to be spread evenly over the year.
    """
    year = calendar.season_terms(pd.date_range("2001", "2002", freq=max(step, pd.Timedelta(hours=1))))
    flat, count = anomalies.reshape(len(anomalies), -1), terms.shape[1]
    old_counts = share * usual.counts.sum(axis=0).ravel()
    old_counts = old_counts.clip(min=_LEAST_RECORD * old_counts.max())
    products = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    grams = (~np.isnan(flat).T @ products).reshape(-1, count, count)
    grams += old_counts[:, None, None] * np.square(year).mean(axis=0) * np.eye(count) + 1e-6 * np.eye(count)
    changes = np.linalg.solve(grams, (np.nan_to_num(flat).T @ terms)[..., None]).T.reshape(usual.seasons.shape)
    return replace(usual, seasons=(usual.seasons + changes * usual.seasons.any(axis=(0, 1))).astype(np.float32))


def _from_mean(table: np.ndarray) -> np.ndarray:
    """The table with each quantile as its distance from the mean."""
    return np.concatenate([table[:, :1], table[:, 1:] - table[:, :1]], axis=1)


def _weighted(table: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A table's totals and their weights. One reading says nothing of how far the quantiles lie from the mean."""
    weights = (sums[:, 1:] - (np.arange(table.shape[1]) > 0)[:, None, None]).clip(min=0)
    totals = weights * _from_mean(table)
    totals[:, 0] = sums[:, 0]
    return totals, weights
