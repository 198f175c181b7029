"""The store's readings: a Zarr array with a shard for each block of time, and the summaries made while writing it.

Zarr takes a millisecond for each chunk, and a batch needs hundreds, so the shards are written and read directly.
Any Zarr library can open them.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Iterable
from io import FileIO
from itertools import groupby
from math import prod
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from stforecast.data.buffers import recycled
from stforecast.data.moments import Moments
from stforecast.data.panel import time_blocks
from stforecast.data.store.compression import LEVEL, compressed, decompress
from stforecast.errors import ForecastError

READINGS = "readings.zarr"
_CELLS_A_CHUNK, _CELLS_IN_CACHE = 8192, 1 << 20
_STEPS_BETWEEN_LATEST = 64
_WHOLE_NODES, _WHOLE_CELLS = 8, 4_000_000  # at least so many nodes are also kept side by side, or up to so many cells


class Layout(NamedTuple):
    shape: tuple[int, int, int]
    shard: int  # steps in a file
    chunk: int  # steps that are compressed together

    @classmethod
    def of(cls, shape: tuple[int, int, int], shard: int) -> Self:
        width = prod(shape[1:])
        fitting = [steps for steps in range(1, max(_CELLS_A_CHUNK // width, 8) + 1) if not shard % steps]
        # Blosc shuffles bits only in eights.
        chunk = min(fitting, key=lambda steps: (steps * width % 8 > 0, abs(steps * width - _CELLS_A_CHUNK)))
        return cls(shape, shard, chunk)

    def blocks(self) -> list[range]:
        return [range(self.shape[0])[start : start + self.shard] for start in range(0, self.shape[0], self.shard)]

    @property
    def whole_nodes(self) -> np.ndarray:
        steps, nodes, variables = self.shape
        count = min(max(_WHOLE_CELLS // (steps * variables), _WHOLE_NODES), nodes)
        return np.arange(count) * nodes // count


class Summary(NamedTuple):
    """What is noted of a block as it is written, so that no later question takes a pass over the readings."""

    steps: range
    moments: Moments
    counts: np.ndarray  # [step, variable]
    checksum: int
    whole: np.ndarray  # [step, whole node, variable]
    latest: dict[int, np.ndarray]  # the block's last readings [node, variable] before some steps, and before its end


def write_shard(folder: Path, layout: Layout, steps: range, values: np.ndarray) -> Summary:
    values = np.ascontiguousarray(values, np.float32)
    index = np.full((layout.shard // layout.chunk, 2), 2**64 - 1, "<u8")
    (path := _shard_path(folder, steps.start // layout.shard)).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb", buffering=1 << 20) as file:
        end = 0
        for entry, start in zip(index, range(0, len(values), layout.chunk), strict=False):
            chunk = values[start : start + layout.chunk]
            if len(chunk) < layout.chunk:
                chunk = np.pad(chunk, ((0, layout.chunk - len(chunk)), (0, 0), (0, 0)), constant_values=np.nan)
            entry[:] = end, (size := file.write(compressed(chunk)))
            end += size
        file.write(index.tobytes())
    stops = [
        *range(steps.start - steps.start % _STEPS_BETWEEN_LATEST, steps.stop, _STEPS_BETWEEN_LATEST)[1:],
        steps.stop,
    ]
    starts = [steps.start, *stops[:-1]]
    latest = {
        stop: last_of(values[start - steps.start : stop - steps.start])
        for start, stop in zip(starts, stops, strict=True)
    }
    is_missing = np.isnan(values)
    counts = values.shape[1] - np.column_stack(
        [own.sum(axis=1, dtype=np.int32) for own in np.moveaxis(is_missing, 2, 0)]
    )
    moments = Moments.quickly(values, is_missing)
    return Summary(steps, moments, counts, zlib.crc32(values.data), values[:, layout.whole_nodes], latest)


def write_summaries(folder: Path, layout: Layout, summaries: Iterable[Summary]) -> tuple[Layout, str]:
    """Finish the store. Returns its layout, with as many steps as the blocks had, and a digest of the readings."""
    latest, digest, steps = np.full(layout.shape[1:], np.nan, np.float32), hashlib.sha256(), 0
    with (
        (folder / "moments").open("wb") as moments,
        (folder / "counts").open("wb") as counts,
        (folder / "whole").open("wb") as whole,
        (folder / "latest").open("wb") as latests,
    ):
        latests.write(latest.tobytes())
        for summary in summaries:
            moments.write(np.array(summary.moments, float).tobytes())
            counts.write(summary.counts.astype(np.int32).tobytes())
            whole.write(summary.whole.tobytes())
            digest.update(summary.checksum.to_bytes(4))
            for steps, own in summary.latest.items():
                latest = np.where(np.isnan(own), latest, own)
                latests.write(latest.tobytes() * (not steps % _STEPS_BETWEEN_LATEST))
    np.save(folder / "whole_nodes.npy", layout.whole_nodes)
    layout = layout._replace(shape=(steps, *layout.shape[1:]))
    (folder / READINGS).mkdir(exist_ok=True)
    (folder / READINGS / "zarr.json").write_text(json.dumps(_zarr_metadata(layout)), "utf-8")
    return layout, digest.hexdigest()


def _zarr_metadata(layout: Layout) -> dict[str, object]:
    def named(name: str, **configuration: object) -> dict[str, object]:
        return {"name": name, "configuration": configuration}

    plain, width = named("bytes", endian="little"), layout.shape[1:]
    codecs = [plain, named("blosc", cname="lz4", clevel=LEVEL, shuffle="bitshuffle", typesize=4, blocksize=0)]
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": layout.shape,
        "dimension_names": ["time", "node", "variable"],
        "data_type": "float32",
        "fill_value": "NaN",
        "chunk_grid": named("regular", chunk_shape=[layout.shard, *width]),
        "chunk_key_encoding": named("default", separator="/"),
        "codecs": [named("sharding_indexed", chunk_shape=[layout.chunk, *width], codecs=codecs, index_codecs=[plain])],
    }


class Shards:
    """A finished store's readings and summaries. Several threads may read at once."""

    def __init__(self, folder: Path, layout: Layout, digest: str) -> None:
        self.folder, self.layout, self.digest, self.shape = folder, layout, digest, layout.shape
        self._indexes: dict[int, np.ndarray] = {}

    def rows(self, steps: np.ndarray) -> np.ndarray:
        chunk, width = self.layout.chunk, self.shape[1:]
        needed, places = np.unique(steps // chunk, return_inverse=True)
        rows = recycled((len(steps), *width), np.float32)
        # The chunks of scattered steps take several times their room, so a few are unpacked at a time.
        for some in time_blocks((len(needed), chunk, *width), cells=_CELLS_IN_CACHE) if len(steps) else ():
            own, shape = slice(*np.searchsorted(places, [some.start, some.stop])), (len(needed[some]), chunk, *width)
            if rows[own].size == prod(shape):
                self._unpack(needed[some], rows[own].reshape(shape))
            else:
                self._unpack(needed[some], chunks := recycled(shape, np.float32))
                wanted = (places[own] - some.start) * chunk + steps[own] % chunk
                chunks.reshape(-1, *width).take(wanted, 0, rows[own], "wrap")  # which checks no bounds
        return rows

    def moments(self, block: int) -> Moments:
        counts, sums, squares, *ends = self._part("moments", float, (5, *self.shape[1:]), block, 1)[0]
        return Moments(counts.astype(int), sums, squares, *(end.astype(np.float32) for end in ends))

    def counts(self, steps: range) -> np.ndarray:
        """The number of readings, [step, variable]."""
        return self._part("counts", np.int32, self.shape[2:], steps.start, len(steps))

    def whole(self, steps: range) -> tuple[np.ndarray, np.ndarray]:
        """A few nodes from all over, and their readings [step, node, variable]."""
        nodes = np.load(self.folder / "whole_nodes.npy")
        return nodes, self._part("whole", np.float32, (len(nodes), self.shape[2]), steps.start, len(steps))

    def latest_before(self, step: int) -> tuple[int, np.ndarray]:
        """A step not long before this one, or itself, and the last readings [node, variable] before that."""
        entry = step // _STEPS_BETWEEN_LATEST
        return entry * _STEPS_BETWEEN_LATEST, self._part("latest", np.float32, self.shape[1:], entry, 1)[0]

    def _part(self, name: str, dtype: type, shape: tuple[int, ...], start: int, count: int) -> np.ndarray:
        offset = start * prod(shape) * np.dtype(dtype).itemsize
        return np.fromfile(self.folder / name, dtype, count * prod(shape), offset=offset).reshape(count, *shape)

    def _unpack(self, numbers: np.ndarray, chunks: np.ndarray) -> None:
        count, packed = self.layout.shard // self.layout.chunk, list[memoryview]()
        shards, inside = np.divmod(numbers, count)
        # Chunks that follow one another in a file are read at once.
        starts = np.flatnonzero((np.diff(numbers, prepend=-2) > 1) | (inside == 0))
        lengths = np.diff(starts, append=len(numbers))
        runs = zip(shards[starts].tolist(), inside[starts].tolist(), lengths.tolist(), strict=True)
        try:
            for shard, own in groupby(runs, itemgetter(0)):
                with _shard_path(self.folder, shard).open("rb", buffering=0) as file:
                    if shard not in self._indexes:
                        file.seek(-16 * count, os.SEEK_END)
                        self._indexes[shard] = np.frombuffer(file.read(), "<u8").reshape(count, 2)
                    for _, first, length in own:
                        packed += _read(file, self._indexes[shard][first : first + length].tolist(), chunks[0].nbytes)
            decompress(packed, chunks)
        except (OSError, RuntimeError, ValueError) as error:
            raise ForecastError(
                f"{self.folder}: the local store cannot be read ({error}). Delete it, and it will be made again."
            ) from error


def _read(file: FileIO, entries: list[list[int]], unpacked: int) -> list[memoryview]:
    """The chunks at these offsets and of these sizes, which follow one another."""
    start, stop = entries[0][0], sum(entries[-1])
    if not 0 < stop - start <= (2 * unpacked + 64) * len(entries) or stop >> 63:
        raise ValueError("an index is damaged")
    content = memoryview(os.pread(file.fileno(), stop - start, start))
    return [content[offset - start : offset - start + size] for offset, size in entries]


def last_of(values: np.ndarray) -> np.ndarray:
    """Each series' last reading in [time, ...], or NaN."""
    last = values[-1].copy()
    backwards = values[::-1][:, is_missing := np.isnan(last)]
    last[is_missing] = backwards[np.isnan(backwards).argmin(axis=0), np.arange(backwards.shape[1])]
    return last


def _shard_path(folder: Path, shard: int) -> Path:
    return Path(f"{folder}/{READINGS}/c/{shard}/0/0")
