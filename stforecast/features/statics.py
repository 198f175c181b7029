"""Facts about the nodes that do not change, such as height or road type, as inputs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stforecast.data.names import require_names, words

_MOST_KINDS = 12
_MOST_COLUMNS = 64
_FARTHEST = 4  # standard deviations


def encode_statics(facts: pd.DataFrame, wanted: Sequence[str] | None) -> dict[str, np.ndarray]:
    """[node, channel] for each column that is used. Numbers are standardised, and kinds are one-hot.

    Unless they are `wanted`, ids and names are left out: they say nothing that a node's own embedding does not.
    """
    if wanted is None:
        columns = [column for column in facts if "id" not in words(column)][:_MOST_COLUMNS]
    else:
        columns = list(require_names("The node table", "data.static", wanted, facts))
    encoded = {}
    for column in columns:
        cells = facts[column]
        kinds = cells.nunique()
        if kinds > 1 and pd.api.types.is_numeric_dtype(cells):
            numbers = cells.astype(float).replace([np.inf, -np.inf], np.nan)
            standard = ((numbers - numbers.mean()) / numbers.std()).clip(-_FARTHEST, _FARTHEST).fillna(0)
            encoded[column] = standard.to_numpy(np.float32)[:, None]
        elif kinds > 1 and (wanted or kinds <= min(_MOST_KINDS, len(cells) / 2)):
            commonest = cells.value_counts().sort_index().nlargest(_MOST_COLUMNS).index
            encoded[column] = (cells.to_numpy(object)[:, None] == commonest.to_numpy(object)).astype(np.float32)
    return encoded
