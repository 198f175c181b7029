"""The containers that readings come in: folders, archives, workbooks and arrays."""

import bz2
import gzip
import lzma
import pickle
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import long_table, quick_train, read, write
from hypothesis import given
from hypothesis import strategies as st

from stforecast import InputError
from stforecast.data import limits
from stforecast.workflows.inspect import inspect

NODES, VARIABLES = ("007", "10", "NA"), ("humidity", "temperature")
COMPRESSORS = {".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def split(table, layout):
    """The tables of a layout, each under its file's name."""
    if layout == "a file a variable":
        return {name: table.pivot(index="time", columns="node", values=name).reset_index() for name in VARIABLES}
    if layout == "a file a station":
        return {node: rows.drop(columns="node") for node, rows in table.groupby("node")}
    if layout == "a file a day":
        return {f"log {day}": rows for day, rows in table.groupby(table.time.dt.date)}
    return {"all": table.melt(["time", "node"]) if layout == "a row a reading" else table}


def save(table, path):
    if path.suffix == ".parquet":
        table.to_parquet(path)
    elif path.suffix == ".xlsx":
        table.to_excel(path, index=False)
    else:
        table.to_csv(path, index=False, sep="\t" if ".tsv" in path.suffixes else ",")


@given(
    seed=st.integers(0, 99),
    layout=st.sampled_from(["long", "a row a reading", "a file a variable", "a file a station", "a file a day"]),
    suffix=st.sampled_from([".csv", ".tsv", ".csv.gz", ".tsv.xz", ".csv.bz2", ".parquet", ".xlsx"]),
    archive=st.sampled_from([None, "zip", "gztar"]),
    hour_apart=st.booleans(),
)
def test_any_layout_in_any_container_gives_the_same_panel(tmp_path_factory, seed, layout, suffix, archive, hour_apart):
    random = np.random.default_rng(seed)
    values = random.normal(50, 9, (30, 3, 2)).round(1)
    values[random.random(values.shape) < 0.05] = np.nan
    table = long_table(NODES, "1h", "2024-02-29", humidity=values[..., 0], temperature=values[..., 1])
    folder = tmp_path_factory.mktemp("files") / "export"
    folder.mkdir()
    for name, part in split(table, layout).items():
        if hour_apart:
            part = part.assign(date=part.time.dt.date, hour=part.time.dt.hour).drop(columns="time")
        save(part.sample(frac=1, random_state=seed), folder / f"{name}{suffix}")
    panel = read(shutil.make_archive(folder, archive, folder) if archive else folder)
    assert (panel.nodes, panel.variables, panel.clock.label(29)) == (NODES, VARIABLES, "2024-03-01T05:00:00")
    np.testing.assert_array_equal(panel.values, values.astype(np.float32))


@given(
    seed=st.integers(0, 99),
    storage=st.sampled_from(["rectangle", "contiguous", "indexed"]),
    ids=st.sampled_from([str, bytes]),
    unit=st.sampled_from(["seconds since 1970-01-01", "days since 1900-01-01", "hours since 2024-03-01 01:00 +01:00"]),
)
def test_any_way_to_store_stations_gives_the_same_panel(tmp_path_factory, seed, storage, ids, unit):
    random = np.random.default_rng(seed)
    values, order = random.normal(size=(20, 3)).astype(np.float32), random.permutation(3)
    times = pd.date_range("2024-03-01", periods=20, freq="1h")
    stations = {"code": ("site", np.array(NODES, ids)[order], {"cf_role": "timeseries_id"})}
    stations |= {"lat": ("site", 50.0 + order), "lon": ("site", 4.0 - order)}
    if storage == "rectangle":
        data = xr.Dataset({"x": (("site", "time"), values.T[order]), **stations}, {"time": times})
    else:
        rows = {"x": ("obs", values.T[order].ravel()), "time": ("obs", np.tile(times, 3))}
        owners = ("obs", np.arange(3).repeat(20), {"instance_dimension": "site"})
        sizes = ("site", [20] * 3, {"sample_dimension": "obs"})
        data = xr.Dataset({**rows, **stations, "index": sizes if storage == "contiguous" else owners})
    path = tmp_path_factory.mktemp("stations") / "x.nc"
    data.to_netcdf(path, encoding={"time": {"units": unit, "dtype": "float64"}})
    panel = read(path)
    assert (panel.nodes, panel.variables, panel.clock.start) == (NODES, ("x",), times[0])
    assert panel.coordinates.points.tolist() == [[50, 4], [51, 3], [52, 2]]
    np.testing.assert_array_equal(panel.values[:, :, 0], values)


@pytest.fixture
def table():
    numbers = np.arange(144).reshape(48, 3)
    return long_table(NODES, "1h", humidity=numbers, temperature=numbers / 4)


@pytest.mark.parametrize("layout", ["a file a variable", "a file a station"])
def test_the_sheets_of_a_workbook_are_like_files_and_one_may_place_the_nodes(tmp_path, table, layout):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        for name, part in split(table, layout).items():
            part.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
        pd.DataFrame({"id": NODES, "lat": [1, 2, 3], "lon": 5}).to_excel(book, sheet_name="Sites", index=False)
    assert read(tmp_path / "book.xlsx").fingerprint() == read(table).fingerprint()
    assert "nearest" in inspect(tmp_path / "book.xlsx")["graph"]["basis"]


def test_a_stations_files_of_several_periods_are_one_node(tmp_path, table):
    for node, rows in split(table, "a file a station").items():
        for day, part in rows.groupby(rows.time.dt.date):
            save(part, tmp_path / f"{node}_{day}.csv")
    assert read(tmp_path).fingerprint() == read(table).fingerprint()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_pandas_may_leave_its_index_without_a_name(tmp_path, suffix):
    wide = pd.DataFrame([[1.5, 2], [3, 4], [5, 6]], pd.date_range("2024", periods=3), ["A", "B"])
    forms = [(wide, ("A", "B"), "x"), (wide.A.rename(None), ("0",), "x"), (wide.stack().rename("y"), ("A", "B"), "y")]
    for frame, nodes, variable in forms:
        path = tmp_path / f"x{suffix}"
        frame.to_csv(path) if suffix == ".csv" else frame.to_excel(path, merge_cells=False)
        panel = read(path)
        assert (panel.nodes, panel.variables, panel.values[:, 0, 0].tolist()) == (nodes, (variable,), [1.5, 3, 5])


def test_notes_beside_a_table_do_not_hide_its_header(tmp_path, table):
    places = pd.DataFrame({"id": NODES, "lat": [1, 2, 3], "lon": 5})
    for name, frame in (("x.xlsx", table), ("nodes.xlsx", places)):
        with pd.ExcelWriter(tmp_path / name) as book:
            frame.to_excel(book, index=False)
            pd.DataFrame([["largest", 5]]).to_excel(book, header=False, index=False, startrow=2, startcol=9)
    assert read(tmp_path / "x.xlsx").fingerprint() == read(table).fingerprint()
    assert inspect(table, nodes=tmp_path / "nodes.xlsx")["graph"] == inspect(table, nodes=places)["graph"]


def test_a_download_called_netcdf_may_be_an_archive_of_it(tmp_path, table):
    table.set_index(["time", "node"]).to_xarray().to_netcdf(tmp_path / "data.nc")
    packed = shutil.make_archive(tmp_path / "download", "zip", tmp_path, "data.nc")
    assert read(shutil.move(packed, tmp_path / "download.nc")).fingerprint() == read(table).fingerprint()


def test_times_may_run_along_the_header(tmp_path):
    days = pd.DataFrame([range(8), range(10, 18)], pd.Index(["Summit", "Minneapolis"], name="city"))
    days.set_axis(pd.date_range("2024-01-01", periods=8).date, axis=1).to_csv(tmp_path / "days.csv")
    panel = read(tmp_path / "days.csv")
    assert (panel.nodes, panel.values[7].ravel().tolist()) == (("Minneapolis", "Summit"), [17, 7])


def test_a_very_wide_parquet_table_keeps_each_column_with_its_id(tmp_path):
    ids = np.random.default_rng(0).permutation(600)
    times = pd.date_range("2024", periods=4, freq="1h", tz="Europe/Paris")
    pd.DataFrame(np.add.outer(np.arange(4) / 4, ids), times, [f"{id:03}" for id in ids]).to_parquet(tmp_path / "x.pq")
    panel = read(tmp_path / "x.pq", missing=[599.75])
    assert panel.clock.start == times[0]
    np.testing.assert_array_equal(panel.values[:, :, 0].T.ravel(), [*np.arange(2399) / 4, np.nan])


@pytest.mark.parametrize("as_dataset", [False, True])
def test_sorting_the_nodes_leaves_the_callers_array_alone(as_dataset):
    values = np.array([[1, 2], [3, 4]], np.float32)
    wide = pd.DataFrame(
        values, pd.date_range("2024", periods=2, name="time"), pd.Index([*"BA"], name="node"), copy=False
    )
    assert read(xr.DataArray(wide) if as_dataset else wide).values.ravel().tolist() == [2, 1, 4, 3]
    assert values.ravel().tolist() == [1, 2, 3, 4]


def test_files_without_times_follow_one_another_in_the_order_of_their_numbers(tmp_path):
    for number in (1, 2, 10):
        write(tmp_path, f"{number}.5,0.5\n{number}.75,0.25\n", f"{number}.csv")
    with pytest.raises(InputError, match=r"data\.start"):
        read(tmp_path)
    panel = read(tmp_path, start="2012-03-01", step="5min")
    assert (panel.clock.label(5), panel.values[::2, 0, 0].tolist()) == ("2012-03-01T00:25:00", [1.5, 2.5, 10.5])


def test_an_array_needs_a_start_and_a_step_and_may_name_its_variables(tmp_path):
    values = np.arange(4 * 11 * 2.0).reshape(4, 11, 2)
    np.savez_compressed(tmp_path / "pems.npz", data=values)
    with pytest.raises(InputError, match=r"data\.start"):
        read(tmp_path / "pems.npz")
    panel = read(tmp_path / "pems.npz", start="2018-01-01", step="5min", names=["speed", "flow"])
    assert (panel.nodes[2], panel.variables) == ("10", ("flow", "speed"))
    np.testing.assert_array_equal(panel.values[:, 2], values[:, 10, ::-1])


class Trap:
    def __reduce__(self):
        return pytest.fail, ("something was unpickled",)


@pytest.mark.parametrize("name", ["x.pkl", "x.npy", "x.npz", "x.h5"])
def test_nothing_is_unpickled(tmp_path, name):
    (tmp_path / "x.pkl").write_bytes(pickle.dumps(Trap()))
    np.save(tmp_path / "x.npy", np.array([[Trap()]]))
    np.savez(tmp_path / "x.npz", data=np.array([[Trap()]]))
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["df/axis0"], file["df/axis1"], file["df/block0_values"] = [b"A"], [0], np.void([pickle.dumps(Trap())])
    with pytest.raises(InputError, match=f"{name}.*pickle"):
        read(tmp_path / name, start="2018-01-01", step="5min")


def test_an_array_past_the_limit_is_refused_by_its_header(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**5)})
    with pytest.raises(InputError, match="100,000,000,000 cells are more than the limit"):
        read(tmp_path / "x.npy", start="2018-01-01", step="5min")


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_file_that_is_cut_short_or_too_large_is_refused(tmp_path, table, monkeypatch, suffix):
    packed, path = COMPRESSORS[suffix](table.to_csv().encode()), tmp_path / f"x.csv{suffix}"
    path.write_bytes(packed[:-30])
    with pytest.raises(InputError, match=f"x.csv{suffix}: cannot be read"):
        read(path)
    path.write_bytes(packed)
    monkeypatch.setattr(limits, "MOST_UNPACKED_BYTES", 1000)
    with pytest.raises(InputError, match="more than the limit of 1,000"):
        read(path)


