"""The baselines: simple rules that a model is scored beside, and that a node is blended with where they beat it."""

import numpy as np

from stforecast.data.clock import DAY
from stforecast.features.windows import Windows
from stforecast.models.baselines import persistence, seasonal
from stforecast.models.batch import Inputs

NAMES = ("persistence", "seasonal", "usual-median", "last-week", "zero")  # a saved blend has this order


def baselines_of(windows: Windows) -> dict[str, list[str]]:
    """The baselines that make sense for each target. That depends on the model alone, and not on the fresh data."""
    schema, week, is_mostly_zero = windows.schema, week_of(windows), mostly_zero(windows)
    common = [*NAMES[:3], *["last-week"] * (0 < week < schema.seen_steps)]
    return {name: common + ["zero"] * bool(flag) for name, flag in zip(schema.targets, is_mostly_zero, strict=True)}


def mostly_zero(windows: Windows) -> np.ndarray:
    """Whether each target's usual median is 0 at most nodes and times, as that of rain is."""
    features, targets = windows.features, len(windows.schema.targets)
    zeros = features.scaler.scale(np.zeros(targets, np.float32))
    return (abs(features.nodes.usual.table[:, 1, :, :targets] - zeros) < 1e-5).mean(axis=(0, 1)) > 0.5


def baseline_forecast(name: str, windows: Windows, origins: np.ndarray, inputs: Inputs) -> np.ndarray:
    """A baseline's scaled forecast, [origin, lead, node, target]."""
    if name in ("persistence", "seasonal"):
        return (persistence if name == "persistence" else seasonal)(inputs).numpy()
    history, scale = windows.schema.history, windows.features.scaler.scale
    median = inputs.usual.numpy()[:, history:, 1]
    if name == "usual-median":
        return median
    if name == "zero":
        return scale(np.zeros_like(median))
    earlier = _last_week(windows, origins)
    return np.where(np.isnan(earlier), median, earlier)


def _last_week(windows: Windows, origins: np.ndarray) -> np.ndarray:
    """Each lead's scaled targets in the latest week that is known at the origin, or else NaN."""
    week, ahead = week_of(windows), windows.steps(origins)[:, windows.schema.history :]
    steps = ahead + (origins[:, None] - ahead) // week * week if week else np.full_like(ahead, -1)
    earlier = windows.features.scaler.scale(windows.readings(steps.clip(min=0))[..., : len(windows.schema.targets)])
    return np.where((steps < 0)[..., None, None], np.nan, earlier)


def week_of(windows: Windows) -> int:
    """The steps in a week, or 0 where the clock has no such cycle."""
    step = windows.schema.clock.step
    return 7 * DAY // step if windows.schema.reading.dated and step <= DAY and not 7 * DAY % step else 0
