"""The WindowDataset: the windows of a run's training, validation and test periods."""

from typing import NamedTuple, Self

import numpy as np

from stforecast.data.panel import Flag
from stforecast.data.splits import Splits, any_between, origins_within
from stforecast.data.store.panel import StoredPanel
from stforecast.errors import InputError, listing
from stforecast.features.merging import EarlierUsual
from stforecast.features.recent import calibration_spacing
from stforecast.features.windows import Windows

_MOST_SCORED_WINDOWS, _FEWEST_SCORED = 7_000_000, 128  # from a store. The first is origins times nodes
_ORIGINS_A_STRETCH = 58  # which is a day of five-minute steps


class WindowDataset(NamedTuple):
    """A panel's Windows with its splits, which says from which origins each period can be forecast and scored."""

    windows: Windows
    splits: Splits
    has_targets: np.ndarray  # [time]
    fingerprint: str
    earlier: EarlierUsual | None = None  # in an update: of the readings that the model has learnt and the panel lacks
    most_scored: int | None = None  # origins of the validation and of the test period

    @classmethod
    def of(cls, windows: Windows, splits: Splits, most_scored: int | None = None) -> Self:
        panel = windows.panel
        if most_scored is None and isinstance(panel, StoredPanel):
            most_scored = max(_MOST_SCORED_WINDOWS // len(panel.nodes), _FEWEST_SCORED)
        has_targets = panel.has_readings(windows.schema.targets, Flag.FROZEN)
        return cls(windows, splits, has_targets, panel.fingerprint(), most_scored=most_scored)

    def origins(self, period: range) -> np.ndarray:
        """The period's origins or, of the validation or the test period, those that are scored."""
        origins, most = self.all_origins(period), self.most_scored
        if most is None or len(origins) <= most or period not in (self.splits.validation, self.splits.test):
            return origins
        # Rolling bands rest on the forecasts before an origin, which those of one stretch have in common. Origins at
        # the bands' own spacing are among those forecasts.
        spacing = calibration_spacing(self.windows.schema)
        if len(spaced := origins[(origins + self.windows.first_step) % spacing == 0]) <= most:
            return origins[np.linspace(0, len(origins) - 1, most).astype(int)]
        stretches = -(-most // _ORIGINS_A_STRETCH)
        skipped = (np.arange(most) * stretches // most + 0.5) * (len(spaced) - most) // stretches
        return spaced[np.arange(most) + skipped.astype(int)]

    def all_origins(self, period: range) -> np.ndarray:
        """The period's origins that have something to forecast from and something to score."""
        history, horizon = self.windows.schema.history, self.windows.schema.horizon
        origins = self.windows.with_input(origins_within(period, history, horizon))
        return origins[any_between(self.has_targets, origins + 1, origins + horizon)]

    def require_origins(self) -> None:
        """Refuse splits of which one has nothing to score."""
        panel, targets = self.windows.panel, self.windows.schema.targets
        for name, period in self.splits._asdict().items():
            if period and not len(self.origins(period)):
                raise InputError(
                    f"{panel.source}: the {name} period, {panel.clock.label(period.start)} to "
                    f"{panel.clock.label(period.stop - 1)}, has no window with readings of {listing(targets)} to "
                    "score. Change split.val or split.test, or give more data."
                )

    def with_node_state(self, **parts: object) -> Self:
        """The same dataset, with other links or usual values in the nodes' state."""
        return self._replace(windows=self.windows.with_node_state(**parts))
