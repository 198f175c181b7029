"""The rows of large tables, which wait on disk between their parsing and their place in the store."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from uuid import uuid4

import numpy as np
import pandas as pd

from stforecast.data.records import Labels, Records, Unread
from stforecast.data.store.places import Claim, explaining_full_disk
from stforecast.errors import InputError

_ONE_TIME_IN = 256


def save_array(path: Path, array: np.ndarray) -> None:
    """As `np.save`, whose error would not say that the disk is full."""
    with path.open("wb") as file:
        array = np.ascontiguousarray(array)
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


class Draft:
    """A folder for spills, which is made when the first needs it."""

    @cached_property
    def claim(self) -> Claim:
        return Claim.draft()


class Spill:
    """All the rows of some Records, in the order of time."""

    def __init__(self, records: Records, draft: Claim) -> None:
        self._draft, self._name, self.size = draft, uuid4().hex, records.values.size
        ticks = records.ticks
        order = slice(None) if records.times.is_monotonic_increasing else np.argsort(ticks, kind="stable")
        columns = {
            "ticks": ticks,
            "values": records.values,
            "nodes": records.nodes.of_row,
            "variables": records.variables.of_row,
        }
        with explaining_full_disk():
            for name, column in columns.items():
                if column is not None:
                    save_array(self._path(name), column[order])

    def between(self, outline: Records, first: int, stop: int) -> Records:
        """The rows of these times, under the names that the `outline` has been given since."""
        rows = slice(*np.searchsorted(np.load(self._path("ticks"), "r"), [first, stop]))

        def column(name: str) -> np.ndarray:
            return np.array(np.load(self._path(name), "r")[rows])

        def labels(name: str, own: Labels) -> Labels:
            return own if own.of_row is None else Labels(own.names, column(name))

        times, zone = pd.DatetimeIndex(column("ticks").view("datetime64[us]")), outline.times.tz
        return replace(
            outline,
            times=times.tz_localize("UTC").tz_convert(zone) if zone else times,
            values=column("values"),
            nodes=labels("nodes", outline.nodes),
            variables=labels("variables", outline.variables),
            spill=None,
        )

    def _path(self, name: str) -> Path:
        return self._draft.folder / f"{self._name}-{name}.npy"


def spilled(records: Records, draft: Draft) -> Records:
    """An outline of the records: their first and last times, and a few others that are the same in every file."""
    if isinstance(records.values, Unread) or records.issued is not None:
        return records
    ticks, source = records.ticks, records.source
    is_kept = (pd.util.hash_array(ticks) % _ONE_TIME_IN == 0) | (ticks == ticks.min()) | (ticks == ticks.max())
    outline = records.rows(np.flatnonzero(is_kept))
    # The blame for a row would keep the whole table in memory.
    return replace(
        outline, spill=Spill(records, draft.claim), blame=lambda _, problem: InputError(f"{source}: {problem}")
    )
