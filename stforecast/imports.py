"""Quicker imports of large libraries."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """A module, loaded with the garbage collector paused. Its searches while torch loads would take over a second."""
    if name in sys.modules:
        return import_module(name)
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return import_module(name)
    finally:
        if not gc.get_freeze_count():  # this moves the new objects to the oldest generation, with no search
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
