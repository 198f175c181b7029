"""Cut a dataset to data.region, before any of its values is read."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import xarray as xr

from stforecast.config.settings import DataSettings
from stforecast.data.cf.axes import Space, station_ids
from stforecast.data.cf.fields import as_slice
from stforecast.data.selection import in_region
from stforecast.errors import InputError


def grid_in_region(
    name: str, dataset: xr.Dataset, space: Space, time_dims: list[str], region: Sequence[float]
) -> xr.Dataset:
    """The rows and columns of a grid that have a cell in the region, side by side even across the grid's own edge."""
    assert space.position is not None
    is_inside, chosen = _are_inside(name, dataset, space, time_dims, region), {}
    for axis, dim in enumerate(space.dims):
        kept = np.flatnonzero(is_inside.any(axis=1 - axis))
        if dataset[space.position[1]].dims == (dim,) and len(breaks := np.flatnonzero(np.diff(kept) > 1)):
            chosen[dim] = np.roll(kept, -1 - breaks[0])
        else:
            chosen[dim] = np.arange(kept[0], kept[-1] + 1)
    dataset = dataset.isel({dim: as_slice(kept) for dim, kept in chosen.items()})
    longitudes = dataset[space.position[1]]
    if space.geographic and longitudes.ndim == 1 and (abs(np.diff(longitudes)) > 180).any():
        turned = np.unwrap(longitudes.values, period=360)
        turned = (turned - 360 * (turned.max() >= 360)).astype(longitudes.dtype)
        dataset = dataset.assign_coords({space.position[1]: longitudes.variable.copy(data=turned)})
    return dataset


def stations_in_region(
    name: str, dataset: xr.Dataset, space: Space, time_dims: list[str], settings: DataSettings
) -> xr.Dataset:
    """The stations in the region. A file with none is left as it is, since another may have some."""
    (dim,), count = space.dims, dataset.sizes[space.dims[0]]
    if station_ids(name, dataset, space, settings.node_name) == tuple(map(str, range(count))):
        dataset = dataset.assign_coords({dim: np.arange(count)})  # they keep their numbers
    with suppress(InputError):
        return dataset.isel(
            {dim: as_slice(np.flatnonzero(_are_inside(name, dataset, space, time_dims, settings.region or ())))}
        )
    return dataset


def _are_inside(
    name: str, dataset: xr.Dataset, space: Space, time_dims: list[str], region: Sequence[float]
) -> np.ndarray:
    fixed = dataset.isel(dict.fromkeys(time_dims, 0), missing_dims="ignore")
    pair = xr.broadcast(*(fixed[key] for key in space.position or ()))
    first, second = (own.transpose(*space.dims).values.astype(float) for own in pair[:: 1 if space.geographic else -1])
    return in_region(name, first, second, space.geographic, region)
