"""Columns of text as numbers."""

import json
import re
import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stforecast.data.angles import COMPASS_POINTS, names_wind
from stforecast.data.records import precision_for
from stforecast.data.tabular.tables import Table
from stforecast.errors import question

_PLAIN_GAPS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"}
_MISSING_WORDS = {
    *_PLAIN_GAPS,
    *("missing", "miss", "m", "mm", "mq", "nd", "n.d.", "n.a.", "nodata", "no data", "nil", "unknown", "err", "error"),
    *("#value!", "#div/0!", "#num!", "#nv"),
}
_MISSING_MARKS = r"[-–—?*/.x_\\]+"
_REPEATS_OF_A_MARKER = 3  # any other word has to recur, or it may be a slip
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}
_TRACES = ("t", "tr", "trace")  # of rain or snow: less than can be measured
# Footnote marks and units. Of the letters, k and M may be multipliers, and e half an exponent.
_MARK = r"(?<=\d) ?([*#†%°]|(?![eEkKmM])[A-Za-z])$"
_PADDED_WITH_FLAG = r"[+-]0\d{2,},\w"  # a decimal comma never follows padding like this
_FIELDS_SAMPLED, _COLUMNS_SAMPLED, _STRETCHES = 5000, 500, 4
_HUNDREDS = r"[1-8]\d\d|9[0-8]\d|99[0-7]"
_UNDER_1000 = rf"{_HUNDREDS}|[1-8]\d?|9[0-8]"
_MOST_VARIABLES = 32
_NO_TEXT = pa.scalar(None, pa.large_string())
# The whole part of a number may be grouped in thousands, by the mark that is not the decimal one or by spaces.
_NUMBER = {
    ".": r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.\d*)?(?:[eE][+-]?\d+)?",
    ",": r"[+-]?(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?(?:[eE][+-]?\d+)?",
}


