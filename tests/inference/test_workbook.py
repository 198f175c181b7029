import datetime
import time

import numpy as np
import openpyxl
import pandas as pd
import pytest

from stforecast.errors import InputError
from stforecast.inference.workbook import MOST_ROWS
from stforecast.inference.writers import check_output, write_tables


def cells_of(table, path):
    write_tables([table[:1], table[1:]], path)
    return list(openpyxl.load_workbook(path).active.iter_rows())


def test_text_stays_text(tmp_path):
    ids = ["=1+1", "{=SUM(A1)}", "007", "@x", "https://example.org", "<r><t>x</t></r>", " a&b ", "#N/A", "1e5"]
    header, *rows = cells_of(pd.DataFrame({"=node": ids}), tmp_path / "f.xlsx")
    assert [cell.value for (cell,) in [header, *rows]] == ["=node", *ids]
    assert {(cell.data_type, cell.hyperlink) for (cell,) in [header, *rows]} == {("s", None)}


def test_numbers_have_their_own_digits_and_gaps_are_empty(tmp_path):
    table = pd.DataFrame({"value": np.float32([61.53, np.nan]), "lead": [1, 2], "filled": [True, False]})
    rows = cells_of(table, tmp_path / "f.xlsx")[1:]
    assert [[cell.value for cell in row] for row in rows] == [[61.53, 1, True], [None, 2, False]]


def test_times_are_local_and_the_repeated_hour_is_told_apart(tmp_path):
    times = pd.date_range("2024-10-27 00:30", periods=2, freq="h", tz="UTC").tz_convert("Europe/Brussels")
    table = pd.DataFrame({"time": times, "early": pd.to_datetime(["1850-01-01", "1950-01-01"])})
    half_past_two = datetime.datetime(2024, 10, 27, 2, 30)
    assert [[cell.value for cell in row] for row in cells_of(table, tmp_path / "f.xlsx")] == [
        ["time", "early", "time_utc_offset"],
        [half_past_two, "1850-01-01T00:00:00", "+02:00"],
        [half_past_two, "1950-01-01T00:00:00", "+01:00"],
    ]


def test_too_many_rows_are_refused_before_the_rest_is_made(tmp_path):
    parts = iter([pd.DataFrame({"lead": np.zeros(rows)}) for rows in (MOST_ROWS, 1, 1)])
    with pytest.raises(InputError, match=r"1,048,575 rows.*\.csv or \.parquet"):
        write_tables(parts, tmp_path / "f.xlsx")
    assert len(list(parts)) == 1
    assert not list(tmp_path.iterdir())


def test_a_workbook_is_replaced_only_until_someone_has_worked_in_it(tmp_path):
    write_tables([pd.DataFrame({"origin": [1], "node": ["A"]})], path := tmp_path / "f.xlsx")
    check_output(path, [], ("origin", "node"))
    with pytest.raises(InputError, match="not an earlier output"):
        check_output(path, [], ("time", "node"))
    book = openpyxl.load_workbook(path)
    book.create_sheet("mine")["A1"] = "notes"
    time.sleep(1)  # a workbook is dated to the second
    book.save(path)
    with pytest.raises(InputError, match="not an earlier output"):
        check_output(path, [], ("origin", "node"))
