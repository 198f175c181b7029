"""The migration of a saved model from format 1 to format 2."""

from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

_RANGE = 6  # standard deviations, which stand in for the extremes
_RENAMED = {
    "profile.": "usual.",
    "nodes.units": "nodes.scale",
    "embedding.node": "embedding.nodes.embedding",
    "embedding.exchange.": "embedding.nodes.exchange.",
    "head.tell.": "head.message.",
    "head.listen.": "head.update.",
    "bands.stretch": "calibration.by_lead",
}


def from_format_1(manifest: dict[str, Any], arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
    """The same model in format 2. Format 1 kept no sums and no encoders, so those are left empty."""
    arrays = migrated_arrays(arrays)
    none, table = np.zeros(arrays["nodes.scale"].shape), arrays["usual.table"]
    arrays |= {"moments.counts": none.astype(int), "moments.sums": none, "moments.squares": none}
    for name, side in (("moments.lowest", -1), ("moments.highest", 1)):
        arrays[name] = (arrays["scaler.mean"] + side * _RANGE * arrays["scaler.spread"]) * arrays["nodes.scale"]
    # A slot without readings was given its mean in place of each quantile.
    is_empty = (table[:, 1:] == table[:, :1]).all(axis=1)
    arrays["usual.counts"] = ~is_empty * np.float32(manifest["schema"]["seen_steps"] / len(table))
    graph = {"lambda_max": manifest["lambda_max"], "kernel_width": None}
    return manifest | {"graph": graph, "encoders": []}, arrays


def migrated_arrays(arrays: Arrays) -> Arrays:
    """The arrays of a model or a checkpoint of format 1, under their names in format 2."""
    return {_renamed(name): array for name, array in arrays.items()}


def _renamed(name: str) -> str:
    for old, new in _RENAMED.items():
        if ".backbone." not in name and f".{old}" in f".{name}":  # a user's backbone may have any names
            return name.replace(old, new)
    return name
