"""The migration of a saved model from format 1 to format 2."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from stforecast.features.calendar import Calendar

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
    arrays, schema = _stacked({_renamed(name): array for name, array in arrays.items()}), manifest["schema"]
    manifest = manifest | {"schema": schema | {"model": schema["model"] | {"adaptive": False}}}
    arrays["nodes.centre"] = (arrays["nodes.scale"] - 1) * arrays["scaler.mean"] / arrays["scaler.spread"]
    none, table = np.zeros(arrays["nodes.scale"].shape), arrays["usual.table"]
    arrays |= {"moments.counts": none.astype(int), "moments.sums": none, "moments.squares": none}
    for name, side in (("moments.lowest", -1), ("moments.highest", 1)):
        arrays[name] = (arrays["scaler.mean"] + side * _RANGE * arrays["scaler.spread"]) * arrays["nodes.scale"]
    # A slot without readings was given its mean in place of each quantile.
    is_empty = (table[:, 1:] == table[:, :1]).all(axis=1)
    arrays["usual.counts"] = ~is_empty * _steps_by_slot(manifest)[:, None, None]
    graph = {"lambda_max": manifest["lambda_max"]}
    return manifest | {"graph": graph, "encoders": [], "schema": _described(manifest["schema"], arrays)}, arrays


def _steps_by_slot(manifest: dict[str, Any]) -> np.ndarray:
    """The seen steps in each slot, which stand in for its count of readings."""
    calendar = Calendar.model_validate(manifest["calendar"] | {"holidays": None})
    days = np.bincount(calendar.slots_of(pd.date_range("2001", periods=7)) // calendar.slots)  # of each kind in a week
    return np.repeat(days / 7 * manifest["schema"]["seen_steps"] / calendar.slots, calendar.slots).astype(np.float32)


def _described(schema: dict[str, Any], arrays: Arrays) -> dict[str, Any]:
    """The schema with a description of each variable that keeps its behaviour. The scaler's bounds change in place."""
    schema, is_unsigned, is_angle = dict(schema), arrays.pop("scaler.never_negative"), arrays["scaler.is_angle"]
    arrays["scaler.lowest"] = np.where(is_unsigned, 0, np.where(is_angle, -180, -np.inf)).astype(np.float32)
    units, marks, descriptions = schema.pop("units"), schema.pop("markers"), {}
    for index, name in enumerate([*schema["targets"], *schema["past_inputs"], *schema["future_inputs"]]):
        mean, spread, floor, ceiling = (
            float(arrays[f"scaler.{key}"][index]) for key in ("mean", "spread", "lowest", "ceiling")
        )
        descriptions[name] = {
            "unit": None if ": " in units.get(name, "") else units.get(name),  # a logger's serial number is none
            "kind": "angle" if is_angle[index] else "level",
            "floor": floor if np.isfinite(floor) else None,
            "ceiling": ceiling if np.isfinite(ceiling) else None,
            # Its floors were guesses, so the span reaches below zero, and no reading is dropped for its sign.
            "span": (min(mean - 4 * spread, -spread), mean + 4 * spread),
            "marks": marks[name],
        }
    return schema | {"descriptions": descriptions, "noticed": [], "reading": schema["reading"] | {"stamps": "instant"}}


def _stacked(arrays: Arrays) -> Arrays:
    """The arrays with a leading axis of members in the embedding and the head. Format 1 had a network for each."""
    stacks: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    migrated = {}
    for name, array in arrays.items():
        if not (found := re.fullmatch(r"network\.(?:(\d+)\.)?(embedding|head|backbone|decoder)\.(.+)", name)):
            migrated[name] = array
        elif found[2] in ("backbone", "decoder"):
            migrated[f"network.{found[2]}s.{found[1] or 0}.{found[3]}"] = array
        elif found[3] in ("nodes.exchange.leaders", "nodes.exchange.prior"):  # the same in every member
            migrated[f"network.embedding.{found[3]}"] = array
        else:
            stacks[f"network.{found[2]}.{found[3]}"][int(found[1] or 0)] = array
    for name, own in stacks.items():
        stack = np.stack([own[member] for member in sorted(own)])
        migrated[name] = stack[..., None] if name.endswith(".bias") else stack
    return migrated


def _renamed(name: str) -> str:
    for old, new in _RENAMED.items():
        if ".backbone." not in name and f".{old}" in f".{name}":  # a user's backbone may have any names
            return name.replace(old, new)
    return name
