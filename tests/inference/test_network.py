"""New and moved sensors, and places that have none."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import long_table, quick_train, write

import stforecast
from stforecast import InputError
from stforecast.data.tabular.places import read_places
from stforecast.data.tabular.sheets import read_sheet
from stforecast.inference.deployment import Deployment
from stforecast.inference.status import Status

STEPS, LEARNT = 24 * 40, 24 * 32
TABLE = pd.DataFrame(
    {"node": [f"s{at}" for at in range(12)], "x": np.arange(12) % 4 * 10.0, "y": np.arange(12) // 4 * 10.0}
)
SPLIT = {"split.val": 0.125, "split.test": 0, "train.steps": 120}


def temperature(x, seed=0):
    """A daily wave, weather that all share, and a slope of 0.2 a unit to the east: [time, point]."""
    shared = 4 * np.sin(np.arange(STEPS) * 2 * np.pi / 24) + np.random.default_rng(0).normal(0, 0.15, STEPS).cumsum()
    own = np.random.default_rng(seed + 1).normal(0, 0.1, (STEPS, len(x)))
    return 20 + shared[:, None] + 0.2 * np.asarray(x) + own


def rows(nodes, values, since=0):
    return long_table(nodes, step="1h", temp=values).iloc[since * len(nodes) :]


KNOWN = rows(TABLE.node, temperature(TABLE.x))
TIMES = KNOWN.time.unique()


@pytest.fixture(scope="module")
def trained():
    return quick_train(KNOWN[KNOWN.time < TIMES[LEARNT]], SPLIT, nodes=TABLE, horizon=6, history=24)


def mae(table, node):
    own = table[table.node == node]
    return abs(own.forecast - own.observed).mean()


@pytest.mark.parametrize("placed", [True, False])
def test_a_new_sensor_of_another_level_and_size_is_forecast_about_as_well_as_the_others(trained, placed):
    late = rows(["new"], 3 * temperature([15], seed=1) + 500, since=LEARNT - 72)
    nodes = pd.concat([TABLE, pd.DataFrame({"node": ["new"], "x": [15.0], "y": [5.0]})]) if placed else None
    table = stforecast.backtest(trained, pd.concat([KNOWN, late]), nodes=nodes, stride=2).forecasts
    own = table[table.node == "new"]
    assert set(own.status) == {"new"}
    assert "new" not in set(table[table.node != "new"].status)
    assert mae(table, "new") < 1.25 * 3 * mae(table, "s5")
    assert 0.8 < own.observed.between(own["q0.05"], own["q0.95"]).mean() <= 0.99


@pytest.mark.parametrize("age", [1, 5, 50, 131])
def test_a_backtest_gives_a_new_sensor_what_predict_gives_without_the_later_readings(trained, age):
    data = pd.concat([KNOWN, rows(["new"], temperature([15], seed=1), since=LEARNT + 20)])
    origin = TIMES[LEARNT + 19 + age]
    table = stforecast.backtest(trained, data, start=TIMES[LEARNT]).forecasts
    alone = trained.predict(data[data.time <= origin])
    for column, name in (("forecast", "temp"), ("q0.95", "temp_q0.95")):
        assert table[table.origin == origin][column].to_numpy() == pytest.approx(alone[name].values.ravel(), abs=2e-3)


def test_a_moved_sensor_is_new_and_takes_the_level_of_its_new_place(trained, caplog):
    values = temperature(TABLE.x)
    values[LEARNT:, 0] = temperature([25], seed=2)[LEARNT:, 0]
    moved = TABLE.assign(x=[25, *TABLE.x[1:] + 0.01], y=[15, *TABLE.y[1:]])
    table = stforecast.backtest(trained, rows(TABLE.node, values), nodes=moved, start=TIMES[LEARNT + 24]).forecasts
    assert "moved, so forecast as new: 's0'." in caplog.text
    assert set(table[table.status == "new"].node) == {"s0"}
    assert mae(table, "s0") < 1.25 * mae(table, "s6")


def test_the_tables_of_training_change_nothing(trained):
    xr.testing.assert_identical(trained.predict(KNOWN, nodes=TABLE), trained.predict(KNOWN))


def test_coordinates_of_another_kind_or_order_are_refused(trained):
    with pytest.raises(InputError, match=r"elsewhere than in training.*swapped"):
        trained.predict(KNOWN, nodes=TABLE.rename(columns={"x": "y", "y": "x"}))
    with pytest.raises(InputError, match="has latitude and longitude, but the model has x and y"):
        trained.predict(KNOWN, places=pd.DataFrame({"name": ["a"], "lat": [50.0], "lon": [4.0]}))


def test_edges_link_a_new_sensor_and_a_change_among_the_others_is_told(caplog):
    edges = pd.DataFrame({"source": TABLE.node[:-1].array, "target": TABLE.node[1:].array, "weight": 0.5})
    model = quick_train(KNOWN, edges=edges)
    xr.testing.assert_identical(model.predict(KNOWN, edges=edges), model.predict(KNOWN))
    assert "linked otherwise" not in caplog.text
    now = pd.concat([edges[1:], pd.DataFrame({"source": ["s3"], "target": ["new"], "weight": [0.5]})])
    forecast = model.predict(pd.concat([KNOWN, rows(["new"], temperature([5]), since=900)]), edges=now)
    assert "linked otherwise than in training: 's0', 's1'." in caplog.text
    assert (forecast.temp_status.sel(node="new") == Status.new).all()


def test_places_follow_the_slope_and_leave_the_sensors_as_they_are(trained, caplog):
    places = pd.DataFrame({"Name": ["west", "east"], "x": [5.0, 25.0], "y": [5.0, 15.0]})
    table, plain = (stforecast.backtest(trained, KNOWN, stride=3, places=own) for own in (places, None))
    assert "with a sensor left out" in caplog.text
    is_place = table.forecasts.status == "place"
    pd.testing.assert_frame_equal(table.forecasts[~is_place].reset_index(drop=True), plain.forecasts, atol=1e-4)
    assert table.scores["temp"]["model"]["mae"] == pytest.approx(plain.scores["temp"]["model"]["mae"], rel=1e-4)
    wide = table.forecasts.pivot(index=["origin", "lead"], columns="node", values="forecast")
    assert (wide.east - wide.west).mean() == pytest.approx(0.2 * 20, abs=0.3)
    own = table.forecasts[table.forecasts.node == "west"]
    truth = pd.Series(temperature([5], seed=3)[:, 0], TIMES)[own.time].to_numpy()
    assert ((own["q0.05"] <= truth) & (truth <= own["q0.95"])).mean() > 0.85


def test_places_take_no_memory_for_each_step_of_the_record(trained):
    places = pd.DataFrame({"x": np.linspace(0, 30, 2000), "y": 5.0})
    values = np.tile(temperature(TABLE.x), (20, 1))
    record = pd.DataFrame(values, pd.date_range(end=TIMES[-1], periods=len(values), freq="h", name="time"), TABLE.node)
    peaks = []
    for length in (STEPS, len(record)):
        tracemalloc.start()
        try:
            forecast = trained.predict(xr.Dataset({"temp": record[-length:]}), places=places)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.1 * len(record) * len(places) * 4  # a tenth of a float32 for each
    assert (forecast.temp.sel(node="place 2000") - forecast.temp.sel(node="place 1")).mean() == pytest.approx(6, abs=1)


def test_places_leave_the_sensors_as_they_are_beside_a_stuck_and_a_new_one(trained):
    values = temperature([*TABLE.x, 15])
    values[-100:, 2], values[-60:, 5] = values[-100, 2], np.nan
    data, places = rows([*TABLE.node, "new"], values), pd.DataFrame({"x": [5.0], "y": [5.0]})
    table, plain = (trained.predict_frame(data, places=own) for own in (places, None))
    assert {*plain.status} == {"ok", "new", "absent", "constant"}
    pd.testing.assert_frame_equal(table[table.status != "place"].reset_index(drop=True), plain, atol=1e-4)


def test_a_partial_node_table_regroups_only_the_sensors_that_it_lists():
    model = quick_train(KNOWN, {"train.steps": 2}, nodes=TABLE.assign(district=[*"AAAABBBBCCCC"]), horizon=2)
    data = rows([*TABLE.node, "new"], temperature([*TABLE.x, 15]))

    def groups(nodes, districts):
        table = pd.DataFrame({"node": nodes, "District": districts})
        schema = Deployment(model, nodes=table).read(data)[0].schema
        assert list(schema.groups) == list(model.schema.groups)
        return "".join(schema.groups["district"][schema.nodes.index(node)] or "-" for node in data.node.unique())

    assert groups(["s0", "s1"], ["C", "C"]) == "CCAABBBBCCCC-"
    assert groups(["new", "s4", "s5"], ["A", "D", None]) == "AAAAD-BBCCCCA"


def test_places_have_chances_and_no_part_in_a_sum(trained):
    places = pd.DataFrame({"x": [5.0], "y": [5.0]})
    forecast = trained.predict(KNOWN, places=places, above=[-100, 100]).sel(node="place 1")
    assert (forecast["temp_p_above_-100"] > 0.99).all()
    assert (forecast["temp_p_above_100"] < 0.01).all()
    assert (forecast.x, forecast.y) == (5, 5)
    totals = [trained.predict(KNOWN, places=own, by="all").temp.values for own in (places, None)]
    assert totals[0] == pytest.approx(totals[1], rel=1e-4)


@pytest.mark.parametrize(
    ("places", "message"),
    [
        ({"name": ["a", "a"], "x": [1, 2], "y": [1, 2]}, "listed twice"),
        ({"name": ["a", "b"], "x": [1, None], "y": [1, 2]}, "no coordinates"),
        ({"name": ["s3"], "x": [1], "y": [1]}, "also the id of a sensor"),
        ({"name": ["a"], "height": [1]}, "no coordinates among the columns"),
        ({"x": np.arange(10_001), "y": 0}, "limit of 10,000"),
    ],
)
def test_a_faulty_table_of_places_is_refused(trained, places, message):
    with pytest.raises(InputError, match=message):
        trained.predict(KNOWN, places=pd.DataFrame(places))


def test_a_model_without_coordinates_has_no_places(model, readings):
    with pytest.raises(InputError, match="coordinates of at least three sensors"):
        model.predict(readings, places=TABLE)


def test_nodes_that_never_had_a_reading_are_places_until_they_have_one():
    values = temperature(TABLE.x)
    values[: LEARNT + 50, [4, 6]] = np.nan
    data = rows(TABLE.node, values)
    model = quick_train(data[data.time < TIMES[LEARNT]], SPLIT, nodes=TABLE, horizon=6, history=24)
    before, after = (model.predict(data, at=TIMES[LEARNT + later]).sel(node=["s4", "s6"]) for later in (49, 50))
    assert (before.temp_status == Status.place).all()
    assert (after.temp_status == Status.new).all()
    total = model.predict(data[data.time < TIMES[LEARNT]], by="all").temp.values.ravel()
    each = model.predict(data[data.time < TIMES[LEARNT]]).temp.drop_sel(node=["s4", "s6"])
    assert total == pytest.approx(each.sum("node").values, rel=0.002)
    assert before.temp.diff("node").mean() == pytest.approx(0.2 * 20, abs=1.5)


@pytest.mark.parametrize("name", ["fc-lstm", "persistence", "gcn", "gcrn1-lstm", "tree-lstm"])
def test_other_models_take_a_new_sensor_or_say_that_they_cannot(name, readings, caplog):
    model = quick_train(readings, {"train.steps": 2}, model=name)
    forecast = model.predict(pd.concat([readings, readings[readings.node == "A"][-30:].assign(node="D")]))
    assert np.isfinite(forecast.temp).all()
    assert ("D" in forecast.node) == (name != "fc-lstm") == ("weights for each node" not in caplog.text)


def test_angles_totals_and_a_lacking_variable_at_a_new_sensor():
    random, shape = np.random.default_rng(0), (STEPS, 5)
    variables = {
        "wind_direction": random.normal(0, 10, shape) % 360,
        "meter": random.uniform(1, 2, shape).cumsum(axis=0),
        "temp": temperature([0, 10, 20, 30, 15]),
    }
    data = long_table(list("ABCDE"), step="1h", **variables)
    nodes = pd.DataFrame({"node": list("ABCDE"), "x": [0, 10, 20, 30, 15], "y": [0, 5, 0, 5, 2]})
    model = quick_train(data[data.node != "E"], {"data.totals": ["meter"], "train.steps": 100}, nodes=nodes)
    data.loc[data.node == "E", "temp"] = np.nan
    forecast = model.predict(data[(data.node != "E") | (data.time > TIMES[-60])], nodes=nodes)
    own = forecast.sel(node="E")
    assert (abs((own.wind_direction + 180) % 360 - 180) < 25).all()
    assert own.meter.values - variables["meter"][-1, 4] == pytest.approx(1.5 * np.arange(1, 4), rel=0.25)
    assert (own.temp_status == Status.place).all()
    assert own.temp.values == pytest.approx(forecast.temp.sel(node=["B", "C"]).mean("node").values, abs=0.5)


def test_a_place_on_a_grid():
    y, x = np.arange(50, 54.0), np.arange(3, 8.0)
    values = temperature(np.tile(10 * x, 4)).reshape(STEPS, 4, 5)
    grid = xr.Dataset({"temp": (("time", "lat", "lon"), values)}, {"time": TIMES, "lat": y, "lon": x})
    forecast = quick_train(grid).predict(grid, places=pd.DataFrame({"town": ["Breda"], "lat": [51.5], "lon": [4.5]}))
    around = forecast.temp.sel(node=["51N_4E", "51N_5E", "52N_4E", "52N_5E"]).mean("node")
    assert forecast.temp.sel(node="Breda").values == pytest.approx(around.values, abs=0.3)


MOVED = TABLE.assign(x=[25, *TABLE.x[1:]], y=[15, *TABLE.y[1:]])


def test_a_move_is_dated_by_the_readings_and_an_update_learns_only_the_new_place(trained, caplog):
    values = temperature(TABLE.x)
    values[LEARNT + 50 :, 0] += 0.2 * 25
    data = rows(TABLE.node, values)
    table = stforecast.backtest(trained, data, nodes=MOVED, start=TIMES[LEARNT + 74], stride=3).forecasts
    assert f"s0 {TIMES[LEARNT + 50].isoformat()}" in caplog.text
    assert mae(table, "s0") < 1.25 * mae(table, "s6")
    updated = stforecast.update(trained, data, nodes=MOVED, settings={"train.steps": 2})
    assert updated.schema.moved_at == {"s0": LEARNT + 50}


def northing(levels):
    """Metres, which change by millimetres."""
    return np.asarray(levels) + temperature(np.zeros(len(levels))) / 1000


@pytest.fixture(scope="module")
def surveyed():
    data = rows(TABLE.node, northing(5e6 + TABLE.y * 1e4))
    return quick_train(data[data.time < TIMES[LEARNT]], SPLIT, nodes=TABLE, horizon=6, history=24)


def test_a_level_too_large_for_float32_keeps_its_digits_after_a_move(surveyed):
    values = northing(5e6 + TABLE.y * 1e4)
    values[LEARNT:, 0] += 15e4
    data = rows(TABLE.node, values)
    updated = stforecast.update(surveyed, data[:-576], nodes=MOVED, settings={"train.steps": 2})
    for model in (surveyed, updated):
        table = stforecast.backtest(model, data, nodes=MOVED, start=TIMES[-48], stride=3).forecasts
        assert mae(table, "s0") < 1.5 * mae(table, "s6")


def test_an_update_keeps_the_offset_of_a_new_sensor_whose_record_starts_before_the_model(surveyed):
    values = northing([*5e6 + TABLE.y * 1e4, 6e6])
    earlier = long_table(["new"], "1h", TIMES[0] - pd.Timedelta(hours=1), temp=values[:1, -1] + 0.05)
    data = rows([*TABLE.node, "new"], values)
    updated = stforecast.update(surveyed, pd.concat([earlier, data]), settings={"train.steps": 2})
    moments, offsets = updated.features.nodes.moments, updated.schema.descriptions["temp"].offsets
    assert moments.mean[-1, 0] + offsets["new"] == pytest.approx(values[:, -1].mean(), abs=0.001, rel=0)


def test_a_move_in_data_without_times_is_refused():
    model = quick_train(KNOWN, {"data.dated": False, "train.steps": 2}, nodes=TABLE)
    with pytest.raises(InputError, match="'s0' has moved, and without times nothing says since when"):
        model.predict(KNOWN, nodes=MOVED)


def test_a_server_sees_a_changed_fact_of_one_among_many_new_sensors():
    model = quick_train(KNOWN, {"train.steps": 2}, nodes=TABLE.assign(height=np.arange(12.0) ** 2))
    deployment, nodes = Deployment(model), [*TABLE.node, *(f"n{at}" for at in range(100))]
    panel, statics = deployment.read_as_given(rows(nodes, temperature(np.zeros(112)), since=900)), []
    for height in (10.0, 60.0):
        facts = pd.DataFrame({"height": np.where(np.array(panel.nodes) == "n50", height, 30)})
        extended, _ = deployment.matched(replace(panel, facts=facts))
        statics.append(extended.features.nodes.statics[extended.schema.nodes.index("n50")])
    assert max(statics[1] - statics[0]) == pytest.approx(50 / (np.arange(12.0) ** 2).std(ddof=1))


def test_a_stray_id_is_in_no_sum_and_does_not_outlast_an_update(trained, caplog):
    data = pd.concat([KNOWN, KNOWN[-1:].assign(node="s11x")])
    stray, clean = (trained.predict(own, by="all").temp.values for own in (data, KNOWN))
    assert stray == pytest.approx(clean, rel=0.002)
    assert "left out 's11x', which are new, and not in --nodes" in caplog.text
    listed = pd.concat([TABLE, pd.DataFrame({"node": ["s11x"], "x": [30], "y": [21]})])
    own = trained.predict(data, nodes=listed).temp.sel(node="s11x").values
    assert trained.predict(data, nodes=listed, by="all").temp.values.ravel() == pytest.approx(
        clean.ravel() + own, rel=0.002
    )
    assert stforecast.update(trained, data, settings={"train.steps": 2}).schema.nodes == trained.schema.nodes


def test_monitor_leaves_a_sensor_alone_that_an_update_has_left_new(trained):
    values = temperature(TABLE.x)
    values[LEARNT + 70 :, 0] += 0.2 * 25
    data = rows(TABLE.node, values)
    updated = stforecast.update(trained, data[data.time < TIMES[LEARNT + 80]], nodes=MOVED, settings={"train.steps": 2})
    result = stforecast.monitor(updated, data)
    assert result.unknown_nodes == ("s0",)
    assert not [alarm for alarm in result.alarms if alarm["node"]]


def test_a_place_beside_a_new_sensor_follows_it(trained):
    """Only in part, since no other sensor has stood out so far from its neighbours."""
    data = pd.concat([KNOWN, rows(["new"], temperature([15], seed=1) + 8, since=LEARNT)])
    nodes = pd.concat([TABLE, pd.DataFrame({"node": ["new"], "x": [15.0], "y": [5.0]})])
    forecast = trained.predict(data, nodes=nodes, places=pd.DataFrame({"x": [15.01], "y": [5.0]})).temp
    assert (forecast.sel(node="place 1") - forecast.sel(node=["s1", "s2"]).mean("node")).min() > 8 / 8


def test_a_total_without_a_forecast_is_not_scored():
    meters = rows(TABLE.node, np.random.default_rng(0).uniform(1, 2, (STEPS, 12)).cumsum(axis=0))
    model = quick_train(meters[meters.time < TIMES[LEARNT]], {"data.totals": ["temp"], "split.test": 0}, nodes=TABLE)
    table, scores = stforecast.backtest(model, meters, nodes=MOVED, stride=24)
    assert table.forecast.isna().any()
    assert scores["temp"]["model"]["mae"] == pytest.approx(abs(table.forecast - table.observed).mean(), rel=0.02)


def test_a_place_far_from_the_sensors_is_told_and_one_outside_the_network_refused(trained, caplog):
    trained.predict(KNOWN, places=pd.DataFrame({"name": ["near", "far"], "x": [35, 65], "y": 10}))
    assert "no sensor is near 'far'. The nearest is up to 35 away, and the sensors are 10 apart" in caplog.text
    with pytest.raises(InputError, match=r"swapped.*outside the network"):
        trained.predict(KNOWN, places=pd.DataFrame({"name": ["lost"], "x": [-300], "y": 10}))


def test_degrees_with_a_decimal_comma_need_no_setting(tmp_path):
    file = write(tmp_path, "Nom;Latitude;Longitude\nCarhaix;48,276;-3,573\nRennes;48,117;-1,678\n")
    ids, places = read_places(read_sheet(file, "places"))
    assert (ids, places.points.tolist()) == (("Carhaix", "Rennes"), [[48.276, -3.573], [48.117, -1.678]])


def test_a_limit_or_readings_in_another_unit_are_told(trained, caplog):
    trained.predict(KNOWN, below=[0, 273.15])
    assert "--below 273.15 is far from every reading" in caplog.text
    assert "--below 0 " not in caplog.text
    trained.predict(KNOWN.assign(temp=KNOWN.temp + 273.15 * (KNOWN.node == "s3")))
    assert "'temp' is far outside its range in training at 's3'." in caplog.text


def test_a_station_without_the_target_is_not_taken_for_a_new_one(tmp_path, caplog):
    for node, own in KNOWN.assign(wind=KNOWN.temp / 2).groupby("node"):
        own.assign(temp=own.temp.where(own.node != "s5")).to_csv(tmp_path / f"{node}.csv", index=False)
    model = quick_train(tmp_path, {"train.steps": 2}, nodes=TABLE, target="temp")
    assert "no reading of 'temp' at 's5'" in caplog.text
    assert stforecast.monitor(model, tmp_path).unknown_nodes == ()
    stforecast.update(model, tmp_path, settings={"train.steps": 2}).predict(tmp_path)
    assert "so interpolated, or without coordinates given the network's usual values: 's5'" in caplog.text
    assert not any(words in caplog.text for words in ("Still new", "as empty", "absent or frozen"))
