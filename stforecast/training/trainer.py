"""The trainer: two fits of a Task with Lightning, in one process or in several.

The validated steps choose the weights. The closing steps start from those, and learn the validation period too.
"""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from pytorch_lightning import Callback, Trainer

from stforecast.config.settings import TrainSettings
from stforecast.errors import ForecastError, Pruned, quiet
from stforecast.training.callbacks import BestWeights, Checkpointer, Report, Schedule, Totals, WeightAverage
from stforecast.training.checkpoints import Checkpoints, State
from stforecast.training.distributed.group import ProcessGroup
from stforecast.training.distributed.shared_memory import share
from stforecast.training.distributed.strategy import trainer_options
from stforecast.training.hardware import uses_bf16
from stforecast.training.module import SamplerModule, TaskModule
from stforecast.training.plan import Plan
from stforecast.training.progress import ProgressBar
from stforecast.training.sampler import Sampler, Samplers
from stforecast.training.signals import Signals
from stforecast.training.task import Task

log = logging.getLogger(__name__)


def fit(
    task: Task,
    samplers: Samplers,
    settings: TrainSettings,
    group: ProcessGroup,
    signals: Signals,
    checkpoints: Checkpoints | None = None,
    report: Report = lambda history: None,
) -> State:
    """Train from the last checkpoint, or else from the task's own weights, and leave the final ones in the task.

    This is for rank 0, once it has shared the samplers.
    """
    state = checkpoints.load() if checkpoints else State()
    group.broadcast((task, settings, state))
    _fit_twice(task, settings, state, samplers, group, signals, checkpoints, report)
    return state


def follow(group: ProcessGroup, signals: Signals) -> None:
    """Train as any other rank. It takes all from rank 0, since two machines could prepare one file differently."""
    if not group.ranks.local_rank:
        log.info("This machine takes the data and the settings from the first.")
    samplers = share(group)
    if job := group.broadcast():
        task, settings, state = job
        _fit_twice(task, settings, state, samplers, group, signals, None, lambda history: None)
    group.close()


def _fit_twice(
    task: Task,
    settings: TrainSettings,
    state: State,
    samplers: Samplers,
    group: ProcessGroup,
    signals: Signals,
    checkpoints: Checkpoints | None,
    report: Report,
) -> None:
    ranks, bf16 = group.ranks, all(group.gather(uses_bf16(settings, group.device.type)))
    plan, totals = Plan.of(settings, samplers.validated.batches_an_epoch), Totals(state, group)
    if group.is_rank_zero:
        kind = group.device.type.upper()
        devices = f"{ranks.size} {kind} processes" if ranks.size > 1 else f"the {kind}"
        log.info("Training for up to %d steps on %s in %s.", plan.steps, devices, "bf16" if bf16 else "float32")
        if state.step:
            log.info("The run has resumed at step %d.", state.step)

    def fit_once(sampler: Sampler, stop: Callable[[State], int], best: BestWeights | None) -> None:
        """One of Lightning's epochs ends at each `stop`. Only a fit that seeks the `best` weights is validated."""
        if group.device.type == "cuda" or ranks.size == 1:  # processes on the CPU share one copy of the series instead
            sampler.to(group.device)
        average = WeightAverage(state, plan.steps) if settings.average_weights else None
        checkpointer = Checkpointer(state, totals, group, signals, checkpoints)
        callbacks = [Schedule(state, plan.rate, settings.seed), totals, best, average, checkpointer, bar]
        rows = slice(ranks.rank, None, ranks.size)
        batches = SamplerModule(sampler, lambda: range(state.step, stop(state)), plan.validated, rows)
        module = TaskModule(task.train(), settings, state.optimizer, ranks.size)
        _trainer(group, bf16, list(filter(None, callbacks)), validates=bool(best)).fit(module, batches)

    task.load_state_dict(state.weights or task.state_dict())
    bar = ProgressBar(state, plan.steps, shown=group.is_rank_zero)
    with _quiet_lightning(), bar, group.explaining_deaths(), _explaining_memory(settings):
        if not plan.has_chosen(state):
            fit_once(samplers.validated, plan.next_validation, BestWeights(state, plan, totals, _shared(report, group)))
        if state.step == state.last_validation:
            task.load_state_dict(state.best_weights)
            state.averaged = []
            bar.show_choice(plan.last_step(state) if samplers.closing else state.step)
        if samplers.closing and state.step < plan.last_step(state):
            fit_once(samplers.closing, plan.last_step, None)
    for weight, average in zip((own for own in task.parameters() if own.requires_grad), state.averaged, strict=False):
        weight.data.copy_(average)


def _shared(report: Report, group: ProcessGroup) -> Report:
    """The report of rank 0, whose decision to prune is raised in every rank."""

    def shared(history: list[dict[str, float]]) -> None:
        decision = None
        try:
            report(history)
        except Pruned as pruned:
            decision = pruned
        if decision := group.broadcast(decision):
            raise decision

    return shared


def _trainer(group: ProcessGroup, bf16: bool, callbacks: list[Callback], validates: bool) -> Trainer:
    trainer = Trainer(
        **trainer_options(group),
        precision="bf16-mixed" if bf16 else "32-true",
        max_epochs=-1 if validates else 1,
        limit_val_batches=None if validates else 0,
        reload_dataloaders_every_n_epochs=1,
        use_distributed_sampler=False,
        num_sanity_val_steps=0,
        callbacks=callbacks,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # Lightning's SIGTERM handler starts an exchange of its own in the middle of any other, and the group hangs.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


@contextmanager
def _explaining_memory(settings: TrainSettings) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise ForecastError(
            f"The GPU ran out of memory with batches of {settings.batch_size}. Lower train.batch_size or "
            "model.hidden, spread the batch with --devices, or train on the CPU with train.device=cpu."
        ) from None


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hold back Lightning's tips and hardware banners, which would bury our notices."""
    with quiet("pytorch_lightning"), quiet("lightning_fabric"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
        yield
