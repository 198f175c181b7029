"""Parse a dataset of stations or of a grid into Records."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from stforecast.config.settings import DataSettings
from stforecast.data.cf.axes import (
    Space,
    build_grid,
    describing_variables,
    find_space,
    find_time,
    in_plain_degrees,
    plain_attributes,
    read_times,
    station_ids,
    with_numbered_cells,
)
from stforecast.data.cf.fields import Field
from stforecast.data.cf.files import open_datasets
from stforecast.data.cf.regions import grid_in_region, stations_in_region
from stforecast.data.grid import Level
from stforecast.data.limits import DEFAULT_LIMITS
from stforecast.data.names import as_label, is_flag, named_columns
from stforecast.data.panel import Coordinates
from stforecast.data.records import EVERYWHERE, UNNAMED, Labels, Records, Unread
from stforecast.data.sources import Item
from stforecast.errors import InputError, listing

_MOST_LEVELS = 200
_READ_AT_ONCE = 16_000_000  # cells


def parse_item(item: Item, settings: DataSettings, is_fresh: bool = False, cells_before: int = 0) -> list[Records]:
    """The item's records. Unless they and those before them are few, their values are left Unread."""
    with open_datasets(item, settings, is_fresh) as datasets:
        cells = cells_before + sum(field.size for dataset in datasets for field in dataset.data_vars.values())
        is_late = cells > min(_READ_AT_ONCE, settings.store_above) and item.limits == DEFAULT_LIMITS
        return [part for dataset in datasets for part in _parse(item, dataset, settings, is_late)]


def _parse(item: Item, dataset: xr.Dataset, settings: DataSettings, is_late: bool) -> Iterator[Records]:
    """One Records for each variable and level."""
    name, dataset = item.name, dataset.rename({key: str(key) for key in dataset.variables if not isinstance(key, str)})
    time = find_time(name, dataset, settings)
    if dataset[time].ndim == 0:  # a file for each time
        dataset = dataset.set_coords(time).expand_dims(time)
    dataset = with_numbered_cells(dataset)
    space = find_space(name, dataset, _dims_of_time_alone(dataset, time), settings)
    dataset = in_plain_degrees(dataset, space)
    time_dims = [str(dim) for dim in dataset[time].dims if dim not in space.dims]
    if settings.region and len(space.dims) == 2:
        dataset = grid_in_region(name, dataset, space, time_dims, settings.region)
    elif settings.region and space.dims and space.position and _owners_of_rows(dataset, time, space, time_dims) is None:
        dataset = stations_in_region(name, dataset, space, time_dims, settings)
    fields, flags = _fields(dataset, time, time_dims, space, settings)
    if empty := [dim for field in fields for dim in field.dims if not field.sizes[dim]]:
        raise InputError(f"{name}: {empty[0]!r} has a length of 0, as after a selection that matched nothing. Redo it.")
    owners = _owners_of_rows(dataset, time, space, time_dims) if fields else None
    fields, elsewhere = (fields, []) if owners is not None else _on_the_nodes(fields, space, settings)
    if not fields:
        raise InputError(f"{name}: none of {listing(dataset.data_vars)} holds numbers over {time!r}. Export it again.")
    steps, nodes = (math.prod(dataset.sizes[dim] for dim in dims) for dims in (time_dims, space.dims))
    is_ragged = owners is not None and not {*space.dims} & {*dataset[time].dims}
    width = 1 if is_ragged else nodes
    item.limits.check_shape(name, 0 if is_ragged else steps, nodes, 0)
    if not (is_late := is_late and owners is None and len(time_dims) == 1):
        item.limits.check_cells(name, sum(max(field.size, steps * width) for field in fields))

    stamps = dataset[time].transpose(*time_dims, ...).values.ravel()
    dated = pd.notna(stamps)
    if not dated.all() and owners is None:
        raise InputError(f"{name}: {time!r} is missing at position {int(dated.argmin()) + 1}. Drop that step.")
    times, calendar = read_times(stamps[dated])
    if owners is None and len(time_dims) == 1:
        _refuse_repeats(name, time, stamps)
    zone = settings.timezone or dataset.attrs.get("timezone") or getattr(dataset[time].dtype, "tz", None)
    if zone and calendar == "standard":  # CF times are in UTC
        times = _in_zone(name, times, str(zone))
    base = Records(name, item.label, "", times, np.empty(0), UNNAMED, UNNAMED, calendar=calendar)
    notes = {"left out {} as flags": flags, "left out {} as not being at the nodes' places": elsewhere}
    base = _placed(replace(base, notes=notes), dataset, space, time_dims, settings)
    if owners is not None:
        base = replace(base, nodes=Labels(base.nodes.names, owners[dated]))

    for field in fields:
        dims = (base.grid.rows, base.grid.columns) if base.grid else space.dims
        own_space = [dim for dim in dims if dim in field.dims]
        if 0 < len(own_space) < len(dims):  # such as a zonal mean
            field, own_space = field.broadcast_like(dataset[dims[0]] + dataset[dims[1]]), list(dims)
        unit = as_label(field.attrs.get("units", ""))
        is_summed = _is_summed(field)
        issued = _issued(dataset, time, time_dims, is_summed) if owners is None and calendar == "standard" else None
        reader = Field(name, field, time_dims, own_space)
        levels, whole = list(_levels(name, field, reader.levels)), None if is_late else reader.whole()
        for variable, position, level in levels:
            values: Unread | np.ndarray
            if whole is None:
                values = Unread(reader, position, np.arange(steps), math.prod(field.sizes[dim] for dim in own_space))
            elif owners is None:
                values = whole[position].reshape(steps, -1, 1)
            else:
                values = whole[position].reshape(-1, 1, 1)[dated]
            part = replace(base, values=values, variables=Labels((variable,)), units={variable: unit} if unit else {})
            part = replace(part, levels={variable: level} if level else {}, issued=issued, is_summed=is_summed)
            yield (
                part
                if own_space or owners is not None or not space.dims
                else replace(part, nodes=EVERYWHERE, grid=None)
            )


