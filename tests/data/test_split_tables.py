"""One table in several files, or in the pieces that a large file is read in, stays one table."""

import numpy as np
import pandas as pd
import pytest
from helpers import long_table, read

from stforecast.data.tabular import parquet

NODES = ("A", "B", "C", "D")
VALUES = np.random.default_rng(0).integers(20, 90, (721, 4)).astype(float)

pytestmark = pytest.mark.parametrize("store_above", [0, 10**9], ids=["stored", "in memory"])


@pytest.fixture(autouse=True)
def small_pieces(tmp_path, monkeypatch):
    monkeypatch.setenv("STFORECAST_STORES", str(tmp_path / "stores"))
    monkeypatch.setattr(parquet, "_ROWS_A_PIECE", 800)


@pytest.mark.parametrize("files", [1, 2])
def test_shuffled_rows_of_values_are_one_variable(tmp_path, store_above, files):
    table = long_table(NODES, value=VALUES).sample(frac=1, random_state=0)
    for part in range(files):
        table[part::files].to_parquet(tmp_path / f"part-{part}.parquet", index=False)
    np.testing.assert_array_equal(read(tmp_path / "*.parquet", store_above=store_above).read(), VALUES[..., None])


def test_exports_that_share_a_dry_midnight_are_one_variable(tmp_path, store_above):
    table = pd.DataFrame(VALUES, pd.date_range("2024-01-01", periods=721, freq="h", name="time"), NODES, copy=True)
    table.iloc[::240] = 0
    for part in range(3):
        table[240 * part : 240 * part + 241].to_parquet(tmp_path / f"rain_2024-0{part + 1}.parquet")
    panel = read(tmp_path / "*.parquet", store_above=store_above)
    assert panel.variables == ("rain",)
    np.testing.assert_array_equal(panel.series("rain")[:], table)


def test_a_column_of_nodes_is_found_though_a_piece_has_only_one(tmp_path, store_above):
    values = np.where((np.arange(721)[:, None] < 200) | (np.arange(4) == 0), VALUES, np.nan)
    table = long_table(NODES, flow=values).dropna().sort_values(["node", "time"]).rename(columns={"node": "ort"})
    table.to_parquet(tmp_path / "x.parquet", index=False)
    panel = read(tmp_path / "x.parquet", store_above=store_above)
    assert panel.nodes == NODES
    np.testing.assert_array_equal(panel.series("flow")[:], values)
