"""The one LightningModule, which trains any Task."""

import math
from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor

from stforecast.config.settings import TrainSettings
from stforecast.errors import ForecastError
from stforecast.training.task import Step, Task

MONITORED = "val/loss"
_WARM_UP_SHARE = 0.03

Report = Callable[[dict[str, float], int], None]  # scores, and the step that they belong to


class TaskModule(LightningModule):
    def __init__(self, task: Task, settings: TrainSettings, steps: int, report: Report) -> None:
        super().__init__()
        self.task, self.settings, self.steps, self.report = task, settings, steps, report
        self._totals: dict[str, Tensor] = {}

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        self.task.progress = self.global_step / self.steps
        return self._counted("train", self.task.step(batch))

    def validation_step(self, batch: Any, batch_index: int) -> None:
        self._counted("val", self.task.step(batch))

    def on_validation_epoch_end(self) -> None:
        """Sums are divided only here, so uneven masks weigh rightly and a GPU is not waited for at each step."""
        means = {name: float(total / count) for name, (total, count) in self._totals.items()}
        self._totals.clear()
        if not all(math.isfinite(means[f"{stage}/loss"]) for stage in ("train", "val")):
            raise ForecastError(
                f"The loss is not finite at step {self.global_step}. "
                "Look for absurd readings, or lower train.learning_rate."
            )
        self.log(MONITORED, means[MONITORED], logger=False)
        self.report(means, self.global_step)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        rate, decay = self.settings.learning_rate, self.settings.weight_decay
        optimizer: torch.optim.Optimizer
        if self.settings.optimizer == "rmsprop":
            optimizer = torch.optim.RMSprop(self.parameters(), rate, alpha=0.9, weight_decay=decay)
        else:
            optimizer = torch.optim.AdamW(self.parameters(), rate, weight_decay=decay, fused=True)
        if self.settings.schedule == "constant":
            return optimizer
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, self._warm_up_then_cosine)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Lightning's own clipping refuses a fused optimiser under mixed precision, though bf16 scales no gradient.
        torch.nn.utils.clip_grad_norm_(self.parameters(), 1.0, foreach=True)

    def _warm_up_then_cosine(self, step: int) -> float:
        return min((step + 1) / (_WARM_UP_SHARE * self.steps), 1) * (1 + math.cos(math.pi * step / self.steps)) / 2

    def _counted(self, stage: str, step: Step) -> Tensor:
        for name, (total, count) in step.totals.items():
            key = f"{stage}/{name}"
            self._totals[key] = self._totals.get(key, 0) + torch.stack([total.double(), count.double()])
        return step.loss