def _is_summed(field: xr.DataArray) -> bool:
    methods, name = (str(field.attrs.get(key)) for key in ("cell_methods", "standard_name"))
    is_fallen = re.search(r"(?:precipitation|fall)_amount$", name)
    return field.attrs.get("GRIB_stepType") == "accum" or bool(is_fallen or re.search(r"(?:time|step): sum", methods))


def _issued(dataset: xr.Dataset, time: str, time_dims: list[str], is_summed: bool) -> np.ndarray | None:
    """When each time's forecast was made. Accumulations that do not say may be since midnight, as ERA5-Land's are."""
    valid = dataset[time].variable.transpose(*time_dims)
    for key, variable in dataset.variables.items():
        is_reference = variable.attrs.get("standard_name") == "forecast_reference_time" and variable.dtype.kind == "M"
        if is_reference and key != time and {*variable.dims} <= {*time_dims}:
            return read_times(variable.set_dims(dict(valid.sizes)).values.ravel())[0].asi8
    if not is_summed or not any(field.attrs.get("GRIB_stepType") == "accum" for field in dataset.data_vars.values()):
        return None
    return (read_times(valid.values.ravel())[0] - pd.Timedelta(microseconds=1)).floor("D").as_unit("us").asi8


def _refuse_repeats(name: str, time: str, stamps: np.ndarray) -> None:
    """Refuse a time that occurs thrice, as lost records do. Overlapping exports and clock changes give it twice."""
    counts = pd.Series(stamps).value_counts()
    if counts.iloc[0] > 2:
        raise InputError(
            f"{name}: {time!r} holds {counts.index[0]} {counts.iloc[0]:,} times, as in a damaged file. Export it again "
            "with each time once or, if they are different stations', add --set data.node=NAME."
        )


def _dims_of_time_alone(dataset: xr.Dataset, time: str) -> list[str]:
    """The time variable's dimensions, less the stations' where each station has its own times."""
    dims = [str(dim) for dim in dataset[time].dims]
    is_stations = str(dataset.attrs.get("featureType", "")).casefold() == "timeseries"
    return dims[1:] if len(dims) == 2 and is_stations else dims


def _fields(
    dataset: xr.Dataset, time: str, time_dims: list[str], space: Space, settings: DataSettings
) -> tuple[list[xr.DataArray], list[str]]:
    """The measured variables, and the names of the flags among the others."""
    wanted = named_columns([*settings.targets, *settings.future], list(map(str, dataset.data_vars)))
    describing, fields, flags = describing_variables(dataset), [], []
    for key, field in dataset.data_vars.items():
        is_series = field.dtype.kind in "biuf" and {*time_dims} <= {*field.dims}
        if not is_series or key in (time, *(space.position or ())) or "instance_dimension" in field.attrs:
            continue
        if key in wanted or not (
            key in describing or is_flag(str(key)) or {"flag_values", "flag_masks"} & {*field.attrs}
        ):
            fields.append(field)
        elif not str(key).endswith(("_bnds", "_bounds")):
            flags.append(str(key))
    return fields, flags


def _on_the_nodes(
    fields: list[xr.DataArray], space: Space, settings: DataSettings
) -> tuple[list[xr.DataArray], list[str]]:
    """Leave out, and name, the likes of a step counter or a wind on a staggered grid, unless they were asked for."""
    names = [str(field.name) for field in fields]
    placed = {name for name, field in zip(names, fields, strict=True) if {*space.dims} <= {*field.dims}}
    kept = placed | named_columns([*settings.targets, *settings.future], names) if placed else {*names}
    return [field for field in fields if field.name in kept], [name for name in names if name not in kept]


