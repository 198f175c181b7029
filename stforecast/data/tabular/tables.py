"""Sheets and tables of fields, with what a message needs to point at one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from stforecast.data.names import LATITUDE_NAMES, LONGITUDE_NAMES, as_label, is_flag, match_name, plain_name, words
from stforecast.errors import InputError, suggestion


class NoReadings(InputError):
    """The refusal of a sound file that holds no table with times. Among several files, it is left out."""

    sheet: "Sheet | None" = None  # which may be the node table


@dataclass(frozen=True)
class Table:
    """Rows under named columns."""

    name: str
    frame: pd.DataFrame  # indexed by line or row number; a text file's fields are all text
    separator: str | None = None  # of a text file
    is_disposable: bool = False  # its numbers lie in memory of ours that nobody else uses, so they need no copy

    def fault(self, position: int, column: str, problem: str) -> InputError:
        row = f"{'line' if self.separator else 'row'} {self.frame.index[position]}"
        return InputError(f"{self.name}, {row}, column {column!r}: {problem}")

    def quoted(self, position: int, column: str) -> str:
        return repr(str(self.frame[column].iloc[position])[:60])

    def find(self, names: Iterable[str]) -> str | None:
        """The column with the first of these plain names that the table has."""
        return next((self._by_plain_name[name] for name in names if name in self._by_plain_name), None)

    def find_pair(self, first: Iterable[str], second: Iterable[str]) -> list[str]:
        """Both columns, such as latitude and longitude, or neither."""
        columns = [column for names in (first, second) if (column := self.find(names))]
        return columns if len(columns) == 2 else []

    @cached_property
    def degree_columns(self) -> list[str]:
        """The columns of latitude and longitude, also as `gauge_lat` and `gauge_lon` if that is the only such pair."""
        by_words = {words(column): column for column in self.frame.columns[:100] if words(column)}
        north, east = (
            {own[:-1]: by_words[own] for own in by_words if own[-1] in names}
            for names in (LATITUDE_NAMES, LONGITUDE_NAMES)
        )
        pairs = [[north[owner], east[owner]] for owner in north if owner in east]
        return self.find_pair(LATITUDE_NAMES, LONGITUDE_NAMES) or (pairs[0] if len(pairs) == 1 else [])

    @cached_property
    def _by_plain_name(self) -> dict[str, str]:
        return {plain_name(column): column for column in reversed(self.frame.columns.tolist())}

    def require(self, name: str, setting: str) -> str:
        if column := match_name(name, list(self.frame.columns)):
            return column
        raise InputError(f"{self.name}: {setting} is {name!r}, which is no column. {suggestion(name, self.frame)}")

    def ids(self, *columns: str) -> pd.Categorical:
        """Each row's id, which is text as typed: 007 is not 7, and NA is a name. Columns are joined by `_`."""
        codes, distinct = self.distinct(columns)
        parts = [[as_label(value) for value in own.tolist()] for own in distinct.values()]
        ids = ["_".join(filter(None, own)) for own in zip(*parts, strict=True)]
        if not all(ids):
            row = int(np.argmax(codes == ids.index("")))
            raise self.fault(row, columns[0], "the id is empty. Fill it in or delete the row.")
        return pd.Categorical(ids)[codes]

    def distinct(self, columns: Sequence[str]) -> tuple[np.ndarray, dict[str, pd.Index]]:
        """Each row's group, and each column's field in each group."""
        codes, count = self.groups(columns)
        rows = np.empty(count, np.int64)
        rows[codes] = np.arange(len(codes))
        factorized = {column: self.factorized(column) for column in columns}
        return codes, {column: fields[own[rows]] for column, (own, fields) in factorized.items()}

    def factorized(self, column: str) -> tuple[np.ndarray, pd.Index]:
        """Each row's number among the column's distinct fields, and those. A long column is hashed only once."""
        if column not in self._factorized:
            codes, distinct = pd.factorize(self.frame[column], use_na_sentinel=False)
            self._factorized[column] = codes.astype(np.int32), distinct
        return self._factorized[column]

    @cached_property
    def _factorized(self) -> dict[str, tuple[np.ndarray, pd.Index]]:
        return {}

    def determines(self, keys: Sequence[str], column: str) -> bool:
        """Whether rows with the same keys have the same value in the column."""
        return self.groups([*keys, column])[1] == self.groups(keys)[1]

    def groups(self, columns: Sequence[str]) -> tuple[np.ndarray, int]:
        """Each row's number among the distinct combinations of these columns' fields, and how many there are."""
        codes, count = np.zeros(len(self.frame), np.int32), 1
        for column in columns:
            own, distinct = self.factorized(column)
            if count == 1:
                codes, count = own, len(distinct)
                continue
            pairs = codes * np.int64(len(distinct)) + own
            if count * len(distinct) > 4 * len(pairs):
                codes, found = pd.factorize(pairs)
                count = len(found)
            else:  # most pairs occur, so a list of them all is quicker than hashing
                occurs = np.zeros(count * len(distinct), bool)
                occurs[pairs] = True
                codes, count = (np.cumsum(occurs, dtype=np.int32) - 1)[pairs], int(np.count_nonzero(occurs))
        return codes, count


@dataclass(frozen=True)
class Sheet:
    """A file's rows, of which the first may be a header. Only the reader of each kind of table can tell."""

    name: str
    label: str
    first_row: list[str]
    body: pd.DataFrame  # the other rows
    first_line: int | None = None  # None where the format itself names the columns
    separator: str | None = None
    is_disposable: bool = False
    notices: tuple[str, ...] = ()

    def table(self, header: bool = True) -> Table:
        """The table, without empty rows or empty unnamed columns. With no header, columns are numbered from 0."""
        frame, labels = self.body, self.first_row
        if not header and self.first_line is not None:
            frame = pd.concat([pd.DataFrame([labels], [self.first_line], frame.columns, dtype="str"), frame])
            labels = [str(index) if field else "" for index, field in enumerate(labels)]
        kept = [bool(label) or not self._blank(frame.iloc[:, index]).all() for index, label in enumerate(labels)]
        labels = [label or (f"unnamed {index + 1}" if header else str(index)) for index, label in enumerate(labels)]
        frame = frame.set_axis(_numbered_remarks(labels), axis=1)
        frame = frame if all(kept) else frame.loc[:, kept]
        # A row is empty only if its first field is, so a full table is never scanned.
        if frame.shape[1] and (is_blank := self._blank(frame.iloc[:, 0])).any():
            suspects = frame.index[is_blank]
            frame = frame.drop(suspects[~self._filled(frame.loc[suspects])])
        if frame.columns.has_duplicates:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise InputError(
                f"{self.name}: two columns are called {twice!r}. The table needs one header row of distinct names."
            )
        if frame.empty:
            raise NoReadings(f"{self.name}: the table has a header but no rows. Export it again.")
        return Table(self.name, frame, self.separator, is_disposable=self.is_disposable)

    def _filled(self, frame: pd.DataFrame) -> np.ndarray:
        return (frame != "" if self.separator else frame.notna()).any(axis=1).to_numpy()

    def _blank(self, fields: pd.Series) -> np.ndarray:
        return (fields == "" if self.separator else fields.isna()).to_numpy()


def is_remark(label: str) -> bool:
    """Whether a column is like `status`, which exports repeat after each column of readings."""
    return is_flag(label) or plain_name(label) in ("status", "unit", "units")


def _numbered_remarks(labels: list[str]) -> list[str]:
    if len(set(labels)) == len(labels):
        return labels
    return [f"{label} {number}" if is_remark(label) else label for number, label in enumerate(labels, 1)]
