"""In a notebook: forecasts as a frame that merges with the user's own, Polars, and a model's repr."""

import numpy as np
import pandas as pd
import pytest
from helpers import quick_train, read, weather

import stforecast

ROWS = 3 * 3  # leads by nodes


@pytest.fixture(scope="module")
def numbered():
    """Its ids are 1, 2 and 10, which its counts take too. Days run from 1 to 14 March."""
    table = weather((1, 2, 10), steps=330)[["time", "node", "temp"]]
    table["time"] = pd.date_range("2024-03-01", periods=330, freq="h").repeat(3)
    return table.assign(count=np.arange(len(table)) % 11)[["time", "count", "node", "temp"]]


@pytest.fixture(scope="module")
def model(numbered):
    return quick_train(numbered, {"train.steps": 2}, target="temp")


def assert_merges(model, table, **keywords):
    """Each forecast from before the last three steps finds the row of its own node and time."""
    forecast = model.predict_frame(table[:-ROWS], **keywords)
    assert forecast[["time", "node"]].dtypes.tolist() == table[["time", "node"]].dtypes.tolist()
    merged = forecast.merge(table.reset_index(), on=["time", "node"])
    expected = model.predict(table[:-ROWS], **keywords).temp.sel(node=["1", "2", "10"]).to_numpy().ravel()
    np.testing.assert_array_equal(merged.sort_values("index").forecast, expected)
    assert sorted(merged["index"]) == list(table.index[-ROWS:])


@pytest.mark.parametrize("kind", ["int64", "uint8", "Int32", "float64", "str", "object", "category", "int16[pyarrow]"])
def test_ids_keep_their_type(model, numbered, kind):
    assert_merges(model, numbered.astype({"node": kind}))


@pytest.mark.parametrize(
    "spelled",
    [
        lambda times: times.dt.as_unit("ns"),
        lambda times: times.dt.as_unit("s"),
        lambda times: times.astype("str"),
        lambda times: times.dt.strftime("%Y-%m-%dT%H:%M"),
        lambda times: times.dt.strftime("%d/%m/%Y %H:%M"),
        lambda times: times.dt.strftime("%m/%d/%Y %H:%M"),
    ],
)
def test_times_keep_their_type(model, numbered, spelled):
    assert_merges(model, numbered.assign(time=spelled(numbered.time)))


def test_times_keep_their_zone_or_their_lack_of_one(numbered):
    model = quick_train(numbered, {"train.steps": 2, "data.timezone": "Europe/Brussels"}, target="temp")
    zoned = numbered.time.dt.tz_localize("Europe/Brussels")
    in_utc = zoned.dt.tz_convert("UTC")
    for times in (
        numbered.time,
        zoned,
        in_utc,
        zoned.map(pd.Timestamp.isoformat),
        in_utc.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        in_utc.dt.as_unit("s").astype("int64"),
    ):
        assert_merges(model, numbered.assign(time=times))


def test_ids_come_from_columns_coordinates_and_files(model, numbered, tmp_path):
    numbered.to_csv(tmp_path / "a.csv", index=False)
    numbered.astype({"node": "str"}).to_parquet(tmp_path / "text.parquet")
    (dataset := numbered.set_index(["time", "node"]).to_xarray()).to_netcdf(tmp_path / "a.nc")
    wide = numbered.pivot(index="time", columns="node")
    for source in (dataset, wide, numbered.set_index(["node", "time"]), tmp_path / "a.csv", tmp_path / "a.nc"):
        assert {*model.predict_frame(source).node} == {1, 2, 10}
    assert {*model.predict_frame(tmp_path / "text.parquet").node} == {"1", "2", "10"}


def test_an_absent_node_has_the_type_of_the_others_and_a_sum_is_named(model, numbered):
    assert {*model.predict_frame(numbered[numbered.node != 2]).node} == {1, 2, 10}
    assert {*model.predict_frame(numbered, by="all").node} == {"all"}


def test_an_id_with_leading_zeros_stays_text(model, numbered, tmp_path):
    numbered.assign(node=numbered.node.astype("str").replace("2", "02")).to_csv(tmp_path / "a.csv", index=False)
    assert "02" in {*model.predict_frame(tmp_path / "a.csv").node}


@pytest.mark.parametrize("kind", ["Int32", "String", "Categorical", "Enum"])
def test_a_polars_frame_gives_one_that_joins_it(model, numbered, kind):
    pl = pytest.importorskip("polars")
    ids = pl.col("node").cast(pl.String).cast(pl.Enum(["10", "2", "1"]) if kind == "Enum" else getattr(pl, kind))
    frame = pl.from_pandas(numbered).with_columns(ids, pl.col("time").cast(pl.Datetime("ms")))
    for given in (frame[:-ROWS], frame[:-ROWS].lazy()):
        joined = model.predict_frame(given).join(frame, on=["time", "node"])
        assert sorted(joined["temp"]) == sorted(numbered.temp[-ROWS:])
        assert sorted(joined["forecast"]) == sorted(model.predict_frame(numbered[:-ROWS]).forecast)


def test_polars_types_are_read_for_what_they_mean():
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"date": ["2024-03-01", "2024-03-02", "2024-03-03"], "node": 7, "level": ["1.25", None, "3"]})
    panel = read(frame.with_columns(pl.col("date").str.to_date()).cast({"level": pl.Decimal(5, 2)}))
    np.testing.assert_array_equal(panel.values.ravel(), [1.25, np.nan, 3])
    assert (panel.nodes, panel.clock.label(2)) == (("7",), "2024-03-03T00:00:00")


def test_a_models_repr_says_what_it_forecasts_and_how_well(model):
    shown = " ".join(repr(model).split())
    assert "targets 'temp' past inputs 'count' nodes 3: '1', '10', '2' horizon 3h (3 steps) history 12h" in shown
    assert f"test MAE {model.metrics['test']['mae']:.4g} for 'temp'" in shown
    assert "MAE" not in repr(stforecast.load(model.run_folder / "model"))
