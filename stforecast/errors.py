"""The exceptions that users meet, and the phrases that their messages share."""

import json
import logging
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

_LONGEST_NAME = 200


class InputError(ValueError):
    """The user's file or setting is at fault. The message names the file, the place and what to change."""

    def __init__(self, *message: object) -> None:
        super().__init__(*(redacted(part) if isinstance(part, str) else part for part in message))


class ForecastError(RuntimeError):
    """The work failed through no fault of the input, as when a network gives numbers that are not finite."""


class WriteError(ForecastError):
    """A file could not be finished, as on a full disk."""


class StoreError(ForecastError):
    """A remote store has stopped answering."""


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


def replace_secrets(text: str, replace: Callable[[str], str], char: str = r"[^\s'\"]") -> str:
    """The text with `replace` applied to the user:password and the query of each address, made of `char`s."""
    part, name = rf"(?:(?![/?]){char})*", rf"(?:(?![/?:\[]){char})*+"
    # A password may hold a slash, as AWS keys do, or a question mark. A port is no password.
    password = rf"{name}:(?!\d*[/?])(?:(?!@){char})*+(?:@(?:(?!/){char})*)?"
    # Azure has its container there, and GitHub its repository.
    user = rf"(?<=://)(?<!abfs://)(?<!abfss://)(?<!az://)(?<!github://)(?<!zip://)(?<!tar://)({password}|{part})(?=@)"
    text = re.sub(user, lambda found: replace(found[0]), text)
    # Elsewhere than on the web, a question mark is a wildcard unless a key follows it.
    path = rf"(?:(?!\?){char})*+\?"
    query = rf"(https?://{path}|://{path}(?=[\w.%-]+=))({char}+)"
    return re.sub(query, lambda found: found[1] + replace(found[2]), text)


def redacted(text: str) -> str:
    """The text without the secrets of any address in it."""
    return replace_secrets(text, lambda secret: secret if re.match(r"hidden-[0-9a-f]{8}", secret) else "hidden")


def refuse_address(path: Path) -> None:
    """Refuse what is left of an address in a Path, which would be taken for a folder called `s3:`."""
    if path.parts and re.fullmatch(r"(\w+::)*[a-zA-Z][\w+-]+:", path.parts[0]) and not Path(path.parts[0]).exists():
        raise InputError(
            f"{path.parts[0]}//...: a local path is needed here. An address will do for DATA, node and edge tables, "
            "MODEL and a forecast's --out. In Python, give it as a str."
        )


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


def suggestion(word: str, choices: Iterable[str], most: int = 12) -> str:
    """Offer the nearest choice or, where none is near, the first `most` of them."""
    choices = list(dict.fromkeys(choices))
    by_folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(word.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[near[0]]!r}?" if near else f"The choices are {listing(choices, most)}."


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
