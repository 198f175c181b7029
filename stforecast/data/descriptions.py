"""Decide what each variable is: from the settings, then its metadata, and then its name and its training readings."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from stforecast.config.settings import DataSettings, parse_bounds, stated_for
from stforecast.data.angles import is_angle
from stforecast.data.marks import is_among, is_conventional, span_of, with_marks
from stforecast.data.names import words
from stforecast.data.records import has_fine_changes
from stforecast.data.series import Readings, Series
from stforecast.data.variables import Variable

# Patterns for a whole unit, or for a whole word of a name.
_SIGNED_UNIT = r"(?:°|º|deg(?:rees?)?)?[ _]?(?:c|f|celsius|fahrenheit)|℃|.*(?:eur|usd|[€$£]).*"
_UNSIGNED_UNIT = r"km ?/?h.*|kph|mph|kn(?:ots?)?|kts?|[µμumn]g ?/? ?[ml].*|pp[mb]v?|mm ?/.*|veh.*"
_ENERGY = r"[kmg]?wh|[km]?j"
_WARMTH = r"(?:air|soil)?temp\w*|\w+temperat\w*|t(?:t|air|min|max|avg|mean|2m)?|\w*[温溫]\w*|dew\w*|chill"
_SIGNED = rf"{_WARMTH}|prices?|\w*preis|prix|prijs|precio|prezzo|net|anomaly|change|delta|diff\w*"
_COUNTED = r"counts?|anzahl|vehicles|pedestrians|passengers|trips|entries|exits|visitors|sales"
_FALLEN = r"rain(?:fall)?|precip\w*|prcp|snowfall|niederschlag\w*|regen|neerslag|pluie|lluvia|pioggia"
_PERCENTAGE = r"\w*humid\w*|\w*feuchte|cloud\w*|rh|relh|hurs"
_MOVING = r"\w*speed|wind|ws\d*m?|wspd|gust|flow"
_UNSIGNED = rf"{_COUNTED}|{_FALLEN}|{_PERCENTAGE}|{_MOVING}|volume|occupancy|conc\w*|pm\d*|[ncs]o2|nox|o3"
_STANDING = r"rate|intensity|prob\w*|chance|mean|avg|average|max|min|available|occupancy|\d+h"
_SAMPLED = 200_000
_NODES_SAMPLED = 16
_FEWEST_RISES = 50
_DAYS_BETWEEN_RESETS = 60  # a counter that starts again each day or month is forecast as it reads


def is_amount(name: str, unit: str | None, summed: Collection[str], settings: DataSettings) -> bool:
    """Whether readings add up over time. `summed` are the variables whose metadata says so."""
    if settings.amounts is not None:
        return name in settings.amounts
    if name in summed or _is(unit, rf"{_ENERGY}|{_COUNTED}|veh"):
        return True
    is_named = _says(name, _FALLEN) if unit else _says(name, f"{_FALLEN}|{_COUNTED}|{_ENERGY}")
    return (
        is_named
        and not _says(name, _STANDING)
        and (not unit or _is(unit, r"(?:0\.1 ?)?[mc]?m|in(?:ch(?:es)?)?|kg m-2"))
    )


def with_range(source: str, name: str, stated: Variable, training: Readings, settings: DataSettings) -> Variable:
    """The description as far as it is needed to find the gap marks: the span, the floor, and those that recur."""
    sample = training.sample(_SAMPLED)
    low, high = span_of(distinct := np.unique(sample))
    distinct = np.union1d(distinct, training.counts(lambda values: (values < low) | (values > high))[0])
    low, high = span_of(distinct)
    # Noise goes below zero by many values, and marks by few.
    is_noisy = np.count_nonzero((low <= distinct) & (distinct < 0)) >= 4
    is_named = _is(stated.unit, _UNSIGNED_UNIT) or _says(name, _UNSIGNED)
    is_evident = is_named or _crowds_zero(sample[(sample >= 0) & (sample <= high)], distinct, high)
    has_floor = is_evident and not is_noisy and not _is_signed(name, stated.unit)
    bounds = stated_for(settings.bounds, name)
    floor = parse_bounds(bounds)[0] if bounds else 0 if has_floor else None
    variable = stated.model_copy(update={"floor": floor, "span": (low, high)})
    if not settings.mask_sentinels:
        return variable
    variable = with_marks(source, name, variable, training, sample, settings.missing)
    span = span_of(distinct[~is_among(distinct, [*variable.marks, *variable.doubtful])])
    return variable.model_copy(update={"span": span})


def with_kind(name: str, variable: Variable, training: Readings, is_summed: bool, settings: DataSettings) -> Variable:
    """The whole description, from `training` readings that are rid of their marks."""
    nodes = training.nodes_with(np.isfinite)
    count = np.clip(_SAMPLED * training.nodes // (training.size + 1), 3, _NODES_SAMPLED)
    series, high = training.series(nodes[:: len(nodes) // count + 1]), variable.span[1]
    beyond, _ = training.counts(lambda values: (values < 0) | (values > high))
    is_negative, high = bool((beyond < 0).any()), beyond.max(initial=high)

    def is_kind(stated: Collection[str] | None, evidence: bool) -> bool:
        return evidence if stated is None else name in stated

    changes = series.values - series.before
    # A counter such as `rain_today` is named like an amount, but rises far more often than it falls.
    is_summed = is_kind(settings.amounts, is_summed and np.sum(changes > 0) < 4 * np.sum(changes < 0) + 20)
    found: dict[str, Any] = {
        "kind": "amount" if is_summed else "level",
        "floor": None if is_negative else variable.floor,
    }
    if _says(name, _PERCENTAGE) or (_says(name, "occupancy") and variable.unit == "%"):
        found["ceiling"] = 100 if high <= 100 and _is(variable.unit or "%", r"%.*|per ?cent|1") else None
    if stated := stated_for(settings.bounds, name):
        found["floor"], found["ceiling"] = parse_bounds(stated)
    turns = changes[np.fmax(series.values, series.before) <= 360]
    is_open = not any(is_kind(stated, False) for stated in (settings.angles, settings.totals, settings.amounts))
    if is_kind(settings.angles, is_open and is_angle(name, variable.unit, variable.span, turns)):
        found |= {"kind": "angle", "floor": -180 if is_negative else 0, "ceiling": None}
    elif is_kind(settings.totals, is_open and not _is_signed(name, variable.unit) and _keeps_rising(series)):
        found |= {"kind": "total", "ceiling": None}
    elif any(map(has_fine_changes, np.split(series.values, np.flatnonzero(np.diff(series.nodes)) + 1))):
        found["offsets"] = {}
    return variable.model_copy(update=found)


def _is_signed(name: str, unit: str | None) -> bool:
    return _is(unit, _SIGNED_UNIT) or (_says(name, _SIGNED) and not _is(unit, _UNSIGNED_UNIT))


def _crowds_zero(sample: np.ndarray, distinct: np.ndarray, high: float) -> bool:
    """Whether readings pile up above zero as counts, dry spells and skewed quantities do, and cool nights do not."""
    if not len(sample) or np.count_nonzero(~is_conventional(distinct[distinct < 0])) >= 4:
        return False
    is_of_a_kind = np.median(sample) < high / 4 or np.mean(sample == 0) > 0.1 or not (sample % 1).any()
    return bool(is_of_a_kind and np.mean(sample <= high / 10) >= 0.1)


def _keeps_rising(series: Series) -> bool:
    """Whether readings rise by varying amounts, and fall only by a rare reset or for a moment."""
    changes = series.values - series.before
    rises, falls = changes[changes > 0], np.flatnonzero(changes < 0)
    if len(rises) < _FEWEST_RISES or len(falls) > len(rises) / 50 or np.allclose(rises, rises[0], 1e-3, 0):
        return False
    resets = np.count_nonzero(series.values[(falls + 12).clip(max=len(changes) - 1)] < series.values[falls - 1])
    days = np.ptp(series.ticks) / 86_400e6
    # A level that has turned falls step after step.
    is_turning = np.count_nonzero(np.diff(falls) == 1) > len(falls) / 2
    return not is_turning and resets <= len(np.unique(series.nodes)) * (1 + days // _DAYS_BETWEEN_RESETS)


def _is(unit: str | None, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, unit or "", re.IGNORECASE))


def _says(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in words(name))
