"""Files that were cut short, garbled or swapped are refused by name, or read as far as they go."""

import gzip
import shutil
import tarfile

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import long_table, read, write

from stforecast import InputError
from stforecast.config.overrides import resolve
from stforecast.workflows.inspect import inspect

NODES = ["A1", "B2", "C3", "D4"]
TIMES = pd.date_range("2024-03-01", periods=24, freq="1h", name="time")
VALUES = np.random.default_rng(0).integers(100, 999, (24, 4))
LONG, WIDE = long_table(NODES, "1h", x=VALUES).astype({"x": int}), pd.DataFrame(VALUES, TIMES, NODES)
STATIONS = xr.Dataset({"x": (("time", "station"), VALUES.astype("i2"))}, {"time": TIMES, "station": NODES})
COUNTED = {"start": "2024-03-01", "step": "1h"}


def save_hdf5(path):
    with h5py.File(path, "w") as file:
        file["df/axis0"], file["df/axis1"] = np.array(NODES, "S"), TIMES.as_unit("ns").asi8
        file["df/block0_values"] = VALUES


def save_cdf5(path):
    larger_than_a_page = xr.Dataset({"ballast": ("other", np.ones(2000))}).merge(STATIONS)
    larger_than_a_page.to_netcdf(path, format="NETCDF3_64BIT_DATA", engine="netcdf4")


def save_tar(path):
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as archive:
        for day, rows in enumerate((LONG[:48], LONG[48:])):
            archive.add(write(path.parent, rows.to_csv(index=False), f"{day}.csv"), f"{day}.csv")


WRITERS = {
    "long.csv": lambda path: LONG.to_csv(path, index=False),
    "wide.csv": WIDE.to_csv,
    "x.csv.gz": lambda path: path.write_bytes(gzip.compress(WIDE.to_csv().encode(), mtime=0)),
    "x.tar": save_tar,
    "x.parquet": lambda path: LONG.to_parquet(path, write_page_checksum=True),
    "x.xlsx": WIDE.to_excel,
    "classic.nc": lambda path: STATIONS.to_netcdf(path, format="NETCDF3_CLASSIC"),
    "records.nc": lambda path: STATIONS.to_netcdf(path, format="NETCDF3_64BIT", unlimited_dims=["time"]),
    "cdf5.nc": save_cdf5,
    "x.nc": STATIONS.to_netcdf,
    "x.h5": save_hdf5,
    "x.npy": lambda path: np.save(path, VALUES),
    "x.npz": lambda path: np.savez(path, data=VALUES),
}
CHECKSUMMED = ("x.csv.gz", "x.xlsx", "x.npz")


