"""How near to normal the anomalies are, which decides whether training may mix them."""

import numpy as np

from stforecast.features.dataset import WindowDataset

_MIXED_FROM, _ALL_MIXED_FROM = 0.62, 0.72  # the anomalies' mean size over their root mean square; 0.8 if normal
_READINGS_COMPARED = 1_000_000


def mixed_share(dataset: WindowDataset) -> float:
    """The share of windows to mix: all where the anomalies are near normal, and none for jams, crowds or showers."""
    windows, schema, steps = dataset.windows, dataset.windows.schema, dataset.splits.train.stop
    has_angle = windows.features.scaler.is_angle[: len(schema.targets)].any()
    if not schema.model.adapts or has_angle or schema.future_inputs:  # what is known ahead need not act linearly
        return 0
    some = np.random.default_rng(0).permutation(steps)[: max(_READINGS_COMPARED // len(schema.nodes), 1)]
    anomalies = np.ma.masked_invalid(windows.features.scaler.scale(windows.truth(some)) - windows.usual(some)[:, 0])
    ratios = np.ma.median(abs(anomalies).mean(axis=0) / np.sqrt(np.square(anomalies).mean(axis=0)), axis=0)
    normality = (np.ma.filled(ratios, 0).min() - _MIXED_FROM) / (_ALL_MIXED_FROM - _MIXED_FROM)
    # A mix has the gaps of both its windows.
    return float(np.clip(normality, 0, 1) * np.median(anomalies.count(axis=0)) / len(some))
