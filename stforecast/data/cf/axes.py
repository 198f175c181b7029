"""Which variables of a dataset tell the time and the place."""

from collections.abc import Collection
from itertools import product
from typing import Any, NamedTuple

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from stforecast.config.settings import DataSettings
from stforecast.data.clock import DAYS_IN_YEAR, SINCE_1970
from stforecast.data.grid import Grid
from stforecast.data.names import (
    LATITUDE_NAMES,
    LONGITUDE_NAMES,
    NODE_NAMES,
    as_label,
    lists_nodes,
    match_name,
    plain_name,
)
from stforecast.errors import InputError, listing, suggestion

# For each role: its standard names, its units, and its usual names.
_ROLES = {
    "latitude": (["latitude"], ["degrees_north", "degree_north", "degrees_N"], [*LATITUDE_NAMES, "navlat", "xlat"]),
    "longitude": (["longitude"], ["degrees_east", "degree_east", "degrees_E"], [*LONGITUDE_NAMES, "navlon", "xlong"]),
    "y": (["projection_y_coordinate", "grid_latitude"], [], ["y", "rlat", "northing"]),
    "x": (["projection_x_coordinate", "grid_longitude"], [], ["x", "rlon", "easting"]),
}
_SHORTEST_MONTH = 28 * 86_400_000_000  # in microseconds


class Space(NamedTuple):
    dims: tuple[str, ...]  # none for one station, one for several, and rows and columns for a grid
    position: tuple[str, str] | None  # latitude and longitude, or else y and x
    geographic: bool


def find_time(name: str, dataset: xr.Dataset, settings: DataSettings) -> str:
    """The time that the values are valid for, which for a forecast is not the time that it was made."""
    dated = [str(key) for key, variable in dataset.variables.items() if _holds_dates(variable)]
    dated = [key for key in dated if key not in describing_variables(dataset)]
    if settings.time:
        if found := match_name(settings.time[0], dated):
            return found
        raise InputError(f"{name}: data.time is {settings.time[0]!r}, which holds no dates. {suggestion('', dated)}")
    if not dated:
        raise InputError(
            f"{name}: no variable holds dates (it has {listing(dataset.variables) or 'none outside groups'}). "
            'Give the time variable units like "hours since 2024-01-01".'
        )

    def rank(key: str) -> tuple[bool, ...]:
        variable = dataset[key]
        is_valid_time = key == "valid_time" or variable.attrs.get("standard_name") == "time"
        return variable.size > 1, is_valid_time, key.casefold() == "time", key in dataset.dims

    return max(dated, key=rank)


def read_times(stamps: np.ndarray) -> tuple[pd.DatetimeIndex, str]:
    """The stamps and their calendar. Months are the same in all calendars."""
    if stamps.dtype.kind == "M" or not isinstance(stamps.flat[0], cftime.datetime):
        return pd.DatetimeIndex(stamps).round("ms").as_unit("us"), "standard"  # days in floating point are inexact
    calendar = stamps.flat[0].calendar
    elapsed = np.asarray(cftime.date2num(stamps, SINCE_1970), np.int64)
    if len(gaps := np.diff(np.unique(elapsed))) and gaps.min() >= _SHORTEST_MONTH:
        spelled = [f"{date.year:04}-{date.month:02}-{min(date.day, 28):02}T{date.hour:02}" for date in stamps]
        return pd.DatetimeIndex(np.array(spelled, "datetime64[us]")), "standard"
    return pd.DatetimeIndex(elapsed.astype("datetime64[us]")), calendar if calendar in DAYS_IN_YEAR else "standard"


def find_space(name: str, dataset: xr.Dataset, time_dims: Collection[str], settings: DataSettings) -> Space:
    degrees, planar = _pair(dataset, "latitude", "longitude"), _pair(dataset, "y", "x")
    position = degrees or planar
    dims = [str(dim) for key in position or () for dim in dataset[key].dims if dim not in time_dims]
    if settings.node_name:
        key = match_name(settings.node_name, [*map(str, dataset.variables), *map(str, dataset.dims)])
        if key is None or len(dataset[key].dims) != 1:
            raise InputError(
                f"{name}: data.node is {settings.node_name!r}, which lists no stations. It has {listing(dataset.dims)}."
            )
        own = [str(dataset[key].dims[0])]
        return Space(tuple(own), position if {*dims} == {*own} else None, bool(degrees))
    if len({*dims}) == 2 and all(dataset.sizes[dim] == 1 for dim in dims):  # a grid of one cell is a station
        return Space((), position, bool(degrees))
    if not dims:
        fields = [field for key, field in dataset.data_vars.items() if key not in describing_variables(dataset)]
        spanned = {str(dim) for field in fields if {*time_dims} & {*field.dims} for dim in field.dims}
        free = [dim for dim in map(str, dataset.dims) if dim in spanned and dim not in time_dims]
        named = [dim for dim in free if lists_nodes(dim)]
        dims = named[:1] or ([] if position else [dim for dim in free if dataset.sizes[dim] > 1])
        if len(dims) > 1:
            raise InputError(
                f"{name}: {listing(dims)} could each list the nodes. Name one with --set data.node=NAME, or give a "
                "grid coordinates called latitude and longitude, or y and x."
            )
    return Space(tuple(dict.fromkeys(dims)), position, bool(degrees))


