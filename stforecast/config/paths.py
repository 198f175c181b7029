"""Paths as users type them."""

import os
from pathlib import Path


def user_path(typed: str | os.PathLike[str]) -> Path:
    """The path with a leading ~ expanded. `Path.expanduser` would raise for a file called ~old.csv."""
    return Path(os.path.expanduser(typed))  # noqa: PTH111
