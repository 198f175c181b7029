"""How a group ends when one rank fails.

NCCL does not notice a rank that has gone, and its orderly shutdown waits for every rank. So a rank that fails leaves
the cause in the group's store, and the others, which watch for one, abort.
"""

import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress

from torch import distributed
from torch.distributed import distributed_c10d

log = logging.getLogger(__name__)

_KEY = "stforecast/failure"
_POLL_SECONDS = 0.5
_SECONDS_TO_NOTICE = 3  # gloo does so by itself
_SECONDS_TO_ABORT = 30


def announce(store: distributed.Store, cause: str) -> None:
    """Leave the cause for the other ranks, unless one of them was first."""
    with suppress(RuntimeError):  # the store has gone with rank 0
        store.compare_set(_KEY, "", cause)


def announced(store: distributed.Store) -> str | None:
    try:
        return store.get(_KEY).decode() if store.check([_KEY]) else None
    except RuntimeError:
        return "The first process of this run has ended, or cannot be reached."


def watch(find_cause: Callable[[], str | None], interrupt: Callable[[], None], ended: threading.Event) -> None:
    """Until `ended`, look out for a failure. Then `interrupt` the waiting main thread, or exit if it stays stuck."""
    while not ended.wait(_POLL_SECONDS):
        if (cause := find_cause()) and not ended.wait(_SECONDS_TO_NOTICE):
            threading.Thread(target=interrupt, daemon=True).start()
            if not ended.wait(2 * _SECONDS_TO_ABORT):
                log.error("Error: %s", cause)
                os._exit(1)


def abort() -> None:
    """Drop torch's process group, with no wait for the other ranks. Even this may hang, so it gets a time limit."""
    aborting = threading.Thread(target=distributed_c10d._abort_process_group, daemon=True)
    aborting.start()
    aborting.join(_SECONDS_TO_ABORT)
