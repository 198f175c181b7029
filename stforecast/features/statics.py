"""Static inputs: facts about the nodes that do not change, such as height or road type."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.data.names import require_names, words

_MOST_CATEGORIES = 12
_MOST_COLUMNS = 64
_FARTHEST = 4  # standard deviations


class StaticEncoder(NamedTuple):
    """How one column of the node table becomes inputs: a number is standardised, and a category is one-hot."""

    column: str
    mean: float = 0
    spread: float = 1
    categories: tuple[str, ...] = ()

    def encode(self, facts: pd.DataFrame) -> np.ndarray:
        """[node, channel], with zeros for what is unknown."""
        values = facts.reindex(columns=[self.column])[self.column]
        if self.categories:
            return values.astype(str).to_numpy(object)[:, None] == np.array(self.categories, object)
        return ((_numbers(values) - self.mean) / self.spread).clip(-_FARTHEST, _FARTHEST).fillna(0).to_numpy()[:, None]


def fit_encoders(facts: pd.DataFrame, wanted: Sequence[str] | None) -> tuple[StaticEncoder, ...]:
    """An encoder for each column that is used.

    Unless they are `wanted`, ids and names are left out: they say nothing that a node's own embedding does not.
    """
    if wanted is None:
        columns = [column for column in facts if "id" not in words(column)][:_MOST_COLUMNS]
    else:
        columns = list(require_names("The node table", "data.static", wanted, facts))
    encoders = []
    for column in columns:
        values = facts[column]
        distinct = values.nunique()
        if pd.api.types.is_numeric_dtype(values):
            if (numbers := _numbers(values)).std() > 0 and distinct > 1:
                encoders.append(StaticEncoder(column, float(numbers.mean()), float(numbers.std())))
        elif distinct > 1 and (wanted or distinct <= min(_MOST_CATEGORIES, len(values) / 2)):
            commonest = values.value_counts().sort_index().nlargest(_MOST_COLUMNS).index
            encoders.append(StaticEncoder(column, categories=tuple(map(str, commonest))))
    return tuple(encoders)


def _numbers(values: pd.Series) -> pd.Series:
    return values.astype(float).replace([np.inf, -np.inf], np.nan)
