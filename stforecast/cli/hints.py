"""Commands for the user to paste."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from stforecast.errors import Stopped
from stforecast.remote.credentials import hidden


def command_line(arguments: Sequence[str], options: Mapping[str, Sequence[object]]) -> str:
    """A stforecast command, quoted for a shell. An option is repeated for each of its values that is not empty."""
    flags = [
        word for name, values in options.items() for value in values if value for word in (f"--{name}", str(value))
    ]
    return shlex.join([*_program(), *map(hidden, [*arguments, *flags])])


@contextmanager
def resume_hint(backbone: str | None = None, single_run: bool = False) -> Iterator[None]:
    """When a signal stops the block, print the command that carries on.

    A `single_run` resumes from its folder. `backbone` is its FILE.py:CLASS, which the folder's config does not keep.
    """
    try:
        yield
    except Stopped as stop:
        command = command_line([*(word for word in sys.argv[1:] if word != "--resume"), "--resume"], {})
        if single_run and stop.folder:
            command = command_line(["train", "--resume"], {"out": [stop.folder], "model": [backbone]})
        when = "" if stop.step is None else f" at step {stop.step}"
        stopped = f"Stopped{when}." if single_run else "Stopped. What is finished is kept."
        if os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0":
            print(f"{stopped} To carry on: {command}", file=sys.stderr)
        raise


def _program() -> list[str]:
    """The command as it can be typed here: under `make`, it is not on the PATH."""
    invoked = sys.argv[0]
    if Path(invoked).name != "stforecast":
        return [sys.executable, "-m", "stforecast"]
    return ["stforecast"] if shutil.which("stforecast") == invoked else [invoked]
