"""Parse every item with the reader of its format."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import pyarrow as pa

from stforecast.config.settings import DataSettings
from stforecast.data.labels import any_clash, are_stations
from stforecast.data.records import UNNAMED, Records
from stforecast.data.sources import Item
from stforecast.data.tabular.arrays import is_pandas_hdf5
from stforecast.data.tabular.readings import WIDE, parse_sheet
from stforecast.data.tabular.sheets import read_sheets
from stforecast.data.tabular.tables import NoReadings
from stforecast.data.tabular.undated import parse_array
from stforecast.errors import InputError, listing

_VALUES_WORTH_TIDYING = 1_000_000


@dataclass
class Loaded:
    """What the items hold."""

    records: list[Records] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    roles: dict[str, Any] = field(default_factory=dict)  # the first table's, as settings
    refusals: list[NoReadings] = field(default_factory=list)  # of the tables that were left out
    doubts: list[InputError | None] = field(default_factory=list)  # for each table


def load_records(items: list[Item], settings: DataSettings, nodes: Collection[str] = ()) -> Loaded:
    """The records of all items. `nodes` are those of a saved model.

    A table without times, such as the node table in a folder of readings, is left out if others have them.
    """
    loaded, size, steps_before = Loaded(), 0, 0
    for item in items:
        count = len(loaded.records)
        try:
            _load(item, settings, {*nodes}, len(items) == 1, steps_before, loaded)
        except NoReadings as refusal:
            loaded.refusals.append(refusal)
        size += sum(part.values.size for part in loaded.records[count:])
        item.limits.check_cells(item.name, size)
        if size > _VALUES_WORTH_TIDYING:  # Arrow would keep the memory of a table that has been read
            pa.default_memory_pool().release_unused()
        steps_before += len(loaded.records[-1].times) if loaded.records[count:] else 0
    if not (records := loaded.records):
        raise loaded.refusals[0]
    wide, stations = (
        [part for part in records if part.layout == WIDE],
        [part for part in records if part.nodes is UNNAMED],
    )
    variables = {name for part in stations for name in part.variables.names}
    if settings.layout == "auto" and (are_stations(wide) or any(variables & {*part.nodes.names} for part in wide)):
        return load_records(items, settings.model_copy(update={"layout": "long"}), nodes)
    # Files of one station each leave no doubt that their columns are variables.
    doubts = [doubt for doubt in loaded.doubts if doubt]
    if doubts and len(doubts) >= len(loaded.doubts) / 2 and not nodes and not any_clash(stations):
        raise doubts[0]
    loaded.notices += _check_succession([part for part in records if part.is_counted and part.nodes.names])
    loaded.notices += [f"Left out of the readings: {str(own).partition('. ')[0]}." for own in loaded.refusals]
    return loaded


def _check_succession(counted: list[Records]) -> list[str]:
    """The notice of the order in which files without times follow one another."""
    for earlier, later in pairwise(counted):
        if {*earlier.nodes.names} != {*later.nodes.names}:
            raise InputError(
                f"{earlier.source} and {later.source}: without times, one would follow on from the other, but their "
                "columns differ. Name only the files of readings."
            )
    order = listing((part.label for part in counted), 4)
    return [f"Files without times are taken to follow one another, in the order {order}."] * (len(counted) > 1)


def _load(
    item: Item, settings: DataSettings, nodes: Collection[str], is_alone: bool, steps_before: int, loaded: Loaded
) -> None:
    """Add an item's content to what is `loaded`."""
    if item.kind in ("netcdf", "zarr", "grib", "xarray") or (item.kind == "hdf5" and not is_pandas_hdf5(item)):
        from stforecast.data.cf.readings import parse_item  # xarray is slow to load

        loaded.records += parse_item(item, settings)
    elif item.kind == "numpy":
        loaded.records.append(parse_array(item, settings, steps_before))
    else:
        for sheet in (sheets := read_sheets(item, settings.encoding)):
            loaded.notices += sheet.notices
            try:
                records, roles, doubt = parse_sheet(sheet, settings, nodes, is_alone and len(sheets) == 1, steps_before)
            except NoReadings as refusal:
                refusal.sheet = sheet
                loaded.refusals.append(refusal)
                continue
            loaded.records += records
            loaded.roles = loaded.roles or roles
            loaded.doubts.append(doubt)
