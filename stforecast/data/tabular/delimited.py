"""Split a delimited text file into fields."""

import csv
import re
from collections import Counter
from itertools import compress, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from stforecast.data.limits import MOST_LINE_BYTES, check_text
from stforecast.data.names import as_label
from stforecast.data.sources import Item
from stforecast.data.tabular.column_pairs import two_row_header
from stforecast.data.tabular.headers import HEADER_WITHIN_LINES, find_header, is_date, is_number
from stforecast.data.tabular.tables import NoReadings, Sheet
from stforecast.errors import InputError

_SNIFFED_CHARACTERS, _SAMPLED_BYTES = 2000, 2_000_000
_LONGEST_PREAMBLE = 1000
_FIELDS_COMPARED, _FEWEST_COMPARED = 10_000, 200  # among fewer, a whole field is too often the only short one
_SEPARATORS = ",;\t|"
_WIDEST_LONE_LINE = 1000
_TOO_LONG = f"a line is longer than the limit of {MOST_LINE_BYTES:,} bytes. Check the line breaks."
_LIKE_A_ROW = re.compile(r"\d{4}|^\W*\d")  # rows have a year, or start with a number


def read_delimited(item: Item, encoding: str | None) -> Sheet:
    """The table in a text file. `encoding` is the setting data.encoding."""
    text, found_encoding = _as_utf8(item, encoding)
    try:
        lines = _first_lines(item.name, text)
        if is_aligned := not (separator := _sniff(lines)):  # columns lined up with spaces; a date keeps its time of day
            text = re.sub(rb"(?m)^(?:# +| +)|(?<! ) ++(?=\r?$)", b"", text.replace(b"\t", b" "))
            text, separator = re.sub(rb"(?<! ) ++(?!\d\d?:\d\d|[AP]M\b)", b"\t", text), "\t"
            lines = _first_lines(item.name, text)
        item.limits.check_columns(item.name, max(line.count(separator) for line in lines) + 1)
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) for line in lines]
    except csv.Error as error:
        raise InputError(f"{item.name}: this is not a text table ({error}). Export it again as CSV.") from None
    _refuse_prose(item.name, [row for row in rows if any(row)], is_aligned)
    first_line, width = find_header(item.name, rows)
    top = [[as_label(field) for field in (row + [""] * width)[:width]] for row in rows[: first_line + 2]]
    first_line, first_row = two_row_header(item.name, top, first_line) or (first_line, top[first_line - 1])
    first_row[0] = first_row[0].removeprefix("#").lstrip() or first_row[0]
    body = pa.py_buffer(text)[len("".join(lines[:first_line]).encode()) :]
    usual = next((row for row in reversed(rows) if len(row) == width and any(row)), first_row)
    fields, notices = _fields(item.name, body, separator, [is_number(field.strip()) for field in usual], first_line)
    if _ends_in_last_field(text, fields):
        notices += _check_last_field(item.name, fields.iloc[:, -1])
    if found_encoding != "utf-8":
        notices.append(f"{item.name}: read as {found_encoding!r}, as it is not UTF-8 (data.encoding overrides this).")
    return Sheet(item.name, item.label, first_row, fields, first_line, separator, notices=tuple(notices))


def _as_utf8(item: Item, encoding: str | None) -> tuple[bytes, str]:
    """The file's text, and the encoding that it was in. Valid UTF-8 is read as that, unless another UTF is stated."""
    check_text(item.name, item.content.stat().st_size)
    text, found = item.content.read_bytes(), "utf-8"
    if encoding or not text.isascii():
        from bs4 import UnicodeDammit  # slow to load

        likely = [encoding] if encoding and encoding.startswith("utf") else ["utf-8", encoding or "windows-1252"]
        decoded = UnicodeDammit(text, user_encodings=likely)
        text, found = (decoded.unicode_markup or "").encode(), decoded.original_encoding or ""
        if found not in (*likely, decoded.detector.sniffed_encoding) or decoded.contains_replacement_characters:
            raise InputError(
                f"{item.name}: this is not text in {' or '.join(likely)}. Save it as CSV in UTF-8, or name its "
                "encoding with data.encoding."
            )
    if not text or text.isspace():
        raise InputError(f"{item.name}: the file is empty. Export it again.")
    if re.match(rb'\s*(?:\[\s*)*(?:\{\s*"|\[\s*\[)', text):
        raise NoReadings(f"{item.name}: this is JSON, which is not read. Export the readings as CSV.")
    if (at := text.find(b"\0")) >= 0:
        line = text.count(b"\n", 0, at) + 1
        raise InputError(
            f"{item.name}, line {line}: it holds zero bytes, as after a power cut or an unfinished download. "
            "Copy the file again, or delete the line. If the file is in UTF-16, set data.encoding to utf-16-le."
        )
    return text, found


