"""Lightning callbacks. Each keeps its own part of the State, so that a checkpoint holds all that they know."""

import math
import time
from collections.abc import Callable
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from torch import Tensor

from stforecast.errors import ForecastError, Stopped
from stforecast.training.checkpoints import Checkpoints, State
from stforecast.training.distributed.group import ProcessGroup
from stforecast.training.plan import Plan
from stforecast.training.signals import Signals

_AVERAGED_SHARE = 0.1  # of all steps
_EARLY_PACE = 4  # so that the first weights are soon forgotten

Report = Callable[[list[dict[str, float]]], None]  # takes the scores of each validation so far, each with its "step"


class Schedule(Callback):
    """Counts the steps, and sets each one's learning rate and the seed of its dropout."""

    def __init__(self, state: State, rate: Callable[[State], float], seed: int) -> None:
        self._state, self._rate, self._seed = state, rate, seed

    def on_train_batch_start(self, trainer: Trainer, module: Any, *_: Any) -> None:
        for parameters in trainer.optimizers[0].param_groups:
            parameters["lr"] = self._rate(self._state)
        is_gpu = module.device.type == "cuda"
        generator = torch.cuda.default_generators[module.device.index] if is_gpu else torch.default_generator
        generator.manual_seed(hash((self._seed, self._state.step, trainer.global_rank)))

    def on_train_batch_end(self, *_: Any) -> None:
        self._state.step += 1


class WeightAverage(Callback):
    """Keeps a moving average of the weights, which stands in for them during validation."""

    def __init__(self, state: State, steps: int) -> None:
        self._state, self._pace = state, 1 / (_AVERAGED_SHARE * steps)

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        self._state.averaged = [
            weight.detach().to(module.device, copy=True) for weight in self._state.averaged or module.weights
        ]

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        pace = min(max(self._pace, _EARLY_PACE / self._state.step), 1)
        torch._foreach_lerp_(self._state.averaged, module.weights, pace)

    def on_validation_start(self, trainer: Trainer, module: Any) -> None:
        for weight, average in zip(module.weights, self._state.averaged, strict=True):
            own = weight.data.clone()
            weight.data.copy_(average)
            average.copy_(own)

    on_validation_end = on_validation_start  # type: ignore[assignment]


class Totals(Callback):
    """Sums the steps' totals on the device. They are divided only at a validation, so uneven masks weigh rightly."""

    def __init__(self, state: State, group: ProcessGroup) -> None:
        self._state, self._group = state, group
        self._sums: dict[str, Tensor] = {}

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, *_: Any) -> None:
        for name, (total, count) in outputs["totals"].items():
            key = f"{'val' if trainer.validating else 'train'}/{name}"
            self._sums[key] = self._sums.get(key, 0) + torch.stack([total.double(), count.double()])

    on_validation_batch_end = on_train_batch_end  # type: ignore[assignment]

    def pool(self) -> None:
        """Add every process's sums to the state's."""
        totals = self._state.totals
        for sums in self._group.gather({name: pair.tolist() for name, pair in self._sums.items()}):
            for name, pair in sums.items():
                totals[name] = [sum(both) for both in zip(totals.get(name, (0, 0)), pair, strict=True)]
        self._sums.clear()
        if not all(math.isfinite(total) for total, _ in totals.values()):
            raise ForecastError(
                f"The loss is not finite by step {self._state.step}. "
                "Look for absurd readings, or lower train.learning_rate."
            )


class BestWeights(Callback):
    """Records each validation, keeps the best weights, and stops the fit once the plan has chosen them."""

    def __init__(self, state: State, plan: Plan, totals: Totals, report: Report) -> None:
        self._state, self._plan, self._totals, self._report = state, plan, totals, report

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        state = self._state
        self._totals.pool()
        scores = {name: total / count if count else math.nan for name, (total, count) in state.totals.items()}
        state.totals = {}
        state.history.append({"step": state.step, **scores})
        if scores["val/loss"] < state.best_loss:
            state.best_step, state.best_loss = state.step, scores["val/loss"]
            state.best_weights = {name: part.to("cpu", copy=True) for name, part in module.task.state_dict().items()}
        self._report(state.history)
        trainer.should_stop = self._plan.has_chosen(state)


class Checkpointer(Callback):
    """Saves the state after each of Lightning's epochs, when a checkpoint is due, and before stopping for a signal."""

    def __init__(
        self, state: State, totals: Totals, group: ProcessGroup, signals: Signals, checkpoints: Checkpoints | None
    ) -> None:
        """Only rank 0 has `checkpoints`."""
        self._state, self._totals, self._group, self._signals = state, totals, group, signals
        self._checkpoints, self._started = checkpoints, time.monotonic() - state.seconds

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        wants_pause = bool(self._signals.received or (self._checkpoints and self._checkpoints.is_due()))
        is_pause = module.exchange.is_pause_agreed(wants_pause) if module.exchange else wants_pause
        if is_pause and not trainer.is_last_batch:
            self.on_train_epoch_end(trainer, module)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        state = self._state
        self._totals.pool()
        signal = max(self._group.gather(self._signals.received))
        state.seconds = time.monotonic() - self._started
        state.weights, state.optimizer = module.task.state_dict(), trainer.optimizers[0].state_dict()
        if self._checkpoints:
            self._checkpoints.save(state)
        if signal:
            raise Stopped(signal, state.step)
