"""Fit a Task with Lightning, alone or in a team."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from pytorch_lightning import Callback, Trainer

from stforecast.config.settings import TrainSettings
from stforecast.errors import ForecastError
from stforecast.training.checkpoints import Checkpoints, State
from stforecast.training.distributed.group import ProcessGroup
from stforecast.training.distributed.shared_memory import share
from stforecast.training.distributed.strategy import trainer_options
from stforecast.training.hardware import uses_bf16
from stforecast.training.module import Report, TaskModule
from stforecast.training.plan import Plan
from stforecast.training.progress import ProgressBar
from stforecast.training.sampler import ClosingFeed, Feed, WindowsFeed
from stforecast.training.signals import Signals
from stforecast.training.task import Task

log = logging.getLogger(__name__)


def fit(
    task: Task,
    feed: Feed,
    settings: TrainSettings,
    group: ProcessGroup,
    signals: Signals,
    checkpoints: Checkpoints | None = None,
    report: Report = lambda history: None,
) -> State:
    """The chief's part, once it has shared the feed: train from the last checkpoint, or else from the start."""
    state = checkpoints.load() if checkpoints else State()
    group.broadcast((task, settings, state))
    _train(task, settings, state, feed, group, signals, checkpoints, report)
    return state


def assist(group: ProcessGroup, signals: Signals) -> None:
    """Any other process's part. It takes all from the chief, since two machines could prepare one file differently."""
    if not group.ranks.local_rank:
        log.info("This machine takes the data and the settings from the first.")
    feed = share(group)
    if job := group.broadcast():
        task, settings, state = job
        _train(task, settings, state, feed, group, signals, None, lambda history: None)


def dismiss(group: ProcessGroup) -> None:
    """In place of `fit`, where the run is finished already."""
    group.broadcast(None)


def _train(
    task: Task,
    settings: TrainSettings,
    state: State,
    feed: Feed,
    group: ProcessGroup,
    signals: Signals,
    checkpoints: Checkpoints | None,
    report: Report,
) -> None:
    bf16 = all(group.gather(uses_bf16(settings, group.device.type)))
    plan = Plan.of(settings, feed.batches_an_epoch, isinstance(feed, ClosingFeed))
    if group.is_rank_zero:
        devices = f"{group.ranks.size} {group.device.type.upper()} processes"
        devices = devices if group.ranks.size > 1 else f"the {group.device.type.upper()}"
        log.info("Training for up to %d steps on %s in %s.", plan.steps, devices, "bf16" if bf16 else "float32")
        if state.step:
            log.info("The run has resumed at step %d.", state.step)
    if plan.is_over(state):
        return
    # Processes on the CPU share one copy of the series instead.
    if isinstance(feed, WindowsFeed) and (group.device.type == "cuda" or group.ranks.size == 1):
        feed.settle_on(group.device)

    with _quiet_lightning(), ProgressBar(plan.steps, shown=group.is_rank_zero) as bar, group.explaining_deaths():

        def show_and_report(history: list[dict[str, float]]) -> None:
            bar.show(history[-1])
            if state.closing_from:
                bar.show_choice(state, last_step=plan.next_pause(state))
            report(history)

        module = TaskModule(task.train(), feed, plan, state, group, signals, checkpoints, show_and_report)
        try:
            _trainer(group, bf16, bar).fit(module)
        except torch.OutOfMemoryError:
            raise ForecastError(
                f"The GPU ran out of memory with batches of {settings.batch_size}. Lower train.batch_size or "
                "model.hidden, spread the batch with --devices, or train on the CPU with train.device=cpu."
            ) from None


def _trainer(group: ProcessGroup, bf16: bool, bar: Callback) -> Trainer:
    trainer = Trainer(
        **trainer_options(group),
        precision="bf16-mixed" if bf16 else "32-true",
        max_epochs=-1,
        reload_dataloaders_every_n_epochs=1,
        use_distributed_sampler=False,
        num_sanity_val_steps=0,
        callbacks=[bar],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    # Lightning's SIGTERM handler starts an exchange of its own in the middle of any other, and the group hangs.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its tips and hardware banners would bury our notices."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
