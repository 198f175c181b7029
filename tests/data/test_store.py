"""The local store: it holds what memory would, is found again, and notices a changed source."""

import errno
import gc
import pickle
import shutil
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from helpers import long_table, read
from hypothesis import given
from hypothesis import strategies as st

from stforecast.config.settings import DataSettings
from stforecast.data import progress
from stforecast.data.frozen import FrozenRule
from stforecast.data.panel import Flag
from stforecast.data.readings import read_panel
from stforecast.data.store import ingestion, places, shards
from stforecast.data.store import panel as stored_panels
from stforecast.data.store.panel import StoredPanel
from stforecast.data.tabular import parquet
from stforecast.errors import ForecastError, InputError, WriteError

NODES = tuple(f"S{number}" for number in range(12))  # which sort otherwise as text
STEPS = 700


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(ingestion, "_CELLS_A_BLOCK", 1)
        patched.setattr(parquet, "_ROWS_A_PIECE", 3000)
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("STFORECAST_STORES", str(tmp_path / "stores"))


def stations(seed=0):
    random = np.random.default_rng(seed)
    speed, flow = random.normal(60, 5, (2, STEPS, len(NODES))).round(1).astype(np.float32)
    speed[random.random(speed.shape) < 0.05] = speed[300:420, 4] = flow[500:520] = speed[500:520] = np.nan
    speed[[5, 130, 650], [1, 2, 3]] = -999
    coordinates = {"time": pd.date_range("2024-03-01", periods=STEPS, freq="5min"), "station": list(NODES)}
    coordinates |= {"lat": ("station", np.linspace(50, 52, 12)), "lon": ("station", np.linspace(4, 6, 12))}
    return xr.Dataset({"speed": (("time", "station"), speed), "flow": (("time", "station"), flow)}, coordinates)


def table_of(data):
    return long_table(NODES, speed=data.speed.values, flow=data.flow.values)


def save_zarr(data, folder, chunks=(100, 12)):
    data.to_zarr(folder / "x.zarr", mode="w", consolidated=False, encoding={name: {"chunks": chunks} for name in data})
    return folder / "x.zarr"


def save_netcdfs(data, folder):
    for start in range(0, STEPS, 250):
        data.isel(time=slice(start, start + 250)).to_netcdf(folder / f"{start}.nc")
    return folder / "*.nc"


def save_days(data, folder):
    for day, rows in (table := table_of(data)).groupby(table.time.dt.day):
        rows[(rows.node != "S7") | (day > 1)].sample(frac=1, random_state=0).to_parquet(folder / f"{day}.parquet")
    return folder / "*.parquet"


def save_wide(data, folder):
    for name in data:
        data[name].to_pandas().to_parquet(folder / f"{name}.parquet")
    return folder / "*.parquet"


def save_stations(data, folder):
    for node, rows in table_of(data).groupby("node"):
        rows.drop(columns="node").to_csv(folder / f"{node}.csv", index=False)
    return folder / "*.csv"


def save_late_and_twice(data, folder):
    table = table_of(data)
    table.loc[::7, "time"] += pd.Timedelta(seconds=10)
    table["time"] = table.time.dt.tz_localize("Europe/Brussels")
    pd.concat([table, table[:500]]).melt(["time", "node"]).to_parquet(folder / "x.parquet")
    return folder / "x.parquet"


def assert_alike(stored, loaded):
    assert isinstance(stored, StoredPanel)
    np.testing.assert_array_equal(stored.read(), loaded.read())
    for name in ("clock", "nodes", "variables", "descriptions", "notices", "levels", "grid"):
        assert getattr(stored, name) == getattr(loaded, name)
    np.testing.assert_array_equal(*(own.coordinates and own.coordinates.points for own in (stored, loaded)))


@pytest.mark.parametrize("save", [save_zarr, save_netcdfs, save_days, save_wide, save_stations, save_late_and_twice])
@pytest.mark.parametrize("settings", [{}, {"step": "1h", "amounts": ["flow"]}], ids=["as it is", "resampled"])
def test_a_store_holds_what_memory_does_when_it_is_made_and_when_it_is_found(tmp_path, save, settings):
    source = save(stations(), tmp_path)
    loaded = read(source, **settings)
    assert not places.home().exists()
    for _ in range(2):
        assert_alike(read(source, store_above=0, **settings), loaded)
    assert len(places.folders()) == 1


