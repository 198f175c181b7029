"""Batches for the trainer. Each depends on the seed and the step alone, however many processes share it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch

from stforecast.config.settings import Settings
from stforecast.features.dataset import Examples, Lessons
from stforecast.models.batch import Batch
from stforecast.training.plan import batch_size_for
from stforecast.training.resident import AnyLessons, settled

# Neighbouring origins say much the same, so an even sample of them is enough to compare weights.
_VALIDATION_ORIGINS, _VALIDATION_WINDOWS = (48, 512), 40_000  # a window is one node at one origin
_RECENT_SHARE = 0.3  # of a closing batch, besides the validation period's share of the rest


class Feed(Protocol):
    """`rows` is one process's part of each batch."""

    batches_an_epoch: int

    def training(self, step: int, progress: float, rows: slice) -> Any: ...

    def validation(self, rows: slice) -> Iterator[Any]:
        """No batch is padded, so a process may get none."""


class WindowsFeed:
    """The training period's windows, and the validation period's to compare weights by."""

    def __init__(self, examples: Examples, settings: Settings) -> None:
        self.examples, self._settings, nodes = examples, settings.train, len(examples.windows.schema.nodes)
        self.batch_size = batch_size_for(settings.train, nodes)
        self._teaching_share = settings.train.scheduled_sampling if settings.model.decoder == "recurrent" else 0
        self._lessons: AnyLessons = Lessons(examples, examples.splits.train.stop)
        self.batches_an_epoch = -(-len(self._lessons.origins) // self.batch_size)
        self._recent = examples.origins(examples.splits.validation)
        count = min(len(self._recent), int(np.clip(_VALIDATION_WINDOWS // nodes, *_VALIDATION_ORIGINS)))
        self._held_out = self._recent[np.linspace(0, len(self._recent) - 1, count).astype(int)]

    def settle_on(self, device: torch.device) -> None:
        self._lessons = settled(self._lessons, device)

    def training(self, step: int, progress: float, rows: slice) -> Batch:
        origins = self._draw(self._lessons.origins, self.batch_size, step, 0)
        return self._varied(self._lessons.batch(origins[rows]), step, progress, rows)

    def validation(self, rows: slice) -> Iterator[Batch]:
        own, size = self._held_out[rows], 2 * self.batch_size
        return (self.examples.batch(own[start : start + size]) for start in range(0, len(own), size))

    def _draw(self, origins: np.ndarray, size: int, step: int, stream: int) -> np.ndarray:
        drawn = [divmod(count, len(origins)) for count in range(step * size, (step + 1) * size)]
        return origins[[_shuffled(len(origins), self._settings.seed, epoch, stream)[place] for epoch, place in drawn]]

    def _varied(self, batch: Batch, step: int, progress: float, rows: slice) -> Batch:
        (inputs, targets, _), random = batch, np.random.default_rng([self._settings.seed, step, 1])

        def happens(chance: float, *shape: int) -> torch.Tensor:
            return torch.from_numpy(random.random((self.batch_size, *shape))[rows] < chance).to(
                targets.device, non_blocking=True
            )

        # A few sensors are silenced, so that the network learns to forecast an absent one.
        silenced = happens(self._settings.sensor_dropout, 1, targets.shape[2], 1)
        inputs = inputs._replace(readings=inputs.readings.masked_fill(silenced, torch.nan))
        if progress >= self._teaching_share:
            return Batch(inputs, targets)
        # Scheduled sampling (Bengio et al., 2015): the chance of being fed the truth falls linearly from 1 to 0.
        untaught = happens(progress / self._teaching_share, targets.shape[1], 1, 1)
        return Batch(inputs, targets, targets.masked_fill(untaught, torch.nan))


class ClosingFeed(WindowsFeed):
    """Also feeds the closing steps, which learn the validation period too."""

    def __init__(self, examples: Examples, settings: Settings) -> None:
        super().__init__(examples, settings)
        lessons = Lessons(examples, examples.splits.validation.stop)
        self._closing_lessons: AnyLessons = lessons
        self.profile = lessons.profile  # the usual values that the closed weights go with

    def settle_on(self, device: torch.device) -> None:
        super().settle_on(device)
        self._closing_lessons = settled(self._closing_lessons, device)

    def closing(self, step: int, rows: slice) -> Batch:
        lessons, recent = self._closing_lessons, round(_RECENT_SHARE * self.batch_size)
        parts = [(self._recent, recent, step, 2), (lessons.origins, self.batch_size - recent, step, 3)]
        origins = np.concatenate([self._draw(*part) for part in parts])
        return self._varied(lessons.batch(origins[rows]), step, 1, rows)


@lru_cache(maxsize=8)
def _shuffled(count: int, seed: int, epoch: int, stream: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, stream]).permutation(count)
