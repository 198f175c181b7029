"""Open NetCDF, Zarr and GRIB lazily, and load a variable with all of its gaps as NaN."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stforecast.data.cf.damage import check_netcdf, check_zarr
from stforecast.data.panel import time_blocks
from stforecast.data.sources import Item, reading
from stforecast.errors import InputError, python_command

# What netCDF leaves in a cell that was never written, for the types that may be packed.
_UNWRITTEN = {"int16": -32767, "uint16": 65535, "int32": -2147483647, "float32": 9.96921e36, "float64": 9.96921e36}


@contextmanager
def open_datasets(item: Item) -> Iterator[list[xr.Dataset]]:
    """The item's datasets, with times decoded. A GRIB file gives one for each kind of level in it."""
    if item.kind == "xarray":
        given = item.content
        yield [given.to_dataset(name=given.name or item.label) if isinstance(given, xr.DataArray) else given]
        return
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # about conventions that the writer bent
        stack.enter_context(reading(item.name))
        if item.kind == "grib":
            datasets = list(map(stack.enter_context, _open_grib(item)))
        else:
            engine = "zarr" if item.kind == "zarr" else "netcdf4"
            options: dict[str, Any] = {"cache": False, "decode_times": False, "decode_timedelta": False}
            datasets = [stack.enter_context(xr.open_dataset(item.content.absolute(), engine=engine, **options))]
            if item.kind == "zarr":
                check_zarr(item, datasets[0])
            else:
                check_netcdf(item)
        yield list(map(_with_times, datasets))


def _with_times(dataset: xr.Dataset) -> xr.Dataset:
    """Decode the times, and among them the two kinds that xarray does not: counts of months, and text."""
    dates = {}
    for key, variable in dataset.variables.items():
        if since := re.match(r"(month|year)s? since (\d{4})-(\d\d?)", str(variable.attrs.get("units"))):
            months = np.floor(variable.values * (12 if since[1] == "year" else 1)).astype(int) + int(since[3]) - 1
            dates[key] = (variable.dims, (np.datetime64(since[2], "M") + months).astype("datetime64[s]"))
        elif variable.dtype.kind in "SU" and variable.ndim == 1 and re.match("(?i)time|date", str(key)):
            spelled = pd.Index(variable.values.astype(str)).str.replace("_", " ")
            if not (times := pd.to_datetime(spelled, format="ISO8601", errors="coerce", utc=True)).hasnans:
                dates[key] = (variable.dims, times.tz_convert(None))
    return xr.decode_cf(dataset.assign_coords(dates), mask_and_scale=False, decode_timedelta=False)


def load_masked(variable: xr.DataArray) -> np.ndarray:
    """A float32 copy, made a block at a time because decoding takes several times the memory."""
    if not variable.ndim:
        return _masked(variable)
    values, axis = np.empty(variable.shape, np.float32), int(np.argmax(np.array(variable.shape) > 1))
    # A stored chunk is unpacked whole, so blocks end where chunks do.
    chunk = variable.encoding.get("preferred_chunks", {}).get(variable.dims[axis], 1)
    for block in time_blocks(variable.shape[axis:], chunk):
        index = (*[slice(None)] * axis, block)
        values[index] = _masked(variable[index])
    return values


def _masked(variable: xr.DataArray) -> np.ndarray:
    """The values, with NaN outside the valid range and for netCDF's default fill, both of which xarray ignores."""
    with np.errstate(over="ignore"):
        values = np.array(variable.values, np.float32)
    attributes, encoding = variable.attrs, variable.encoding
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    slack = abs(scale) / 2 if stored.kind in "iu" else 0
    unfit = np.isinf(values)
    if "_FillValue" not in encoding and stored.name in _UNWRITTEN and "source" in encoding:
        unfit |= np.abs(values - np.float32(_UNWRITTEN[stored.name] * scale + offset)) <= slack
    bounds = np.asarray(attributes.get("valid_range", ())).ravel()
    limits = bounds if len(bounds) == 2 else (attributes.get("valid_min"), attributes.get("valid_max"))
    for limit, side in zip(limits, (-1, 1), strict=True):
        if (kind := np.asarray(limit).dtype.kind) in "iuf":
            is_packed = kind in "iu" and stored.kind in "iu"
            limit, side = (limit * scale + offset, side * np.sign(scale)) if is_packed else (limit, side)
            unfit |= side * (values - np.float32(limit)) > slack
    values[unfit] = np.nan
    return values


def _open_grib(item: Item) -> list[xr.Dataset]:
    try:
        import cfgrib
    except ImportError:
        install = python_command("pip install cfgrib eccodes")
        raise InputError(f"{item.name}: GRIB needs two more packages: {install}") from None
    # No index file is left beside the user's data, and a damaged message is not skipped.
    options = {"indexpath": "", "errors": "raise"}
    return cfgrib.open_datasets(str(item.content), backend_kwargs=options, decode_timedelta=True)
