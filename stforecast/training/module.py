"""The one LightningModule, which trains any Task, and the DataModule that brings its batches."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from pytorch_lightning import LightningDataModule, LightningModule
from torch.utils.data import DataLoader

from stforecast.config.settings import TrainSettings
from stforecast.training.distributed.step_exchange import StepExchange
from stforecast.training.optimizers import build_optimizer
from stforecast.training.sampler import Sampler
from stforecast.training.task import Task


class TaskModule(LightningModule):
    def __init__(self, task: Task, settings: TrainSettings, optimizer_state: dict[str, Any], processes: int) -> None:
        super().__init__()
        self.task, self._settings, self._optimizer_state = task, settings, optimizer_state
        self.exchange = StepExchange() if processes > 1 else None

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self.weights = [weight for weight in self.parameters() if weight.requires_grad]
        optimizer = build_optimizer(self.task, self._settings, bf16="bf16" in self.trainer.precision)
        if self._optimizer_state:
            optimizer.load_state_dict(self._optimizer_state)
        return optimizer

    def training_step(self, batch: Any, batch_index: int) -> dict[str, Any]:
        loss, totals = self.task.step(batch)
        if self.exchange:  # each process's loss weighs as much as its share of the valid targets
            self.exchange.start(count := totals["loss"][1])
            loss = loss * count
        return {"loss": loss, "totals": totals}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.exchange:
            gradients = [weight.grad for weight in self.weights if weight.grad is not None]
            torch._foreach_mul_(gradients, self.trainer.world_size / self.exchange.total_count().clamp(min=1))
        # Lightning's own clipping refuses a fused optimiser under mixed precision, though bf16 scales no gradient.
        torch.nn.utils.clip_grad_norm_(self.weights, 1.0, foreach=True)

    def validation_step(self, batch: Any, batch_index: int) -> dict[str, Any]:
        return {"totals": {} if batch is None else self.task.step(batch).totals}


class SamplerModule(LightningDataModule):
    """One process's `rows` of a sampler's batches. An epoch of Lightning's is whichever steps `next_steps` gives."""

    def __init__(self, sampler: Sampler, next_steps: Callable[[], range], validated_steps: int, rows: slice) -> None:
        super().__init__()
        self._sampler, self._next_steps, self._validated_steps, self._rows = sampler, next_steps, validated_steps, rows

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self._next_steps(), None, collate_fn=self._batch, generator=torch.Generator())  # type: ignore[arg-type]

    def val_dataloader(self) -> Iterator[Any]:
        yield from self._sampler.validation(self._rows)
        yield None  # Lightning cannot do without a batch

    def _batch(self, step: int) -> Any:
        return self._sampler.training(step, step / self._validated_steps, self._rows)
