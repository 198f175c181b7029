"""Commands for the user to paste."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from stforecast.errors import Stopped


def command_line(arguments: Sequence[str], options: Mapping[str, Sequence[object]]) -> str:
    """Each option is repeated for each of its values that is not None."""
    flags = [
        word for name, values in options.items() for value in values if value for word in (f"--{name}", str(value))
    ]
    return shlex.join([*_program(), *arguments, *flags])


@contextmanager
def offering_to_resume(model: str | None) -> Iterator[None]:
    """`model` is the place of a backbone of the user's own, which the run's config does not keep."""
    try:
        yield
    except Stopped as stop:
        if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
            command = command_line(
                [*(["train"] if stop.folder else _given()), "--resume"],
                {"out": [stop.folder], "model": [stop.folder and model]},
            )
            when = "" if stop.step is None else f" at step {stop.step}"
            print(f"Stopped{when}. To carry on: {command}", file=sys.stderr)
        raise


@contextmanager
def offering_to_rerun() -> Iterator[None]:
    try:
        yield
    except Stopped:
        command = command_line([*_given(), "--resume"], {})
        print(f"Stopped. What is finished is kept. To carry on: {command}", file=sys.stderr)
        raise


def _given() -> list[str]:
    return [argument for argument in sys.argv[1:] if argument != "--resume"]


def _program() -> list[str]:
    """The command as it can be typed here: under `make`, it is not on the PATH."""
    invoked = sys.argv[0]
    if Path(invoked).name != "stforecast":
        return [sys.executable, "-m", "stforecast"]
    return ["stforecast"] if shutil.which("stforecast") == invoked else [invoked]
