"""Columns of text as numbers."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stforecast.data.tables import Table
from stforecast.errors import InputError

_MISSING_WORDS = {"", "-", "--", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
_CELLS_SAMPLED = 20_000
# The whole part of a number may be grouped in thousands, by the mark that is not the decimal one or by spaces.
_NUMBER = {
    ".": r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.\d*)?(?:[eE][+-]?\d+)?",
    ",": r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?(?:[eE][+-]?\d+)?",
}


class NumberReader:
    """Reads the columns of one table, which share a decimal mark."""

    def __init__(
        self, table: Table, columns: Sequence[str], decimal: str | None = None, missing: Sequence[str] | None = None
    ) -> None:
        """`missing` is the setting data.missing, which only tables of readings take."""
        self._takes_missing, missing = missing is not None, missing or ()
        self._table = table
        self._missing_words = _MISSING_WORDS | {word.casefold() for word in missing}
        sentinels = pd.to_numeric(pd.Series(missing, dtype=object), errors="coerce")
        self._sentinels = sentinels.dropna().to_numpy(float)
        self._decimal = decimal or _decimal_mark(table, columns)

    def read(self, column: str) -> np.ndarray | None:
        """The column in float64 with NaN for gaps, or None if it is mostly words."""
        cells = self._table.frame[column]
        if pd.api.types.is_numeric_dtype(cells):
            numbers = cells.to_numpy(float, na_value=np.nan)
        elif (numbers := self._read_text(column)) is None:
            return None
        with np.errstate(over="ignore"):
            stored = numbers.astype(np.float32)  # as a Parquet file may have rounded the sentinel
            gaps = np.isnan(numbers) | np.isin(stored, self._sentinels.astype(np.float32))
        self._refuse(column, np.isinf(stored) & ~gaps, "is too large")
        return np.where(gaps, np.nan, numbers)

    def require(self, column: str) -> np.ndarray:
        numbers = self.read(column)
        if numbers is None:
            cell = self._table.cell(0, column)
            raise self._table.fault(0, column, f"the column holds text such as {cell}. Write plain decimal numbers.")
        return numbers

    def _read_text(self, column: str) -> np.ndarray | None:
        cells = self._table.frame[column].astype("str")
        if self._decimal == ".":
            with suppress(pa.ArrowInvalid):  # a column of plain numbers needs no more
                text = pa.array(cells)
                return np.asarray(pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64()))
        # Readings repeat, so each distinct spelling is parsed once.
        codes, spellings = pd.factorize(cells.fillna(""))
        parsed = self._parse(spellings)
        is_word = np.isnan(parsed) & ~spellings.str.strip().str.casefold().isin(self._missing_words)
        if is_word.sum() > np.isfinite(parsed).sum():
            return None
        self._refuse(column, is_word[codes], "is not a number")
        return parsed[codes]

    def _parse(self, spellings: pd.Index) -> np.ndarray:
        spellings = spellings.str.normalize("NFKC").str.replace("−", "-").str.strip()
        grouping = r"[, ']" if self._decimal == "." else r"[. ']"
        plain = spellings.str.replace(grouping, "", regex=True).str.replace(",", ".")
        is_number = spellings.str.fullmatch(_NUMBER[self._decimal])
        return pd.to_numeric(plain.where(is_number), errors="coerce").to_numpy(float)

    def _refuse(self, column: str, faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            row = int(faulty.argmax())
            cell = self._table.cell(row, column)
            marker = shlex.quote(f"data.missing=[{json.dumps(str(self._table.frame[column].iloc[row])[:60])}]")
            other_mend = f", or if it marks a gap, add --set {marker}" if self._takes_missing else "."
            raise self._table.fault(row, column, f"{cell} {problem}. Correct it{other_mend}")


def _decimal_mark(table: Table, columns: Sequence[str]) -> str:
    """The mark under which more cells are numbers."""
    text = table.frame[list(columns)].select_dtypes(["str", "object"])
    if text.empty:
        return "."
    sample = text.iloc[:: text.size // _CELLS_SAMPLED + 1].to_numpy().ravel()
    if mark := _better_mark(sample):
        return mark
    # Mostly whole numbers, such as rain: the few cells with a comma must not be missed.
    columns_as_text = (cells.astype("str") for _, cells in text.items())
    with_commas = pd.concat(cells[cells.str.contains(",", regex=False)] for cells in columns_as_text)
    if mark := _better_mark(with_commas.to_numpy()):
        return mark
    unsettled = with_commas[with_commas.str.fullmatch(_NUMBER[","])].tolist()
    if table.separator == ";":  # the usual sign of a decimal comma, so 1.054 beside 972 may well be 1054
        spellings = pd.Series(sample, dtype="str")
        if spellings.str.fullmatch(r"[1-9]\d\d").any():
            unsettled += spellings[spellings.str.fullmatch(r"-?\d+\.\d{3}")].tolist()
    if unsettled:
        raise InputError(
            f"{table.name}: the mark in {unsettled[0]!r} could be for decimals or thousands. "
            "Say which the file's decimal mark is: --set data.decimal=, or --set data.decimal=."
        )
    return "."


def _better_mark(cells: np.ndarray) -> str | None:
    spellings = pd.Series(pd.unique(cells), dtype="str").dropna().str.normalize("NFKC")
    point, comma = (spellings.str.fullmatch(_NUMBER[mark]).sum() for mark in ".,")
    return None if point == comma else "." if point > comma else ","
