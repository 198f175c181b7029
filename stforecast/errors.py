"""The failures that we explain, and the phrases their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """The user's file or setting is at fault. The message names the file, the place and the mend."""


class ForecastError(RuntimeError):
    """A network gave numbers that are not finite."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names. Quoting also keeps a name's control characters off the terminal."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Offer the nearest choice, or all of them where none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(word.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[near[0]]!r}?" if near else f"The choices are {listing(by_folded.values(), 12)}."
