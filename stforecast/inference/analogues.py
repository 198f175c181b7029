"""How far forecasts move towards the analogue forecast: at each lead, by a share that is chosen on validation."""

import numpy as np
import torch

from stforecast.data.clock import DAY
from stforecast.data.panel import time_blocks
from stforecast.features.analogues import EarlierDays
from stforecast.features.windows import Windows
from stforecast.inference.baselines import mostly_zero
from stforecast.inference.forecast import Forecast
from stforecast.inference.status import Status
from stforecast.models.analogues import HIDDEN, Analogues, analogue_forecast

_FEWEST_DAYS, _ENOUGH_DAYS = 3, 10  # with a reading at the lead's time
_VALUES_AT_ONCE = 1 << 19

_SHARES = np.linspace(0, 1, 21, dtype=np.float32)
_MOST_SCORED_WINDOWS, _FEWEST_SCORED = 30_000, 100  # origins times nodes; and origins
_KNOTS = 12
_TRUST, _USUAL_SHARE = 0.6, 0.375  # the best share on validation is noisy, so it is drawn towards the usual one
_LONG_RECORD, _MOST_ON_LONG_RECORD = 90 * DAY, 0.2  # whose validation is of another season than its forecasts
_HARM, _LEAST_SHARE = 1.01, 0.1  # a smaller share is not worth its time


def way_to(analogues: Analogues, quantiles: np.ndarray, windows: Windows, origins: np.ndarray) -> np.ndarray:
    """The way [origin, lead, node, target] from the median of the scaled `quantiles` to the analogue forecast.

    It is cut to the band's width, and shortened where few earlier days have a reading.
    """
    earlier, way = EarlierDays(windows), -quantiles[..., windows.schema.quantiles.index(0.5)]
    weights, (nodes, targets) = [torch.from_numpy(part) for part in analogues[:2]], way.shape[2:]
    reach = quantiles[..., -1] - quantiles[..., 0] if quantiles.shape[-1] > 1 else earlier.scales[None]
    shape = (len(origins), earlier.steps(origins[:1]).size, max(nodes, HIDDEN), targets)
    trust = np.empty_like(way)
    for some in time_blocks(shape, cells=_VALUES_AT_ONCE):
        days = earlier.known(origins[some])
        with torch.inference_mode(), torch.autocast("cpu", enabled=False):
            values, counts = analogue_forecast(days, *weights), (days.after == days.after).sum(dim=2)
        way[some] += earlier.centres + earlier.scales * values.permute(1, 2, 3, 0).numpy()
        trust[some] = np.interp(counts.permute(1, 2, 3, 0).numpy(), (_FEWEST_DAYS, _ENOUGH_DAYS), (0, 1))
    return np.asarray(way.clip(-reach, reach) * trust)


class ShareFitter:
    """Sums the errors that each share would have given, at some of a period's origins."""

    def __init__(self, analogues: Analogues, windows: Windows, origins: np.ndarray) -> None:
        self._analogues, self._windows = analogues, windows
        count = min(max(_MOST_SCORED_WINDOWS // len(windows.schema.nodes), _FEWEST_SCORED), len(origins))
        self._origins = np.random.default_rng(0).choice(origins, count, replace=False)
        self._errors = np.zeros((len(_SHARES), *analogues.shares.shape))

    def add(self, forecast: Forecast) -> None:
        if not (is_scored := np.isin(forecast.origins, self._origins)).any():
            return
        windows, raw = self._windows, forecast.raw[is_scored]
        way = way_to(self._analogues, raw, windows, forecast.origins[is_scored])
        missed = windows.features.scaler.scale(windows.truth(forecast.steps[is_scored]))
        missed -= raw[..., windows.schema.quantiles.index(0.5)]
        way *= forecast.status[is_scored] == Status.ok
        self._errors += [np.nansum(abs(missed - share * way), axis=(0, 2), dtype=float) for share in _SHARES]

    def fitted(self) -> Analogues:
        """The Analogues with their shares. Each lead goes by its own errors and by those of the leads about it."""
        leads = np.log1p(np.arange(self._errors.shape[1]))
        knots = np.linspace(0, leads[-1], _KNOTS)
        errors = np.exp(-0.5 * np.square(knots[:, None] - leads)) @ self._errors
        at = np.rint(_TRUST * errors.argmin(axis=0) + (1 - _TRUST) * _USUAL_SHARE / _SHARES[1]).astype(int)
        if self._windows.schema.seen_steps * self._windows.schema.clock.step > _LONG_RECORD:
            at = at.clip(max=round(_MOST_ON_LONG_RECORD / float(_SHARES[1])))
        is_harmless = np.take_along_axis(errors, at[None], axis=0)[0] < _HARM * errors[0]
        shares = np.column_stack([np.interp(leads, knots, own) for own in (_SHARES[at] * is_harmless).T])
        is_worthwhile = (shares.mean(axis=0) >= _LEAST_SHARE) & suits_analogues(self._windows)
        return self._analogues._replace(shares=(shares * is_worthwhile).astype(np.float32))


def suits_analogues(windows: Windows) -> np.ndarray:
    """Whether each target can have an analogue forecast: a mean of angles or of dry days would be of no use."""
    return np.asarray(~(windows.features.scaler.is_angle[: len(windows.schema.targets)] | mostly_zero(windows)))
