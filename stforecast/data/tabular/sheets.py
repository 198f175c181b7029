"""Load the sheets of a text file, a workbook, a Parquet or HDF5 file or a DataFrame."""

import warnings
import zipfile

import pandas as pd

from stforecast.data.archives import check_zip
from stforecast.data.names import as_label
from stforecast.data.sources import Item, Source, opened, reading
from stforecast.data.tabular.arrays import load_array, read_pandas_hdf5
from stforecast.data.tabular.column_pairs import two_row_header
from stforecast.data.tabular.delimited import read_delimited
from stforecast.data.tabular.frames import from_frame
from stforecast.data.tabular.headers import HEADER_WITHIN_LINES, find_header
from stforecast.data.tabular.parquet import read_parquet
from stforecast.data.tabular.tables import NoReadings, Sheet
from stforecast.errors import InputError, listing, log_notices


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
            return [read_parquet(item)]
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
