"""Evidence on whether columns hold one quantity at several nodes, or several quantities."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from stforecast.data.names import measures_in, split_unit, words
from stforecast.data.tabular.headers import is_unit

MOST_COMPARED = 30  # series
_FEWEST_ROWS, _MOST_ROWS = 10, 2000
_STATISTICS = {"min", "max", "mean", "avg", "std", "sum", "tot", "minimum", "maximum", "average"}
# A place such as Speed Rd or Wind Gap measures no speed or wind. A name like `road temp` or `temp_road` does.
_PLACE = re.compile(
    r"\w (?:rd|road|st|street|ave?|avenue|blvd|dr|drive|ln|way|hwy|highway|bridge|square|park|hill|gap|creek|valley)\b",
    re.IGNORECASE,
)


def names_differ(columns: Sequence[str], unit_row: Mapping[str, str]) -> bool | None:
    """Whether names and units show the columns to be different quantities. None where they only suggest it."""
    units = {unit_row.get(column) or split_unit(column)[1] or "" for column in columns} - {""}
    if len({unit.casefold() for unit in units}) > 1:  # brackets may also hold the likes of (in) and (out)
        if unit_row or (any(map(is_unit, units)) and measures_in(columns)):
            return True
        if sum(map(is_unit, units)) > 1:
            return None
    stems, numbers = ([re.sub(other, "", name) for name in columns] for other in (r"\d", r"\D"))
    if len({*stems}) == 1 and all(numbers) and (np.diff(sorted(map(int, numbers))) == 1).all():
        return False  # among NO1, NO2 and NO3, none is a gas
    measures = [set() if _PLACE.search(name) else measures_in([name]) for name in columns]
    kinds = [
        frozenset(own and own | (_STATISTICS & {*words(name)})) for own, name in zip(measures, columns, strict=True)
    ]
    named = [kind for kind in kinds if kind]
    if len({*kinds}) < 2 or len(named) < len(kinds) / 5:  # a few places may be called Rain
        return False
    return True if len(named) >= len(kinds) / 2 and not frozenset.intersection(*named) else None


def are_statistics(names: Sequence[str]) -> bool:
    """Whether these are the likes of `min` and `max`."""
    return any(name.casefold() in _STATISTICS for name in names)


def are_ids(names: Sequence[str]) -> bool:
    """Whether the names differ only by their numbers, or all hold a long one."""
    return len({re.sub(r"[\d\W_]", "", name) for name in names}) == 1 or all(re.search(r"\d{3}", own) for own in names)


def values_differ(values: np.ndarray) -> bool:
    """Whether the series [time, series] fall into groups with nothing in common, as different quantities do.

    Two nodes of one quantity share a range, rise and fall together, or vary by the same share of their size.
    """
    frame = pd.DataFrame(values[:: len(values) // _MOST_ROWS + 1, :MOST_COMPARED], dtype=float)
    quartiles = frame.quantile([0.25, 0.5, 0.75]).to_numpy()
    varies = (quartiles[2] > quartiles[0]) & (frame.count().to_numpy() >= _FEWEST_ROWS)
    low, median, high = quartiles[:, varies]
    spread = high - low
    share_range = (low - spread)[:, None] <= high + spread
    relative = np.log(spread / np.where(low > 0, median, np.nan))
    alike = (share_range & share_range.T) | (np.abs(relative[:, None] - relative) < np.log(1.5))
    if not alike.all():
        alike |= frame.loc[:, varies].rank().corr().to_numpy() > 0.5
    return not np.linalg.matrix_power(alike, MOST_COMPARED).all()
