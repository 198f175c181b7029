"""Readings in a table, and the forecast in a table of plain values: what the server and the MLflow model share.

The loader that is stored with each logged model imports `reading_for` and `plain_table` from here, so they stay.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

if TYPE_CHECKING:  # the process that logs a model does without torch
    from stforecast.inference.forecast import Forecast

TIME, NODE = "time", "node"
LABELS = ("origin", "lead", "time", "node", "variable")
_PLAIN_LAYOUT = {"data.layout": "long", "data.time": [TIME], "data.node": NODE, "data.header": None}


def reading_for(table: pd.DataFrame) -> Mapping[str, Any]:
    """The settings for a table with `time` and `node` columns, which suits a model of files in any layout."""
    return _PLAIN_LAYOUT if {TIME, NODE} <= set(table.columns) else {}


def plain_table(forecast: "Forecast") -> pd.DataFrame:
    """The forecast table with ISO 8601 text for its times."""
    table = forecast.to_frame()
    for name in ("origin", "time"):
        codes, distinct = pd.factorize(table[name])
        if isinstance(distinct, pd.DatetimeIndex):
            table[name] = pd.Index([time.isoformat() for time in distinct])[codes]
    return table
