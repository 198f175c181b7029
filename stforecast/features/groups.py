"""Groups of nodes that share a value in the node table, such as a junction or a district."""

import pandas as pd

_MOST_COLUMNS = 64

Groups = dict[str, tuple[str | None, ...]]  # for each column, each node's value as text


def groups_of(facts: pd.DataFrame | None) -> Groups:
    """The columns in which some nodes share a value."""
    columns = [] if facts is None else [values for _, values in facts.items() if values.dropna().duplicated().any()]
    return {str(values.name): tuple(map(_text, values)) for values in columns[:_MOST_COLUMNS]}


def _text(value: object) -> str | None:
    return None if pd.isna(value) else f"{value:.15g}" if isinstance(value, float) else str(value)
