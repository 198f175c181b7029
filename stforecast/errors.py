"""The exceptions that users meet, and the phrases that their messages share."""

import json
import logging
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

_LONGEST_NAME = 200


class InputError(ValueError):
    """The user's file or setting is at fault. The message names the file, the place and what to change."""


class ForecastError(RuntimeError):
    """The work failed through no fault of the input, as when a network gives numbers that are not finite."""


class WriteError(ForecastError):
    """A file could not be finished, as on a full disk."""


class Pruned(Exception):
    """A trial was stopped because it was behind, which is no failure."""


class Stopped(SystemExit):
    """SIGINT or SIGTERM arrived."""

    def __init__(self, signal: int, step: int | None = None) -> None:
        self.status, self.step = 128 + signal, step  # the step of the checkpoint, if it came during training
        self.folder: Path | None = None  # of the run to resume
        super().__init__(self.status)


def question(problem: str, choices: Mapping[str, Mapping[str, str | Sequence[str]]]) -> InputError:
    """A refusal that lists what the input could mean, one a line, each ending in the settings that choose it."""
    lines = [f"{problem} Add one of these:"]
    for meaning, settings in choices.items():
        values = (own if isinstance(own, str) else json.dumps(own, ensure_ascii=False) for own in settings.values())
        flags = (f"--set {shlex.quote(f'{key}={value}')}" for key, value in zip(settings, values, strict=True))
        lines.append(f"  {meaning}: {' '.join(flags)}")
    return InputError("\n".join(lines))


def log_notices(notices: Iterable[str]) -> None:
    for notice in notices:
        logging.getLogger("stforecast").warning("%s", notice)


def python_command(arguments: str) -> str:
    """A `python -m` command for the running interpreter, since the `pip` on the PATH may belong to another."""
    return f"{shlex.quote(sys.executable)} -m {arguments}"


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names. Quoting also keeps a name's control characters off the terminal."""
    quoted = [repr(str(name)[:_LONGEST_NAME]) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Offer the nearest choice, or all of them where none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(word.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[near[0]]!r}?" if near else f"The choices are {listing(by_folded.values(), 12)}."


@contextmanager
def quiet(name: str, level: int = logging.WARNING) -> Iterator[None]:
    """Hold back a logger's messages below this level."""
    logger = logging.getLogger(name)
    earlier = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(earlier)
