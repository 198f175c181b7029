"""Open NetCDF, Zarr and GRIB lazily, and load a variable with all of its gaps as NaN."""

import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stforecast.config.settings import DataSettings
from stforecast.data.cf.damage import check_netcdf, check_zarr, some_of
from stforecast.data.limits import DEFAULT_LIMITS, check_stored
from stforecast.data.panel import time_blocks
from stforecast.data.records import precision_for
from stforecast.data.selection import wanted_names
from stforecast.data.sources import Item, reading
from stforecast.errors import InputError, python_command
from stforecast.remote.zarr_store import zarr_store

_CELLS_DECODED_AT_ONCE = 1 << 22
# What netCDF leaves in a cell that was never written, for the types that may be packed.
_UNWRITTEN = {"int16": -32767, "uint16": 65535, "int32": -2147483647, "float32": 9.96921e36, "float64": 9.96921e36}


@contextmanager
def open_datasets(item: Item, settings: DataSettings, is_fresh: bool = False) -> Iterator[list[xr.Dataset]]:
    """The item's datasets, with times decoded. A GRIB file gives one for each kind of level in it.

    They lack the fields that are not wanted. They can still be read after the block, since xarray opens files again.
    """
    if item.kind == "xarray":
        given = item.content
        given = given.to_dataset(name=given.name or item.label) if isinstance(given, xr.DataArray) else given
        yield [_with_wanted(item, given, settings, is_fresh)]
        return
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))  # about conventions that the writer bent
        stack.enter_context(reading(item.name))
        if item.kind == "grib":
            datasets = list(map(stack.enter_context, _open_grib(item)))
        else:
            datasets = [_with_wanted(item, stack.enter_context(_open(item)), settings, is_fresh)]
            if item.kind == "zarr":
                size = sum(field.size for field in datasets[0].data_vars.values())
                if not (settings.region or settings.since or settings.until or is_fresh):
                    check_stored(item.name, size, item.limits)
                elif item.limits != DEFAULT_LIMITS:
                    item.limits.check_cells(item.name, size)
                datasets = [_unpacked_zarr(datasets[0])]
                check_zarr(item, datasets[0])
            else:
                check_netcdf(item)
        yield list(map(_with_times, datasets))


def wanted_arrays(item: Item, settings: DataSettings) -> list[str]:
    """The names of the arrays in a Zarr store that may be read."""
    with warnings.catch_warnings(action="ignore"), _open(item) as dataset:
        return sorted(map(str, _with_wanted(item, dataset, settings, is_fresh=False).variables))


def _open(item: Item) -> xr.Dataset:
    engine = "zarr" if item.kind == "zarr" else "netcdf4"
    options: dict[str, Any] = {"cache": False, "decode_times": False, "decode_timedelta": False}
    return xr.open_dataset(zarr_store(item.content), engine=engine, mask_and_scale=item.kind != "zarr", **options)


def _with_wanted(item: Item, dataset: xr.Dataset, settings: DataSettings, is_fresh: bool) -> xr.Dataset:
    """The dataset without the fields over time that data.inputs leaves out or, if it is large, that a model lacks."""
    size = sum(field.size for field in dataset.data_vars.values())
    if settings.inputs is None and not (is_fresh and item.limits.is_large(size, settings.store_above)):
        return dataset
    times = [
        own for own in dataset.variables.values() if own.dtype.kind == "M" or " since " in str(own.attrs.get("units"))
    ]
    timed = {dim for own in times if own.ndim == 1 for dim in own.dims}
    fields = [key for key, field in dataset.data_vars.items() if field.ndim > 1 and timed & {*field.dims}]
    fields = [key for key in fields if not any(dataset.variables[key] is own for own in times)]
    names = [f"{name.casefold()}_" for name in wanted_names(settings)]  # `t_850` is a level of `t`
    unwanted = [key for key in fields if not any(name.startswith(f"{str(key).casefold()}_") for name in names)]
    # If it has none of them, the message that follows should name those that it has.
    return dataset.drop_vars(unwanted) if len(unwanted) < len(fields) else dataset


