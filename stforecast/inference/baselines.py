"""The forecasts that a model has to beat. They see the same inputs as it does."""

import numpy as np

from stforecast.inference.windows import Windows


class Baselines:
    """Give origins in rising order. Each forecast is [origin, lead, node, target, 1], in the data's units."""

    names = ("persistence", "seasonal")

    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self._last = np.full((len(windows.schema.nodes), len(windows.schema.targets)), np.nan, np.float32)
        self._next_step = 0

    def forecast(self, origins: np.ndarray) -> dict[str, np.ndarray]:
        windows = self._windows
        ahead = windows.steps(origins)[:, windows.schema.history :]
        seasonal = windows.statistics.scaler.restore(windows.usual(ahead)[..., None])
        last = np.stack([self._last_reading(origin) for origin in origins])[:, None, :, :, None]
        return {"persistence": np.where(np.isnan(last), seasonal, last), "seasonal": seasonal}

    def _last_reading(self, origin: int) -> np.ndarray:
        """However old it is. Only the steps since the previous origin are searched, latest first."""
        last = np.full_like(self._last, np.nan)
        for step in range(origin, self._next_step - 1, -1):
            lacking = np.isnan(last)
            if not lacking.any():
                break
            last[lacking] = self._windows.readings(slice(step, step + 1))[0, :, : last.shape[1]][lacking]
        self._last, self._next_step = np.where(np.isnan(last), self._last, last), origin + 1
        return self._last