def test_a_source_whose_chunks_have_all_times_is_unpacked_once(tmp_path, monkeypatch):
    from stforecast.data.cf import fields

    source, sizes, load = save_zarr(stations(), tmp_path, (STEPS, 5)), [], fields.load_masked
    loaded = read(source)
    monkeypatch.setattr(ingestion, "_MOST_CELLS_A_BLOCK", 4000)
    monkeypatch.setattr(fields, "_CELLS_A_TILE", 1)
    monkeypatch.setattr(fields, "load_masked", lambda part, dtype: sizes.append(part.shape) or load(part, dtype))
    assert_alike(read(source, store_above=0), loaded)
    assert sorted(sizes) == [(STEPS, 2)] * 2 + [(STEPS, 5)] * 4


@pytest.mark.parametrize("save", [save_zarr, save_days])
def test_variables_that_are_described_from_a_sample_lose_the_same_marks(tmp_path, monkeypatch, save):
    monkeypatch.setattr(stored_panels, "SAMPLED_CELLS", 3000)
    source = save(stations(), tmp_path)
    stored, loaded = read(source, store_above=0), read(source)
    np.testing.assert_array_equal(stored.read(), loaded.read())
    assert stored.notices == loaded.notices and "-999 (3 times)" in stored.notices[0]


def test_zarr_itself_reads_the_store(tmp_path):
    panel = read(save_zarr(stations(), tmp_path), store_above=0)
    np.testing.assert_array_equal(zarr.open_array(places.folders()[0] / shards.READINGS)[:], panel.read())


@pytest.fixture(scope="module")
def restless():
    """Both kinds of panel, with runs of equal readings of all lengths, in and around gaps."""
    random = np.random.default_rng(1)
    levels = random.integers(0, 30, (2, len(NODES), STEPS)).astype(float)
    lengths = np.where(random.random(levels.shape) < 0.04, random.integers(2, 150, levels.shape), 1)
    speed, flow = (
        np.column_stack([own.repeat(times)[:STEPS] for own, times in zip(*pair, strict=True)])
        for pair in zip(levels, lengths, strict=True)
    )
    speed[random.random(speed.shape) < 0.2] = speed[100:260, :4] = speed[:, 5] = flow[690:] = speed[690:] = np.nan
    table = long_table(NODES, speed=speed, flow=flow)
    return read(table, store_above=0), read(table)


