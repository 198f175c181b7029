"""Paths and addresses as users type them."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from stforecast.errors import refuse_address
from stforecast.remote.address import Address
from stforecast.remote.credentials import links_of

Location: TypeAlias = Path | Address

_ADDRESS = re.compile(r"(\w+::)*[a-zA-Z][\w+-]+://")
_LOCAL = re.compile("^(file|local)://")


def user_path(typed: str | os.PathLike[str]) -> Path:
    """The path with a leading ~ expanded. `Path.expanduser` would raise for a file called ~old.csv."""
    path = Path(os.path.expanduser(_LOCAL.sub("", os.fspath(typed))))  # noqa: PTH111
    refuse_address(path)
    return path


def location(typed: str | os.PathLike[str] | Address, base: Path | None = None) -> Location:
    """The path or the address. A path is made absolute from `base`, if that is given, and an archive's always."""
    if isinstance(typed, Address):
        return typed
    if not isinstance(typed, str) or not _ADDRESS.match(typed) or _LOCAL.match(typed):
        return (base / user_path(typed)).absolute() if base else user_path(typed)
    *outer, last = links_of(typed)
    is_local = outer and "://" not in last and not re.search(r"https?://|\?.*=", outer[-1])  # or :: is in a query
    return Address("::".join([*outer, str(location(last, base or Path()))]) if is_local else typed)
