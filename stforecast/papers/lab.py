"""Train and score a recipe's networks with the product's trainer, inside one tracked run."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from stforecast.papers.recipe import Setup
from stforecast.training.distributed.group import ProcessGroup
from stforecast.training.distributed.launchers import Ranks
from stforecast.training.hardware import choose_device, device_of
from stforecast.training.sampler import Samplers
from stforecast.training.signals import Signals
from stforecast.training.task import Step, Task

if TYPE_CHECKING:
    from stforecast.tracking.runs import Run

log = logging.getLogger(__name__)

Batch = Sequence[Any]  # of tensors and modules
AnyTask = TypeVar("AnyTask", bound=Task)


@dataclass
class Batches:
    """The trainer's Sampler, for one process."""

    draw: Callable[[int], Batch]  # a step's batch
    held_out: Sequence[Batch]
    batches_an_epoch: int = 1  # unused, since a recipe counts steps

    def to(self, device: torch.device) -> None:
        """Lightning moves each batch."""

    def training(self, step: int, progress: float, rows: slice) -> Batch:
        return self.draw(step)

    def validation(self, rows: slice) -> Iterator[Batch]:
        return iter(self.held_out)


class Lab:
    def __init__(self, setup: Setup, folder: Path, run: "Run") -> None:
        self.setup, self.folder, self._run = setup, folder, run
        self.device = device_of(choose_device(setup.training(setup.seed)))
        self.trainings: dict[str, list[dict[str, float]]] = defaultdict(list)  # the scores at each one's chosen step

    def train(self, name: str, build: Callable[[], AnyTask], batches: Batches) -> AnyTask:
        """The network at its lowest validation loss. Each further training of a `name` takes the next seed."""
        from stforecast.training.trainer import fit  # Lightning is slow to load

        repeat = len(self.trainings[name])
        seed = self.setup.seed + repeat
        log.info("%s, seed %d", name, seed)

        def report(history: list[dict[str, float]]) -> None:
            if not repeat:
                scores = {f"{name}/{key}": value for key, value in history[-1].items() if key != "step"}
                self._run.log_metrics(scores, int(history[-1]["step"]))

        with Signals() as signals, ProcessGroup(Ranks(), self.device) as group:
            torch.manual_seed(seed)
            task = build()
            state = fit(task, Samplers(batches), self.setup.training(seed), group, signals, report=report)
        chosen = next(scores for scores in state.history if scores["step"] == state.best_step)
        self.trainings[name].append(chosen | {"parameters": sum(weight.numel() for weight in task.parameters())})
        return task.to(self.device).eval()

    @torch.no_grad()
    def apply(self, function: Callable[[Any], Any], batches: Iterable[Batch]) -> list[Any]:
        """Call a trained network's method on each batch, in float32."""
        return [function([part.to(self.device) for part in batch]) for batch in batches]

    def score(self, task: Task, batches: Iterable[Batch], name: str) -> float:
        sums, counts = zip(*(step.totals[name] for step in self.apply(task.step, batches)), strict=True)
        return sum(map(float, sums)) / sum(map(float, counts))


def averaged(loss: Tensor, count: int, **others: Tensor) -> Step:
    """A step whose `loss` and other scores are means over `count` items."""
    size = torch.tensor(count, device=loss.device)
    return Step(loss, {name: (mean.detach().float() * size, size) for name, mean in {"loss": loss, **others}.items()})


def classified(logits: Tensor, classes: Tensor, penalty: Tensor | float = 0) -> Step:
    """Cross-entropy, and accuracy in per cent."""
    accuracy = 100 * (logits.argmax(dim=-1) == classes).float().mean()
    return averaged(cross_entropy(logits, classes) + penalty, len(classes), accuracy=accuracy)


def shuffled(count: int, batch_size: int, seed: int) -> Callable[[int], np.ndarray]:
    """From a step to its items. Each epoch has all of them once, in a new order."""
    batches = -(-count // batch_size)

    def pick(step: int) -> np.ndarray:
        epoch, place = divmod(step, batches)
        return np.random.default_rng([seed, epoch]).permutation(count)[place::batches]

    return pick
