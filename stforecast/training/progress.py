"""A progress bar over the whole run, on standard error."""

from typing import Any, Self

from pytorch_lightning import Callback
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, ProgressColumn, TimeElapsedColumn

from stforecast.training.checkpoints import State


class ProgressBar(Callback):
    """The bar of both fits. A log file gets a line at each validation instead."""

    def __init__(self, state: State, steps: int, shown: bool) -> None:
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
        self._state, self._steps = state, steps

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_live:
            self._progress.stop()

    def on_train_batch_end(self, *_: Any) -> None:
        self._progress.update(self._task, completed=self._state.step)

    def on_validation_end(self, *_: Any) -> None:
        scores = self._state.history[-1]
        note = "  ".join(f"{name} {value:.4g}" for name, value in scores.items() if name.startswith("val/"))
        self._progress.update(self._task, note=note)
        if not self._is_live:
            self._progress.console.print(f"step {scores['step']}/{self._steps}  {note}")

    def show_choice(self, last_step: int) -> None:
        """Say which weights were chosen, or else a run that ends early would seem to have been cut short."""
        state = self._state
        self._progress.update(self._task, total=last_step)
        closing = f" {last_step - state.step} closing steps from there learn the validation period too."
        sentences = f"The weights were best at step {state.best_step}." + closing * (last_step > state.step)
        self._progress.console.print(sentences, soft_wrap=True)
