"""The one LightningModule, which trains any Task. An epoch of Lightning's is the stretch up to the next validation."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from pytorch_lightning import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from stforecast.errors import ForecastError, Stopped
from stforecast.training.checkpoints import Checkpoints, State, Weights
from stforecast.training.distributed.group import ProcessGroup
from stforecast.training.distributed.step_exchange import StepExchange
from stforecast.training.optimizers import build_optimizer
from stforecast.training.plan import Plan
from stforecast.training.sampler import ClosingFeed, Feed
from stforecast.training.signals import Signals
from stforecast.training.task import Step, Task

_AVERAGED_SHARE = 0.1  # of all steps
_EARLY_PACE = 4  # so that the first weights are soon forgotten

Report = Callable[[list[dict[str, float]]], None]  # the scores of each validation so far, each with its "step"


class TaskModule(LightningModule):
    def __init__(
        self,
        task: Task,
        feed: Feed,
        plan: Plan,
        state: State,
        group: ProcessGroup,
        signals: Signals,
        checkpoints: Checkpoints | None,
        report: Report,
    ) -> None:
        """Only the chief has `checkpoints`."""
        super().__init__()
        self.task, self.feed, self.plan, self.state = task, feed, plan, state
        self.group, self.signals, self.checkpoints, self.report = group, signals, checkpoints, report
        self._rows = slice(group.ranks.rank, None, group.ranks.size)
        self._totals: dict[str, Tensor] = {}
        self._stretch_end, self._exchange = 0, StepExchange()
        if state.weights:
            task.load_state_dict(state.weights)

    def train_dataloader(self) -> DataLoader:
        self._stretch_end = self.plan.next_pause(self.state)
        steps = range(self.state.step, self._stretch_end)
        return DataLoader(steps, None, collate_fn=self._batch, generator=torch.Generator())  # type: ignore[arg-type]

    def val_dataloader(self) -> Iterator[Any]:
        if not self.state.closing_from:
            yield from self.feed.validation(self._rows)
        yield None  # Lightning cannot do without a batch

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self._weights = [weight for weight in self.parameters() if weight.requires_grad]
        self._optimizer = build_optimizer(self.task, self.plan.settings)
        if self.state.optimizer:
            self._optimizer.load_state_dict(self.state.optimizer)
        return self._optimizer

    def on_train_start(self) -> None:
        averaged = self.state.averaged or self._weights if self.plan.settings.average_weights else []
        self.state.averaged = [weight.detach().to(self.device, copy=True) for weight in averaged]
        self._started = time.monotonic() - self.state.seconds

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        self._seed_dropout()
        for parameters in self._optimizer.param_groups:
            parameters["lr"] = self.plan.rate(self.state)
        step = self._counted("train", self.task.step(batch))
        if self.group.ranks.size == 1:
            return step.loss
        # Each process's loss weighs as much as its share of the valid targets, which one exchange finds out.
        count = step.totals["loss"][1]
        self._exchange.start(count, self._wants_pause())
        return step.loss * count

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.group.ranks.size > 1:
            gradients = [weight.grad for weight in self._weights if weight.grad is not None]
            torch._foreach_mul_(gradients, self.group.ranks.size / self._exchange.total_count().clamp(min=1))
        # Lightning's own clipping refuses a fused optimiser under mixed precision, though bf16 scales no gradient.
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_index: int) -> None:
        self.state.step += 1
        if self.state.averaged:
            with torch.no_grad():
                pace = min(max(1 / (_AVERAGED_SHARE * self.plan.steps), _EARLY_PACE / self.state.step), 1)
                torch._foreach_lerp_(self.state.averaged, self._weights, pace)  # type: ignore[arg-type]
        is_pause = self._wants_pause() if self.group.ranks.size == 1 else self._exchange.is_pause_agreed()
        if is_pause and self.state.step < self._stretch_end:
            signal = self._pool_totals()
            self._save()
            self._stop_for(signal)

    def on_validation_start(self) -> None:
        self._swap_in_average()

    def validation_step(self, batch: Any, batch_index: int) -> None:
        if batch is not None:
            self._counted("val", self.task.step(batch))

    def on_validation_end(self) -> None:
        state, signal = self.state, self._pool_totals()
        scores = {name: total / count if count else math.nan for name, (total, count) in state.totals.items()}
        state.totals = {}
        if state.closing_from:
            state.final_weights = self._copy_of_weights()
            self._save()
        else:
            state.history.append({"step": state.step, **scores})
            if scores["val/loss"] < state.best_loss:
                state.best_step, state.best_loss = state.step, scores["val/loss"]
                state.best_weights = state.final_weights = self._copy_of_weights()
            self._swap_in_average()
            if self.plan.has_chosen(state):
                self._start_closing()
            self._save()
            self.report(state.history)
        self._stop_for(signal)
        self.trainer.should_stop = self.plan.is_over(state)

    def _start_closing(self) -> None:
        self.state.closing_from = self.state.step
        self.task.load_state_dict(self.state.best_weights)
        for weight, average in zip(self._weights, self.state.averaged, strict=False):
            average.copy_(weight.data)

    def _copy_of_weights(self) -> Weights:
        return {name: weight.to("cpu", copy=True) for name, weight in self.task.state_dict().items()}

    def _batch(self, step: int) -> Any:
        if self.state.closing_from:
            assert isinstance(self.feed, ClosingFeed)
            return self.feed.closing(step, self._rows)
        return self.feed.training(step, step / self.plan.validated, self._rows)

    def _seed_dropout(self) -> None:
        is_gpu = self.device.type == "cuda"
        generator = torch.cuda.default_generators[self.device.index] if is_gpu else torch.default_generator
        generator.manual_seed(hash((self.plan.settings.seed, self.state.step, self.group.ranks.rank)))

    def _wants_pause(self) -> bool:
        return bool(self.signals.received or (self.checkpoints and self.checkpoints.is_due()))

    def _counted(self, stage: str, step: Step) -> Step:
        """Sums stay on the device and are divided only at a validation, so uneven masks weigh rightly."""
        for name, (total, count) in step.totals.items():
            key = f"{stage}/{name}"
            self._totals[key] = self._totals.get(key, 0) + torch.stack([total.double(), count.double()])
        return step

    def _pool_totals(self) -> int:
        """Add every process's totals to the state, and return the signal that any of them has had."""
        everyone = self.group.gather(
            ({name: pair.tolist() for name, pair in self._totals.items()}, self.signals.received)
        )
        self._totals.clear()
        for totals, _ in everyone:
            for name, pair in totals.items():
                self.state.totals[name] = [
                    sum(both) for both in zip(self.state.totals.get(name, (0, 0)), pair, strict=True)
                ]
        if not all(math.isfinite(total) for total, _ in self.state.totals.values()):
            raise ForecastError(
                f"The loss is not finite by step {self.state.step}. "
                "Look for absurd readings, or lower train.learning_rate."
            )
        return max(signal for _, signal in everyone)

    def _swap_in_average(self) -> None:
        for weight, average in zip(self._weights, self.state.averaged, strict=False):
            own = weight.data.clone()
            weight.data.copy_(average)
            average.copy_(own)

    def _save(self) -> None:
        self.state.seconds = time.monotonic() - self._started
        if self.checkpoints:
            self.state.weights, self.state.optimizer = self.task.state_dict(), self._optimizer.state_dict()
            self.checkpoints.save(self.state)

    def _stop_for(self, signal: int) -> None:
        if signal:
            raise Stopped(signal, self.state.step)
