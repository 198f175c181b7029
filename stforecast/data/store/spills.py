"""The rows of large tables, which wait on disk between their parsing and their place in the store."""

from dataclasses import replace
from pathlib import Path
from threading import Lock
from uuid import uuid4

import numpy as np
import pandas as pd

from stforecast.data.buffers import recycled
from stforecast.data.records import Labels, Records, Unread
from stforecast.data.store.compression import compressed, decompress
from stforecast.data.store.places import Claim, explaining_full_disk
from stforecast.errors import InputError

_ONE_TIME_IN = 256
_CELLS_A_BLOCK, _MOST_ROWS_A_BLOCK = 1 << 18, 1 << 14
_COLUMNS = ("ticks", "values", "nodes", "variables")


def save_array(path: Path, array: np.ndarray) -> None:
    """As `np.save`, whose error would not say that the disk is full."""
    with path.open("wb") as file:
        array = np.ascontiguousarray(array)
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.data)


class Draft:
    """A folder for spills, which is made when the first needs it."""

    def __init__(self) -> None:
        self._claim: Claim | None = None
        self._lock = Lock()

    @property
    def claim(self) -> Claim:
        with self._lock:
            self._claim = self._claim or Claim.draft()
        return self._claim


class Spill:
    """All the rows of some Records, in the order of time, compressed a few rows at a time."""

    def __init__(self, records: Records, draft: Claim) -> None:
        self._draft, self._path, self.size = draft, draft.folder / uuid4().hex, records.values.size
        order = slice(None) if records.times.is_monotonic_increasing else np.argsort(records.ticks, kind="stable")
        given = (records.ticks, records.values, records.nodes.of_row, records.variables.of_row)
        columns = {name: own[order] for name, own in zip(_COLUMNS, given, strict=True) if own is not None}
        self._kinds = {name: (column.dtype, column.shape[1:]) for name, column in columns.items()}
        self._rows, self.times = len(records.times), 1 + int(np.count_nonzero(np.diff(columns["ticks"])))
        self._length = int(np.clip(_CELLS_A_BLOCK * self._rows // self.size // 8 * 8, 8, _MOST_ROWS_A_BLOCK))
        self._firsts, self._offsets = columns["ticks"][:: self._length].copy(), dict[str, np.ndarray]()
        with explaining_full_disk(), self._path.open("wb") as file:
            for name, column in columns.items():
                starts = range(0, self._rows, self._length)
                blocks = (np.ascontiguousarray(column[start : start + self._length]) for start in starts)
                self._offsets[name] = np.cumsum([file.tell(), *(file.write(compressed(own)) for own in blocks)])

    def between(self, outline: Records, first: int, stop: int) -> Records:
        """The rows of these times, under the names that the `outline` has been given since."""
        start, end = np.searchsorted(self._firsts, [first, stop])
        ticks = self._column("ticks", blocks := range(max(start - 1, 0), end))
        rows = slice(*np.searchsorted(ticks, [first, stop]))
        if rows.start == rows.stop:
            return replace(outline.rows(np.arange(0)), spill=None)

        def labels(name: str, own: Labels) -> Labels:
            return own if own.of_row is None else Labels(own.names, self._column(name, blocks)[rows])

        times, zone = pd.DatetimeIndex(ticks[rows].view("datetime64[us]")), outline.times.tz
        return replace(
            outline,
            times=times.tz_localize("UTC").tz_convert(zone) if zone else times,
            values=self._column("values", blocks)[rows],
            nodes=labels("nodes", outline.nodes),
            variables=labels("variables", outline.variables),
            spill=None,
        )

    def discard(self) -> None:
        self._path.unlink()

    def _column(self, name: str, blocks: range) -> np.ndarray:
        (kind, shape), length = self._kinds[name], self._length
        column = recycled((min(blocks.stop * length, self._rows) - blocks.start * length, *shape), kind)
        offsets = self._offsets[name][blocks.start : blocks.stop + 1]
        with self._path.open("rb") as file:
            file.seek(offsets[0])
            for at, size in enumerate(np.diff(offsets)):
                decompress([file.read(size)], column[None, at * length : (at + 1) * length])
        return column


def spilled(records: Records, draft: Draft) -> Records:
    """An outline of the records: their first and last times, and a few others that are the same in every file."""
    if records.spill or isinstance(records.values, Unread) or records.issued is not None:
        return records
    ticks, source = records.ticks, records.source
    is_kept = (pd.util.hash_array(ticks) % _ONE_TIME_IN == 0) | (ticks == ticks.min()) | (ticks == ticks.max())
    outline = records.rows(np.flatnonzero(is_kept))
    # The blame for a row would keep the whole table in memory.
    return replace(
        outline, spill=Spill(records, draft.claim), blame=lambda _, problem: InputError(f"{source}: {problem}")
    )
