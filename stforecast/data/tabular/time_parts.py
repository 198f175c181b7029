"""Join the columns that hold parts of a time into one text."""

import numpy as np
import pandas as pd

from stforecast.data.tabular.tables import Table
from stforecast.data.tabular.time_columns import MIDNIGHT, SPREADSHEET_DAY, TimeColumns

SPREADSHEET_ORIGIN = "1899-12-30"


def joined_spellings(table: Table, columns: TimeColumns) -> tuple[np.ndarray, pd.Index]:
    """Each row's number among the distinct spellings of the times, and those."""
    codes, distinct = table.distinct(columns.names)
    fields = pd.DataFrame(distinct)
    parts = {
        part: fields[column].astype("str").fillna("?").str.replace(r"^(\d+)\.0+$", r"\1", regex=True)
        for part, column in columns._asdict().items()
        if column
    }
    text = parts["date"] if parts.keys() == {"date"} else _days(parts)
    if "time_of_day" in parts:
        text = text + " " + parts["time_of_day"].str.replace(r"^(\d\d)(\d\d\D)", r"\1:\2", regex=True)
    elif "minute" in parts:
        text = text + " " + parts["hour"].str.zfill(2) + ":" + parts["minute"].str.zfill(2)
    elif "hour" in parts:
        text = text + " " + _times_of_day(parts["hour"])
    return codes, pd.Index(text.fillna("?"))


def _days(parts: dict[str, pd.Series]) -> pd.Series:
    if "date" in parts and parts["date"].str.fullmatch(SPREADSHEET_DAY).all():
        return pd.to_datetime(parts["date"].astype(int), unit="D", origin=SPREADSHEET_ORIGIN).astype("str")
    if "date" in parts:
        return parts["date"].str.replace(f"{MIDNIGHT}$", "", regex=True)
    if "doy" in parts and "month" not in parts:
        return pd.to_datetime(parts["year"] + " " + parts["doy"], format="%Y %j", errors="coerce").astype("str")
    month, day = (parts[part].str.zfill(2) if part in parts else "01" for part in ("month", "day"))
    return parts["year"] + "-" + month + "-" + day


def _times_of_day(spellings: pd.Series) -> pd.Series:
    """Times like 08:30:00, from hours, from hours and minutes like 830 or 8.30, or from seconds since midnight."""
    numbers = pd.to_numeric(spellings.str.replace(",", "."), errors="coerce")
    hundredths = (100 * numbers).round()
    if (hundredths % 100).isin([10, 15, 30, 45]).any() and (hundredths % 100).max() < 60:
        numbers = hundredths
    if numbers.quantile(0.9) > 2400:
        seconds = numbers
    elif numbers.max() > 99:
        seconds = (numbers // 100 * 3600 + numbers % 100 * 60).where(numbers % 100 < 60)
    else:
        seconds = (numbers * 60).round() * 60
    return seconds.map(lambda at: f"{at // 3600:02.0f}:{at // 60 % 60:02.0f}:{at % 60:02.0f}", "ignore").astype("str")
