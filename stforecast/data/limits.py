"""The largest input that is read. Each limit is checked before the memory is taken."""

from typing import NamedTuple

from stforecast.errors import InputError

MOST_NODES = 500_000
MOST_CORRELATED_NODES = 50_000
MOST_STORED_CELLS = 100_000_000_000
MOST_LINE_BYTES = 1 << 22
MOST_TEXT_BYTES = 4_000_000_000
MOST_UNPACKED_BYTES = 8_000_000_000

_CHOOSE = "Give fewer variables or nodes, or a shorter period, as with data.inputs, data.region or data.since."


class Limits(NamedTuple):
    """The largest panel that one call may read. The server gives its requests lower limits than these."""

    steps: int = 20_000_000
    cells: int = 2_000_000_000
    columns: int = 100_000  # of a text table

    def check_shape(self, source: str, steps: int, nodes: int, variables: int) -> None:
        _check(source, nodes, MOST_NODES, "nodes", "Choose a part with data.region, or coarsen the grid.")
        _check(source, steps, self.steps, "steps", "Give a shorter period, or readings at a longer step.")
        self.check_cells(source, steps * nodes * variables)

    def check_columns(self, source: str, columns: int) -> None:
        _check(source, columns, self.columns, "columns", "Check the line breaks, or give a row for each time and node.")

    def check_cells(self, source: str, cells: int) -> None:
        _check(source, cells, self.cells, "cells", _CHOOSE)

    def is_large(self, cells: int, store_above: int) -> bool:
        """Whether so many cells are kept on disk. Those of a request to the server never are."""
        return self == DEFAULT_LIMITS and cells > min(store_above, self.cells)


DEFAULT_LIMITS = Limits()


def check_stored(source: str, cells: int, limits: Limits) -> None:
    _check(source, cells, MOST_STORED_CELLS if limits == DEFAULT_LIMITS else limits.cells, "cells", _CHOOSE)


def check_correlated(source: str, nodes: int) -> None:
    mend = "Give their coordinates with --nodes, or their links with --edges."
    _check(source, nodes, MOST_CORRELATED_NODES, "nodes to link by correlation", mend)


def check_text(source: str, size: int) -> None:
    _check(source, size, MOST_TEXT_BYTES, "bytes of text", "Split the file, or save it as Parquet.")


def check_unpacked(source: str, size: int) -> None:
    _check(source, size, MOST_UNPACKED_BYTES, "unpacked bytes", "Unpack it yourself, and name the files to read.")


def _check(source: str, count: int, limit: int, things: str, mend: str) -> None:
    if count > limit:
        raise InputError(f"{source}: {count:,} {things} are more than the limit of {limit:,}. {mend}")
