"""Split a delimited text file into a header and cells of text."""

import csv
import re
from collections import Counter
from itertools import islice
from pathlib import Path

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from stforecast.errors import InputError

_SNIFFED_CHARACTERS = 8000
_HEADER_WITHIN_LINES = 200


def read_delimited(path: Path) -> tuple[list[str], pd.DataFrame, str]:
    """Return the header, the cells under it indexed by line number, and the separator."""
    text = str(charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"]).best() or "")
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty or is not text. Export it again as CSV.")
    try:
        dialect = clevercsv.Detector().detect(text[:_SNIFFED_CHARACTERS].rsplit("\n", 1)[0], delimiters=list(",;\t|"))
        separator = (dialect and dialect.delimiter) or ","
        lines = [line[0] for line in islice(re.finditer(r"[^\r\n]*(?:\r\n?|\n|$)", text), _HEADER_WITHIN_LINES)]
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
    except (csv.Error, clevercsv.Error) as error:
        raise InputError(f"{path}: this is not a text table ({error}). Export it again as CSV.") from None
    header_line, width = _find_header(path, rows)
    header_bytes = len("".join(lines[:header_line]).encode())
    body = pa.py_buffer(text.encode())[header_bytes:]
    del text
    return (rows[header_line - 1] + [""] * width)[:width], _cells(path, body, separator, width, header_line), separator


def _find_header(path: Path, rows: list[list[str]]) -> tuple[int, int]:
    """Return the header's line number, and the width of the rows under it.

    The header is the first row that is as full as the table: a title or a note above it fills fewer cells.
    """
    filled = [{index for index, cell in enumerate(row) if cell.strip()} for row in rows]
    widths = [len(row) for row, cells in zip(rows, filled, strict=True) if cells]
    width = Counter(widths[len(widths) // 2 :] or [0]).most_common(1)[0][0]
    if width < 2:
        raise InputError(f"{path}: no table was found. Separate its columns by commas, semicolons or tabs.")
    used = set().union(*(cells for row, cells in zip(rows, filled, strict=True) if len(row) == width))
    for line, cells in enumerate(filled, 1):
        if cells and cells >= used - {0}:  # pandas leaves the name of its index empty
            return line, width
    raise InputError(f"{path}: no row names every column. Put a header with a name for each above the readings.")


def _cells(path: Path, body: pa.Buffer, separator: str, width: int, header_line: int) -> pd.DataFrame:
    names = [str(index) for index in range(width)]
    misfits: list[pyarrow.csv.InvalidRow] = []

    def is_blank(row: pyarrow.csv.InvalidRow) -> bool:
        return not row.text.replace(separator, "").strip()

    def on_misfit(row: pyarrow.csv.InvalidRow) -> str:
        misfits.append(row)
        return "skip" if is_blank(row) else "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body if body.size else b"\n"),
            # One thread, because only then does Arrow number the rows that it rejects.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_misfit
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        if not misfits or is_blank(row := misfits[-1]):
            raise
        raise InputError(
            f"{path}, line {header_line + row.number}: {row.text[:60]!r} has {row.actual_columns} cells where the "
            f"table has {width}. Correct or delete the line."
        ) from None
    # Arrow keeps the quotes of a cell that follows a space.
    frame = pa.table([pyarrow.compute.ascii_trim(column, ' \t"') for column in table.columns], names).to_pandas()
    lines = pd.RangeIndex(header_line + 1, header_line + 1 + len(frame) + len(misfits))
    return frame.set_axis(lines.delete(np.array([row.number - 1 for row in misfits], int)))
