"""Tables from CSV, Parquet or a DataFrame, with what a message needs to point at a cell."""

import glob
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from stforecast.config.settings import SAMPLE_PREFIX
from stforecast.data.delimited import read_delimited
from stforecast.data.samples import sample_named
from stforecast.errors import InputError, listing, suggestion

log = logging.getLogger(__name__)

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

_PARQUET = {".parquet", ".pq"}
_TEXT = {".csv", ".tsv", ".txt"}
_OTHER_FORMATS = {".xlsx", ".xls", ".nc", ".zarr", ".grib", ".h5", ".npz", ".pkl", ".json", ".gz", ".xz", ".zip"}


@dataclass(frozen=True)
class Table:
    name: str
    frame: pd.DataFrame  # indexed by line or row number; a text file's cells are all text
    separator: str | None = None  # of a text file

    def fault(self, position: int, column: str, problem: str) -> InputError:
        row = f"{'line' if self.separator else 'row'} {self.frame.index[position]}"
        return InputError(f"{self.name}, {row}, column {column!r}: {problem}")

    def cell(self, position: int, column: str) -> str:
        return repr(str(self.frame[column].iloc[position])[:60])

    def find(self, names: Iterable[str]) -> str | None:
        """The column with the first of these plain names that the table has."""
        return next((self._by_plain_name[name] for name in names if name in self._by_plain_name), None)

    @cached_property
    def _by_plain_name(self) -> dict[str, str]:
        return {plain_name(column): column for column in reversed(self.frame.columns)}

    def require(self, name: str, setting: str) -> str:
        if column := match_name(name, list(self.frame.columns)):
            return column
        raise InputError(f"{self.name}: {setting} is {name!r}, which is no column. {suggestion(name, self.frame)}")

    def ids(self, column: str) -> pd.Categorical:
        """A column as ids, which are text as typed: 007 is not 7, and NA is a name."""
        codes, distinct = pd.factorize(self.frame[column], use_na_sentinel=False)
        names = pd.Categorical([as_label(value) for value in distinct])[codes]
        if "" in names.categories:
            raise self.fault(int(np.argmax(names == "")), column, "the id is empty. Fill it in or delete the row.")
        return names


def plain_name(name: str) -> str:
    """`Station ID` and `time (UTC)` become `stationid` and `time`."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", name).casefold()


def match_name(name: str, names: Sequence[str]) -> str | None:
    """The same name, failing that in another letter case."""
    return name if name in names else next((other for other in names if other.casefold() == name.casefold()), None)


def match_ids(ids: Iterable[str], nodes: Sequence[str]) -> np.ndarray:
    """Each id's position among the nodes, or -1. Another letter case matches only where nothing else could be meant."""
    codes, distinct = pd.factorize(pd.Index(ids, dtype="str"))
    known = pd.Index(nodes, dtype="str")
    positions = known.get_indexer(distinct)
    spare = known.difference(distinct)
    spare = spare[~spare.str.casefold().duplicated(keep=False)]
    by_folded = dict(zip(spare.str.casefold(), known.get_indexer(spare), strict=True))
    positions[positions < 0] = [by_folded.get(name.casefold(), -1) for name in distinct[positions < 0]]
    return positions[codes]


def as_label(value: object) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float) and value.is_integer():  # pandas turns whole ids into floats beside a gap
        value = int(value)
    return unicodedata.normalize("NFC", str(value)).strip()


def expand_sources(sources: Source | Sequence[Source]) -> list[Source]:
    """Put the files that folders and globs stand for in their place."""
    expanded: list[Source] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, str | PathLike) and not str(source).startswith(SAMPLE_PREFIX):
            expanded += _expand(Path(source).expanduser())
        else:
            expanded.append(source)
    if not expanded:
        raise InputError("No data was given. Name a CSV or Parquet file.")
    return expanded


def read_table(source: Source, part: str = "readings") -> Table:
    if isinstance(source, pd.DataFrame):
        return _from_frame(f"the {part} DataFrame", source)
    if not isinstance(source, str | PathLike):
        raise InputError(f"The {part} must be a path or a pandas DataFrame, not {type(source).__name__}.")
    if str(source).startswith(SAMPLE_PREFIX):
        return _from_frame(str(source), sample_named(str(source)).table(part))
    path = Path(source).expanduser()
    if path.suffix.lower() in _OTHER_FORMATS:
        raise InputError(f"{path}: {path.suffix} files are not read. Save the table as plain CSV or Parquet.")
    try:
        if path.suffix.lower() in _PARQUET:
            with path.open("rb") as file:
                return _from_frame(str(path), pyarrow.parquet.read_table(file).to_pandas(date_as_object=False))
        header, cells, separator = read_delimited(path)
        return _labelled(str(path), cells, header, cells != "", separator)
    except (OSError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}). Check the path, or export the file again.") from None


def _expand(path: Path) -> list[Path]:
    if path.is_dir():
        found = [file for file in path.iterdir() if file.suffix.lower() in _PARQUET | _TEXT and file.name[0] != "."]
        if not found:
            raise InputError(f"{path}: this folder has no CSV or Parquet file. Name the files to read.")
        return sorted(found)
    matches = [] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207 (Path.glob is relative only)
    return [Path(match) for match in sorted(matches)] or [path]


def _from_frame(name: str, frame: pd.DataFrame) -> Table:
    if isinstance(frame.columns, pd.MultiIndex):
        raise InputError(f"{name}: its columns have several levels. Stack the nodes into a column of their own.")
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    nested = np.array([cells.dtype == object and _is_nested(cells.dropna()) for _, cells in frame.items()], bool)
    if nested.any():
        log.warning("%s: left out %s, whose cells are lists or bytes.", name, listing(frame.columns[nested]))
    frame = frame.loc[:, ~nested].set_axis(pd.RangeIndex(1, len(frame) + 1))
    return _labelled(name, frame, list(frame.columns), frame.notna(), None)


def _is_nested(cells: pd.Series) -> bool:
    return bool(len(cells)) and (isinstance(cells.iloc[0], bytes) or pd.api.types.is_list_like(cells.iloc[0]))


def _labelled(
    name: str, frame: pd.DataFrame, header: Sequence[object], filled: pd.DataFrame, separator: str | None
) -> Table:
    """Name the columns, and drop empty rows and the empty columns that trailing separators leave."""
    labels = [as_label(label) for label in header]
    kept = [bool(label) or used for label, used in zip(labels, filled.any().to_numpy(), strict=True)]
    frame = frame.set_axis(labels, axis=1).loc[filled.any(axis=1).to_numpy(), kept]
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{name}: two columns are called {twice!r}. The table needs one header row of distinct names.")
    if frame.empty:
        raise InputError(f"{name}: the table has a header but no rows. Export it again.")
    return Table(name, frame, separator)
