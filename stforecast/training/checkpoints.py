"""Checkpoints: all that a run needs to carry on. Sample order and random draws follow from the step."""

import logging
import math
import time
import zipfile
from dataclasses import dataclass, field, fields
from io import BytesIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from stforecast.atomic import atomic_write
from stforecast.errors import InputError, WriteError
from stforecast.inference.storage import FORMAT

log = logging.getLogger(__name__)

Weights = dict[str, Tensor]


@dataclass
class State:
    """How far a training has come."""

    step: int = 0
    seconds: float = 0
    weights: Weights = field(default_factory=dict)
    averaged: list[Tensor] = field(default_factory=list)
    optimizer: dict[str, Any] = field(default_factory=dict)
    totals: dict[str, list[float]] = field(default_factory=dict)  # since the last validation
    history: list[dict[str, float]] = field(default_factory=list)  # the scores of each validation
    best_step: int = 0
    best_loss: float = math.inf
    best_weights: Weights = field(default_factory=dict)

    @property
    def last_validation(self) -> int:
        return int(self.history[-1]["step"]) if self.history else 0


class Checkpoints:
    """A run's one checkpoint file, which is replaced whole."""

    def __init__(self, folder: Path, minutes_between: float, run: str = "", start: State | None = None) -> None:
        """The `run`'s key tells its checkpoint from another's, whose weights may have learnt this run's test period.

        `start` is the state to begin with while there is no checkpoint.
        """
        self._start = start or State()
        self._path, self._seconds_between, self._run = folder / "last.ckpt", 60 * minutes_between, run
        self._last_try, self._has_warned = time.monotonic(), False

    def is_due(self) -> bool:
        return time.monotonic() - self._last_try >= self._seconds_between

    def save(self, state: State) -> None:
        """A full disk does not stop the training, and the earlier checkpoint stays."""
        content = BytesIO()
        torch.save({"run": self._run, "format": FORMAT, **vars(state)}, content)
        try:
            with atomic_write(self._path) as draft:
                draft.write_bytes(content.getbuffer())
        except (InputError, WriteError) as error:
            if not self._has_warned:
                log.warning("No checkpoint at step %d. %s", state.step, error)
            self._has_warned = True
        self._last_try = time.monotonic()

    def load(self) -> State:
        if not self._path.exists():
            return self._start
        try:
            with zipfile.ZipFile(self._path) as archive:  # torch does not look at the checksums
                if archive.testzip():
                    raise ValueError
            saved = torch.load(self._path, map_location="cpu", weights_only=True)
            run, state = saved.pop("run"), State(**{own.name: saved[own.name] for own in fields(State)})
        except Exception:  # between them, zipfile and torch raise a dozen kinds
            raise InputError(f"{self._path}: the checkpoint is damaged. Delete it to train from the start.") from None
        if run != self._run:
            raise InputError(f"{self._path}: the checkpoint is of another run. Delete it to train from the start.")
        if saved.get("format", 1) > FORMAT:
            raise InputError(f"{self._path}: the checkpoint is from a later stforecast. Upgrade stforecast.")
        if saved.get("format", 1) < FORMAT:
            log.info("The checkpoint is from an earlier stforecast, whose network differs, so the steps start again.")
            return State(seconds=state.seconds)
        return state
