"""The columns of a node table beside its ids and coordinates."""

import pytest
from helpers import write

from stforecast.data.tabular.places import read_node_table
from stforecast.data.tabular.sheets import read_sheet


def facts(folder, text):
    return read_node_table(read_sheet(write(folder, text), "nodes", None), (*"ABC",)).facts


@pytest.mark.parametrize(("decimal", "thousands"), [".,", ",."])
def test_the_coordinates_show_which_mark_is_for_thousands(tmp_path, decimal, thousands):
    rows = f"A;50{decimal}937;6;1{thousands}053\nB;50{decimal}735;7;60\nC;51;6;173\n"
    assert facts(tmp_path, f"node;lat;lon;height\n{rows}").height.tolist() == [1053, 60, 173]


@pytest.mark.parametrize(("field", "cause"), [("1,053", "data.decimal"), ("about 50", "'about 50' is not a number")])
def test_numbers_that_are_taken_for_text_are_named(tmp_path, caplog, field, cause):
    table = facts(tmp_path, f"node;x;y;height;kind\nA;0;0;{field};hill\nB;1;0;60;town\nC;0;1;173;town\n")
    assert table.height.tolist() == [field, "60", "173"]
    assert "'height' is taken for text" in caplog.text and cause in caplog.text and "kind" not in caplog.text
