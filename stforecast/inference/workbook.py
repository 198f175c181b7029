"""Write a table as an Excel workbook, in which text stays text."""

import re
import zipfile
from collections.abc import Iterable, Sequence
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from stforecast.errors import InputError

MOST_ROWS, _MOST_CHARACTERS = 1_048_575, 32_767  # of a sheet below its header, and of a cell
_FIRST_DATE = pd.Timestamp("1900-03-01")  # Excel counts a 29 February before it
_MARK = "stforecast: "


def write_workbook(frames: Iterable[pd.DataFrame], file: IO[bytes], name: str) -> None:
    """Write the parts of one table to one sheet. Messages call the file `name`."""
    from xlsxwriter import Workbook

    parts, rows = [], 0
    for frame in frames:  # all are counted first, since writing is by far the slower step
        if (rows := rows + len(frame)) > MOST_ROWS:
            raise InputError(
                f"--out {name}: an Excel sheet holds {MOST_ROWS:,} rows, and there are more. "
                "Name a .csv or .parquet file."
            )
        parts.append(frame)
    table = _without_zones(pd.concat(parts, ignore_index=True))
    with Workbook(file, {"constant_memory": True}) as book:
        book.set_properties({"comments": _MARK + ",".join(table.columns)})
        sheet, bold = book.add_worksheet(), book.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, len(table), table.shape[1] - 1)
        columns = []
        for index, (label, cells) in enumerate(table.items()):
            has_seconds = cells.dtype.kind == "M" and cells.dt.second.any()
            style = book.add_format({"num_format": "yyyy-mm-dd hh:mm" + ":ss" * bool(has_seconds)})
            sheet.set_column(index, index, 20 if cells.dtype.kind == "M" else max(12, len(label) + 4))
            sheet.write_string(0, index, label, bold)
            columns.append((_plain(cells, name), style if cells.dtype.kind == "M" else None))
        for row in range(len(table)):
            for index, (cells, style) in enumerate(columns):
                _write_cell(sheet, row + 1, index, cells[row], style)


def is_own_workbook(file: IO[bytes], leading: Sequence[str]) -> bool:
    """Whether we wrote it, with these leading columns, and nobody has saved their own work in it since."""
    with zipfile.ZipFile(file) as book, book.open("docProps/core.xml") as properties:
        about = properties.read(1 << 16).decode()
    dates = re.findall(r"<dcterms:(?:created|modified)\b[^>]*>([^<]*)", about)
    return _MARK + ",".join(leading) in about and len(dates) == 2 and dates[0] == dates[1]


def _without_zones(table: pd.DataFrame) -> pd.DataFrame:
    """Excel has no time zones, so times are local, and last columns tell the two hours apart that autumn repeats."""
    for label, cells in list(table.items()):
        if isinstance(cells.dtype, pd.DatetimeTZDtype):
            codes, times = pd.factorize(cells, use_na_sentinel=False)
            offsets = pd.Index([re.sub(r"^.{19}[.\d]*|^NaT", "", time.isoformat()) for time in times])
            table[label], table[f"{label}_utc_offset"] = cells.dt.tz_localize(None), offsets[codes]
    return table


def _plain(cells: pd.Series, name: str) -> list[Any]:
    """The cells as numbers, text, truth values or None. A date is its number of days, as Excel has it."""
    if cells.dtype.kind == "M":
        is_early = (cells < _FIRST_DATE).any()
        days = (cells.dt.as_unit("ms") - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)
        cells = cells.map(pd.Timestamp.isoformat, na_action="ignore") if is_early else days
    column = pa.array(cells)
    if cells.dtype == "float32":  # 61.53, and not 61.529998779296875
        column = column.cast("string").cast("float64")
    plain = column.to_pylist()
    if not pd.api.types.is_numeric_dtype(cells) and any(len(str(cell)) > _MOST_CHARACTERS for cell in {*plain}):
        raise InputError(f"--out {name}: an Excel cell holds {_MOST_CHARACTERS:,} characters. Name a .csv file.")
    return plain


def _write_cell(sheet: Any, row: int, column: int, cell: Any, style: Any) -> None:
    """XlsxWriter's own `write` would make formulas and links of text."""
    if isinstance(cell, bool):
        sheet.write_boolean(row, column, cell)
    elif isinstance(cell, str) and cell.startswith("<r>"):  # which `write_string` takes for finished XML
        sheet.write_rich_string(row, column, "<", "r", cell[2:])
    elif isinstance(cell, str) or cell in (float("inf"), -float("inf")):
        sheet.write_string(row, column, str(cell))
    elif cell is not None:
        sheet.write_number(row, column, cell, style)
