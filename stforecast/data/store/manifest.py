"""A local store's manifest: all of a panel but its readings, in JSON and Parquet."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from stforecast.data.assembly import Counted
from stforecast.data.clock import Clock
from stforecast.data.detected import DetectedFormat
from stforecast.data.grid import Grid, Level
from stforecast.data.panel import Coordinates
from stforecast.data.store.panel import StoredPanel
from stforecast.data.store.shards import Layout, Shards
from stforecast.data.store.views import Spans, SparseFlags, View, spans_in
from stforecast.data.tabular.tables import Sheet
from stforecast.data.variables import Variable

FORMAT = 1
_MANIFEST = "manifest.json"


class Manifest(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")

    source: str
    whereabouts: str = ""  # the source's full path or address, where it has one
    layout: Layout
    digest: str
    sizes: dict[str, int]  # of the store's other files
    start: str
    zone: str | None
    step_microseconds: int
    calendar: str
    nodes: tuple[str, ...]
    descriptions: dict[str, Variable]
    points: list[tuple[float, float]] | None
    geographic: bool
    grid: Grid | None
    levels: dict[str, Level]
    future: tuple[str, ...]
    notices: tuple[str, ...]
    detected: dict[str, Any]
    sentinels: Counted
    sheets: list[dict[str, Any]]  # the undated ones, without their bodies


def write(folder: Path, panel: StoredPanel, detected: DetectedFormat, whereabouts: str) -> None:
    """Finish a store. The sizes that are noted here show a file that a crash has cut short."""
    if panel.facts is not None:
        panel.facts.to_parquet(folder / "facts.parquet")
    if panel.doubts is not None:
        np.savez(folder / "doubts.npz", *spans_in(panel.doubts))
    for number, sheet in enumerate(detected.undated):
        mixed = {str(at): "str" for at, kind in enumerate(sheet.body.dtypes) if kind == "object"}
        body = sheet.body.set_axis(list(map(str, range(sheet.body.shape[1]))), axis=1)
        body.astype(mixed).to_parquet(folder / f"sheet-{number}.parquet")
    files = [
        Path(parent, name) for parent, _, names in os.walk(folder) for name in names if Path(parent).name != "users"
    ]
    store, clock, places = panel.values.source, panel.clock, panel.coordinates
    manifest = Manifest(
        source=panel.source,
        whereabouts=whereabouts,
        layout=store.layout,
        digest=store.digest,
        sizes={file.relative_to(folder).as_posix(): file.stat().st_size for file in files},
        start=clock.start.isoformat(),
        zone=clock.zone,
        step_microseconds=clock.step // pd.Timedelta(microseconds=1),
        calendar=clock.calendar,
        nodes=panel.nodes,
        descriptions=dict(panel.descriptions),
        points=places.points.tolist() if places else None,
        geographic=bool(places and places.geographic),
        grid=panel.grid,
        levels=dict(panel.levels),
        future=panel.future,
        notices=panel.notices,
        detected=vars(replace(detected, sentinels={}, undated=[])),
        sentinels=detected.sentinels,
        sheets=[vars(sheet) | {"body": None} for sheet in detected.undated],
    )
    (folder / _MANIFEST).write_text(manifest.model_dump_json(), "utf-8")


def peek(folder: Path) -> Manifest | None:
    """The manifest of a store that is whole."""
    try:
        manifest = Manifest.model_validate_json((folder / _MANIFEST).read_bytes())
        return (
            manifest if all((folder / name).stat().st_size == size for name, size in manifest.sizes.items()) else None
        )
    except (OSError, ValueError):
        return None


def digest_in(folder: Path) -> str | None:
    return manifest.digest if (manifest := peek(folder)) else None


def read(folder: Path, opener: Callable[[Layout, str], Shards]) -> tuple[StoredPanel, DetectedFormat] | None:
    if not (own := peek(folder)):
        return None
    start, step = pd.Timestamp(own.start).as_unit("us"), pd.Timedelta(np.timedelta64(own.step_microseconds, "us"))
    doubts = None
    if "doubts.npz" in own.sizes:
        with np.load(folder / "doubts.npz") as columns:
            doubts = View.of(SparseFlags(Spans(*columns.values()), own.layout.shape))
    panel = StoredPanel(
        View.of(opener(own.layout, own.digest)),
        Clock(start.tz_convert(own.zone) if own.zone else start, step, own.calendar),
        own.nodes,
        tuple(own.descriptions),
        own.descriptions,
        Coordinates(np.array(own.points), own.geographic) if own.points else None,
        own.source,
        pd.read_parquet(folder / "facts.parquet") if "facts.parquet" in own.sizes else None,
        own.grid,
        own.levels,
        own.future,
        doubts=doubts,
        notices=own.notices,
    )
    bodies = (pd.read_parquet(folder / f"sheet-{number}.parquet") for number in range(len(own.sheets)))
    sheets = [Sheet(**parts | {"body": body}) for parts, body in zip(own.sheets, bodies, strict=True)]
    roles = {key: tuple(names) for key, names in own.detected["roles"].items()}
    detected = DetectedFormat(**own.detected)
    return panel, replace(detected, order=tuple(detected.order), roles=roles, sentinels=own.sentinels, undated=sheets)
