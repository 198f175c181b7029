"""Parse every item with the reader of its format."""

import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import pyarrow as pa

from stforecast.config.settings import DataSettings
from stforecast.data.labels import any_clash, are_stations
from stforecast.data.limits import DEFAULT_LIMITS
from stforecast.data.progress import in_threads, with_progress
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

_FILES_AT_ONCE = 2  # parsing holds the GIL for half of its time
_VALUES_WORTH_TIDYING = 1_000_000


@dataclass
class Loaded:
    """What the items hold."""

    records: list[Records] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    roles: dict[str, Any] = field(default_factory=dict)  # the first table's, as settings
    refusals: list[NoReadings] = field(default_factory=list)  # of the tables that were left out
    doubts: list[InputError | None] = field(default_factory=list)  # for each table
    rows: int = 0  # which a file without times follows on from
    size: int = 0  # the cells of the records

    def add(self, other: "Loaded") -> None:
        self.records += other.records
        self.notices += other.notices
        self.refusals += other.refusals
        self.doubts += other.doubts
        self.roles, self.rows, self.size = self.roles or other.roles, self.rows + other.rows, self.size + other.size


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
        with suppress(InputError):  # which comes again below, unless it was for the lack of the other times
            loaded = _load_all(items, settings, nodes, span, is_large)
            if (end := tail.of(loaded.records, settings)) and (tail.at is not None or span.holds_all_of(end, tail)):
                return replace(loaded, records=end)
    loaded = _load_all(items, settings, nodes, Span.of(settings), is_large)
    if tail and (
        is_large or items[0].limits.is_large(sum(part.cells for part in loaded.records), settings.store_above)
    ):
        loaded.records = tail.of(loaded.records, settings) or loaded.records  # which then say what is wrong
    return loaded


def _load_all(items: list[Item], settings: DataSettings, nodes: Collection[str], span: Span, is_large: bool) -> Loaded:
    """`span` has the times that are wanted at most. It `is_large` if that is known before any item is read."""
    loaded, draft, limits = Loaded(), Draft(), items[0].limits
    read = partial(
        _read, settings=settings, nodes={*nodes}, is_alone=len(items) == 1, span=span, draft=draft if is_large else None
    )
    results: Iterator[Loaded]
    if is_large and not settings.start and all(item.kind == "parquet" for item in items):
        results = in_threads("Reading the files", partial(read, before=Loaded()), items, _FILES_AT_ONCE)
    else:
        results = with_progress("Reading the files", (read(item, before=loaded) for item in items), len(items))
    with warnings.catch_warnings():  # threads may leave each other's filters in place
        for item, own in zip(items, results, strict=True):
            was_large = limits.is_large(loaded.size, settings.store_above)
            loaded.add(own)
            if limits != DEFAULT_LIMITS:
                limits.check_cells(item.name, loaded.size)
            elif limits.is_large(loaded.size, settings.store_above):
                start = len(loaded.records) - len(own.records) if was_large else 0
                loaded.records[start:] = [spilled(part, draft) for part in loaded.records[start:]]
            own.records.clear()
            if loaded.size > _VALUES_WORTH_TIDYING:  # Arrow would keep the memory of a table that has been read
                pa.default_memory_pool().release_unused()
    if not (records := loaded.records):
        raise loaded.refusals[0] if loaded.refusals and not loaded.rows else outside_period(items[0].name, settings)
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


def _read(
    item: Item,
    *,
    settings: DataSettings,
    nodes: Collection[str],
    is_alone: bool,
    span: Span,
    draft: Draft | None,
    before: Loaded,
) -> Loaded:
    """What one item holds. With a `draft`, its tables are read in pieces and spilled there."""
    loaded, found = Loaded(), list[dict[str, Any]]()

    def add(records: list[Records]) -> None:
        wanted = [own for part in records if (own := chosen(part, settings))]
        loaded.rows = loaded.rows * (item.kind == "parquet") + (len(records[-1].times) if records else 0)
        loaded.size += sum(part.size for part in wanted)
        loaded.records += [spilled(part, draft) for part in wanted] if draft else wanted

    def add_table(sheet: Sheet, is_only: bool) -> None:
        loaded.notices += sheet.notices
        rows_before = before.rows + loaded.rows * (item.kind == "parquet")
        try:
            records, roles, doubt = parse_sheet(sheet, settings, nodes, is_alone and is_only, rows_before)
        except NoReadings as refusal:
            refusal.sheet = sheet
            loaded.refusals.append(refusal)
            return
        loaded.roles = loaded.roles or roles
        loaded.doubts.append(doubt)
        found.append(roles)
        add(records)

    try:
        if item.kind in ("netcdf", "zarr", "grib", "xarray") or (item.kind == "hdf5" and not is_pandas_hdf5(item)):
            from stforecast.data.cf.readings import parse_item  # xarray is slow to load

            add(parse_item(item, settings, bool(nodes), before.size))
        elif item.kind == "numpy":
            add([parse_array(item, settings, before.rows)])
        elif item.kind == "parquet" and draft:
            for sheet in parquet_pieces(item, span):
                add_table(sheet, is_only=True)
            # A piece may have only one node or variable, so that its column was not recognised.
            if any(own != found[0] for own in found):
                roles = {role: max((own.get(role, ()) for own in found), key=len) for own in found for role in own}
                stated = settings.model_copy(update=roles)
                again = _read(
                    item, settings=stated, nodes=nodes, is_alone=is_alone, span=span, draft=draft, before=before
                )
                return replace(again, roles=roles)
        else:
            for sheet in (sheets := read_sheets(item, settings.encoding)):
                add_table(sheet, len(sheets) == 1)
    except NoReadings as refusal:
        loaded.refusals.append(refusal)
    return loaded
