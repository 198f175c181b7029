"""Parse every item with the reader of its format."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import pyarrow as pa

from stforecast.config.settings import DataSettings
from stforecast.data.labels import any_clash, are_stations
from stforecast.data.limits import DEFAULT_LIMITS
from stforecast.data.progress import with_progress
from stforecast.data.records import UNNAMED, Records
from stforecast.data.selection import Span, Tail, chosen, outside_period
from stforecast.data.sources import Item
from stforecast.data.store.spills import Draft, spilled
from stforecast.data.tabular.arrays import is_pandas_hdf5
from stforecast.data.tabular.parquet import parquet_pieces, read_footer
from stforecast.data.tabular.readings import WIDE, parse_sheet
from stforecast.data.tabular.sheets import read_sheets
from stforecast.data.tabular.tables import NoReadings, Sheet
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


def load_records(
    items: list[Item], settings: DataSettings, nodes: Collection[str] = (), tail: Tail | None = None
) -> Loaded:
    """The records of all items, within the chosen period. `nodes` are those of a saved model.

    A table without times, such as the node table in a folder of readings, is left out if others have them.
    The records of large items have their values on disk and, if only a `tail` is needed, are cut to that.
    """
    footers = [read_footer(item) for item in items if item.kind == "parquet"]
    is_large = items[0].limits.is_large(sum(footer.cells for footer in footers), settings.store_above)
    if tail and is_large and (span := tail.span_in([own.span for own in footers if own.cells])):
        with suppress(NoReadings):
            loaded = _load_all(items, settings, nodes, span, is_large)
            if (end := tail.of(loaded.records, settings)) and (tail.at is not None or span.holds_all_of(end, tail)):
                return replace(loaded, records=end)
    loaded = _load_all(items, settings, nodes, Span.of(settings), is_large)
    if tail and (is_large or items[0].limits.is_large(sum(part.size for part in loaded.records), settings.store_above)):
        loaded.records = tail.of(loaded.records, settings) or loaded.records  # which then say what is wrong
    return loaded


def _load_all(items: list[Item], settings: DataSettings, nodes: Collection[str], span: Span, is_large: bool) -> Loaded:
    """`span` has the times that are wanted at most. It `is_large` if that is known before any item is read."""
    loaded, size, steps_before, draft = Loaded(), 0, 0, None
    for item in with_progress("Reading the files", items, len(items)):
        try:
            for records in _parsed(item, settings, {*nodes}, len(items) == 1, steps_before, span, is_large, loaded):
                steps_before += len(records[-1].times) if records else 0
                records = [own for part in records if (own := chosen(part, settings))]
                size += sum(part.size for part in records)
                item.limits.check_cells(item.name, size * (item.limits != DEFAULT_LIMITS))  # others go to disk
                start = len(loaded.records)
                loaded.records += records
                if is_large or item.limits.is_large(size, settings.store_above):
                    start, draft = start if draft else 0, draft or Draft()
                    loaded.records[start:] = [spilled(part, draft) for part in loaded.records[start:]]
                del records
                if size > _VALUES_WORTH_TIDYING:  # Arrow would keep the memory of a table that has been read
                    pa.default_memory_pool().release_unused()
        except NoReadings as refusal:
            loaded.refusals.append(refusal)
    if not (records := loaded.records):
        raise loaded.refusals[0] if loaded.refusals and not steps_before else outside_period(items[0].name, settings)
    wide, stations = (
        [part for part in records if part.layout == WIDE],
        [part for part in records if part.nodes is UNNAMED],
    )
    variables = {name for part in stations for name in part.variables.names}
    if settings.layout == "auto" and (are_stations(wide) or any(variables & {*part.nodes.names} for part in wide)):
        return _load_all(items, settings.model_copy(update={"layout": "long"}), nodes, span, is_large)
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


def _parsed(
    item: Item,
    settings: DataSettings,
    nodes: Collection[str],
    is_alone: bool,
    steps_before: int,
    span: Span,
    in_pieces: bool,
    loaded: Loaded,
) -> Iterator[list[Records]]:
    """An item's records, a table at a time. What else it shows is added to what is `loaded`."""
    if item.kind in ("netcdf", "zarr", "grib", "xarray") or (item.kind == "hdf5" and not is_pandas_hdf5(item)):
        from stforecast.data.cf.readings import parse_item  # xarray is slow to load

        yield parse_item(item, settings, bool(nodes), sum(part.size for part in loaded.records))
    elif item.kind == "numpy":
        yield [parse_array(item, settings, steps_before)]
    else:
        sheets: Iterable[Sheet]
        if item.kind == "parquet" and in_pieces:
            sheets = parquet_pieces(item, span)
        else:
            is_alone &= len(sheets := read_sheets(item, settings.encoding)) == 1
        for sheet in sheets:
            loaded.notices += sheet.notices
            try:
                records, roles, doubt = parse_sheet(sheet, settings, nodes, is_alone, steps_before)
            except NoReadings as refusal:
                refusal.sheet = sheet
                loaded.refusals.append(refusal)
                continue
            loaded.roles = loaded.roles or roles
            loaded.doubts.append(doubt)
            steps_before += len(records[-1].times) * (item.kind == "parquet")
            del sheet
            yield records
