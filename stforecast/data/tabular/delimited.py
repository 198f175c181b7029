"""Split a delimited text file into cells of text."""

import csv
import re
from itertools import compress, islice

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from stforecast.data.limits import check_text
from stforecast.data.names import as_label
from stforecast.data.sources import Item
from stforecast.data.tabular.headers import HEADER_WITHIN_LINES, find_header, is_date, is_number
from stforecast.data.tabular.stacking import two_row_header
from stforecast.data.tabular.tables import Sheet
from stforecast.errors import InputError

_SNIFFED_CHARACTERS = 2000
_LONGEST_PREAMBLE = 1000
_CELLS_COMPARED, _FEWEST_COMPARED = 10_000, 200  # among fewer, a whole cell is too often the only short one
_SEPARATORS = ",;\t|"


def read_delimited(item: Item) -> Sheet:
    text = _as_utf8(item)
    try:
        lines = _first_lines(text)
        if (separator := _sniff(lines)) is None:  # columns lined up with spaces; a date keeps its time of day
            text = re.sub(rb"(?m)^(?:# +| +)| +(?=\r?$)", b"", text)
            text, separator = re.sub(rb" +(?! |\d\d?:\d\d|[AP]M\b)", b"\t", text), "\t"
            lines = _first_lines(text)
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
    except csv.Error as error:
        raise InputError(f"{item.name}: this is not a text table ({error}). Export it again as CSV.") from None
    first_line, width = find_header(item.name, rows)
    top = [[as_label(cell) for cell in (row + [""] * width)[:width]] for row in rows[: first_line + 2]]
    first_line, first_row = two_row_header(item.name, top, first_line) or (first_line, top[first_line - 1])
    first_row[0] = first_row[0].removeprefix("#").lstrip() or first_row[0]
    body = pa.py_buffer(text)[len("".join(lines[:first_line]).encode()) :]
    usual = next((row for row in reversed(rows) if len(row) == width and any(row)), first_row)
    cells, notices = _cells(item.name, body, separator, [is_number(cell.strip()) for cell in usual], first_line)
    if _ends_in_last_cell(text, cells):
        notices += _check_last_cell(item.name, cells.iloc[:, -1])
    return Sheet(item.name, item.label, first_row, cells, first_line, separator, notices=tuple(notices))


