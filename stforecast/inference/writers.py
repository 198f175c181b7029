"""Write forecasts and other tables, in the format that a file's name asks for."""

import json
import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from stforecast.atomic import atomic_write, check_replaceable, is_taken
from stforecast.config.paths import Location
from stforecast.errors import InputError
from stforecast.inference.answering import LABELS
from stforecast.inference.forecast import Forecast
from stforecast.inference.workbook import is_own_workbook, write_workbook
from stforecast.remote.address import Address

if TYPE_CHECKING:
    import xarray as xr

TABLE_SUFFIXES = (".csv", ".parquet", ".xlsx")
FORECAST_COLUMNS = (*LABELS, "forecast")
# A spreadsheet runs a cell that starts like this, unless it is a plain number.
_FORMULA = r"^(?![+-]?[\d.]+$)(?=[=+\-@\t\r])"


def check_output(out: Location | None, inputs: Iterable[Location], leading: Sequence[str] = FORECAST_COLUMNS) -> None:
    """Refuse a bad `--out` before the work is done. An earlier output of its kind has these `leading` columns."""
    if out is None:
        return
    if (suffix := out.suffix.lower()) not in (*TABLE_SUFFIXES, ".nc", ".zarr"):
        raise InputError(f"--out {out}: name a file that ends in .csv, .parquet, .xlsx, .nc or .zarr.")
    if is_taken(out) and any(_is_same(out, source) for source in inputs):
        raise InputError(f"--out {out}: this is one of the data files. Name another file.")
    if out.is_file() if suffix == ".zarr" else out.is_dir():
        raise InputError(f"--out {out}: this exists, and is not an earlier output. Choose another name.")
    check_replaceable(out, "output of this kind", lambda path: _is_earlier_output(path, leading))


def _is_same(out: Location, source: Location) -> bool:
    if isinstance(out, Path) and isinstance(source, Path):
        return source.exists() and out.samefile(source)
    return isinstance(out, Address) and isinstance(source, Address) and out.is_same(source)


def _is_earlier_output(path: Location, leading: Sequence[str]) -> bool:
    """Whether a table starts with these columns, or a dataset is ours and has an origin just if they do."""
    if (suffix := path.suffix.lower()) == ".zarr":
        source = json.loads((path / ".zattrs").read_bytes()).get("source")
        return source == "stforecast" and (path / "origin").exists() == ("origin" in leading)
    with path.open("rb") as file:
        if suffix == ".xlsx":
            return is_own_workbook(file, leading)
        if suffix == ".nc":
            import h5py  # tables do without it

            with h5py.File(file) as dataset:
                return dataset.attrs["source"] == b"stforecast" and ("origin" in dataset) == ("origin" in leading)
        if suffix == ".csv":
            columns = file.readline(1000).decode().rstrip("\r\n").split(",")
        else:
            columns = pyarrow.parquet.read_schema(file).names
    return columns[: len(leading)] == list(leading)


def write_forecasts(forecasts: Iterable[Forecast], out: Location | None, rolling: bool) -> None:
    """Write forecasts in the format that `out` ends in. `rolling` is for a backtest's many origins."""
    if out is None or out.suffix.lower() in TABLE_SUFFIXES:
        write_tables((forecast.to_frame() for forecast in forecasts), out)
        return
    from stforecast.inference.cf_dataset import to_dataset  # tables do without xarray

    rest = iter(forecasts)
    first = next(rest)
    # Only these are kept, since a part's inputs are several times as large.
    kept = [(part.values, part.status, part.origins, *part.columns.values()) for part in chain([first], rest)]
    values, status, origins, *further = map(np.concatenate, zip(*kept, strict=True))
    columns = dict(zip(first.columns, further, strict=True))
    whole = replace(first, values=values, status=status, origins=origins, columns=columns)
    write_dataset(to_dataset(whole, rolling), out)


def write_dataset(dataset: "xr.Dataset", out: Location) -> None:
    """Write a dataset as NetCDF or Zarr."""
    from stforecast.inference.cf_dataset import with_legal_names

    dataset = with_legal_names(dataset)
    with atomic_write(out, replaces_folder=True) as draft, warnings.catch_warnings(action="ignore"):
        if out.suffix.lower() == ".nc":
            dataset.to_netcdf(draft, engine="netcdf4")
        else:
            dataset.to_zarr(draft, zarr_format=2)  # which every reader opens, ids of text included


def write_tables(frames: Iterable[pd.DataFrame], out: Location | None) -> None:
    """Stream the parts of one table to a file, or as CSV to standard output."""
    if out is None:
        _write_csv(frames, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    with atomic_write(out) as draft, draft.open("wb") as file:
        if out.suffix.lower() == ".xlsx":
            write_workbook(frames, file, str(out))
        else:
            (_write_csv if out.suffix.lower() == ".csv" else _write_parquet)(frames, file)


def _write_parquet(frames: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    first = next(tables)
    labels = ["origin", "lead", "time", "node", "variable"]
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=labels) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_csv(frames: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    for index, frame in enumerate(frames):
        if index == 0:
            file.write(",".join(frame.columns).encode() + b"\n")
        columns, needs_quotes = {}, False
        for name, cells in frame.items():
            if pd.api.types.is_numeric_dtype(cells):
                columns[name] = pa.array(cells)
                continue
            codes, distinct = pd.factorize(cells)
            if isinstance(distinct, pd.DatetimeIndex):
                text = pd.Index([time.isoformat() for time in distinct])
            else:
                text = distinct.astype(object).str.replace(_FORMULA, "'", regex=True)
                needs_quotes |= text.str.contains(r'[",\r\n]').any()
            columns[name] = pa.array(text).take(codes)
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
        pyarrow.csv.write_csv(pa.table(columns), file, options)
