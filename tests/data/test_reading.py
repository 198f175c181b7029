import numpy as np
import pandas as pd
import pytest
from helpers import long_table, read, write
from hypothesis import given
from hypothesis import strategies as st

from stforecast import InputError

NODES = ("007", "10", "Liège", "NA")
DATE_FORMATS = [
    "%Y-%m-%dT%H:%M:%S",
    "%d/%m/%Y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%d.%m.%y %H:%M",
    "%Y%m%d%H",
    "%d %b %Y %H:%M",
]


@given(
    seed=st.integers(0, 99),
    wide=st.booleans(),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    date_format=st.sampled_from(DATE_FORMATS),
    gap=st.sampled_from(["", "NaN", "n/a"]),
    title=st.sampled_from(["", "Export of March\n\n", "Made by: logger\nRows: many\n"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_any_spelling_gives_the_same_panel(
    tmp_path_factory, seed, wide, separator, decimal, date_format, gap, title, line_end, encoding
):
    random = np.random.default_rng(seed)
    values = random.normal(0, 50, (40, 4)).round(2)
    values[random.random(values.shape) < 0.1] = np.nan
    table = long_table(NODES, "1h", "2024-03-12", speed=values)
    if wide:
        table = table.pivot(index="time", columns="node", values="speed").reset_index()
    table = table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    text = title + table.to_csv(index=False, sep=separator, decimal=decimal, date_format=date_format, na_rep=gap)
    panel = read(write(tmp_path_factory.mktemp("csv"), (text + "\n").replace("\n", line_end), "speed.csv", encoding))
    assert (panel.nodes, panel.variables) == (NODES, ("speed",))
    assert (panel.clock.start, panel.clock.step) == (pd.Timestamp("2024-03-12"), pd.Timedelta("1h"))
    np.testing.assert_array_equal(panel.values[:, :, 0], values.astype(np.float32))


def test_parquet_frames_and_pieces_agree(tmp_path):
    table = long_table("AB", x=np.arange(20).reshape(10, 2))
    wide = table.pivot(index="time", columns="node", values="x")
    wide.to_parquet(tmp_path / "x.parquet")
    (tmp_path / "pieces").mkdir()
    table[:8].to_csv(tmp_path / "pieces" / "1.csv")
    table[8:].rename(columns=str.upper).to_parquet(tmp_path / "pieces" / "2.parquet")
    tidy = table.melt(["time", "node"])
    sources = [table, tidy, table.set_index(["node", "time"]), tmp_path / "x.parquet", tmp_path / "pieces"]
    assert {read(source).fingerprint() for source in [*sources, tmp_path / "pieces" / "*"]} == {
        read(table).fingerprint()
    }
    assert read(table).values.ravel().tolist() == list(range(20))
    assert read(table.assign(x=table.x + 1)).fingerprint() != read(table).fingerprint()


def test_the_callers_frame_is_left_alone():
    table = long_table("AB", x=[[0, 1], [2, 0]]).astype({"x": "float32"})
    before = table.copy()
    read(table, missing=[0])
    pd.testing.assert_frame_equal(table, before)


def test_numeric_columns_are_nodes_unless_the_layout_says_otherwise(tmp_path):
    path = write(tmp_path, "time,QC,ON\n2024-01-01,1,2\n2024-01-02,3,4\n")
    assert read(path).nodes == ("ON", "QC")
    one_station = read(write(tmp_path, "time,temp,wind\n2024-01-01,1,2\n2024-01-02,3,4\n"), layout="long")
    assert (one_station.nodes, one_station.variables) == (("data",), ("temp", "wind"))


def test_numeric_station_ids_make_a_long_table():
    table = long_table([7, 12], x=[[1, 2], [3, 4]]).rename(columns={"node": "Station ID"})
    assert read(table).nodes == ("12", "7")


def test_flags_counters_text_and_coordinates_are_not_variables(caplog):
    table = long_table("AB", **{"temp (K)": [[1, 2], [3, 4]]})
    panel = read(table.assign(temp_qc=1, index=range(4), remark="fine", lat=[50, 51] * 2, lon=[3, 4] * 2))
    assert (panel.variables, panel.units) == (("temp",), {"temp": "K"})
    assert panel.coordinates.points.tolist() == [[50, 3], [51, 4]]
    assert "'temp_qc', 'index'" in caplog.text
    assert "'remark'" in caplog.text


def test_missing_markers_may_be_words_or_numbers(tmp_path):
    path = write(tmp_path, "time,A,B\n2024-01-01,M,1\n2024-01-02,-999.9,2\n2024-01-03,5,3\n")
    assert np.isnan(read(path, missing=["M", -999.9]).values[:, 0, 0]).tolist() == [True, True, False]


def test_one_decimal_comma_among_many_whole_numbers_is_found():
    rain = ["0"] * 50_000
    rain[7] = "0,5"
    assert read(pd.DataFrame({"A": rain}, pd.date_range("2024", periods=50_000, freq="min"))).values.sum() == 0.5


def test_a_comma_that_could_mean_two_things_is_asked_about(tmp_path):
    path = write(tmp_path, "time;A\n2024-01-01;1,250\n2024-01-02;2,500\n")
    with pytest.raises(InputError, match=r"data\.decimal"):
        read(path)
    assert [read(path, decimal=mark).values[0].item() for mark in ",."] == [1.25, 1250]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("time,A\n", "no rows"),
        ("time,A\ntime,A\n", "no rows"),
        ("a,b\n1,2\n3,4\n", "data.time"),
        ("time,A,A\n2024-01-01,1,2\n", "two columns are called 'A'"),
        (
            "Title\n\ntime,A\n2024-01-01,1\n \n2024-01-02,2\n2024-01-03,oops\n",
            "line 7, column 'A': 'oops'.*data.missing",
        ),
        ("time,A\n2024-01-01,1\n2024-01-02,inf\n", "line 3, column 'A'"),
        ("time,A\n2024-01-01,1\n2024-01-02,2\nnow,3\n", "line 4, column 'time': 'now'"),
        ("time,A,B\n2024-01-01,1,2\n2024-01-02,2\n2024-01-03,1,2\n2024-01-04,1,2\n", "line 3.*2 cells"),
        ("time,node,x\n2024-01-01,A,1\n2024-01-01,,1\n2024-01-02,A,1\n2024-01-02,A,1\n", "line 3, column 'node'"),
        ("time,A\n2024-01-01,1\n", "two different times"),
        ("time,A\n2024-01-01,\n2024-01-02,\n", "every reading is empty"),
    ],
)
def test_bad_files_are_refused_with_their_name_and_the_place(tmp_path, text, message):
    with pytest.raises(InputError, match=f"data.csv.*{message}"):
        read(write(tmp_path, text))


@pytest.mark.parametrize("name", ["absent.csv", "cut.parquet", "book.xlsx"])
def test_unreadable_files_are_refused_by_name(tmp_path, name):
    for broken in ("cut.parquet", "book.xlsx"):
        write(tmp_path, "PAR1", broken)
    with pytest.raises(InputError, match=name):
        read(tmp_path / name)


def test_a_column_that_tells_the_rows_apart_names_the_nodes():
    table = long_table([1, 2, 3], x=np.arange(60).reshape(20, 3)).rename(columns={"node": "loop"})
    assert read(table).nodes == read(table, node="LOOP").nodes == ("1", "2", "3")


def test_rows_that_nothing_tells_apart_are_not_averaged():
    with pytest.raises(InputError, match=r"data\.node"):
        read(long_table([1, 2, 3], x=np.arange(60).reshape(20, 3)).drop(columns="node"))


def test_a_point_that_could_mark_thousands_is_asked_about(tmp_path):
    path = write(tmp_path, "Zeit;A;B\n2024-01-01;1.054;972\n2024-01-02;1.022;1.100\n")
    with pytest.raises(InputError, match=r"data\.decimal"):
        read(path)
    assert read(path, decimal=",").values.ravel().tolist() == [1054, 972, 1022, 1100]


@pytest.mark.parametrize("name", ["id", "device_id"])
def test_the_node_is_the_column_that_tells_the_rows_apart(name):
    table = long_table([1, 2, 3], x=np.arange(60).reshape(20, 3)).rename(columns={"node": name})
    panel = read(table.assign(city=["Gent", "Gent", "Geel"] * 20))
    assert (panel.nodes, panel.variables) == (("1", "2", "3"), ("x",))


def test_list_and_byte_columns_are_left_out(tmp_path):
    long_table("AB", x=[[1, 2], [3, 4]]).assign(tags=[["a", "b"]] * 4, raw=b"\xff").to_parquet(tmp_path / "x.parquet")
    assert read(tmp_path / "x.parquet").variables == ("x",)


def test_slips_that_do_not_show_make_no_new_node_or_variable():
    table = long_table(["De Bilt", "Ell"], temperature=[[1, 2], [3, 4], [5, 6]]).melt(["time", "node"])
    slipped = table.copy()
    slipped.loc[[2, 3], ["node", "variable"]] = [["De\u00a0Bilt", "Temperature"], ["Ell\0", "temperature"]]
    assert read(slipped).fingerprint() == read(table).fingerprint()


def test_ids_that_differ_only_in_case_stay_apart_and_are_named(caplog):
    assert read(long_table(["ab", "AB"], x=[[1, 2], [3, 4]])).nodes == ("AB", "ab")
    assert "'AB', 'ab' differ only in letter case" in caplog.text


def test_a_column_of_units_is_kept_and_a_mix_of_them_is_refused():
    table = long_table("AB", no2=[[1, 2], [3, 4]], o3=[[5, 6], [7, 8]]).melt(["time", "node"])
    assert read(table.assign(unit=["ppb"] * 4 + ["ppm", ""] * 2)).units == {"no2": "ppb", "o3": "ppm"}
    with pytest.raises(InputError, match="row 6, column 'unit': 'o3' is in 'µg/m³' here, but in 'ppm'"):
        read(table.assign(unit=["ppb"] * 4 + ["ppm", "µg/m³"] * 2))


def test_points_of_the_compass_are_degrees_but_a_roads_direction_is_not():
    table = long_table("AB", x=np.ones((3, 2))).assign(wd=["N", "NNE", "SW", "W", "ESE", "Calm"], road=[*"NS"] * 3)
    panel = read(table)
    assert panel.variables == ("wd", "x")
    np.testing.assert_array_equal(panel.values[:, :, 0].ravel(), [0, 22.5, 225, 270, 112.5, np.nan])