def _refuse_prose(name: str, rows: list[list[str]], is_aligned: bool) -> None:
    """Refuse a file of notes, whose lines differ in width and are mostly words, and a file that is one long line."""
    long = [row for row in rows if len(row) > _WIDEST_LONE_LINE]
    if 0 < len(long) < 3 and not any(is_date(field) for row in long for field in (*row[:20], *row[-20:])):
        raise NoReadings(f"{name}: a line has {len(long[0]):,} cells, but no time. Check the line breaks.")
    late = rows if is_aligned and len(rows) <= 20 else rows[len(rows) // 2 :]
    numeric = sum(any(map(is_date, row[:20])) or is_number(row[0]) or sum(map(is_number, row)) > 1 for row in late)
    if numeric < len(late) / 4 and max(Counter(map(len, late)).values()) < (1 if is_aligned else 0.8) * len(late):
        raise NoReadings(f"{name}: it holds notes, and is no data file. Name the files of readings.")


def _ends_in_last_field(text: bytes, fields: pd.DataFrame) -> bool:
    """Whether no line break or closing quote shows that the last field is whole."""
    return len(fields) > 1 and bool(last := fields.iloc[-1, -1]) and text.endswith(last.encode())


def _check_last_field(name: str, column: pd.Series) -> list[str]:
    """A notice if the last field is shorter than those above it: many whole files lack the last line break too."""
    shapes = column.tail(_FIELDS_COMPARED).str.replace(r"\d", "0", regex=True)
    last, others = shapes.iloc[-1], shapes.iloc[:-1]
    place = f"{name}, line {column.index[-1]}: the file ends in {column.iloc[-1][:60]!r}, with no line break"
    is_unlike_all = others.str.startswith(last).any() and not (others == last).any()
    if is_unlike_all and len(others) >= _FEWEST_COMPARED:
        raise InputError(f"{place}, and looks cut short. Copy it again or, if that cell is whole, add the line break.")
    is_short = is_unlike_all or others.str.len().median() > len(last)
    return [f"{place}. Cells above it are longer, so check that the file is whole."] if is_short else []


def _first_lines(name: str, text: bytes) -> list[str]:
    """The lines that are searched for a header. A preamble of comments does not count towards their number."""
    comments = re.match(rb"(?:#[^\r\n]*(?:\r\n?|\n))*+", text)
    count = HEADER_WITHIN_LINES + 2 * len(comments[0].splitlines() if comments else [])
    lines: list[str] = []
    for line in islice(re.finditer(rb"[^\r\n]*(?:\r\n?|\n|$)", text), count + 2 * _LONGEST_PREAMBLE):
        if line.end() - line.start() > MOST_LINE_BYTES:
            raise InputError(f"{name}: {_TOO_LONG}")
        lines.append(line[0].decode())
        if len(lines) == count and sum(bool(_LIKE_A_ROW.search(own)) for own in lines[count // 2 :]) >= count / 4:
            break
        if line.end() > _SAMPLED_BYTES and len(lines) >= 20:
            break
    return lines


def _sniff(lines: list[str]) -> str:
    """The separator, or nothing for spaces. It is judged from the later lines, since a preamble is prose."""
    filled = [line for line in lines if line.strip()]
    sample = "".join(filled[len(filled) // 2 if len(filled) > 20 else 0 :])[:_SNIFFED_CHARACTERS].rsplit("\n", 1)[0]
    # Only a mark that is in most lines can part the columns, and one that parts a header must be in that too.
    late = filled[len(filled) // 2 :]
    marks = [mark for mark in _SEPARATORS if sum(mark in line for line in late) >= len(late) / 2]
    if "," in marks and len(marks) > 1 and not any(re.search(r"\D,|,\D", line) for line in late):
        marks.remove(",")  # decimal commas
    if marks == ["\t"] and re.match(r"\d{4}(?: +\d\d?){2,}\t", late[-1]):  # the parts of a date, set off by spaces
        return "" if any(len(line.split()) == len(late[-1].split()) and line[0].isalpha() for line in filled) else "\t"
    if len(marks) < 2:
        return next(iter(marks), "")
    import clevercsv  # slow to load, and most files leave it nothing to choose

    try:
        dialect = clevercsv.Detector().detect(sample, delimiters=marks)
    except clevercsv.Error as error:
        raise csv.Error(error) from None
    return (dialect and dialect.delimiter) or marks[0]


def _fields(
    name: str, body: pa.Buffer, separator: str, numeric: list[bool], first_line: int
) -> tuple[pd.DataFrame, list[str]]:
    """The fields, and notices. `numeric` tells for each column whether a usual row has a number there."""
    width = len(numeric)
    names = [str(index) for index in range(width)]
    misfits: list[pyarrow.csv.InvalidRow] = []
    remarked: dict[int, list[str]] = {}

    def is_ignored(row: pyarrow.csv.InvalidRow) -> bool:
        return row.text.startswith("#") or not row.text.replace(separator, "").strip()

    def could_be_note(row: pyarrow.csv.InvalidRow) -> bool:
        fields = row.text.strip().split(separator)
        return (
            not fields[0][:1].isdigit() and len(fields) < width and (len(fields) == 1 or not any(map(is_date, fields)))
        )

    def fields_before_remark(row: pyarrow.csv.InvalidRow) -> list[str] | None:
        """A row may end in words, such as `provisional`, if its numbers are where the other rows have them."""
        fields = [field.strip() for field in next(csv.reader([row.text], delimiter=separator))]
        is_aligned = all(
            is_number(field) or not field.strip("-") for field in compress(fields, numeric) if "*" not in field
        )
        has_remark = len(fields) > width and not any(map(is_number, fields[width:]))
        return fields[:width] if has_remark and is_aligned and any(numeric) else None

    def refusal(row: pyarrow.csv.InvalidRow) -> InputError:
        return InputError(
            f"{name}, line {first_line + row.number}: {row.text[:60]!r} has {row.actual_columns} cells where the "
            f"table has {width}. Correct or delete the line."
        )

    def on_misfit(row: pyarrow.csv.InvalidRow) -> str:
        misfits.append(row)
        if not is_ignored(row) and (fields := fields_before_remark(row)):
            remarked[first_line + row.number] = fields
            return "skip"
        return "skip" if is_ignored(row) or could_be_note(row) else "error"

    try:
        batches = pyarrow.csv.open_csv(
            pa.BufferReader(body if body.size else b"\n"),
            # One thread, because only then does Arrow number the rows that it rejects.
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=MOST_LINE_BYTES),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=on_misfit
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
        table = pa.Table.from_batches(map(_trimmed, batches), batches.schema)
    except pa.ArrowInvalid as error:
        if "straddl" in str(error):
            raise InputError(f"{name}: {_TOO_LONG}") from None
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
        if any(is_date(field) or field[:1].isdigit() for field in later.head(20).iloc[:, :2].to_numpy().ravel()):
            raise refusal(notes[0])
    return frame, notices


def _trimmed(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Arrow keeps the quotes of a field that follows a space."""
    return pa.record_batch(
        [pyarrow.compute.ascii_trim(fields, ' \t"') for fields in batch.columns], schema=batch.schema
    )
