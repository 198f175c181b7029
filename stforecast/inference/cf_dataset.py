"""Forecasts and filled records as CF datasets, over stations or on the grid that the data had."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from stforecast.features.schema import Schema
from stforecast.inference.forecast import Forecast
from stforecast.inference.status import Status

_DEGREES = {"latitude": "degrees_north", "longitude": "degrees_east"}
_STATUS_FLAGS = {"flag_values": np.array(list(Status), np.int8), "flag_meanings": " ".join(Status.__members__)}


class Column(NamedTuple):
    """One column of a table, which gives a dataset a field for each target."""

    name: str  # follows the target's, and is empty for the value itself
    values: np.ndarray  # [*dims, node, target]
    dims: tuple[str, ...]
    title: str = ""  # starts the long name
    attributes: Mapping[str, Any] | None = None  # in place of the target's unit
    empty: Any = np.nan  # for the cells of a grid that never had a reading


def to_dataset(forecast: Forecast, rolling: bool = False) -> xr.Dataset:
    """The forecast as a dataset: one origin over time or, if `rolling`, many over origin and lead."""
    clock, leads = forecast.clock, forecast.leads
    origins, times = (savable(clock.dates(steps.ravel())) for steps in (forecast.origins, forecast.steps))
    when: dict[str, Any] = {"origin": origins[0], "time": times, "lead": ("time", leads)}
    if rolling:
        when = {"origin": origins, "lead": leads, "time": (("origin", "lead"), times.reshape(len(origins), -1))}
    dims, columns = ("origin", "lead") if rolling else ("time",), []
    for name, values in (forecast.by_quantile() | {"status": forecast.status, **forecast.columns}).items():
        column = Column(name, values if rolling else values[0], dims, f"{name or 'median'} of the forecast of")
        if name == "status":
            column = column._replace(attributes=_STATUS_FLAGS, empty=np.int8(Status.absent))
        elif name.startswith("p_"):
            column = column._replace(attributes={"units": "1"})
        elif forecast.paths is not None and not name:
            column = Column(name, np.moveaxis(forecast.paths[0], -1, 0), ("sample", *dims), "path of the forecast of")
        columns.append(column)
    return dataset_of(columns, forecast.schema, when, clock.zone)


def dataset_of(columns: Sequence[Column], schema: Schema, when: Mapping[str, Any], zone: str | None) -> xr.Dataset:
    """The columns as a dataset. `when` has the coordinates of their `dims`, with zoned times in UTC."""
    axes, where = _space(schema)
    fields: dict[str, list[xr.DataArray]] = defaultdict(list)
    for (index, target), column in product(enumerate(schema.targets), columns):
        level, unit = schema.levels.get(target), {"units": schema.units[target]} if target in schema.units else {}
        values, stem = column.values[..., index], level.field if level else target
        if schema.grid:
            cells = schema.grid.cells(schema.nodes)
            values = np.where(cells >= 0, values[..., cells], column.empty)
        title = {"long_name": f"{column.title} {stem}"} if column.title else {}
        field = xr.DataArray(values, dims=(*column.dims, *axes), attrs={**title, **(column.attributes or unit)})
        field.encoding = {"grid_mapping": schema.grid.mapping} if schema.grid and schema.grid.mapping else {}
        if level:
            height = xr.Variable(level.dimension, [level.value], level.attributes)
            field = field.expand_dims(level.dimension, len(column.dims)).assign_coords({level.dimension: height})
        name = f"{stem}_{column.name}" if column.name else stem
        while column.name and name in schema.targets:  # as `speed_mean` may well be
            name += "_"
        fields[name].append(field)
    arrays = {name: _stacked(levels) for name, levels in fields.items()}
    # A variable may share a coordinate's name: lead is a metal too.
    coordinates = {name: values for name, values in {**when, **where}.items() if name not in arrays}
    attributes = {"Conventions": "CF-1.11", "source": "stforecast"} | ({"timezone": zone} if zone else {})
    dataset = xr.Dataset(arrays, coordinates, attributes)
    for name, standard_name in (("time", "time"), ("origin", "forecast_reference_time")):
        if name in coordinates:
            dataset[name].attrs["standard_name"] = standard_name
    return dataset


def with_legal_names(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset under names that NetCDF and Zarr allow: `a/b` becomes `a_b` or, if that is taken, `a_b_`."""
    taken, names = {str(name) for name in dataset.variables}, {}
    for name in map(str, dataset.data_vars):
        if (legal := re.sub(r"^\W|[/\\\x00-\x1f]", "_", name)) != name:
            while legal in taken:
                legal += "_"
            taken.add(legal)
            names[name] = legal
    return dataset.rename(names)


def savable(dates: Any) -> np.ndarray:
    """The dates without a zone, which NetCDF and Zarr cannot hold. Zoned ones are given in UTC."""
    return np.asarray(dates.tz_convert(None) if isinstance(dates, pd.DatetimeIndex) and dates.tz else dates)


def _space(schema: Schema) -> tuple[tuple[str, ...], dict[str, Any]]:
    if grid := schema.grid:
        kept = {name: (own["dims"], grid.values(name), own["attrs"]) for name, own in grid.coordinates.items()}
        return (grid.rows, grid.columns), kept
    coordinates: dict[str, Any] = {"node": ("node", np.array(schema.nodes, object), {"cf_role": "timeseries_id"})}
    if schema.places:
        names = _DEGREES if schema.geographic else dict.fromkeys("xy")
        for (name, unit), values in zip(names.items(), np.array(schema.places, float).T, strict=True):
            coordinates[name] = ("node", values, {"standard_name": name, "units": unit} if unit else {})
    return ("node",), coordinates


def _stacked(levels: list[xr.DataArray]) -> xr.DataArray:
    """One field from its levels. The height is the only coordinate that they have yet."""
    height = next(iter(levels[0].coords), None)
    return levels[0] if height is None else xr.concat(levels, height).sortby(height)