def with_numbered_cells(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with y and x counted from 0, if it is a stack of images without coordinates."""
    if {"y", "x"} <= {*dataset.dims} and not (_pair(dataset, "latitude", "longitude") or _pair(dataset, "y", "x")):
        return dataset.assign_coords({dim: np.arange(dataset.sizes[dim]) for dim in ("y", "x")})
    return dataset


def in_plain_degrees(dataset: xr.Dataset, space: Space) -> xr.Dataset:
    """Positions in radians become degrees, and a last column that repeats the first, for plotting, is dropped."""
    if not space.geographic or space.position is None:
        return dataset
    for key, unit in zip(space.position, ("degrees_north", "degrees_east"), strict=True):
        if str(dataset[key].attrs.get("units")).startswith("rad"):
            dataset = dataset.assign_coords(
                {key: (dataset[key].dims, np.degrees(dataset[key].values), {"units": unit})}
            )
    longitudes = dataset[space.position[1]]
    if len(space.dims) == 2 and longitudes.ndim == 1 and np.isclose(np.ptp(longitudes.values), 360):
        return dataset.isel({longitudes.dims[0]: slice(-1)})
    return dataset


def station_ids(name: str, dataset: xr.Dataset, space: Space, node: str | None) -> tuple[str, ...] | None:
    """The stations' ids, or None for a lone station without a name."""
    keys = [str(key) for key, variable in dataset.variables.items() if variable.dims == space.dims]
    marked = [key for key in keys if dataset[key].attrs.get("cf_role") == "timeseries_id"]
    named = [key for usual in NODE_NAMES for key in keys if plain_name(key) == usual]
    own = [key for key in space.dims if key in keys]
    for key in [*filter(None, [node and match_name(node, keys)]), *marked, *own, *named]:
        ids = tuple(map(as_label, np.atleast_1d(dataset[key].values).tolist()))
        if len(set(ids)) == len(ids) and all(ids):
            return ids
        if key in (node, *marked, *own):
            raise InputError(f"{name}: the ids in {key!r} repeat or are empty. Name others with --set data.node=NAME.")
    return tuple(map(str, range(dataset.sizes[space.dims[0]]))) if space.dims else None


def build_grid(dataset: xr.Dataset, space: Space) -> Grid:
    assert space.position is not None
    rows, columns = space.dims
    if dataset[space.position[0]].ndim > 1 and (planar := _pair(dataset, "y", "x")) and planar[::-1] == space.dims:
        rows, columns = planar
    mapping = next((str(key) for key in dataset.variables if "grid_mapping_name" in dataset[key].attrs), None)
    coordinates = {}
    for key in dict.fromkeys([rows, columns, *space.position, *filter(None, [mapping])]):
        variable = dataset[key].variable.transpose(rows, columns, missing_dims="ignore")
        if variable.dtype.kind not in "iuf":
            variable = variable.copy(data=np.arange(variable.size, dtype=np.int32).reshape(variable.shape))
        described = {"dims": list(variable.dims), "data": variable.values.tolist(), "dtype": variable.dtype.name}
        coordinates[key] = described | {"attrs": plain_attributes(variable.attrs)}
    for dim, key in zip((rows, columns), space.position, strict=True):
        if dim not in dataset.variables and dataset[key].dims == (dim,):
            coordinates[dim] = coordinates[key]
    degrees = space.position if space.geographic else None
    return Grid(rows=rows, columns=columns, degrees=degrees, coordinates=coordinates, mapping=mapping)


def plain_attributes(attributes: dict[Any, Any]) -> dict[str, Any]:
    """Attributes that JSON can hold, less those that point at variables which are not kept."""
    kept = {str(key): np.asarray(value) for key, value in attributes.items() if key not in ("bounds", "coordinates")}
    return {key: value.tolist() for key, value in kept.items() if value.dtype.kind in "iufU"}


def describing_variables(dataset: xr.Dataset) -> set[str]:
    """The names of the variables that only describe others: cell bounds, quality flags and the like."""
    pointers = ("bounds", "climatology", "ancillary_variables")
    attributes = [variable.attrs | variable.encoding for variable in dataset.variables.values()]
    pointed = {key for own in attributes for pointer in pointers for key in str(own.get(pointer, "")).split()}
    return pointed | {str(key) for key in dataset.variables if str(key).endswith(("_bnds", "_bounds"))}


def _holds_dates(variable: xr.Variable) -> bool:
    if variable.dtype.kind != "O" or not variable.size:
        return variable.dtype.kind == "M"
    return isinstance(variable[(0,) * variable.ndim].values.item(), cftime.datetime | pd.Timestamp)


def _pair(dataset: xr.Dataset, *roles: str) -> tuple[str, str] | None:
    """Two variables that place the same cells. A model may have further pairs, for winds on staggered grids."""
    for first, second in product(*(_with_role(dataset, role) for role in roles)):
        one, other = dataset.variables[first], dataset.variables[second]
        if {*one.dims} == {*other.dims} or max(one.ndim, other.ndim) < 2:
            return first, second
    return None


def _with_role(dataset: xr.Dataset, role: str) -> list[str]:
    """The variables that have a role such as latitude. Those with a usual name come first."""
    standard_names, units, names = _ROLES[role]
    describing = describing_variables(dataset)
    found = [
        str(key)
        for key, variable in dataset.variables.items()
        if key not in describing and variable.dtype.kind in "iuf"
        if variable.attrs.get("standard_name") in standard_names
        or str(variable.attrs.get("units")) in units
        or plain_name(str(key)) in names
    ]
    return sorted(found, key=lambda key: plain_name(key) not in names)
