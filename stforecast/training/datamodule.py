"""Batches for the trainer, from the training and validation periods."""

import numpy as np
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader

from stforecast.inference.windows import Examples
from stforecast.models.batch import Batch

# Neighbouring origins say much the same, so an even sample of them is enough to compare weights.
_VALIDATION_ORIGINS = 384


class WindowsDataModule(LightningDataModule):
    def __init__(self, examples: Examples, batch_size: int, seed: int) -> None:
        super().__init__()
        self.examples, self.batch_size, self.seed = examples, batch_size, seed

    def train_dataloader(self) -> DataLoader:
        origins = self.examples.origins(self.examples.splits.train)
        return self._loader(origins, self.batch_size, shuffle=True)

    def val_dataloader(self) -> DataLoader:
        origins = self.examples.origins(self.examples.splits.validation)
        sampled = np.linspace(0, len(origins) - 1, min(len(origins), _VALIDATION_ORIGINS)).astype(int)
        return self._loader(origins[sampled], 2 * self.batch_size, shuffle=False)

    def _loader(self, origins: np.ndarray, batch_size: int, shuffle: bool) -> DataLoader:
        generator = torch.Generator().manual_seed(self.seed)
        return DataLoader(origins, batch_size, shuffle, collate_fn=self._gather, generator=generator)  # type: ignore[arg-type]

    def _gather(self, origins: list[int]) -> Batch:
        return self.examples.batch(np.array(origins))