def _owners_of_rows(dataset: xr.Dataset, time: str, space: Space, time_dims: list[str]) -> np.ndarray | None:
    """Each time's station, for CF's three ways to store stations that share no clock."""
    if len(space.dims) != 1:
        return None
    stations = np.arange(dataset.sizes[space.dims[0]])
    if space.dims[0] in dataset[time].dims:
        return np.tile(stations, dataset[time].size // len(stations))
    for variable in dataset.variables.values():
        if variable.attrs.get("sample_dimension") in time_dims:
            return stations.repeat(variable.values.astype(int))
        if variable.attrs.get("instance_dimension") == space.dims[0]:
            return variable.values.astype(int)
    return None


def _in_zone(name: str, times: pd.DatetimeIndex, zone: str) -> pd.DatetimeIndex:
    try:
        return (times if times.tz else times.tz_localize("UTC")).tz_convert(zone)
    except (KeyError, ValueError):
        raise InputError(f"{name}: its timezone {zone!r} is unknown. Name one with --set data.timezone=NAME.") from None


def _placed(base: Records, dataset: xr.Dataset, space: Space, time_dims: list[str], settings: DataSettings) -> Records:
    fixed = dataset.isel(dict.fromkeys(time_dims, 0), missing_dims="ignore")
    if len(space.dims) == 2:
        grid = build_grid(fixed, space)
        if (ids := pd.Index(grid.ids.ravel())).has_duplicates:
            twice = ids[ids.duplicated()][0]
            raise InputError(f"{base.source}: several cells lie at {twice}. Give each its own coordinates.")
        space = space._replace(dims=(grid.rows, grid.columns))
        layout = f"a grid of {' × '.join(map(str, grid.ids.shape))} cells"
        base = replace(base, layout=layout, grid=grid, nodes=Labels(tuple(ids)))
        points = grid.points().reshape(-1, 2)
    else:
        ids = station_ids(base.source, dataset, space, settings.node_name)
        layout = f"stations along {space.dims[0]!r}" if space.dims else "a station a file"
        base = replace(base, layout=layout, nodes=Labels(ids) if ids else UNNAMED)
        pair = [np.broadcast_to(fixed[key].values.ravel(), len(base.nodes.names)) for key in space.position or ()]
        points = np.column_stack(pair if space.geographic else pair[::-1]).astype(float) if pair else np.empty((0, 2))
    if space.geographic and (beyond := np.abs(points[:, 0]) > 90.001).any():
        node = base.nodes.names[int(beyond.argmax())]
        raise InputError(
            f"{base.source}: the latitude of {node!r} is beyond ±90 degrees. Check that it is not swapped."
        )
    facts = {
        key: dataset[key].transpose(*space.dims).values.ravel()
        for key in _timeless(dataset, time_dims)
        if space.dims and {*dataset[key].dims} == {*space.dims} and key not in (*space.dims, *(space.position or ()))
        if dataset[key].dtype.kind in "biufU" and not {"sample_dimension", "cf_role"} & {*dataset[key].attrs}
    }
    coordinates = Coordinates(points, space.geographic) if points.size else None
    return replace(base, coordinates=coordinates, facts=pd.DataFrame(facts) if facts else None)


def _timeless(dataset: xr.Dataset, time_dims: list[str]) -> list[str]:
    return [str(key) for key, variable in dataset.variables.items() if not {*time_dims} & {*variable.dims}]


def _levels(name: str, field: xr.DataArray, others: list[str]) -> Iterator[tuple[str, tuple[int, ...], Level | None]]:
    """Any further dimension, such as pressure levels, makes a variable of each of its values: `t_850`."""
    if math.prod(field.sizes[dim] for dim in others) > _MOST_LEVELS:
        raise InputError(
            f"{name}: {field.name!r} has over {_MOST_LEVELS} series for each node, along {listing(others)}. "
            "Select some or, if those are the nodes, add --set data.node=NAME."
        )
    for position in product(*(range(field.sizes[dim]) for dim in others)):
        varying = [(dim, at) for dim, at in zip(others, position, strict=True) if field.sizes[dim] > 1]
        labels = [field[dim].values.tolist()[at] for dim, at in varying]
        level = None
        if len(varying) == 1 and isinstance(labels[0], int | float | str):
            dimension = varying[0][0]
            level = Level(str(field.name), dimension, labels[0], plain_attributes(field[dimension].attrs))
        yield "_".join([str(field.name), *map(as_label, labels)]), position, level
