"""Forecasts as CF datasets, over stations or on the grid that the data had."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from stforecast.features.schema import Schema
from stforecast.inference.forecast import Forecast
from stforecast.inference.status import Status

_DEGREES = {"latitude": "degrees_north", "longitude": "degrees_east"}
_STATUS_FLAGS = {"flag_values": np.array(list(Status), np.int8), "flag_meanings": " ".join(Status.__members__)}


def to_dataset(forecast: Forecast, rolling: bool = False) -> xr.Dataset:
    """The forecast as a dataset: one origin over time or, if `rolling`, many over origin and lead.

    Zoned times are given in UTC.
    """
    schema, clock = forecast.schema, forecast.clock
    origins, times = (savable(clock.dates(steps.ravel())) for steps in (forecast.origins, forecast.steps))
    leads = forecast.leads
    when: dict[str, Any] = {"origin": origins[0], "time": times, "lead": ("time", leads)}
    if rolling:
        when = {"origin": origins, "lead": leads, "time": (("origin", "lead"), times.reshape(len(origins), -1))}
    dims, where = space(schema)
    dims = (*(("origin", "lead") if rolling else ("time",)), *dims)

    fields: dict[str, list[xr.DataArray]] = defaultdict(list)
    for index, target in enumerate(schema.targets):
        level, unit = schema.levels.get(target), {"units": schema.units[target]} if target in schema.units else {}
        for column, values in (forecast.by_quantile() | {"status": forecast.status, **forecast.columns}).items():
            own, axes = values[..., index] if rolling else values[0, ..., index], dims
            if forecast.paths is not None and not column:
                own, axes = np.moveaxis(forecast.paths[0, :, :, index], -1, 0), ("sample", *dims)
            field, stem = xr.DataArray(laid_out(own, schema), dims=axes), level.field if level else target
            field.attrs = {"long_name": f"{column or ('median' if axes == dims else 'path')} of the forecast of {stem}"}
            field.attrs |= _STATUS_FLAGS if column == "status" else {"units": "1"} if column[:2] == "p_" else unit
            field.encoding = {"grid_mapping": schema.grid.mapping} if schema.grid and schema.grid.mapping else {}
            if level:
                height = xr.Variable(level.dimension, [level.value], level.attributes)
                position = 1 + rolling + (axes != dims)
                field = field.expand_dims(level.dimension, position).assign_coords({level.dimension: height})
            name = f"{stem}_{column}" if column else stem
            while column and name in schema.targets:  # as `speed_mean` may well be
                name += "_"
            fields[name].append(field)
    arrays = {name: stacked(levels, ("sample", *dims)) for name, levels in fields.items()}
    # A variable may share a coordinate's name: lead is a metal too.
    coordinates = {name: values for name, values in (when | where).items() if name not in arrays}
    zone = {"timezone": clock.zone} if clock.zone else {}
    dataset = xr.Dataset(arrays, coordinates, {"Conventions": "CF-1.11", "source": "stforecast", **zone})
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
    return np.asarray(dates.tz_convert(None) if isinstance(dates, pd.DatetimeIndex) and dates.tz else dates)


def space(schema: Schema) -> tuple[tuple[str, ...], dict[str, Any]]:
    if grid := schema.grid:
        kept = {name: (own["dims"], grid.values(name), own["attrs"]) for name, own in grid.coordinates.items()}
        return (grid.rows, grid.columns), kept
    coordinates: dict[str, Any] = {"node": ("node", np.array(schema.nodes, object), {"cf_role": "timeseries_id"})}
    if schema.places:
        names = _DEGREES if schema.geographic else dict.fromkeys("xy")
        for (name, unit), values in zip(names.items(), np.array(schema.places, float).T, strict=True):
            coordinates[name] = ("node", values, {"standard_name": name, "units": unit} if unit else {})
    return ("node",), coordinates


def laid_out(values: np.ndarray, schema: Schema) -> np.ndarray:
    """[..., node] → [..., row, column] for a grid, with NaN or `absent` in cells that never had a reading."""
    if schema.grid is None:
        return values
    cells = schema.grid.cells(schema.nodes)
    return np.where(cells >= 0, values[..., cells], np.nan if values.dtype.kind == "f" else np.int8(Status.absent))


def stacked(levels: list[xr.DataArray], dims: tuple[str, ...]) -> xr.DataArray:
    height = next((dim for dim in levels[0].dims if dim not in dims), None)
    return levels[0] if height is None else xr.concat(levels, height).sortby(height)
