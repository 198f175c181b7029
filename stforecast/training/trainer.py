"""Fit a Task: early stopping, a moving average of the weights, and the best of them kept."""

import logging
import math
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from pytorch_lightning import LightningDataModule, Trainer
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint, WeightAveraging
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch.optim.swa_utils import get_ema_multi_avg_fn

from stforecast.config.settings import TrainSettings
from stforecast.training.hardware import choose_device, uses_bf16
from stforecast.training.module import MONITORED, Report, TaskModule
from stforecast.training.progress import ProgressBar
from stforecast.training.task import Task

log = logging.getLogger(__name__)

_DEFAULT_STEPS = 1500
_DEFAULT_MOST_EPOCHS = 30
_VALIDATIONS = 15
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 20


def fit(task: Task, data: LightningDataModule, settings: TrainSettings, checkpoints: Path, report: Report) -> int:
    """Leave the task with its best weights, on the device that it trained on, and return their step."""
    steps, interval = _plan(settings, len(data.train_dataloader()))
    device = choose_device(settings)
    bf16 = uses_bf16(settings, device)
    log.info("Training for up to %d steps on the %s in %s.", steps, device.upper(), "bf16" if bf16 else "float32")
    best = ModelCheckpoint(checkpoints, "best", MONITORED, save_on_train_epoch_end=False)
    average = WeightAveraging(device, use_buffers=False, multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / max(steps / 30, 1)))
    stopping = EarlyStopping(MONITORED, patience=settings.patience, check_on_train_epoch_end=False)

    with _quiet_lightning(), ProgressBar(steps) as bar:

        def show_and_report(scores: dict[str, float], step: int) -> None:
            bar.show(scores, step)
            report(scores, step)

        trainer = Trainer(
            accelerator=device,
            devices=1,
            precision="bf16-mixed" if bf16 else "32-true",
            max_steps=steps,
            max_epochs=-1,
            val_check_interval=interval,
            check_val_every_n_epoch=None,
            num_sanity_val_steps=0,
            callbacks=[average, best, stopping, bar] if settings.average_weights else [best, stopping, bar],
            plugins=[LightningEnvironment()],  # one process, so there is no cluster to look for
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        try:
            trainer.fit(TaskModule(task.train(), settings, steps, show_and_report), datamodule=data)
        except SIGTERMException:  # which would exit with 0
            raise SystemExit(128 + signal.SIGTERM) from None
        except SystemExit:  # Lightning's answer to Ctrl-C, after which it ignores any other
            signal.signal(signal.SIGINT, signal.default_int_handler)
            raise KeyboardInterrupt from None

    checkpoint = torch.load(best.best_model_path, map_location="cpu", weights_only=True)
    trainer.lightning_module.load_state_dict(checkpoint["state_dict"])
    task.to(device)
    return checkpoint["global_step"]


def _plan(settings: TrainSettings, batches_an_epoch: int) -> tuple[int, int]:
    """The steps to train and those between validations. The last step is always validated."""
    limits = [limit for limit in (settings.steps, (settings.epochs or 0) * batches_an_epoch) if limit]
    steps = min(limits or [_DEFAULT_STEPS, _DEFAULT_MOST_EPOCHS * batches_an_epoch])
    validations = min(_VALIDATIONS, math.ceil(steps / _FEWEST_STEPS_BETWEEN_VALIDATIONS))
    interval = steps // validations
    return interval * validations, interval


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
