"""Parquet files: whole, or a piece at a time, and what their footers tell before anything is read."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from stforecast.data.buffers import recycled
from stforecast.data.names import plain_name
from stforecast.data.records import precision_for
from stforecast.data.selection import Span
from stforecast.data.sources import Item, reading
from stforecast.data.tabular.frames import from_frame
from stforecast.data.tabular.tables import Sheet

_COLUMNS_AT_ONCE, _COLUMNS_IN_CACHE = 256, 64
_TIME_NAMES = ("time", "timestamp", "datetime", "date", "ts", "ds", "validtime", "indexlevel0")
_CELLS_A_PIECE, _ROWS_A_PIECE = 32_000_000, 2_000_000
_MOST_BYTES_AT_ONCE = 400_000_000  # of a wide table's row groups, which are quickest to read whole
_MOST_BLOCKS = 100  # of a DataFrame. With more, pandas is slow and warns of it
_BUFFER_BYTES = 1 << 14  # for each column. Without one, a whole row group would be held


class Footer(NamedTuple):
    cells: int
    span: Span | None  # of its times, if it states them


def read_footer(item: Item) -> Footer:
    with reading(item.name), _opened(item) as file:
        spans = _spans(file.metadata, file.schema_arrow)
        span = Span(min(own.first for own in spans), max(own.last for own in spans)) if spans else None
        return Footer(file.metadata.num_rows * file.metadata.num_columns, span)


def read_parquet(item: Item) -> Sheet:
    with _opened(item) as file:
        rows, names = file.metadata.num_rows, (schema := file.schema_arrow).names
        item.limits.check_cells(item.name, rows * len(names))
        floats = list(_many_numbers(file.metadata, schema))
        if not floats or any(map(pa.types.is_integer, schema.types)):  # which may be ids too long for float32
            return _sheet_of(item, file.read())
        # Decoding takes several times a column's size, so a wide table is poured into one array bit by bit.
        some_first = next(file.iter_batches(100, columns=floats[:: len(floats) // 64]), None)
        first_steps = np.empty((1, 1)) if some_first is None else some_first.to_pandas().to_numpy(float)
        block = np.empty((rows, len(floats)), precision_for(rows * len(floats), lambda: first_steps))
        for start in range(0, len(floats), _COLUMNS_AT_ONCE):
            some = slice(start, start + _COLUMNS_AT_ONCE)
            with np.errstate(over="ignore"):
                block[:, some] = np.stack([fields.to_numpy() for fields in file.read(floats[some]).columns]).T
        return _wide_sheet(item, file.read(sorted({*names} - {*floats}, key=names.index)), block, floats)


def parquet_pieces(item: Item, wanted: Span) -> Iterator[Sheet]:
    """The file's rows in pieces that take little memory, less the row groups that say they have no `wanted` time."""
    with reading(item.name), _opened(item, _BUFFER_BYTES) as file:
        metadata, schema = file.metadata, file.schema_arrow
        spans = [] if wanted == Span() else _spans(metadata, schema)
        groups = [at for at in range(metadata.num_row_groups) if not spans or spans[at].meets(wanted)]
        if not metadata.num_rows:  # which is told, as of a small file
            yield _sheet_of(item, file.read())
        if not (rows := sum(metadata.row_group(at).num_rows for at in groups)):
            return
        pieces = -(-rows // min(max(_CELLS_A_PIECE // metadata.num_columns, 2), _ROWS_A_PIECE))
        length = -(-rows // pieces)
        if not (kinds := _many_numbers(metadata, schema)):
            for batch in file.iter_batches(length, groups, use_threads=False):
                sheet, batch = _sheet_of(item, pa.Table.from_batches([batch])), None
                yield sheet
            return
        numbers, others = list(kinds), [name for name in schema.names if name not in kinds]
        kind = np.result_type(np.float32, *(own.to_pandas_dtype() for own in {*kinds.values()}))
        for run, size in _runs({at: metadata.row_group(at).num_rows for at in groups}, length):
            even = -(-size // -(-size // length))
            if size * len(numbers) * kind.itemsize <= _MOST_BYTES_AT_ONCE:
                labels = file.read_row_groups(run, others, use_threads=False)
                block = _poured(item, file, run, numbers, recycled((size, len(numbers)), kind))
                for start in range(0, size, even):
                    yield _wide_sheet(item, labels.slice(start, even), block[start : start + even], numbers)
                del block
                continue
            # All columns are then decoded side by side, which takes several times as long.
            for batch in file.iter_batches(even, run, use_threads=False):
                block = _as_array(batch.select(numbers))
                sheet, batch = _wide_sheet(item, pa.Table.from_batches([batch.select(others)]), block, numbers), None
                yield sheet


def _runs(rows: dict[int, int], length: int) -> Iterator[tuple[list[int], int]]:
    """Row groups with these `rows` in runs of about this `length`, each with its rows. No short one is left over."""
    run, size, left = [], 0, sum(rows.values())
    for group, own in rows.items():
        run.append(group)
        size, left = size + own, left - own
        if size >= length and left > length // 2:
            yield run, size
            run, size = [], 0
    yield run, size


def _poured(
    item: Item, file: pyarrow.parquet.ParquetFile, groups: list[int], numbers: list[str], block: np.ndarray
) -> np.ndarray:
    """The `block` [row, column], filled a few columns at a time, since decoding takes several times their size."""
    width = _COLUMNS_IN_CACHE if isinstance(item.content, Path) else _COLUMNS_AT_ONCE
    for start in range(0, len(numbers), width):
        some, row = slice(start, start + width), 0
        for batch in file.read_row_groups(groups, numbers[some], use_threads=False).to_batches():
            if len(batch):
                block[row : row + len(batch), some] = _as_array(batch)
                row += len(batch)
    return block


def _as_array(numbers: pa.RecordBatch) -> np.ndarray:
    # Column by column, as Arrow and pandas both have it.
    return np.asarray(numbers.to_tensor(null_to_nan=True, row_major=False).to_numpy())


@contextmanager
def _opened(item: Item, buffer: int = 0) -> Iterator[pyarrow.parquet.ParquetFile]:
    is_local = isinstance(item.content, Path)
    with (
        nullcontext(item.content) if is_local else item.content.open("rb") as source,
        # One request for each of a remote file's columns would take long.
        pyarrow.parquet.ParquetFile(
            source, pre_buffer=not is_local, buffer_size=buffer * is_local, page_checksum_verification=True
        ) as file,
    ):
        yield file


def _many_numbers(metadata: pyarrow.parquet.FileMetaData, schema: pa.Schema) -> dict[str, pa.DataType]:
    """The columns of a wide table that can be read as one array of floats, or none."""
    names, types = schema.names, schema.types
    is_number = {kind: pa.types.is_floating(kind) or pa.types.is_integer(kind) for kind in {*types}}
    numbers = {name: kind for name, kind in zip(names, types, strict=True) if is_number[kind]}
    if len(numbers) <= _COLUMNS_AT_ONCE or len({*names}) < len(names):
        return {}
    stated = schema.pandas_metadata or {}
    if len(stated.get("column_indexes", ())) > 1 or any(str(own) in numbers for own in stated.get("index_columns", ())):
        return {}
    return {} if {pa.int64(), pa.uint64()} & {*is_number} and not _fit_in_floats(metadata) else numbers


def _fit_in_floats(metadata: pyarrow.parquet.FileMetaData) -> bool:
    """Whether the first row group states that float64 holds its integers, as it would not hold hashes that are ids."""
    if not metadata.num_row_groups:
        return False
    columns = map(metadata.row_group(0).column, range(metadata.num_columns))
    stated = (own.statistics for own in columns if own.physical_type == "INT64")
    return all(
        own is not None
        and (own.logical_type.type not in ("NONE", "INT") or not own.has_min_max or max(-own.min, own.max) <= 2**53)
        for own in stated
    )


def _sheet_of(item: Item, table: pa.Table) -> Sheet:
    is_split = table.num_columns <= _MOST_BLOCKS
    frame = table.to_pandas(date_as_object=False, self_destruct=True, split_blocks=is_split)
    return from_frame(item.name, item.label, frame)


def _wide_sheet(item: Item, others: pa.Table, block: np.ndarray, names: list[str]) -> Sheet:
    labels = others.replace_schema_metadata().to_pandas(date_as_object=False)  # it describes the whole table
    frame = pd.concat([labels, pd.DataFrame(block, columns=names, copy=False)], axis=1)
    return replace(from_frame(item.name, item.label, frame), is_disposable=True)


def _spans(metadata: pyarrow.parquet.FileMetaData, schema: pa.Schema) -> list[Span]:
    """The times of each row group. None unless the file has one column that could be its time, and states them."""
    types = schema.types
    timed = [at for at, kind in enumerate(types) if pa.types.is_timestamp(kind)]
    is_dated = any(pa.types.is_date(kind) or pa.types.is_nested(kind) for kind in {*types})
    if len(timed) != 1 or is_dated or plain_name(schema.names[timed[0]]) not in _TIME_NAMES:
        return []
    stated = [metadata.row_group(at).column(timed[0]).statistics for at in range(metadata.num_row_groups)]
    if not all(own is not None and own.has_min_max for own in stated):
        return []
    return [
        Span(*(int(pd.Timestamp(end).as_unit("us").asm8.view(np.int64)) for end in (own.min, own.max)))
        for own in stated
    ]
