"""Text files: their encodings, the marks in their numbers, their limits, and the notes beside them."""

import numpy as np
import pandas as pd
import pytest
from helpers import long_table, read, write

from stforecast import InputError
from stforecast.config.overrides import resolve
from stforecast.data.sensor_data import read_sources
from stforecast.serving.answers import Answerer

PLAIN = long_table("ABC", x=np.arange(30).reshape(10, 3))


@pytest.mark.parametrize("steps", [2, 400])
@pytest.mark.parametrize(
    ("ids", "encoding", "stated"),
    [
        (("A2 Bonn→Köln", "A2 Köln→Bonn"), "utf-8", None),
        (("N°1", "Ö2"), "cp1252", None),
        (("N°1", "Ö2"), "utf-16", None),
        (("Москва", "Тверь"), "cp1251", "cp1251"),
        (("Москва", "Тверь"), "utf-8", "cp1251"),
        (("大阪", "東京"), "shift_jis", "sjis"),
        (("A", "B"), "utf-16-le", "utf-16le"),
    ],
)
def test_ids_are_read_as_typed(tmp_path, steps, ids, encoding, stated):
    text = long_table(ids, x=np.ones((steps, 2))).to_csv(index=False)
    panel = read(write(tmp_path, text, encoding=encoding), encoding=stated)
    assert panel.nodes == ids
    assert any("data.encoding" in notice for notice in panel.notices) == (encoding != "utf-8")


def test_text_in_neither_usual_encoding_is_not_guessed_at(tmp_path):
    text = long_table(["東京、", "大阪"], x=np.ones((9, 2))).to_csv(index=False)
    with pytest.raises(InputError, match=r"data\.encoding"):
        read(write(tmp_path, text, encoding="shift_jis"))


@pytest.mark.parametrize("separator", ",;\t|")
def test_one_point_among_many_smaller_whole_numbers_is_asked_about(tmp_path, separator):
    counts = ["972"] * 20_000
    counts[3000] = "1.054"
    times = pd.date_range("2024", periods=len(counts), freq="min")
    path = write(tmp_path, pd.DataFrame({"A": counts}, times).to_csv(sep=separator))
    with pytest.raises(InputError, match=r"(?m)--set data\.decimal=,$"):
        read(path)
    assert read(path, decimal=",").values.max() == 1054


@pytest.mark.parametrize("other", ["0.254", "12.5", "-999", "0", "1054"])
def test_three_decimals_alone_raise_no_question(tmp_path, other):
    path = write(tmp_path, f"time\tA\n2024-01-01\t1.054\n2024-01-02\t{other}\n")
    assert read(path).values[0].item() == pytest.approx(1.054)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1," * 50_000, "50,001 cells"),
        ("time,A\n" + "1," * 50_000, "50,001 cells"),
        ("1 " * 200_000, "limit of 100,000"),
        ("1," * 2_100_000, "limit of 4,194,304 bytes"),
        ("time,A\n" + "2024-01-01,1\n" * 300 + "1," * 4_300_000, "limit of 4,194,304 bytes"),
        ('{"series": [{"time": "2024-01-01", "value": 1}]}', "JSON"),
    ],
    ids=range(6),
)
def test_what_is_no_table_is_refused_before_it_is_parsed(tmp_path, text, message):
    with pytest.raises(InputError, match=f"data.txt: .*{message}"):
        read(write(tmp_path, text, "data.txt"))


def test_a_request_of_one_endless_line_is_refused_by_a_limit(model):
    columns = b",".join(b'"%d": [1]' % number for number in range(20_000))
    for body in (b"1," * 7_500_000, b"2024-01-01," * 20_000, b'{"readings": {%s}}' % columns):
        with pytest.raises(InputError, match=r"the request: .*limit of (4,194,304|10,000)"):
            Answerer(model, {}).answer(body, None)


def test_a_folders_notes_are_skipped_but_a_damaged_table_is_not(tmp_path):
    write(tmp_path, "About the huts\n\nTG : mean temperature in 0.1 degrees\nCC : cloud cover in oktas\n", "about.txt")
    with pytest.raises(InputError, match="no data file"):
        read(tmp_path)
    text = PLAIN.to_csv(index=False)
    write(tmp_path, text)
    assert read(tmp_path).fingerprint() == read(PLAIN).fingerprint()
    write(tmp_path, text.replace(",B,", ",B,1,2,", 1), "more.csv")
    with pytest.raises(InputError, match=r"more\.csv, line 3"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("names", "others", "is_a_place"),
    [
        (["gauge_lat", "gauge_lon"], [[-37.8, 145.1], [-37.7, 145.0]], False),
        (["lat", "lon"], [[0, -10], [0, 10]], True),
        (["x", "y"], [[155_000, 463_000], [158_000, 460_000]], False),
        (["x", "y"], [[10, 0], [11, 0]], True),
    ],
)
def test_0_0_is_no_place_among_others_far_away(names, others, is_a_place):
    nodes = pd.DataFrame([[0, 0], *others], columns=names).assign(id=[*"ABC"])
    panel = read_sources(resolve(None, {"data.files": "x"}), {"data.files": PLAIN, "data.nodes": nodes}).panel
    np.testing.assert_array_equal(panel.coordinates.points, [[0, 0] if is_a_place else [np.nan] * 2, *others])


def test_a_typeset_apostrophe_parts_thousands(tmp_path):
    assert read(write(tmp_path, "time;A\n2024-01-01;1’130\n2024-01-02;972\n")).values.ravel().tolist() == [1130, 972]


def test_a_large_wide_text_keeps_fine_changes(tmp_path, monkeypatch):
    monkeypatch.setattr("stforecast.data.records._SMALL", 0)
    values = (5412345 + np.random.default_rng(0).normal(0, 0.002, (50, 40))).round(4)
    table = pd.DataFrame(values, pd.date_range("2024", periods=50, freq="1h"), [f"S{k:02}" for k in range(40)])
    panel = read(write(tmp_path, table.to_csv(sep=";", decimal=","), "north.csv"))
    np.testing.assert_array_equal(panel.series("north"), values)


@pytest.mark.parametrize("slip", ["NORTH", "north.", "ｎｏｒｔｈ"])
def test_ids_that_look_alike_stay_apart_with_a_notice(slip):
    panel = read(long_table(["north", slip], x=np.ones((9, 2))))
    assert len(panel.nodes) == 2 and "are different nodes" in panel.notices[0]
