"""Confidence intervals for the difference between two models' errors."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

_DRAWS = 2000
_FEWEST_BLOCKS = 8
CONFIDENCE = 0.95


class Difference(NamedTuple):
    """A difference in MAE, and its confidence interval. The bounds are NaN where there are too few origins to tell."""

    mean: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        return self.low > 0 or self.high < 0


def block_length(origins: int, horizon: int, steps_a_day: int) -> int:
    """The origins in a bootstrap block. Errors are correlated over overlapping windows, and over a day."""
    wanted = max(2 * horizon, steps_a_day, math.ceil(math.sqrt(origins)))
    return max(min(wanted, origins // _FEWEST_BLOCKS), horizon)


def paired_difference(errors: np.ndarray, rival: np.ndarray, weights: np.ndarray, block: int) -> Difference:
    """The MAE of `errors` less that of `rival`, with an interval for the choice of period and of seeds.

    Both are sums of absolute errors, [seed, origin], over readings of the same `weights` [origin]. A circular block
    bootstrap of the origins gives the period's part. Each part takes Student's t, since blocks and seeds are few.
    """
    gaps, blocks = errors.mean(axis=0) - rival.mean(axis=0), math.ceil(len(weights) / block)
    mean = float(gaps.sum() / weights.sum())
    if len(weights) < 2 * block:
        return Difference(mean, math.nan, math.nan)
    starts = np.random.default_rng(0).integers(len(weights), size=(_DRAWS, blocks))
    totals, counts = (_block_sums(series, block)[starts].sum(axis=1) for series in (gaps, weights))
    of_period = np.std(totals[counts > 0] / counts[counts > 0]) * math.sqrt(blocks / (blocks - 1))
    margin = of_period * _t_quantile(blocks - 1)

    by_seed = [sums.sum(axis=1) / weights.sum() for sums in (errors, rival) if len(sums) > 1]
    if by_seed:
        of_seeds = math.sqrt(sum(maes.var(ddof=1) / len(maes) for maes in by_seed))
        margin = math.hypot(margin, of_seeds * _t_quantile(sum(len(maes) - 1 for maes in by_seed)))
    return Difference(mean, float(mean - margin), float(mean + margin))


def _block_sums(series: np.ndarray, block: int) -> np.ndarray:
    """The sum of the block that starts at each place, wrapping round the end."""
    running = np.concatenate([[0], np.cumsum(np.concatenate([series, series[: block - 1]]))])
    return running[block:] - running[:-block]


def _t_quantile(freedom: int) -> float:
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))
