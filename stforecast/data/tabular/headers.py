"""Tell a table's header from the titles above it, and its rows from the units, notes and totals around them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from stforecast.data.names import as_label
from stforecast.data.tabular.tables import NoReadings, Sheet, Table

HEADER_WITHIN_LINES = 200

SHORT_MONTH = r"^(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)-(\d\d)$"  # as a spreadsheet shows months
DATE = (
    rf"{SHORT_MONTH}|"
    r"\d+[./-]\d+[./-]\d+|^(?:\w+,? )?(?:\d\d? )?[A-Za-z]{3,9}\.? (?:\d\d?,? (?:[\d:]+ .*)?)?\d{4}\b"
    r"|^\d{4}[年년] ?\d\d?[月월]|^\d{4}-?[MW]\d\d$|^[01]?\d/(?:19|20)\d\d$"
    r"|^\d\d?-[A-Za-z]{3}-\d\d|^\d{8}T\d\d|^(?:18|19|20)\d\d(?:[01]\d[0-3]\d(?:\d\d){0,3}|[-/][01]\d|-?Q[1-4])$"
)
_NUMBER = re.compile(r"[-+−]?[.,]?\d[\d., ]*(?:[eE][-+]?\d+)?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[°℃℉%/].*|-|[Dd]eg[\w ]*|[CFK]|[ckm]?m|[hk]?Pa|mb(?:ar)?|mph|kph|kts?|pp[mb]|k?Wh?|Volts?|units?"
    r"|UTC|TS|RN|Avg|Smp|Tot|Min|Max|mo|dy|hr|mn|sec|days|hours|mi|nmi|ft|in",
)
_TOTAL = re.compile(
    r"(?:grand )?(?:total[es]?|sums?|summe|gesamt\w*|totaal|mean|average|avg|(?:min|max)(?:imum)?|count):?", re.I
)
_TIME_NAME = re.compile(r"(?<![a-z])(?:dat[eu]|time)", re.IGNORECASE)
_NOTE_ROWS = 8


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def is_date(field: str) -> bool:
    return bool(re.search(DATE, field[:80]))


def is_unit(field: str) -> bool:
    return bool(_UNIT.fullmatch(field))


def find_header(name: str, rows: list[list[str]]) -> tuple[int, int]:
    """The line number of the table's first row, which is a header if it has one, and the table's width."""
    rows = [[field.strip() for field in row] for row in rows]
    filled = [{index for index, field in enumerate(row) if field} for row in rows]
    widths = [len(row) for row, fields in zip(rows, filled, strict=True) if fields]
    width = max(Counter(widths[len(widths) // 2 :] or [0]).items(), key=lambda item: item[::-1])[0]
    if width < 2:
        raise NoReadings(f"{name}: no table was found. Separate its columns by commas, semicolons or tabs.")
    body = [line for line, row in enumerate(rows) if len(row) == width and filled[line]]
    # A title fills fewer fields than the header. pandas leaves the name of its index empty.
    uses = Counter(column for line in body for column in filled[line])
    last = max((column for column in uses if uses[column] > len(body) / 2), default=0) or width  # notes may lie beyond
    used = {column for column in uses if 0 < column <= last}
    full = [line for line, fields in enumerate(filled) if fields and fields >= used]

    dated, date_column = _first_dated_row(rows, body)
    if dated is None:
        full = [line for line in full if max(filled[line]) < width] or full  # prose has more words than that
        numeric = (line for line in body if len(filled[line]) > 1 and all(is_number(c) for c in rows[line] if c))
        first = min([*full[:1], next(numeric, len(rows))])
    elif above := [line for line in full if line < dated]:
        # Facts about the station may be as wide as the table, so the header is the last row of names.
        names = [line for line in above if not are_units(rows[line])] or above[:1]
        names = [line for line in names if not any(map(is_number, rows[line]))] or names[:1]
        first = ([line for line in names if _TIME_NAME.search("".join(rows[line][date_column:][:1]))] or names)[-1]
    elif dated and len(rows[dated - 1]) == width and filled[dated - 1] == {*range(2, width)} != set():
        first = dated - 1  # an index of two levels, such as time and node
    else:
        first = len(rows) if any(len(fields) > max(min(width, last + 1) / 2, 1) for fields in filled[:dated]) else dated
    if first == len(rows):
        raise NoReadings(f"{name}: no row names every column. Put a header with a name for each above the readings.")
    return first + 1, width


def starts_with_header(sheet: Sheet) -> bool:
    """Whether the first row names the columns. Numbers do so only if they are unlike the readings under them."""
    fields = [field for field in sheet.first_row if field]
    if sheet.first_line is None or not fields:
        return True
    if not sheet.first_row[0] and any(is_date(as_label(field)) for field in sheet.body.iloc[:1, 0]):
        return True  # as pandas writes an index without a name
    if any(map(is_date, fields[:3])) and any(map(is_number, fields)):
        return False
    if sum(map(is_number, fields)) <= len(fields) / 2 or not is_number(fields[0]) or sheet.body.empty:
        return True
    if not all(field.isdecimal() for field in fields) or len(set(fields)) < len(fields):
        return False
    ids, below = np.array(fields, float), pd.to_numeric(sheet.body.head(50).to_numpy().ravel(), errors="coerce")
    if len(ids) > 2 and (np.diff(ids) == 1).all():
        return True
    return bool((below % 1 > 0).mean() > 0.5 or (ids > np.nanmax(below, initial=0)).mean() > 0.5)


def without_notes(table: Table, has_header: bool) -> tuple[Table, dict[str, str], list[int]]:
    """The table without rows of units, repeated headers, closing notes and totals; its units; those rows' numbers."""
    frame = table.frame
    if frame.iloc[:, 0].dtype.kind in "iuM" and not frame.iloc[:, 0].hasnans:  # no note starts like this
        return table, {}, []
    # Rows that start with a date are no notes, which spares a look at thousands of columns.
    seen = frame.iloc[:, :1] if all(is_date(as_label(frame.iloc[row, 0])) for row in (0, -1)) else frame
    top = [list(map(as_label, row)) for row in seen.head(_NOTE_ROWS).to_numpy(object)]
    leading = next((index for index, row in enumerate(top) if any(is_number(c) or is_date(c) for c in row)), 0)
    dropped = np.arange(len(frame)) < (leading if any(map(is_date, top[leading])) or are_units(top[0]) else 0)
    units = {}
    if dropped[0] and (are_units(top[0]) or len({*top[0][1:]}) == 1 < len(top[0]) - 1):
        units = {
            column: unit.strip("()[]") for column, unit in zip(frame.columns, top[0], strict=True) if unit.strip("-")
        }
    for back, row in enumerate(seen.tail(_NOTE_ROWS).to_numpy(object)[:0:-1], 1):
        fields = [field for field in map(as_label, row) if field]
        is_remark = len(fields) == 1 and not fields[0][0].isdigit() and seen.shape[1] > 1
        is_unlabelled = any(map(is_date, top[leading])) and not as_label(row[0]) and all(map(is_number, fields))
        is_total = (is_unlabelled or _TOTAL.fullmatch(fields[0])) and not any(map(is_date, fields))
        if not is_remark and not is_total:
            break
        dropped[-back] = True
    if table.separator and has_header:  # files joined end to end
        suspects = np.flatnonzero(frame.iloc[:, 0] == frame.columns[0])
        if len(suspects):
            dropped[suspects[(frame.iloc[suspects, :9] == frame.columns[:9]).all(axis=1)]] = True
    if not dropped.any():
        return table, units, []
    if dropped.all():
        raise NoReadings(f"{table.name}: the table has a header but no rows of readings. Export it again.")
    return replace(table, frame=frame[~dropped]), units, frame.index[dropped].tolist()


def _first_dated_row(rows: list[list[str]], body: list[int]) -> tuple[int | None, int]:
    """The first line that has a date, and the column of the dates."""
    late = body[len(body) // 2 :][:9]
    for column in range(min(len(rows[body[0]]), 20)):
        if sum(is_date(rows[line][column]) for line in late) > len(late) / 2:
            dated = [line for line in body if is_date(rows[line][column])]
            # A title may hold a date too, but then it is not spelled like the others.
            spelling = re.sub(r"\w+", "", rows[dated[-1]][column])[:2]
            alike = (line for line in dated if re.sub(r"\w+", "", rows[line][column])[:2] == spelling)
            return next(alike), column
    return None, 0


def are_units(row: Sequence[str]) -> bool:
    """Whether a row holds the units of its columns."""
    fields = [field for field in row[1:] if field]
    if row[0] == "TS":  # as loggers mark the row
        return True
    return sum(is_unit(field) and not re.match(r"\w.+[(\[]", field) for field in fields) > len(fields) / 2
