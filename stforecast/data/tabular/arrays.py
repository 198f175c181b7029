"""The forms that benchmark sets come in: pandas' HDF5 and NumPy's files. Nothing is unpickled."""

import math
import zipfile
from contextlib import ExitStack
from typing import IO, Any
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
from numpy.lib import format as npy

from stforecast.data.hdf5 import open_hdf5
from stforecast.data.names import as_label
from stforecast.data.sources import Item, reading
from stforecast.errors import InputError, listing


def load_array(item: Item) -> np.ndarray:
    """The array of a .npy file, or of a .npz file that has one, or one called `data`."""
    with reading(item.name), ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(item.content.open("rb"))
        if item.content.suffix.lower() == ".npz":
            zipped = zipfile.ZipFile(file)
            names = [name.removesuffix(".npy") for name in zipped.namelist()]
            if len(names) != 1 and "data" not in names:
                raise InputError(
                    f"{item.name}: it holds the arrays {listing(names)}. Save the whole series, [time, node] or "
                    "[time, node, variable], under the name data."
                )
            file = stack.enter_context(zipped.open(zipped.namelist()[names.index("data") if len(names) > 1 else 0]))
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
        if dtype.kind not in "biuf":
            raise InputError(f"{item.name}: its array holds {dtype}, and nothing is unpickled. Save plain numbers.")
        item.limits.check_cells(item.name, math.prod(shape))
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def is_pandas_hdf5(item: Item) -> bool:
    """NetCDF is HDF5 too."""
    with open_hdf5(item) as file:
        return bool(_frame_groups(file))


def read_pandas_hdf5(item: Item) -> dict[str, pd.DataFrame]:
    """Read with h5py what `DataFrame.to_hdf` wrote, because `read_hdf` unpickles."""
    with open_hdf5(item) as file:
        if not (groups := _frame_groups(file)):
            raise InputError(f"{item.name}: it holds no pandas table. Give one in CSV or Parquet.")
        return {key: _frame(item, group) for key, group in groups.items()}


def _frame_groups(file: Any) -> dict[str, Any]:
    groups = {key: group for key, group in file.items() if hasattr(group, "keys")}
    return {key: group for key, group in groups.items() if "axis1" in group or "pandas_type" in group.attrs}


def _frame(item: Item, group: Any) -> pd.DataFrame:
    blocks = [key.removesuffix("_values") for key in group if key.endswith("_values")]
    if "axis1" not in group or any(group[f"{block}_values"].dtype.kind not in "biuf" for block in blocks):
        raise InputError(
            f"{item.name}: pandas pickled parts of this table, and nothing is unpickled. Save it as Parquet, or as "
            "HDF5 in the fixed format with a time index and numeric columns."
        )
    item.limits.check_cells(item.name, sum(group[f"{block}_values"].size for block in blocks))
    parts = []
    for block in blocks:
        columns = group.get(f"{block}_items", group["axis0"])[:].tolist()
        parts.append(pd.DataFrame(group[f"{block}_values"][:], columns=list(map(as_label, columns)), copy=False))
    frame = pd.concat(parts, axis=1)[list(map(as_label, group["axis0"][:].tolist()))]
    return frame.set_axis(_index(group["axis1"]))


def _index(axis: Any) -> pd.Index:
    stamps, kind = axis[:], as_label(axis.attrs.get("kind", "datetime64"))
    if not kind.startswith("datetime64"):
        return pd.Index(map(as_label, stamps) if stamps.dtype.kind == "S" else stamps)
    times = pd.DatetimeIndex(stamps.astype(kind if "[" in kind else "datetime64[ns]"), name="time")
    # Zoned stamps are stored in UTC. The zone is its name, or else a pickle, in which "N." is None.
    zone = as_label(axis.attrs.get("tz", "N."))
    return (
        times if zone == "N." else times.tz_localize("UTC").tz_convert(zone if zone in available_timezones() else "UTC")
    )
