"""A DataFrame as a sheet."""

import numpy as np
import pandas as pd

from stforecast.data.names import as_label
from stforecast.data.tabular.column_pairs import joined_levels
from stforecast.data.tabular.tables import Sheet
from stforecast.errors import listing


def from_frame(name: str, label: str, frame: pd.DataFrame) -> Sheet:
    if isinstance(frame.columns, pd.MultiIndex):
        titles, pairs = list(map(as_label, frame.columns.names)), [list(map(as_label, pair)) for pair in frame.columns]
        frame = frame.set_axis(joined_levels(name, titles, pairs), axis=1)
    if isinstance(frame.index, pd.PeriodIndex):
        frame = frame.to_timestamp()
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        frame = frame.reset_index(allow_duplicates=True)
    objects = np.flatnonzero(frame.dtypes == "object")
    nested = [index for index in objects if _is_nested(frame.iloc[:, index].dropna())]
    notices = (f"{name}: left out {listing(frame.columns[nested])}, whose cells are lists or bytes.",) * bool(nested)
    if nested:
        frame = frame.iloc[:, np.delete(np.arange(frame.shape[1]), nested)]
    header = [as_label(column) for column in frame.columns.tolist()]
    return Sheet(name, label, header, frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), notices=notices)


def _is_nested(fields: pd.Series) -> bool:
    return bool(len(fields)) and (isinstance(fields.iloc[0], bytes) or pd.api.types.is_list_like(fields.iloc[0]))
