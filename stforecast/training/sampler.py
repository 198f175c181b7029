"""Samplers: the batch of each step, which depends on the seed and the step alone, however many processes share it."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch

from stforecast.config.settings import Settings
from stforecast.data.progress import cores
from stforecast.data.store.panel import StoredPanel
from stforecast.features.dataset import WindowDataset
from stforecast.features.folds import OutOfFoldWindows
from stforecast.models.batch import Batch
from stforecast.training.augmentation import Augmentation, Draws, beside
from stforecast.training.plan import batch_size_for
from stforecast.training.prefetcher import Prefetcher

# Neighbouring origins say much the same, so an even sample of them is enough to compare weights.
_VALIDATION_ORIGINS, _VALIDATION_WINDOWS = (48, 512), 40_000  # the second is origins times nodes
_RECENT_SHARE = 0.3  # of a closing batch, besides the validation period's share of the rest


class Sampler(Protocol):
    """The trainer's source of batches. `rows` is one process's part of each."""

    batches_an_epoch: int

    def to(self, device: torch.device) -> None:
        """Move the data to the device, if that pays."""

    def training(self, step: int, progress: float, rows: slice) -> Any:
        """The batch of a step. `progress` runs from 0 to 1 over the validated steps."""

    def validation(self, rows: slice) -> Iterator[Any]:
        """The batches that weights are compared on. None is padded, so a process may get none."""


AnySampler = TypeVar("AnySampler", bound=Sampler)


class Samplers(NamedTuple, Generic[AnySampler]):
    """The sampler of each of a training's two fits."""

    validated: AnySampler
    closing: AnySampler | None = None


class WindowSampler:
    """Draws the training period's windows or, for the `closing` steps, those of the validation period too.

    A share of each batch is kept for the `favoured` origins, which for the closing steps are by default the latter.
    """

    def __init__(
        self, dataset: WindowDataset, settings: Settings, closing: bool = False, favoured: np.ndarray | None = None
    ) -> None:
        self.dataset, self._settings, nodes = dataset, settings.train, len(dataset.windows.schema.nodes)
        self.batch_size = batch_size_for(settings.train, nodes)
        self._teaching_share = settings.train.scheduled_sampling if settings.model.decoder == "recurrent" else 0
        self.folds = OutOfFoldWindows(dataset, (dataset.splits.validation if closing else dataset.splits.train).stop)
        self._augmentation = Augmentation(dataset, self.folds, settings.train.sensor_dropout)
        self.batches_an_epoch = -(-len(self.folds.origins) // self.batch_size)
        recent = dataset.all_origins(dataset.splits.validation)
        count = min(len(recent), int(np.clip(_VALIDATION_WINDOWS // nodes, *_VALIDATION_ORIGINS)))
        self._held_out = recent[np.linspace(0, len(recent) - 1, count).astype(int)]
        self._prefetcher, self._is_on_gpu = Prefetcher[tuple[Batch, Draws]](), False
        share = round(_RECENT_SHARE * self.batch_size)
        # Each pool has its origins, its part of a batch and its own random stream.
        self._pools = [(self.folds.origins, self.batch_size, 0)]
        if closing or favoured is not None:
            favoured = recent if favoured is None else favoured
            self._pools = [(favoured, share, 2), (self.folds.origins, self.batch_size - share, 3)]

    def to(self, device: torch.device) -> None:
        self.folds.to(device)
        self._is_on_gpu = device.type == "cuda"

    def training(self, step: int, progress: float, rows: slice) -> Batch:
        # Where the network has every core, a thread that reads ahead only holds it up.
        if isinstance(self.dataset.windows.panel, StoredPanel) and (
            self._is_on_gpu or torch.get_num_threads() < cores()
        ):
            batch, draws = self._prefetcher.get(self._augmented, step, rows)
        else:
            batch, draws = self._augmented(step, rows)
        if progress >= self._teaching_share:
            return batch
        # Scheduled sampling (Bengio et al., 2015): the chance of being fed the truth falls linearly from 1 to 0.
        untaught = draws.happens(progress / self._teaching_share, batch.targets.shape[1], 1, 1)
        return batch._replace(teacher=batch.targets.masked_fill(beside(batch.targets, untaught), torch.nan))

    def validation(self, rows: slice) -> Iterator[Batch]:
        own, size = self._held_out[rows], 2 * self.batch_size
        return (self.dataset.windows.batch(own[start : start + size]) for start in range(0, len(own), size))

    def _augmented(self, step: int, rows: slice) -> tuple[Batch, Draws]:
        origins = np.concatenate([self._draw(step, *pool) for pool in self._pools])
        draws = Draws(np.random.default_rng([self._settings.seed, step, 1]), self.batch_size, rows)
        return self._augmentation.batch(origins[rows], draws), draws

    def _draw(self, step: int, origins: np.ndarray, size: int, stream: int) -> np.ndarray:
        drawn = [divmod(count, len(origins)) for count in range(step * size, (step + 1) * size)]
        return origins[[_shuffled(len(origins), self._settings.seed, epoch, stream)[place] for epoch, place in drawn]]


@lru_cache(maxsize=8)
def _shuffled(count: int, seed: int, epoch: int, stream: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch, stream]).permutation(count)
