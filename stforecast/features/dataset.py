"""Windows with their targets, for training and for scoring."""

from dataclasses import replace

import numpy as np
import torch

from stforecast.data.panel import Panel
from stforecast.data.splits import Splits, any_between, origins_within
from stforecast.features.usual import Tally
from stforecast.features.windows import Windows
from stforecast.models.batch import Batch

_FOLDS, _FEWEST_FOLDS = 8, 3
_FOLD_BYTES = 256 << 20


class Examples:
    """Each split's targets are masked from that split and its past alone."""

    def __init__(self, windows: Windows, splits: Splits) -> None:
        self.windows, self.splits = windows, splits
        panel, targets = windows.panel, len(windows.schema.targets)
        self._scored = np.concatenate(
            [~np.isnan(windows.statistics.truth(panel, period, targets)) for period in splits]
        )
        self._has_targets = np.asarray(self._scored.any(axis=(1, 2)))
        self.fingerprint = panel.fingerprint()

    def training_panel(self) -> Panel:
        return replace(self.windows.panel, values=self.windows.panel.values[: self.splits.train.stop])

    def origins(self, period: range) -> np.ndarray:
        """The period's origins that have something to forecast from and something to score."""
        history, horizon = self.windows.schema.history, self.windows.schema.horizon
        origins = self.windows.with_input(origins_within(period, history, horizon))
        return origins[any_between(self._has_targets, origins + 1, origins + horizon)]

    def truth(self, steps: np.ndarray | slice) -> np.ndarray:
        """[..., node, target] in the data's units."""
        return np.where(self._scored[steps], self.windows.panel.values[steps, :, : self._scored.shape[2]], np.nan)

    def batch(self, origins: np.ndarray, rows: np.ndarray | None = None) -> Batch:
        ahead = self.windows.steps(origins)[:, self.windows.schema.history :]
        targets = self.windows.statistics.scaler.scale(self.truth(ahead))
        return Batch(self.windows.inputs(origins, rows), torch.from_numpy(targets))


class Lessons:
    """The examples up to a step, with usual values that have not seen the window that they are for.

    Leaving out only a step's own reading is not enough: a window that spans a day would still give its targets away.
    So the origins are cut into folds, and each fold has a profile without any of its steps.
    """

    def __init__(self, examples: Examples, stop: int) -> None:
        self.examples, windows = examples, examples.windows
        self.origins, statistics = examples.origins(range(stop)), windows.statistics
        scaled = statistics.scaler.unfold(statistics.scaler.scale(examples.truth(slice(stop)), in_place=True))
        if statistics.calendar.seasons:
            scaled -= np.tensordot(windows.season_terms[:stop], statistics.profile.seasons, 1)
        tally, self.profile = Tally(scaled, windows.cells[:stop], statistics.calendar), statistics.profile
        if stop > examples.splits.train.stop:
            self.profile = replace(self.profile, table=tally.table(np.arange(len(self.profile.table))))
        count = np.clip(_FOLD_BYTES // (2 * self.profile.table.size), _FEWEST_FOLDS, _FOLDS)
        folds = np.array_split(self.origins, min(count, len(self.origins)))
        self._starts, self._rows = (
            np.array([fold[0] for fold in folds]),
            np.zeros((len(folds), len(self.profile.table)), int),
        )
        tables: list[np.ndarray] = []
        history, horizon = windows.schema.history, windows.schema.horizon
        self.spans = [range(fold[0] + 1 - history, fold[-1] + 1 + horizon) for fold in folds]  # the steps of each fold
        for rows, steps in zip(self._rows, self.spans, strict=True):
            cells = np.unique(windows.cells[steps.start : steps.stop])
            rows[cells] = sum(map(len, tables)) + np.arange(len(cells))
            tables.append(tally.table(cells, steps).astype(np.float32 if count == _FOLDS else np.float16))
        self._tables = np.concatenate(tables)

    def batch(self, origins: np.ndarray) -> Batch:
        steps = self.examples.windows.steps(origins)
        return self.examples.batch(origins, self.rows(self.folds_of(origins)[:, None], steps))

    def folds_of(self, origins: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._starts, origins, "right") - 1

    def rows(self, folds: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Of those folds' profiles, at those steps."""
        return self._tables[self._rows[folds, self.examples.windows.cells[steps]]].astype(np.float32, copy=False)
