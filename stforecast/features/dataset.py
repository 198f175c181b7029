"""The WindowDataset: the windows of a run's training, validation and test periods."""

from typing import NamedTuple, Self

import numpy as np

from stforecast.data.panel import Flag
from stforecast.data.splits import Splits, any_between, origins_within
from stforecast.features.merging import EarlierUsual
from stforecast.features.windows import Windows


class WindowDataset(NamedTuple):
    """A panel's Windows with its splits, which says from which origins each period can be forecast and scored."""

    windows: Windows
    splits: Splits
    has_targets: np.ndarray  # [time]
    fingerprint: str
    earlier: EarlierUsual | None = None  # in an update: of the readings that the model has learnt and the panel lacks

    @classmethod
    def of(cls, windows: Windows, splits: Splits) -> Self:
        panel = windows.panel
        return cls(windows, splits, panel.has_readings(windows.schema.targets, Flag.FROZEN), panel.fingerprint())

    def origins(self, period: range) -> np.ndarray:
        """The period's origins that have something to forecast from and something to score."""
        history, horizon = self.windows.schema.history, self.windows.schema.horizon
        origins = self.windows.with_input(origins_within(period, history, horizon))
        return origins[any_between(self.has_targets, origins + 1, origins + horizon)]

    def with_node_state(self, **parts: object) -> Self:
        """The same dataset, with other links or usual values in the nodes' state."""
        return self._replace(windows=self.windows.with_node_state(**parts))
