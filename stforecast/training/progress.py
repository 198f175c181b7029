"""A progress bar over the whole run, on standard error."""

from typing import Any, Self

from pytorch_lightning import Callback, Trainer
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, ProgressColumn, TimeElapsedColumn

from stforecast.training.checkpoints import State


class ProgressBar(Callback):
    """A log file gets a line at each validation instead."""

    def __init__(self, steps: int, shown: bool) -> None:
        console = Console(stderr=True, highlight=False, quiet=not shown)
        self._is_live = shown and (console.is_terminal or console.is_jupyter)
        columns: tuple[str | ProgressColumn, ...] = (
            *Progress.get_default_columns()[:2],
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            "{task.fields[note]}",
        )
        self._progress = Progress(*columns, console=console, disable=not self._is_live, refresh_per_second=2)
        self._task = self._progress.add_task("Training", total=steps, note="")
        self._steps = steps

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._progress.stop()

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *_: Any, **__: Any) -> None:
        self._progress.update(self._task, completed=pl_module.state.step + 1)

    def show(self, scores: dict[str, float]) -> None:
        note = "  ".join(f"{name} {value:.4g}" for name, value in scores.items() if name.startswith("val/"))
        self._progress.update(self._task, note=note)
        if not self._is_live:
            self._progress.console.print(f"step {scores['step']}/{self._steps}  {note}")

    def show_choice(self, state: State, last_step: int) -> None:
        """Or else a run that ends before its most steps would seem to have been cut short."""
        self._progress.update(self._task, total=last_step)
        closing = f" {last_step - state.step} closing steps from there learn the validation period too."
        sentences = f"The weights were best at step {state.best_step}." + closing * (last_step > state.step)
        self._progress.console.print(sentences, soft_wrap=True)
