"""The life of an MLflow run. This module does not import MLflow, which is slow to load."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, cast
from uuid import uuid4

from stforecast.errors import Pruned
from stforecast.imports import import_quickly
from stforecast.tracking.background import BackgroundRun

if TYPE_CHECKING:
    from stforecast.tracking.recorder import Run as Run

log = logging.getLogger(__name__)


@contextmanager
def tracked_run(
    key: str | None,
    is_new: bool,
    name: str,
    tags: Mapping[str, str],
    parent: str | None = None,
    in_background: bool = False,
) -> Iterator["Run"]:
    """A run that ends as FINISHED, FAILED or KILLED, as the block does.

    The same `key` carries on with the same run. Work that cannot be resumed has none.
    `in_background` leaves MLflow to another process, so that the block waits neither for it to load nor for its store.
    """
    details = (key or uuid4().hex, is_new, name, {**tags, "mlflow.parentRunId": parent} if parent else tags)
    if in_background:
        run = cast("Run", BackgroundRun(*details))
    else:
        run = import_quickly("stforecast.tracking.recorder").Run(*details, log.warning)
    status = "KILLED"
    try:
        yield run
        status = "FINISHED"
    except Pruned:
        run.set_tags({"pruned": "true"})
        raise
    except Exception as error:
        status = "FAILED"
        run.set_tags({"failure": str(error)[:1000]})
        raise
    finally:
        run.end(status)
    if not run.is_complete and "run_folder" in tags:
        mend = " To send the rest later, add --resume and its --out." if key else ""
        log.warning("The run is in its folder, but not all in MLflow.%s", mend)
