"""The papers' data, read from the catalogue or from packages, or generated."""

from importlib import import_module
from typing import Any

from stforecast.errors import InputError, python_command


def imported(module: str, purpose: str, *install: str) -> Any:
    """An optional module, or else an error that gives the commands to `install` it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"This recipe needs {purpose}: {' && '.join(map(python_command, install))}") from None
