"""When a sensor moved, which a node table does not say."""

import numpy as np

from stforecast.features.windows import Windows

_CLEAR_RISE = 2  # of the distance from what the old place would have read
_FEWEST_READINGS = 3  # on each side
_MOST_STEPS = 16_384


def move_steps(windows: Windows, moved: np.ndarray, learnt: int) -> np.ndarray:
    """The step since which each of the `moved` nodes is at its new place, by the model from before the move.

    That is where its readings clearly stop fitting the old place. If they never do, it is the first step not `learnt`.
    """
    steps = np.arange(max(learnt, 0, len(windows.panel) - _MOST_STEPS), len(windows.panel))
    features, found = windows.features, np.full(len(moved), learnt)
    anomalies = features.scaler.scale(windows.readings(steps)[..., : len(windows.schema.targets)])
    anomalies = features.scaler.shorter_way(anomalies - windows.usual(steps)[:, 0])
    anomalies = np.ma.masked_invalid(anomalies / features.nodes.scale[:, : anomalies.shape[-1]])
    shared = anomalies[:, np.setdiff1d(range(anomalies.shape[1]), moved)].mean(axis=1, keepdims=True).filled(0)
    for index, misfits in enumerate(abs(anomalies[:, moved] - shared).mean(axis=-1).T):
        read, sums = steps[~np.ma.getmaskarray(misfits)], misfits.compressed().cumsum()
        if len(counts := np.arange(_FEWEST_READINGS, len(read) - _FEWEST_READINGS + 1)):
            before, after = sums[counts - 1] / counts, (sums[-1] - sums[counts - 1]) / (len(read) - counts)
            best = int(((after - before) * np.sqrt(counts * (len(read) - counts))).argmax())
            found[index] = read[counts[best]] if after[best] > _CLEAR_RISE * before[best] else learnt
    return found
