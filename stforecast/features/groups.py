"""Groups of nodes that share a value in the node table, such as a junction or a district."""

import numpy as np
import pandas as pd

from stforecast.data.names import match_name

_MOST_COLUMNS = 64

Groups = dict[str, tuple[str | None, ...]]  # for each column, each node's value as text


def groups_of(facts: pd.DataFrame | None) -> Groups:
    """The columns in which some nodes share a value."""
    columns = [] if facts is None else [values for _, values in facts.items() if values.dropna().duplicated().any()]
    return {str(values.name): tuple(map(_text, values)) for values in columns[:_MOST_COLUMNS]}


def amended_groups(groups: Groups, facts: pd.DataFrame, listed: np.ndarray) -> Groups:
    """The groups after a further node table, which speaks only for the nodes at the `listed` positions."""
    known = {column: name for column in facts if (name := match_name(str(column), list(groups)))}
    amended, is_listed = groups | groups_of(facts.drop(columns=list(known))), np.isin(range(len(facts)), listed)
    for column, name in known.items():
        values = zip(is_listed, facts[column], groups[name], strict=True)
        amended[name] = tuple(_text(given) if is_given else earlier for is_given, given, earlier in values)
    return amended


def _text(value: object) -> str | None:
    return None if pd.isna(value) else f"{value:.15g}" if isinstance(value, float) else str(value)
