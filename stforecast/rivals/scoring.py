"""The scores and the cost of a rival, on the terms that a trained model has."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stforecast.evaluation.scores import Scores
from stforecast.features.windows import Windows
from stforecast.inference.baselines import baselines_of
from stforecast.rivals.rival import Rival, baseline_readings, scorable_truth

TIMED_ORIGINS = 3
_CELLS_AT_ONCE = 200_000
_SLOW_SERIES, _FEWEST_SAMPLED = 4000, 8  # a slow rival's default sample has about so many series, and these origins


class Scored(NamedTuple):
    scores: dict[str, Any]  # of the "model" and of each baseline, on the rival's origins
    origin_error: np.ndarray  # [origin]: absolute errors, summed
    origin_weight: np.ndarray  # [origin]
    forecast_seconds: float


def sample_origins(origins: np.ndarray, nodes: int, count: int | None) -> np.ndarray:
    """One origin from each of `count` equal stretches. An even stride could meet the same hour every day."""
    count = min(count or max(_SLOW_SERIES // nodes, _FEWEST_SAMPLED), len(origins))
    random = np.random.default_rng(0)
    return np.array([random.choice(stretch) for stretch in np.array_split(origins, count)])


def score_rival(rival: Rival, windows: Windows) -> Scored:
    """The first few origins are forecast one at a time, and the quickest is the cost of one forecast."""
    schema, target = windows.schema, windows.schema.targets[0]
    areas = schema.grid.areas(schema.nodes) if schema.grid else None
    new_scores = partial(Scores, schema.horizon, [target], areas=areas, angles=schema.reading.angles or ())
    own, baselines = new_scores(rival.levels), {name: new_scores() for name in baselines_of(windows)[target]}
    at_once = max(_CELLS_AT_ONCE // (len(schema.nodes) * (schema.history + schema.horizon)), 1)
    starts = [*range(1, TIMED_ORIGINS), *range(TIMED_ORIGINS, len(rival.origins), at_once)]
    sums, seconds = [], []
    for some in filter(len, np.split(rival.origins, starts)):
        started = time.perf_counter()
        forecast = rival.forecast(some)
        seconds.append(time.perf_counter() - started)
        truth, inputs = scorable_truth(windows, some)[..., None], windows.batch(some).inputs
        terms = own.add(forecast[:, :, :, None], truth)
        by_node = np.stack([terms[name].sum(axis=(1, 3)) for name in ("absolute", "weight")])
        sums.append(by_node.sum(axis=-1) if areas is None else by_node @ areas)
        for name, scores in baselines.items():
            scores.add(baseline_readings(name, windows, some, inputs)[:, :, :, None], truth)
    summaries = {name: scores.summary(target) for name, scores in {"model": own, **baselines}.items()}
    errors, weights = np.concatenate(sums, axis=1)
    return Scored(summaries, errors, weights, min(seconds[:TIMED_ORIGINS]))


def time_forecasts(forecast: Callable[[np.ndarray], object], origins: np.ndarray) -> float:
    """The seconds of one forecast, as `score_rival` counts them."""
    seconds = []
    for origin in np.resize(origins, TIMED_ORIGINS):
        started = time.perf_counter()
        forecast(np.array([origin]))
        seconds.append(time.perf_counter() - started)
    return min(seconds)