@given(st.integers(6, 90), st.integers(0, 300), st.integers(301, STEPS), st.permutations(range(12)), st.integers(1, 12))
def test_any_part_of_a_store_has_the_flags_and_the_sums_that_it_has_in_memory(
    restless, limit, start, stop, order, count
):
    rule = FrozenRule(limit + np.arange(2 * count).reshape(count, 2), np.full((count, 2, 2), [3, np.nan], np.float32))
    stored, loaded = (
        rule.flagged(
            panel.period(range(start, STEPS)).reindexed(NODES[:count], np.array(order[:count]) - 1), [stop - start, 150]
        )
        .period(range(stop - start))
        .of_variables(["speed", "flow"])
        for panel in restless
    )
    np.testing.assert_array_equal(stored.flags[:], loaded.flags)
    for flag in (Flag.NONE, Flag.FROZEN):
        np.testing.assert_array_equal(stored.counts(flag), loaded.counts(flag))
        np.testing.assert_array_equal(stored.has_readings(["speed"], flag), loaded.has_readings(["speed"], flag))
        for ours, theirs in zip(stored.moments(flag), loaded.moments(flag), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=0.05)
    np.testing.assert_array_equal(stored.last_steps(), loaded.last_steps())
    steps = np.array([[len(loaded) - 1, 0], [0, len(loaded) // 2]])
    np.testing.assert_array_equal(stored.read(steps, Flag.KNOWN_FROZEN), loaded.read(steps, Flag.KNOWN_FROZEN))


def test_the_latest_reading_is_found_however_old(restless):
    stored, loaded = restless
    carried = pd.DataFrame(loaded.series("speed")).ffill().to_numpy()
    for step in (0, 63, 64, 259, STEPS - 1):
        np.testing.assert_array_equal(stored.latest(step)[:, 1], carried[step])


def test_readings_can_be_left_out_of_a_store(restless):
    stored, loaded = (panel.without_readings(range(300), np.array([2, 9])) for panel in restless)
    np.testing.assert_array_equal(stored.read(), loaded.read())
    np.testing.assert_array_equal(stored.counts(), loaded.counts())


@pytest.mark.parametrize("save", [save_zarr, save_days])
def test_a_store_is_used_again_until_its_source_changes(tmp_path, monkeypatch, save):
    source = save(stations(), tmp_path)
    first = read(source, store_above=0)
    with monkeypatch.context() as patched:
        patched.setattr(ingestion, "write_shard", None)
        assert read(source, store_above=0, targets=["speed"]).fingerprint() == first.fingerprint()
    before = first.read()
    save(stations(seed=1), tmp_path)
    assert_alike(read(source, store_above=0), read(source))
    np.testing.assert_array_equal(first.read(), before)  # a run that is under way keeps its store
    del first
    gc.collect()
    save(stations(seed=2), tmp_path)
    read(source, store_above=0)
    assert len(places.folders()) == 1


def test_other_settings_for_reading_get_their_own_store(tmp_path):
    source = save_zarr(stations(), tmp_path)
    read(source, store_above=0)
    assert_alike(read(source, store_above=0, missing=[60]), read(source, missing=[60]))


def test_a_store_that_was_cut_short_is_made_again(tmp_path):
    source = save_zarr(stations(), tmp_path)
    read(source, store_above=0)
    gc.collect()
    (places.folders()[0] / shards.READINGS / "c/1/0/0").write_bytes(b"")
    assert_alike(read(source, store_above=0), read(source))


def test_a_full_disk_is_named_and_leaves_nothing(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ingestion, "write_shard", fail)
    with pytest.raises(WriteError, match=r"No space left on device.*STFORECAST_STORES"):
        read(save_days(stations(), tmp_path), store_above=0)
    gc.collect()
    assert not places.folders()


def test_the_command_lists_the_stores_and_clears_those_that_are_not_in_use(tmp_path, run):
    source = save_zarr(stations(), tmp_path)
    kept = read(source, store_above=0)
    read(source, store_above=0, missing=[60])
    gc.collect()
    assert "2 local stores" in run("stores")[1]
    assert [line.endswith("in use") for line in run("stores", "--clear")[1].splitlines()] == [False, True]
    assert kept.counts().any()


def test_a_store_is_listed_by_the_full_path_of_its_source(tmp_path, run, monkeypatch):
    source = save_zarr(stations(), tmp_path)
    monkeypatch.chdir(tmp_path)
    read(source.name, store_above=0)
    assert repr(str(source.resolve())) in run("stores")[1]


def test_another_machine_makes_its_own_store_and_refuses_other_readings(tmp_path):
    panel = read(save_zarr(stations(), tmp_path), store_above=0)
    sent, readings = pickle.dumps(panel), panel.read()
    assert len(sent) < readings.nbytes / 10
    shutil.rmtree(places.home())
    np.testing.assert_array_equal(pickle.loads(sent).read(), readings)
    shutil.rmtree(places.home())
    save_zarr(stations(seed=1), tmp_path)
    with pytest.raises(ForecastError, match="other readings than the first"):
        pickle.loads(sent)


def test_a_running_total_stays_in_memory():
    totals = 1e9 + np.random.default_rng(0).random((STEPS, 2)).cumsum(axis=0)
    panel = read(long_table(["A", "B"], meter=totals), store_above=0)
    np.testing.assert_array_equal(panel.series("meter"), totals)


def test_a_stray_time_is_refused_before_a_store_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_panels, "SAMPLED_CELLS", 3000)
    table = table_of(stations())
    table.loc[40, "time"] = pd.Timestamp("1970-01-01")
    with pytest.raises(InputError, match="1970-01-01 00:00:00 is far from the other times"):
        read(table, store_above=0)


@pytest.mark.parametrize(("group", "most_bytes"), [(401, 10**9), (200, 10**9), (7, 10**9), (200, 0)])
def test_the_pieces_of_a_wide_file_have_its_rows_whatever_its_row_groups(tmp_path, monkeypatch, group, most_bytes):
    monkeypatch.setattr(parquet, "_CELLS_A_PIECE", 45_000)
    monkeypatch.setattr(parquet, "_MOST_BYTES_AT_ONCE", most_bytes)
    random, names = np.random.default_rng(0), [f"s{number:03}" for number in range(300)]
    values = np.where(random.random((401, 300)) < 0.1, np.nan, random.integers(20, 90, (401, 300)))
    table = pd.DataFrame(values, pd.date_range("2024-01-01", periods=401, freq="h", name="time"), names)
    table = table.astype(dict.fromkeys(names[:200], "float32"))[random.permutation(names)]
    table.to_parquet(path := tmp_path / "speed.parquet", row_group_size=group)
    panel = read(path, store_above=0)
    np.testing.assert_array_equal(panel.values[:][..., 0], values)


def wide_table(steps, nodes):
    values = np.random.default_rng(0).integers(20, 90, (steps, nodes))
    times = pd.date_range("2024-01-01", periods=steps, freq="h", name="time")
    return pd.DataFrame(values, times, [f"s{number:03}" for number in range(nodes)])


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize("kind", ["int16", "Int32", "int64"])
@pytest.mark.parametrize("store_above", [0, 10**9])
def test_a_wide_file_of_integers_keeps_its_readings_and_the_order_of_its_nodes(tmp_path, kind, store_above):
    table = wide_table(50, 300).astype(kind).astype({"s007": float})
    table.iloc[3, 7 if kind.islower() else slice(9)] = np.nan
    table.iloc[:, ::-1].to_parquet(path := tmp_path / "flow.parquet")
    panel, detected = read_panel(path, DataSettings(store_above=store_above))
    np.testing.assert_array_equal(panel.read()[..., 0], table.to_numpy(float, na_value=np.nan))
    assert detected.order == tuple(table.columns[::-1])


@pytest.mark.parametrize("first", [2**24 + 1, 2**60 + 1])
def test_long_ids_beside_many_columns_keep_their_digits(tmp_path, first):
    pd.concat(wide_table(50, 300).assign(sensor=first + at) for at in range(2)).to_parquet(tmp_path / "x.parquet")
    assert read(tmp_path / "x.parquet", store_above=0).nodes == (str(first), str(first + 1))


@given(st.sets(st.integers(0, 199)), st.sampled_from([1, 8, 40]), st.sampled_from([1, 2000, 10**6]))
def test_any_steps_are_read_as_they_were_written_whether_or_not_they_shrink(tmp_path_factory, steps, chunk, cells):
    random, folder, steps = np.random.default_rng(0), tmp_path_factory.mktemp("shards"), np.array(sorted(steps), int)
    values, layout = random.integers(0, 90, (200, 24, 2)).astype(np.float32), shards.Layout((200, 24, 2), 80, chunk)
    values[120:160] = np.frombuffer(random.bytes(values[:40].nbytes), np.float32).reshape(40, 24, 2)
    values[~(np.abs(values) < 1e38)] = np.nan
    for block in layout.blocks():
        shards.write_shard(folder, layout, block, values[block])
    with patch.object(shards, "_CELLS_IN_CACHE", cells):
        np.testing.assert_array_equal(shards.Shards(folder, layout, "").rows(steps), values[steps])


@pytest.mark.parametrize("place", [slice(4, 16), slice(20, 24), slice(-16, -8), slice(-8, None)], ids=str)
def test_a_damaged_chunk_or_index_is_named(tmp_path, place):
    layout, path = shards.Layout((80, 24, 2), 80, 8), tmp_path / shards.READINGS / "c/0/0/0"
    shards.write_shard(tmp_path, layout, range(80), np.ones(layout.shape))
    content = np.fromfile(path, np.uint8)
    content[place] = 127
    content.tofile(path)
    with pytest.raises(ForecastError, match="the local store cannot be read"):
        shards.Shards(tmp_path, layout, "").rows(np.arange(80))


def test_tables_give_up_their_room_as_the_store_is_written(tmp_path, monkeypatch):
    left, write = [], shards.write_shard
    monkeypatch.setattr(progress, "cores", lambda: 1)
    monkeypatch.setattr(ingestion, "write_shard", lambda *given: left.append(spills()) or write(*given))

    def spills():
        return sum(own.is_file() for own in places.home().glob("draft-*/*") if len(own.name) == 32)

    table = wide_table(640, 12)
    for part in range(5):
        table[128 * part : 128 * (part + 1)].to_parquet(tmp_path / f"flow-part{part}.parquet")
    np.testing.assert_array_equal(read(tmp_path / "*.parquet", store_above=0).read()[..., 0], table)
    assert left[0] == 5 and left[-1] <= 2