class NumberReader:
    """The reader of numbers for the columns of one table, which share a decimal mark."""

    def __init__(
        self, table: Table, columns: Sequence[str], decimal: str | None = None, missing: Sequence[str] | None = None
    ) -> None:
        """`missing` is the setting data.missing, which only tables of readings take."""
        self._takes_missing, missing = missing is not None, missing or ()
        self._table = table
        self._listed_words = {word.casefold() for word in missing}
        sample = _sample_of_text(table, columns)
        self._has_flags = not decimal and any(re.fullmatch(_PADDED_WITH_FLAG, field) for field in sample)
        self._decimal = decimal or ("." if self._has_flags else _decimal_mark(table, columns, sample))
        self.marked: list[str] = []  # for each column, one number that was read without its mark or flag
        self.traces: set[str] = set()
        self.gap_words: set[str] = set()  # those that were taken for gaps unasked
        self._known_gaps = pa.array([""], pa.large_string())

    def read_all(self, columns: Sequence[str]) -> tuple[list[str], np.ndarray]:
        """The columns that hold numbers, and those as [row, column]."""
        frame = self._table.frame[list(columns)]
        # Few columns may be a long table, whose rows are of many nodes.
        size = frame.size * (frame.shape[1] > _MOST_VARIABLES)
        is_narrow = {*frame.dtypes} == {np.dtype("f4")}
        dtype = np.float32 if is_narrow else precision_for(size, lambda: self._first_steps(frame))
        with np.errstate(over="ignore"):
            if {own.kind for own in frame.dtypes} <= set("biuf") and frame.size:
                block = frame.to_numpy(dtype, not self._table.is_disposable, np.nan)
                block.flags.writeable = True  # pandas lends a view only for reading
                if not has_infinities(block):
                    return list(columns), block
            values, found = np.empty((len(columns), len(frame)), dtype), list[str]()
            for column, fields in frame.items():
                numbers = self._read_plain(fields.array) if isinstance(fields.dtype, pd.StringDtype) else None
                if numbers is not None or (numbers := self.read(column)) is not None:
                    values[len(found)] = numbers
                    found.append(column)
        if found and has_infinities(values[: len(found)]):
            for at in np.flatnonzero([has_infinities(own) for own in values[: len(found)]]):
                values[at] = self.require(found[at])
        return found, values[: len(found)].T

    def _first_steps(self, frame: pd.DataFrame) -> np.ndarray:
        """The first rows of some columns, with NaN for what is no plain number."""
        fields = frame.iloc[:100, :: frame.shape[1] // 64 + 1].to_numpy(str)
        return self._parse(pd.Index(fields.ravel())).reshape(fields.shape)

    def read(self, column: str) -> np.ndarray | None:
        """The column in float64 with NaN for gaps, or None if it is mostly words."""
        fields = self._table.frame[column]
        if pd.api.types.is_numeric_dtype(fields):
            numbers = fields.to_numpy(float, na_value=np.nan)
        elif (numbers := self._read_text(column)) is None:
            return None
        too_large = np.abs(numbers) > np.finfo(np.float32).max
        if too_large.any() and self._listed_words:
            too_large &= ~fields.astype("str").str.casefold().isin(self._listed_words).to_numpy()
            numbers = np.where(np.abs(numbers) > np.finfo(np.float32).max, np.nan, numbers)
        self._refuse(column, too_large, "is too large")
        return numbers

    def require(self, column: str) -> np.ndarray:
        numbers = self.read(column)
        if numbers is None:
            field = self._table.quoted(0, column)
            raise self._table.fault(0, column, f"the column holds text such as {field}. Write plain decimal numbers.")
        return numbers

    def _read_plain(self, fields: pd.api.extensions.ExtensionArray) -> np.ndarray | None:
        """The numbers in text that is all plain numbers and known gaps, read the quick way; or else None."""
        text = pa.array(fields)
        text = pc.if_else(pc.is_in(text, self._known_gaps), _NO_TEXT, text)
        if self._decimal == ",":  # a point must not pass for the decimal mark
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        try:
            if len(text) > _FIELDS_SAMPLED:  # Arrow is slow to give up on a long column of words
                text[:100].cast(pa.float64())
            return np.asarray(text.cast(pa.float64()))
        except pa.ArrowInvalid:
            return None

    def _read_text(self, column: str) -> np.ndarray | None:
        fields = self._table.frame[column].astype("str")
        # Readings repeat, so each distinct spelling is parsed once.
        codes, spellings = pd.factorize(fields.fillna(""))
        parsed = self._parse(spellings)
        folded = spellings.str.strip().str.casefold()
        if self._takes_missing and (np.isnan(parsed) & ~folded.isin(_MISSING_WORDS)).any():
            parsed = self._with_marked(spellings, parsed, np.bincount(codes))
        meanings = COMPASS_POINTS if names_wind(column) else _TRUTHS
        if np.isnan(parsed).all() and folded.isin({*meanings, *_PLAIN_GAPS}).all():
            return folded.map(meanings).to_numpy(float)[codes]
        unread = np.isnan(parsed) & ~folded.isin(_PLAIN_GAPS | self._listed_words)
        is_word = unread & ~folded.isin(_MISSING_WORDS) & ~folded.str.fullmatch(_MISSING_MARKS)
        if is_word.sum() > np.isfinite(parsed).sum():
            return None
        if self._takes_missing:
            is_word &= (np.bincount(codes) < _REPEATS_OF_A_MARKER) | folded.str.contains(r"\d")
        self._refuse(column, is_word[codes], "is not a number")
        self.gap_words.update(spellings[unread])
        self._known_gaps = pa.array({*self._known_gaps.to_pylist(), *spellings[np.isnan(parsed)]}, pa.large_string())
        return parsed[codes]

    def _with_marked(self, spellings: pd.Index, parsed: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The numbers, with those of `12.5*` and `49s` where the mark recurs, and 0 for a trace of rain."""
        folded = spellings.str.strip().str.casefold()
        unread = np.isnan(parsed) & ~folded.isin(self._listed_words)
        pattern = r"^[+-]?\d+(,\w)$" if self._has_flags else _MARK
        marks = pd.Series(spellings.str.strip().str.extract(pattern, expand=False)).where(unread)
        bare = self._parse(spellings.str.strip().str.replace(r",\w$" if self._has_flags else _MARK, "", regex=True))
        # A letter may be a slip, or part of an id.
        uses = pd.Series(counts).groupby(marks).transform("sum").to_numpy()
        is_usual = (uses >= _REPEATS_OF_A_MARKER) & (uses < counts[~np.isnan(parsed)].sum())
        is_marked = (
            marks.notna().to_numpy()
            & ~np.isnan(bare)
            & (is_usual | ~marks.fillna("").astype("str").str.isalpha().to_numpy())
        )
        self.marked += spellings[is_marked][:1].tolist()
        parsed = np.where(is_marked, bare, parsed)
        if (is_trace := unread & folded.isin(_TRACES)).any() and np.fmin.reduce(parsed) == 0:
            self.traces.update(spellings[is_trace])
            parsed[is_trace] = 0
        return parsed

    def _parse(self, spellings: pd.Index) -> np.ndarray:
        spellings = spellings.str.normalize("NFKC").str.replace("−", "-").str.replace("’", "'").str.strip()
        grouping = r"[, ']" if self._decimal == "." else r"[. ']"
        plain = spellings.str.replace(grouping, "", regex=True).str.replace(",", ".")
        is_number = spellings.str.fullmatch(_NUMBER[self._decimal])
        return pd.to_numeric(plain.where(is_number), errors="coerce").to_numpy(float)

    def _refuse(self, column: str, faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            row = int(faulty.argmax())
            field = self._table.quoted(row, column)
            marker = shlex.quote(f"data.missing=[{json.dumps(str(self._table.frame[column].iloc[row])[:60])}]")
            other_mend = f", or if it marks a gap, add --set {marker}" if self._takes_missing else "."
            raise self._table.fault(row, column, f"{field} {problem}. Correct it{other_mend}")


def has_infinities(values: np.ndarray) -> bool:
    """Whether any value is infinite in float32, without a mask as large as the values."""
    return bool((np.abs([np.fmin.reduce(values, None), np.fmax.reduce(values, None)]) > np.finfo(np.float32).max).any())


def _sample_of_text(table: Table, columns: Sequence[str]) -> list[str]:
    """Distinct fields of the columns that hold text, from all over the table."""
    if not (text := _text_columns(table, columns)):
        return []
    text = text[:: len(text) // _COLUMNS_SAMPLED + 1]
    # In stretches, because picking out single rows would make Arrow copy whole columns.
    length = max(_FIELDS_SAMPLED // len(text) // _STRETCHES, 1)
    starts = range(0, len(table.frame), max(len(table.frame) // _STRETCHES, length))
    columns_as_arrays = (table.frame[column].array for column in text)
    fields = (
        field for own in columns_as_arrays for at in starts for field in own[at : at + length].to_numpy().tolist()
    )
    return [field for field in dict.fromkeys(fields) if isinstance(field, str)]


def _text_columns(table: Table, columns: Sequence[str]) -> list[str]:
    kinds = dict(zip(table.frame.columns.tolist(), table.frame.dtypes, strict=True))
    texts = {kind for kind in {*kinds.values()} if kind in ("str", "object")}
    return [column for column in columns if kinds[column] in texts]


def _decimal_mark(table: Table, columns: Sequence[str], sample: list[str]) -> str:
    """The table's decimal mark. The user is asked where it could be either."""
    if not (text := _text_columns(table, columns)):
        return "."
    if mark := _better_mark(pd.Series(sample, dtype="str")):
        return mark
    # Mostly whole numbers, such as rain or counts: the few fields with a mark must not be missed.
    as_text = [table.frame[column].astype("str") for column in text]
    fields = pd.concat(as_text, ignore_index=True)
    is_marked = fields.str.contains(",", regex=False) | fields.str.contains(".", regex=False)
    spellings = pd.Series(fields[is_marked].unique(), dtype="str")
    if mark := _better_mark(spellings):
        return mark
    unsettled = spellings[spellings.str.fullmatch(_NUMBER[","])]
    if len(unsettled) and not unsettled.str.contains(",").any():
        # Points may be for thousands only beside smaller whole numbers, other than marks for gaps such as 999.
        has_points = is_marked.to_numpy().reshape(len(text), -1).any(axis=1)
        patterns = np.where(has_points, _UNDER_1000, _HUNDREDS * (table.separator != ",")).tolist()
        if not any(own.str.fullmatch(whole).any() for own, whole in zip(as_text, patterns, strict=True) if whole):
            return "."
    if len(unsettled):
        choices = {"A decimal point": {"data.decimal": "."}, "A decimal comma": {"data.decimal": ","}}
        raise question(f"{table.name}: the mark in {unsettled.iloc[0]!r} could be for decimals or thousands.", choices)
    return "."


def _better_mark(spellings: pd.Series) -> str | None:
    """The decimal mark under which more of these are numbers, or None if neither is."""
    point, comma = (spellings.str.normalize("NFKC").str.fullmatch(_NUMBER[mark]).sum() for mark in ".,")
    return None if point == comma else "." if point > comma else ","
