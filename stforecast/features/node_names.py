"""The nodes' names, which pages show beside their ids."""

from collections.abc import Sequence

import pandas as pd

from stforecast.data.names import as_label, plain_name

_OWNERS = ("station", "sensor", "site", "node", "detector", "gauge", "counter", "location", "place", "stn", "")
_COLUMNS = (
    *(owner + word for word in ("name", "label") for owner in _OWNERS),
    *("stationsname", "naam", "nom", "nomusuel", "nombre", "nome"),
)


def names_of(nodes: Sequence[str], facts: pd.DataFrame | None) -> dict[str, str]:
    """Each id's name, from a column of text that is plainly called so, like `name` or `Station label`."""
    columns = {} if facts is None else {plain_name(str(column)): values for column, values in facts.items()}
    for column in _COLUMNS:
        if column in columns:
            pairs = zip(nodes, columns[column], strict=True)
            texts = ((node, as_label(name)) for node, name in pairs if isinstance(name, str))
            if names := {node: name for node, name in texts if name not in ("", node)}:
                return names
    return {}