def _as_utf8(item: Item) -> bytes:
    check_text(item.name, item.content.stat().st_size)
    text = item.content.read_bytes()
    if not text.isascii() or b"\0" in text[:100]:
        decoded = charset_normalizer.from_bytes(text, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        text = str(decoded or "").encode()
    if not text or text.isspace():
        raise InputError(
            f"{item.name}: the file is empty, or is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV in UTF-8."
        )
    if (at := text.find(b"\0")) >= 0:
        line = text.count(b"\n", 0, at) + 1
        raise InputError(
            f"{item.name}, line {line}: it holds zero bytes, as after a power cut or an unfinished download. "
            "Copy the file again, or delete the line."
        )
    return text


def _ends_in_last_cell(text: bytes, cells: pd.DataFrame) -> bool:
    """With no line break or closing quote to show that the cell is whole."""
    return len(cells) > 1 and bool(last := cells.iloc[-1, -1]) and text.endswith(last.encode())


def _check_last_cell(name: str, column: pd.Series) -> list[str]:
    """Many whole files lack the last line break too, so a cut shows only in a cell that is shorter than the others."""
    shapes = column.tail(_CELLS_COMPARED).str.replace(r"\d", "0", regex=True)
    last, others = shapes.iloc[-1], shapes.iloc[:-1]
    place = f"{name}, line {column.index[-1]}: the file ends in {column.iloc[-1][:60]!r}, with no line break"
    is_unlike_all = others.str.startswith(last).any() and not (others == last).any()
    if is_unlike_all and len(others) >= _FEWEST_COMPARED:
        raise InputError(f"{place}, and looks cut short. Copy it again or, if that cell is whole, add the line break.")
    is_short = is_unlike_all or others.str.len().median() > len(last)
    return [f"{place}. Cells above it are longer, so check that the file is whole."] if is_short else []


def _first_lines(text: bytes) -> list[str]:
    """A preamble of comments does not count towards the lines that are searched for a header."""
    comments = re.match(rb"(?:#[^\r\n]*(?:\r\n?|\n))*", text)
    count = HEADER_WITHIN_LINES + 2 * len(comments[0].splitlines() if comments else [])
    found = (line[0].decode() for line in re.finditer(rb"[^\r\n]*(?:\r\n?|\n|$)", text))
    lines = list(islice(found, count))
    # Rows have a year or start with a number. Where few lines do, the preamble goes on.
    if sum(bool(re.search(r"\d{4}|^\W*\d", line)) for line in lines[count // 2 :]) < count / 4:
        lines += islice(found, _LONGEST_PREAMBLE * 2)
    return lines


def _sniff(lines: list[str]) -> str | None:
    """Judge from the later lines, since a preamble is prose. None where they hold no separator."""
    filled = [line for line in lines if line.strip()]
    sample = "".join(filled[len(filled) // 2 if len(filled) > 20 else 0 :])[:_SNIFFED_CHARACTERS].rsplit("\n", 1)[0]
    # Only a mark that is in most lines can part the columns, and one that parts a header must be in that too.
    late = filled[len(filled) // 2 :]
    marks = [mark for mark in _SEPARATORS if sum(mark in line for line in late) >= len(late) / 2]
    if "," in marks and len(marks) > 1 and not any(re.search(r"\D,|,\D", line) for line in late):
        marks.remove(",")  # decimal commas
    if len(marks) < 2:
        return next(iter(marks), None)
    import clevercsv  # slow to load, and most files leave it nothing to choose

    try:
        dialect = clevercsv.Detector().detect(sample, delimiters=marks)
    except clevercsv.Error as error:
        raise csv.Error(error) from None
    return (dialect and dialect.delimiter) or marks[0]


def _cells(
    name: str, body: pa.Buffer, separator: str, numeric: list[bool], first_line: int
) -> tuple[pd.DataFrame, list[str]]:
    """The cells, and notices. `numeric` tells for each column whether a usual row has a number there."""
    width = len(numeric)
    names = [str(index) for index in range(width)]
    misfits: list[pyarrow.csv.InvalidRow] = []
    remarked: dict[int, list[str]] = {}

    def is_ignored(row: pyarrow.csv.InvalidRow) -> bool:
        return row.text.startswith("#") or not row.text.replace(separator, "").strip()

    def could_be_note(row: pyarrow.csv.InvalidRow) -> bool:
        cells = row.text.strip().split(separator)
        return not cells[0][:1].isdigit() and len(cells) < width and (len(cells) == 1 or not any(map(is_date, cells)))

    def cells_before_remark(row: pyarrow.csv.InvalidRow) -> list[str] | None:
        """A row may end in words, such as `provisional`, if its numbers are where the other rows have them."""
        cells = [cell.strip() for cell in next(csv.reader([row.text], delimiter=separator))]
        is_aligned = all(is_number(cell) or not cell.strip("-") for cell in compress(cells, numeric) if "*" not in cell)
        has_remark = len(cells) > width and not any(map(is_number, cells[width:]))
        return cells[:width] if has_remark and is_aligned and any(numeric) else None

    def refusal(row: pyarrow.csv.InvalidRow) -> InputError:
        return InputError(
            f"{name}, line {first_line + row.number}: {row.text[:60]!r} has {row.actual_columns} cells where the "
            f"table has {width}. Correct or delete the line."
        )

    def on_misfit(row: pyarrow.csv.InvalidRow) -> str:
        misfits.append(row)
        if not is_ignored(row) and (cells := cells_before_remark(row)):
            remarked[first_line + row.number] = cells
            return "skip"
        return "skip" if is_ignored(row) or could_be_note(row) else "error"

    try:
        batches = pyarrow.csv.open_csv(
            pa.BufferReader(body if body.size else b"\n"),
            # One thread, because only then does Arrow number the rows that it rejects.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 22),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_misfit
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
        table = pa.Table.from_batches(map(_trimmed, batches), batches.schema)
    except pa.ArrowInvalid:
        if misfits and not is_ignored(misfits[-1]):
            raise refusal(misfits[-1]) from None
        raise
    lines = pd.RangeIndex(first_line + 1, first_line + 1 + len(table) + len(misfits))
    frame = table.to_pandas().set_axis(lines.delete(np.array([row.number - 1 for row in misfits], int)))
    notices = []
    if remarked:
        notices.append(f"{name}: left out the remarks that end {len(remarked)} rows, from line {min(remarked)}.")
        frame = pd.concat([frame, pd.DataFrame(list(remarked.values()), list(remarked), names, "str")]).sort_index()
    # A note may follow the header or close the file, but not interrupt it.
    notes = [row for row in misfits if not is_ignored(row) and first_line + row.number not in remarked]
    if notes := [row for row in notes if row.number > 1 or re.search(r"\d", row.text)]:
        later = frame[frame.index > first_line + notes[0].number]
        if any(is_date(cell) or cell[:1].isdigit() for cell in later.head(20).iloc[:, :2].to_numpy().ravel()):
            raise refusal(notes[0])
    return frame, notices


def _trimmed(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow keeps the quotes of a cell that follows a space."""
    return pa.record_batch([pyarrow.compute.ascii_trim(cells, ' \t"') for cells in batch.columns], schema=batch.schema)
