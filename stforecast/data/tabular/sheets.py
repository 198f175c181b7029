"""Load the sheets of a text file, a workbook, a Parquet or HDF5 file or a DataFrame."""

import warnings
import zipfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from stforecast.data.archives import check_zip
from stforecast.data.names import as_label
from stforecast.data.records import precision_for
from stforecast.data.sources import Item, Source, opened, reading
from stforecast.data.tabular.arrays import load_array, read_pandas_hdf5
from stforecast.data.tabular.column_pairs import joined_levels, two_row_header
from stforecast.data.tabular.delimited import read_delimited
from stforecast.data.tabular.headers import HEADER_WITHIN_LINES, find_header
from stforecast.data.tabular.tables import NoReadings, Sheet
from stforecast.errors import InputError, listing, log_notices

_COLUMNS_AT_ONCE = 256


def read_sheets(item: Item, encoding: str | None) -> list[Sheet]:
    """The tables in an item. `encoding` is the setting data.encoding."""
    if item.kind == "frame":
        return [from_frame(item.name, item.label, item.content)]
    if item.kind == "workbook":
        return _read_workbook(item)
    if item.kind == "hdf5":
        frames = read_pandas_hdf5(item)
        return [from_frame(item.name, key if len(frames) > 1 else item.label, frame) for key, frame in frames.items()]
    if item.kind == "numpy" and (array := load_array(item)).ndim == 2:
        return [from_frame(item.name, item.label, pd.DataFrame(array))]
    with reading(item.name):
        if item.kind == "text":
            return [read_delimited(item, encoding)]
        if item.kind == "parquet":
            return [_read_parquet(item)]
    raise InputError(f"{item.name}: a table is needed here. Give one in CSV, Parquet or Excel.")


def read_sheet(source: Source, part: str, encoding: str | None = None) -> Sheet:
    """The one table of nodes or edges. Of several sheets, it is the one that is called so, or else the first."""
    with opened(source, part) as items:
        if len(items) > 1:
            raise InputError(f"--{part} takes one table, but got {listing(item.name for item in items)}. Name one.")
        sheets = read_sheets(items[0], encoding)
    sheet = next((sheet for sheet in sheets if sheet.label.casefold() == part), sheets[0])
    log_notices(sheet.notices)
    return sheet


def from_frame(name: str, label: str, frame: pd.DataFrame) -> Sheet:
    if isinstance(frame.columns, pd.MultiIndex):
        titles, pairs = list(map(as_label, frame.columns.names)), [list(map(as_label, pair)) for pair in frame.columns]
        frame = frame.set_axis(joined_levels(name, titles, pairs), axis=1)
    if isinstance(frame.index, pd.PeriodIndex):
        frame = frame.to_timestamp()
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    objects = np.flatnonzero(frame.dtypes == "object")
    nested = [index for index in objects if _is_nested(frame.iloc[:, index].dropna())]
    notices = (f"{name}: left out {listing(frame.columns[nested])}, whose cells are lists or bytes.",) * bool(nested)
    if nested:
        frame = frame.iloc[:, np.delete(np.arange(frame.shape[1]), nested)]
    header = [as_label(column) for column in frame.columns.tolist()]
    return Sheet(name, label, header, frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), notices=notices)


def _is_nested(fields: pd.Series) -> bool:
    return bool(len(fields)) and (isinstance(fields.iloc[0], bytes) or pd.api.types.is_list_like(fields.iloc[0]))


def _read_parquet(item: Item) -> Sheet:
    with (
        nullcontext(item.content) if isinstance(item.content, Path) else item.content.open("rb") as source,
        # One request for each of a remote file's columns would take long.
        pyarrow.parquet.ParquetFile(
            source, pre_buffer=source is not item.content, page_checksum_verification=True
        ) as file,
    ):
        rows, names = file.metadata.num_rows, file.schema_arrow.names
        item.limits.check_cells(item.name, rows * len(names))
        floats = [field.name for field in file.schema_arrow if pa.types.is_floating(field.type)]
        has_integers = any(map(pa.types.is_integer, file.schema_arrow.types))  # whose place among the nodes counts
        has_levels = len((file.schema_arrow.pandas_metadata or {}).get("column_indexes", ())) > 1
        if len(floats) <= _COLUMNS_AT_ONCE or has_integers or has_levels or len(set(names)) < len(names):
            frame = file.read().to_pandas(date_as_object=False, self_destruct=True, split_blocks=True)
            return from_frame(item.name, item.label, frame)
        # Decoding takes several times a column's size, so a wide table is poured into one array bit by bit.
        some_first = next(file.iter_batches(100, columns=floats[:: len(floats) // 64]), None)
        first_steps = np.empty((1, 1)) if some_first is None else some_first.to_pandas().to_numpy(float)
        block = np.empty((rows, len(floats)), precision_for(rows * len(floats), lambda: first_steps))
        for start in range(0, len(floats), _COLUMNS_AT_ONCE):
            some = slice(start, start + _COLUMNS_AT_ONCE)
            with np.errstate(over="ignore"):
                block[:, some] = np.stack([fields.to_numpy() for fields in file.read(floats[some]).columns]).T
        rest = file.read(sorted({*names} - {*floats}, key=names.index))
    labels = rest.to_pandas(date_as_object=False, ignore_metadata=True)
    frame = pd.concat([labels, pd.DataFrame(block, columns=floats, copy=False)], axis=1)
    return replace(from_frame(item.name, item.label, frame), is_disposable=True)


def _read_workbook(item: Item) -> list[Sheet]:
    # The warnings are calamine's, about the way that pandas calls it.
    with reading(item.name), warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if zipfile.is_zipfile(item.content):
            with zipfile.ZipFile(item.content) as zipped:
                check_zip(item.name, zipped)
        pages = pd.read_excel(
            item.content, None, header=None, dtype=object, engine="calamine", keep_default_na=False, na_values=[""]
        )
    pages = {title: page for title, page in pages.items() if page.notna().sum(axis=1).max() > 1}
    if not pages:
        raise NoReadings(f"{item.name}: no sheet holds a table. Put a header with a name for each column above one.")
    sheets = []
    for title, page in pages.items():
        name, label = (f"{item.name}, sheet {title!r}", title) if len(pages) > 1 else (item.name, item.label)
        rows = [[as_label(field) for field in row] for row in page.head(HEADER_WITHIN_LINES).to_numpy()]
        line, _ = find_header(name, rows)
        line, labels = two_row_header(name, rows, line) or (line, rows[line - 1])
        fields = page.set_axis(pd.RangeIndex(1, len(page) + 1)).iloc[line:].infer_objects()
        sheets.append(Sheet(name, label, labels, fields, line))
    return sheets
