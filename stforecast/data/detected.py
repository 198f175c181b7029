"""The DetectedFormat: what files showed about themselves."""

from dataclasses import dataclass
from typing import Any

from stforecast.data.assembly import Counted
from stforecast.data.tabular.tables import Sheet


@dataclass(frozen=True)
class DetectedFormat:
    """What the files showed about themselves, where the settings left it open."""

    layout: str
    named_nodes: bool  # or else a node is named after its file
    order: tuple[str, ...]  # the nodes as the first file lists them; empty for a long table
    dayfirst: bool | None
    stamps: str  # as data.stamps
    sentinels: Counted  # the gap marks
    roles: dict[str, Any]  # of a table's columns, as the settings that would read another alike
    undated: list[Sheet]  # tables among the files that hold no readings, and may describe the nodes
