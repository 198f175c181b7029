"""Training windows whose usual values have not seen the window that they are for."""

from dataclasses import replace

import numpy as np
import torch

from stforecast.data.store.panel import StoredPanel
from stforecast.features.dataset import WindowDataset
from stforecast.features.merging import MergedStatistics
from stforecast.features.scaling import StoredTargets
from stforecast.features.slots import ENOUGH_READINGS, SlotStatistics
from stforecast.features.stored_slots import Known, StoredStatistics, moved_to
from stforecast.features.windows import Series, StepUsual
from stforecast.models.batch import Batch

_FOLDS, _FEWEST_FOLDS = 8, 3
_FOLD_BYTES = 256 << 20
_MOST_CPU_BYTES = 160 << 20
_SHARE_OF_FREE_GPU_MEMORY = 0.2
_ORIGINS_AT_ONCE = 256


class OutOfFoldWindows:
    """The windows up to a step, cut into folds. Each fold has usual values that are fitted without any of its steps.

    Leaving out only a step's own reading is not enough: a window that spans a day would still give its targets away.
    A large store whose slots have many readings needs no folds, since no one reading shows in them.
    """

    def __init__(self, dataset: WindowDataset, stop: int) -> None:
        self._windows = windows = dataset.windows
        self.origins, features = dataset.origins(range(stop)), windows.features
        self.usual = usual = features.nodes.usual  # of all steps up to `stop`
        self._on_device: tuple[Series, torch.Tensor] | None = None  # all rows, and each origin's last readings
        scaled = features.scaler.encoded_targets(windows.panel.period(range(stop)), len(windows.schema.targets))
        at_hand: SlotStatistics
        self._is_folded = not isinstance(scaled, StoredTargets) or not _has_full_slots(dataset)
        if not self._is_folded and stop == dataset.splits.train.stop and not dataset.earlier:
            return
        if isinstance(scaled, StoredTargets):
            known = None if dataset.earlier else Known(usual.table, usual.counts, dataset.splits.train.stop)
            slots, terms = windows.slots[:stop], windows.season_terms
            at_hand = StoredStatistics(scaled, slots, features.calendar, terms, usual.seasons, known)
        else:
            if features.calendar.seasons:
                scaled -= np.tensordot(windows.season_terms[:stop], usual.seasons, 1)
            at_hand = SlotStatistics(scaled, windows.slots[:stop], features.calendar)
        by_slot = MergedStatistics(dataset.earlier, at_hand) if dataset.earlier else at_hand
        if stop > dataset.splits.train.stop:
            self.usual = replace(usual, table=by_slot.table(np.arange(len(usual.table))), counts=by_slot.counts)
        if not self._is_folded:
            self._windows = windows.with_node_state(usual=self.usual)
            return

        count = np.clip(_FOLD_BYTES // (2 * usual.table.size), _FEWEST_FOLDS, _FOLDS)
        folds = np.array_split(self.origins, min(count, len(self.origins)))
        history, horizon = windows.schema.history, windows.schema.horizon
        spans = [range(fold[0] + 1 - history, fold[-1] + 1 + horizon) for fold in folds]
        # The folds' steps lie end to end, each as a row. A step near a border has a row in both folds.
        self._steps, starts = np.concatenate(spans), np.cumsum([0, *map(len, spans)])
        self._origin_rows = np.concatenate([starts[at] + fold - spans[at].start for at, fold in enumerate(folds)])
        dtype = np.float32 if count == _FOLDS else np.float16
        self._means = np.empty((len(spans), *usual.table[:, 0].shape), dtype)
        # A store's quantiles move with the means, so its folds need no tables of their own.
        self._has_one_table = isinstance(by_slot, StoredStatistics)
        tables: list[np.ndarray] = []
        table_rows: list[np.ndarray] = []
        for means, span in zip(self._means, spans, strict=True):
            means[:] = by_slot.means(span)
            if not self._has_one_table:
                slots, positions = np.unique(windows.slots[span.start : span.stop], return_inverse=True)
                table_rows.append(sum(map(len, tables)) + positions)
                tables.append(by_slot.table(slots, span).astype(dtype))
        if self._has_one_table:
            self._table, self._table_rows = self.usual.table, windows.slots[self._steps]
        else:
            self._table, self._table_rows = np.concatenate(tables), np.concatenate(table_rows)
        self._folds = np.repeat(np.arange(len(spans)), [len(span) for span in spans])

    def to(self, device: torch.device) -> None:
        """Lay all rows out on the device if they fit, so that a batch is a few gathers there."""
        if isinstance(self._windows.panel, StoredPanel):
            return
        schema, is_gpu = self._windows.schema, device.type == "cuda"
        needed = 4 * len(self._steps) * len(schema.nodes) * (2 * len(schema.variables) + 8 * len(schema.targets))
        if needed <= (_SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0] if is_gpu else _MOST_CPU_BYTES):
            chunks = np.array_split(self.origins, len(self.origins) // _ORIGINS_AT_ONCE + 1)
            last = torch.cat([self._windows.last(chunk) for chunk in chunks])
            self._on_device = Series(*(part.to(device) for part in self._series(slice(None)))), last.to(device)

    def batch(self, origins: np.ndarray) -> Batch:
        if not self._is_folded:
            return self._windows.batch(origins)
        numbers = np.searchsorted(self.origins, origins)
        rows = self._windows.steps(self._origin_rows[numbers])
        if self._on_device:
            series, last = self._on_device
            last = last[torch.from_numpy(numbers).to(last.device, non_blocking=True)]
        else:
            needed, rows = np.unique(rows, return_inverse=True)
            series, last = self._series(needed, rows[:, self._windows.schema.history :]), self._windows.last(origins)
        return series.batch(
            torch.from_numpy(rows).to(last.device, non_blocking=True), self._windows.schema.history, last
        )

    def _series(self, rows: np.ndarray | slice, ahead: np.ndarray | None = None) -> Series:
        table_rows = self._table[self._table_rows[rows]].astype(np.float32, copy=False)
        if self._has_one_table:
            moved_to(self._means[self._folds[rows], self._table_rows[rows]].astype(np.float32, copy=False), table_rows)
        return self._windows.series(self._steps[rows], StepUsual(table_rows, self._means, self._folds[rows]), ahead)


def _has_full_slots(dataset: WindowDataset) -> bool:
    """Whether nine in ten of the training period's steps with targets are in slots that have many such steps."""
    stop = dataset.splits.train.stop
    slots = dataset.windows.slots[:stop][dataset.has_targets[:stop]]
    return bool(len(slots) and np.quantile(np.bincount(slots)[slots], 0.1) >= ENOUGH_READINGS)