def readings_or_none(path):
    try:
        return read(path, **COUNTED).values[:, :, 0]
    except InputError as error:
        assert path.name in str(error)
        return None


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_is_cut_short_gives_no_wrong_reading_unannounced(tmp_path, caplog, name):
    WRITERS[name](path := tmp_path / name)
    whole = path.read_bytes()
    np.testing.assert_array_equal(readings_or_none(path), VALUES)
    for length in [0, 4, *np.random.default_rng(0).integers(len(whole) // 2, len(whole), 8), *range(-4, 0)]:
        path.write_bytes(whole[:length])
        caplog.clear()
        if (values := readings_or_none(path)) is not None and "check that the file is whole" not in caplog.text:
            assert (np.isnan(values) | (values == VALUES[: len(values)])).all()
            assert name.endswith(".csv") or len(values) == len(VALUES)


@pytest.mark.parametrize("name", WRITERS)
def test_a_garbled_file_is_refused_or_wrong_only_where_it_was_hit(tmp_path, name):
    """Eight bytes overlap at most five readings of two bytes, which only a checksum can tell from real ones."""
    WRITERS[name](path := tmp_path / name)
    whole, random = path.read_bytes(), np.random.default_rng(0)
    np.testing.assert_array_equal(readings_or_none(path), VALUES)
    for at in random.integers(0, len(whole) - 8, 8):
        path.write_bytes(whole[:at] + random.bytes(8) + whole[at + 8 :])
        if (values := readings_or_none(path)) is not None:
            assert values.shape == VALUES.shape
            assert (values != VALUES).sum() <= (0 if name in CHECKSUMMED else 5)


def test_a_last_line_needs_no_line_break_but_a_short_last_cell_is_questioned(tmp_path, caplog):
    text = WIDE.reindex(pd.date_range(TIMES[0], TIMES[-1], freq="5min"), method="ffill").to_csv().rstrip()
    assert read(write(tmp_path, text)).values[-1, -1, 0] == VALUES[-1, -1]
    assert not caplog.text
    with pytest.raises(InputError, match=r"line 278: .* looks cut short"):
        read(write(tmp_path, text[:-1]))
    assert read(write(tmp_path, text[:-1] + "\n")).values[-1, -1, 0] == VALUES[-1, -1] // 10
    assert read(write(tmp_path, "time,A\n2024-01-01,10\n2024-01-02,11\n2024-01-03,9")).values[-1].item() == 9
    assert "line 4: the file ends in '9'" in caplog.text


def test_a_block_of_zero_bytes_does_not_swallow_rows(tmp_path):
    lines = WIDE.to_csv().splitlines(keepends=True)
    with pytest.raises(InputError, match="line 11: it holds zero bytes"):
        read(write(tmp_path, "".join([*lines[:10], "\0" * 100, *lines[13:]])))


def test_a_netcdf_file_that_turns_to_zeros_in_its_heap_does_not_hang(tmp_path):
    STATIONS.to_netcdf(path := tmp_path / "x.nc")
    whole = path.read_bytes()
    at = whole.index(b"GCOL") + 16
    path.write_bytes(whole[:at] + bytes(64) + whole[at + 64 :])
    with pytest.raises(InputError, match=f"x.nc: .* damaged at byte {at:,}"):
        read(path)


def test_stations_without_ids_or_places_are_numbered(tmp_path):
    STATIONS.drop_vars("station").to_netcdf(path := tmp_path / "x.nc", format="NETCDF3_CLASSIC")
    assert read(path).nodes == ("0", "1", "2", "3")


def test_records_whose_times_or_places_were_lost_are_not_averaged():
    with pytest.raises(InputError, match="'time' holds 2024-03-01 00:00:00 4 times"):
        read(STATIONS.assign_coords(time=TIMES.where(np.arange(24) < 21, TIMES[0])))
    with pytest.raises(InputError, match="several cells lie at 0N_4E"):
        read(xr.DataArray(VALUES.reshape(24, 2, 2), {"time": TIMES, "lat": [0, 0], "lon": [4, 5]}))


@pytest.mark.filterwarnings("ignore:.*(Zarr|zarr) (V3|format 3)")
@pytest.mark.parametrize(("version", "chunk"), [(2, "x/1.0"), (3, "x/c/1/0")])
def test_a_lost_zarr_chunk_is_not_read_as_zeros(tmp_path, version, chunk):
    def saved(values):
        shutil.rmtree(store := tmp_path / "x.zarr", ignore_errors=True)
        data = STATIONS.copy(data={"x": values})
        options = {"zarr_format": version, "consolidated": False, "write_empty_chunks": False}
        data.to_zarr(store, encoding={"x": {"chunks": (8, 4)}}, **options)
        return store

    store = saved(VALUES)
    (store / chunk).write_bytes((store / chunk).read_bytes()[:-9])
    with pytest.raises(InputError, match=r"x\.zarr: .*(cut short|cannot be read)"):
        read(store)
    (store / chunk).unlink()
    with pytest.raises(InputError, match=f"the chunk {chunk} is missing"):
        read(store)
    daylight = (VALUES - 90) * (np.arange(24) // 8 != 1)[:, None]
    np.testing.assert_array_equal(read(saved(daylight)).values[:, :, 0], daylight)
    rain = VALUES * (np.arange(24) < 4)[:, None]
    assert not (saved(rain) / chunk).exists()
    np.testing.assert_array_equal(read(store).values[:, :, 0], rain)
    (store / "station" / (".zarray" if version == 2 else "zarr.json")).unlink()
    with pytest.raises(InputError, match="'station' has lost its metadata"):
        read(store)


PARTS = {
    "data": LONG.to_csv(index=False),
    "nodes": "id,lat,lon\nA1,50.1,4.3\nB2,50.4,4.6\nC3,51.7,5.9\nD4,51.0,5.2\n",
    "edges": "source,target,distance\nA1,B2,120\nB2,C3,340\nC3,D4,560\n",
    "config": "graph:\n  neighbours: 2\ndata:\n  missing: [0, -999]\n",
}


@pytest.fixture
def parts(tmp_path):
    return {part: write(tmp_path, text, f"{part}.txt") for part, text in PARTS.items()}


@pytest.mark.parametrize(("part", "given"), [(part, given) for part in PARTS for given in PARTS if part != given])
def test_a_file_in_anothers_place_is_refused_by_name(parts, part, given):
    with pytest.raises(InputError, match=rf"{given}\.txt"):
        inspect(**parts | {part: parts[given]})


@pytest.mark.parametrize("part", ["nodes", "edges", "config"])
def test_a_small_file_is_read_up_to_any_whole_line_and_else_may_be_refused_by_name(parts, part):
    text = PARTS[part]
    line_ends = [at + 1 for at, character in enumerate(text) if character == "\n"][1:]  # the first is a header's
    for length in [*line_ends, *range(4, len(text), 7)]:
        parts[part].write_text(text[:length])
        try:
            inspection = inspect(**parts)
        except InputError as error:
            assert length not in line_ends and f"{part}.txt" in str(error)
            continue
        assert inspection["nodes"] == 4
        if length in line_ends:
            assert inspection["graph"]["links"] == (line_ends.index(length) + 1 if part == "edges" else 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("data:\n  files:\n", "data.files: it is empty"),
        ("1,2\n" * 1_000_001, "at most 4,000,000 bytes"),
        ("[" * 2000, "not valid YAML"),
        ("data:\n  names: &a [x]\n  files: [*a, *a]\n", "one value, or a list"),
        ("model:\n  hidden: 8\n  hidden: 9\n", "duplicate key"),
    ],
    ids=range(6),
)
def test_a_damaged_config_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=f"c.yaml.*{message}"):
        resolve(write(tmp_path, text, "c.yaml"))


@pytest.mark.parametrize("name", ["~lock.csv", "x" * 300], ids=["tilde", "long"])
def test_a_path_that_cannot_exist_is_refused_by_name(name):
    with pytest.raises(InputError, match=f"{name}: cannot be read"):
        inspect(name)


def test_one_unit_may_be_spelled_in_two_ways_but_two_units_are_refused():
    table = LONG.rename(columns={"x": "value"})
    np.testing.assert_array_equal(read(table.assign(unit=["\u00b5g/m³", "\u03bcG/M3"] * 48)).values[:, :, 0], VALUES)
    with pytest.raises(InputError, match="in 'mph' here, but in 'km/h' above"):
        read(table.assign(unit=["km/h", "mph"] * 48))
