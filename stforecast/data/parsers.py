"""Parse every item with the reader of its format."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from stforecast.config.settings import DataSettings
from stforecast.data.labelling import are_stations
from stforecast.data.records import Records
from stforecast.data.sources import Item
from stforecast.data.tabular.arrays import is_pandas_hdf5
from stforecast.data.tabular.parsing import WIDE, parse_sheet
from stforecast.data.tabular.sheets import read_sheets
from stforecast.data.tabular.tables import NoReadings, Sheet
from stforecast.data.tabular.undated import parse_array
from stforecast.errors import InputError, listing

_CELLS_WORTH_TIDYING = 1_000_000


class Loaded(NamedTuple):
    records: list[Records]
    undated: list[Sheet]  # the tables that were left out
    notices: list[str]


def load_records(items: list[Item], settings: DataSettings) -> Loaded:
    """A table without times, such as the node table in a folder of readings, is left out if others have them."""
    records: list[Records] = []
    refusals: list[NoReadings] = []
    notices: list[str] = []
    cells = counted_steps = 0
    for item in items:
        for part in _parse(item, settings, len(items) == 1, counted_steps, refusals, notices):
            records.append(part)
            cells += part.values.size
            item.limits.check_cells(part.source, cells)
        if cells > _CELLS_WORTH_TIDYING:  # Arrow would keep the memory of a table that has been read
            pa.default_memory_pool().release_unused()
        counted_steps += len(records[-1].times) if records and records[-1].source == item.name else 0
    if not records:
        raise refusals[0]
    if settings.layout == "auto" and are_stations([part for part in records if part.layout == WIDE]):
        return load_records(items, settings.model_copy(update={"layout": "long"}))
    notices += _check_succession([part for part in records if part.is_counted and part.nodes.names])
    notices += [f"Left out of the readings: {str(refusal).partition('. ')[0]}." for refusal in refusals]
    return Loaded(records, [refusal.sheet for refusal in refusals if refusal.sheet], notices)


def _check_succession(counted: list[Records]) -> list[str]:
    """Files without times can only follow one another."""
    for earlier, later in pairwise(counted):
        if {*earlier.nodes.names} != {*later.nodes.names}:
            raise InputError(
                f"{earlier.source} and {later.source}: without times, one would follow on from the other, but their "
                "columns differ. Name only the files of readings."
            )
    order = listing((part.label for part in counted), 4)
    return [f"Files without times are taken to follow one another, in the order {order}."] * (len(counted) > 1)


def _parse(
    item: Item,
    settings: DataSettings,
    is_alone: bool,
    steps_before: int,
    refusals: list[NoReadings],
    notices: list[str],
) -> Iterator[Records]:
    try:
        if item.kind in ("netcdf", "zarr", "grib", "xarray") or (item.kind == "hdf5" and not is_pandas_hdf5(item)):
            from stforecast.data.cf.parsing import parse_item  # xarray is slow to load

            yield from parse_item(item, settings)
        elif item.kind == "numpy":
            yield parse_array(item, settings, steps_before)
        else:
            sheets = read_sheets(item)
            parse = partial(parse_sheet, settings=settings, is_alone=is_alone and len(sheets) == 1)
            for sheet in sheets:
                notices += sheet.notices
                try:
                    yield from parse(sheet, steps_before=steps_before)
                except NoReadings as refusal:
                    refusal.sheet = sheet
                    refusals.append(refusal)
    except NoReadings as refusal:
        refusals.append(refusal)