def _unpacked_zarr(packed: xr.Dataset) -> xr.Dataset:
    """The store decoded. A fill value of 0 is Zarr's default, so it marks gaps only far from all other values."""
    for variable in packed.variables.values():
        if variable.dtype.kind in "iuf" and np.array_equal(variable.attrs.get("_FillValue", 1), 0):
            slices = some_of(list(time_blocks(variable.shape)), variable.size) if variable.ndim > 1 else []
            blocks = (variable[steps].values for steps in slices)
            others = (block[(block != 0) & np.isfinite(block)] for block in blocks)
            ends = [float(pick(own)) for own in others if own.size for pick in (np.min, np.max)]
            low, high = min(ends, default=0), max(ends, default=0)
            if not low > high - low > 0:
                del variable.attrs["_FillValue"]
    return xr.decode_cf(packed, decode_times=False, decode_timedelta=False)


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


def precision_of(variable: xr.DataArray, time_dims: list[str]) -> type[np.floating]:
    first_steps = variable.isel(dict.fromkeys(time_dims, slice(20))).transpose(*time_dims, ...)
    return np.float32 if np.can_cast(variable.dtype, np.float32) else precision_for(variable.size, first_steps.to_numpy)


def load_masked(variable: xr.DataArray, dtype: type[np.floating]) -> np.ndarray:
    """A copy in floating point, made a block at a time because decoding takes several times the memory."""
    if not variable.ndim:
        return _masked(variable, np.array(variable.values, float))
    values, axis = np.empty(variable.shape, dtype), int(np.argmax(np.array(variable.shape) > 1))
    # A stored chunk is unpacked whole, so blocks end where chunks do.
    chunk = variable.encoding.get("preferred_chunks", {}).get(variable.dims[axis], 1)
    for block in time_blocks(variable.shape[axis:], chunk, _CELLS_DECODED_AT_ONCE):
        index = (*[slice(None)] * axis, block)
        if np.result_type(variable.dtype, np.float32) == dtype:
            values[index] = variable[index].values
            _masked(variable, values[index])
        else:
            values[index] = _masked(variable, variable[index].values.astype(np.result_type(variable.dtype, np.float32)))
    return values


def _masked(variable: xr.DataArray, values: np.ndarray) -> np.ndarray:
    """The variable's `values`, in place, with NaN where they are unfit. Few blocks have any, as their ends show."""
    ends = np.array([pick.reduce(values, None, initial=np.nan) for pick in (np.fmin, np.fmax)])
    if _are_unfit(variable, ends, are_ends=True).any():
        values[_are_unfit(variable, values)] = np.nan
    return values


def _are_unfit(variable: xr.DataArray, values: np.ndarray, are_ends: bool = False) -> np.ndarray:
    """Whether each is outside the valid range or is netCDF's default fill, both of which xarray ignores."""
    attributes, encoding = variable.attrs, variable.encoding
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    stored = np.dtype(encoding.get("dtype", variable.dtype))
    is_unsigned = str(encoding.get("_Unsigned")).lower() == "true" and stored.kind == "i"
    stored = np.dtype(f"u{stored.itemsize}") if is_unsigned else stored
    slack = abs(scale) / 2 if stored.kind in "iu" else 0
    unfit = np.abs(values) > np.finfo(np.float32).max
    if "_FillValue" not in encoding and stored.name in _UNWRITTEN and "source" in encoding:
        unwritten = _UNWRITTEN[stored.name] * scale + offset
        nearest = np.clip(unwritten, *values) if are_ends else values
        unfit |= np.abs(nearest - unwritten) <= (slack or 1e-6 * unwritten)
    bounds = np.asarray(attributes.get("valid_range", ())).ravel()
    limits: Any = bounds if len(bounds) == 2 else (attributes.get("valid_min"), attributes.get("valid_max"))
    for limit, side in zip(limits, (-1, 1), strict=True):
        kind = np.asarray(limit).dtype.kind
        # Whole limits on floats are left over from packed values, and say nothing of those that were unpacked.
        if kind in "iu" and stored.kind in "iu":
            packed = int(limit) % 256**stored.itemsize if is_unsigned else int(limit)
            unfit |= side * np.sign(scale) * (values - (packed * float(scale) + float(offset))) > slack
        elif kind == "f":
            unfit |= side * (values - float(limit)) > slack + 1e-7 * abs(limit)
    return np.asarray(unfit)


def _open_grib(item: Item) -> list[xr.Dataset]:
    try:
        import cfgrib
    except ImportError:
        install = python_command("pip install cfgrib eccodes")
        raise InputError(f"{item.name}: GRIB needs two more packages: {install}") from None
    # No index file is left beside the user's data, and a damaged message is not skipped.
    options = {"indexpath": "", "errors": "raise"}
    return cfgrib.open_datasets(str(item.content), backend_kwargs=options, decode_timedelta=True)
