"""Lessons laid out on the device, so that a step's batch is a few gathers there."""

import numpy as np
import torch

from stforecast.features.dataset import Lessons
from stforecast.models.batch import Batch, Inputs

_MOST_CPU_BYTES = 128 << 20
_SHARE_OF_FREE_GPU_MEMORY = 0.2
_ORIGINS_AT_ONCE = 256


class ResidentLessons:
    """Each fold's steps lie in a row, scaled, and with that fold's usual values."""

    def __init__(self, lessons: Lessons, device: torch.device) -> None:
        self.origins, windows = lessons.origins, lessons.examples.windows
        history, horizon, scale = windows.schema.history, windows.schema.horizon, windows.statistics.scaler.scale
        self._history, self._window = history, torch.arange(1 - history, horizon + 1, device=device)
        folds = np.concatenate([np.full(len(steps), fold) for fold, steps in enumerate(lessons.spans)])
        steps = np.concatenate(lessons.spans)
        firsts = np.searchsorted(folds, range(len(lessons.spans))) - [span.start for span in lessons.spans]
        self._places = firsts[lessons.folds_of(self.origins)] + self.origins
        chunks = np.array_split(self.origins, len(self.origins) // _ORIGINS_AT_ONCE + 1)
        parts = (
            scale(windows.readings(steps)),
            windows.usual(steps, lessons.rows(folds, steps)),
            windows.calendar[steps],
            windows.future(steps),
            scale(lessons.examples.truth(steps)),
            np.concatenate([scale(windows.last(chunk)) for chunk in chunks]),
        )
        *self._by_step, self._last = (torch.from_numpy(part).to(device) for part in parts)

    def batch(self, origins: np.ndarray) -> Batch:
        numbers = np.searchsorted(self.origins, origins)
        which, places = torch.from_numpy(np.stack([numbers, self._places[numbers]])).to(
            self._last.device, non_blocking=True
        )
        steps = places[:, None] + self._window
        past, ahead = steps.tensor_split([self._history], dim=1)
        readings, usual, calendar, future, targets = (
            part.index_select(0, index.flatten()).unflatten(0, index.shape)
            for part, index in zip(self._by_step, (past, steps, steps, ahead, ahead), strict=True)
        )
        return Batch(Inputs(readings, usual, calendar, self._last[which], future), targets)


AnyLessons = Lessons | ResidentLessons


def settled(lessons: AnyLessons, device: torch.device) -> AnyLessons:
    """On the device, if they fit."""
    if isinstance(lessons, ResidentLessons):
        return lessons
    schema, steps = lessons.examples.windows.schema, sum(map(len, lessons.spans))
    needed = 4 * steps * len(schema.nodes) * (2 * len(schema.variables) + 6 * len(schema.targets))
    room = _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else _MOST_CPU_BYTES
    return ResidentLessons(lessons, device) if needed <= room else lessons
