"""Departures: periods in which a sensor is much further from what was expected than it used to be, and than others."""

from collections.abc import Iterator

import numpy as np

from stforecast.inference.peers import middles

# A window's excess is the logarithm of the factor by which its residuals have grown. These set its limit.
_LEAST_EXCESS, _DEVIATIONS = np.log(1.4), 3.5
_BRIEF = 0.3  # more in the shortest windows, where chance counts most
# And more for each factor of e in the windows between it and the present: a long period gives chance many tries.
_EACH_TRY = 0.1
_WITHOUT_PAST = np.log(1.6)  # more for a sensor that may always have differed from the others
_SMALL = 0.4  # a residual, in spreads, below which sizes count alike
_UNEXPLAINED = 0.3  # the mean log size of the changes of white noise, which stands in for an unknown past
_FEWEST_WINDOWS = 3
_CROWD = 5  # sensors that show by themselves what is ordinary


def _sizes(residuals: np.ndarray, learnt: int, shortest: int) -> tuple[np.ndarray, np.ndarray]:
    """The log sizes of `residuals` [step, node] less each node's mean on the `learnt` steps, and which have one.

    In logarithms, a few large residuals, as in one jam, count for little.
    """
    sizes = np.log(abs(residuals) + _SMALL)
    counts = (~np.isnan(sizes[:learnt])).sum(axis=0)
    means, is_known = np.nansum(sizes[:learnt], axis=0) / counts.clip(min=1), counts >= _FEWEST_WINDOWS * shortest
    sizes -= np.where(is_known, means, np.median(means[is_known]) if is_known.any() else _UNEXPLAINED)
    return sizes, is_known


def departures(
    residuals: np.ndarray, peers: np.ndarray, learnt: int, first: int, shortest: int, spell: int
) -> np.ndarray:
    """Whether each of the `residuals` [step, node] lies in a departure. Only the steps from `first` on are judged.

    Windows of `shortest` steps, of twice as many and so on are tried, so a fault may be brief and large, or small
    and long. `spell` is how many steps it takes for chance to even out.
    """
    sizes, has_past = _sizes(residuals, learnt, shortest)
    sums, counts = (np.pad(part, ((1, 0), (0, 0))).cumsum(axis=0) for part in (np.nan_to_num(sizes), ~np.isnan(sizes)))

    def excess(steps: range, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Windows' starts, their mean sizes [window, node] beyond what sensors share, and that shared part."""
        starts = np.unique([*range(steps.start, steps.stop - length, max(length // 4, 1)), steps.stop - length])
        total, count = (part[starts + length] - part[starts] for part in (sums, counts))
        means = np.where(count >= max(length, 3 * shortest) / 4, total / count.clip(min=1), np.nan)
        sensors = (~np.isnan(means)).sum(axis=1, keepdims=True)
        by_peers = middles(np.nan_to_num(means, nan=-np.inf)[:, peers])[0]  # the absent share nothing
        shared = np.fmax(np.where(sensors > 1, middles(means)[0][:, None], 0), by_peers)
        shared = np.where(has_past.any() | (sensors < _CROWD), shared.clip(min=0), shared)
        return starts, means - shared, shared

    beyond = []  # the windows that pass their limit
    for length in _lengths(shortest, len(sizes) - first):
        starts, found, shared = excess(range(first, len(sizes)), length)
        is_crowd = (~np.isnan(found)).sum(axis=1, keepdims=True) >= _CROWD
        deviation = np.where(is_crowd, 1.48 * middles(abs(found - middles(found)[0][:, None]))[0][:, None], 0)
        if (earlier := min(length, learnt // _FEWEST_WINDOWS)) >= shortest:
            before = excess(range(learnt), earlier)[1]
            own = np.nansum(np.square(before), axis=0) / (~np.isnan(before)).sum(axis=0).clip(min=1)
            deviation = np.maximum(np.sqrt((own + deviation**2) / (1 + is_crowd)), deviation)
        limits = np.maximum(_LEAST_EXCESS + _WITHOUT_PAST * ~has_past, _DEVIATIONS * deviation)
        chance = _BRIEF + _EACH_TRY * np.log((len(sizes) - starts[:, None]) / length)
        limits += chance * np.sqrt(spell / (counts[starts + length] - counts[starts]).clip(min=1))
        for window, node in zip(*np.nonzero(found > limits), strict=True):
            strength = found[window, node] * length**0.5
            beyond.append((strength, node, starts[window], length, shared[window, node], limits[window, node]))

    is_departed = np.zeros(sizes.shape, bool)
    for _, node, start, length, common, limit in sorted(beyond, reverse=True):
        low = max(start - length, first)
        around = np.s_[low : start + 2 * length, node]
        gains = np.where(is_departed[around], 0, sizes[around] - common)
        if (left := np.nanmean(gains[start - low :][:length])) > limit:  # even without the clearer departures
            is_departed[around][_richest(np.nan_to_num(gains - left / 2) * ~is_departed[around])] = True
    return is_departed


def _richest(gains: np.ndarray) -> slice:
    """The run with the highest sum."""
    totals = np.append(0, gains.cumsum())
    stop = int((totals - np.minimum.accumulate(totals)).argmax())
    return slice(int(totals[: stop + 1].argmin()), stop)


def runs_of(holds: np.ndarray) -> Iterator[tuple[int, slice]]:
    """The node and the steps of each run of True in [step, node]."""
    nodes, edges = np.nonzero(np.diff(holds.T, prepend=False, append=False))
    return zip(nodes[::2].tolist(), map(slice, edges[::2].tolist(), edges[1::2].tolist()), strict=True)


def _lengths(shortest: int, longest: int) -> list[int]:
    if longest < shortest:
        return []
    return sorted({longest, *(shortest << doubling for doubling in range((longest // shortest).bit_length()))})