def test_a_model_remembers_which_columns_make_an_id():
    lanes = long_table([(site, lane) for site in "AB" for lane in (1, 2)], x=np.arange(400).reshape(100, 4))
    lanes = lanes.assign(site=lanes.node.str[0], lane=lanes.node.str[1]).drop(columns="node")
    model = quick_train(lanes, model="persistence", history=1)
    assert model.predict(lanes[-4:]).x[0].to_pandas().to_dict() == pytest.approx(
        {"A_1": 396, "A_2": 397, "B_1": 398, "B_2": 399}
    )


def test_files_that_share_their_one_column_are_stations(tmp_path):
    for name, count in (("Fremont", 1), ("Ballard", 2)):
        write(tmp_path, f"Date,Count\n2024-01-01,{count}\n2024-01-02,{count}\n", f"{name}.csv")
    panel = read(tmp_path)
    assert (panel.nodes, panel.variables, panel.values[0].tolist()) == (("Ballard", "Fremont"), ("Count",), [[2], [1]])


@pytest.mark.parametrize("variables", [["humidity"], ["humidity", "temperature"]])
def test_parquet_in_a_folder_for_each_station(tmp_path, table, variables):
    table = table[["time", "node", *variables]]
    table.to_parquet(tmp_path / "all.parquet", partition_cols=["node"])
    assert read(tmp_path / "all.parquet").fingerprint() == read(table).fingerprint()


def test_columns_may_have_a_level_for_variables_and_one_for_nodes(tmp_path, table):
    wide = table.set_index(["time", "node"]).unstack()
    wide.to_parquet(tmp_path / "wide.parquet")
    assert read(wide).fingerprint() == read(tmp_path / "wide.parquet").fingerprint() == read(table).fingerprint()
    turned = wide.swaplevel(axis=1).sort_index(axis=1).rename_axis(index=None, columns=[None, None])
    for frame, variables in ((wide, VARIABLES), (turned, VARIABLES), (wide[["humidity"]], ["humidity"])):
        frame.to_csv(tmp_path / "wide.csv")
        frame.to_excel(tmp_path / "wide.xlsx")
        for source in (frame, frame.reset_index(), tmp_path / "wide.csv", tmp_path / "wide.xlsx"):
            assert read(source).fingerprint() == read(table[["time", "node", *variables]]).fingerprint()
    with pytest.raises(InputError, match="one called node"):
        read(wide.rename(columns={"humidity": "a", "temperature": "b"}).rename_axis(columns=[None, None]))
