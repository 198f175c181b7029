"""The Job: what to train, and where to."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from stforecast.config.own_backbone import Backbone
from stforecast.config.settings import Settings


class Job(NamedTuple):
    """One training as it was asked for."""

    settings: Settings
    out: Path | None = None
    tables: Mapping[str, Any] | None = None  # stand in for the paths under data.files, data.nodes and data.edges
    backbone: Backbone | None = None
    resume: bool = False
    parent: str | None = None  # the id of the MLflow run that this one is nested in
    prefix: str = ""  # of its name there
    fills: bool = False  # whether it learns to fill gaps, and not to forecast
