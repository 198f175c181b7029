"""What a variable is taken for, and which numbers mark its gaps. STFORECAST_TEST_PANELS=1000 tries more panels."""

import os
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import dataset_of, long_table, quick_train, read
from scipy.signal import lfilter

import stforecast
from stforecast import InputError
from stforecast.config.overrides import parse_assignments
from stforecast.data.panel import Flag

STEPS, NODES = 1200, "ABCD"
WAVE = np.sin(np.arange(STEPS) * 2 * np.pi / 24)[:, None]


def noise(random, memory=0.9):
    return lfilter([(1 - memory**2) ** 0.5], [1, -memory], random.normal(size=(STEPS, len(NODES))), axis=0)


# For each quantity: names that it goes by, its readings, marks for its gaps, and an extreme that does occur.
QUANTITIES = {
    "frosty": (
        ["temp_f", "TT_TU", "温度", "value"],
        lambda random: (30 + 15 * WAVE + 10 * noise(random)).round(1),
        [-99, -99.9, -999, -9999, 999.9, 9999, -88, 32767, 1e20],
        [120, 135.5, 121],
    ),
    "counts": (
        ["flow", "Richtung_Zentrum", "Direction_Windsor", "WD (cm)", "x"],
        lambda random: random.poisson(3000 + 2700 * WAVE * np.ones(4)).astype(float),
        [-1, -9, -99, -999, 999, 9999, 8191, 65535, 99999],
        [9000, 26969, 12000],
    ),
    "quiet counts": (
        ["bikes", "direction_1", "count"],
        lambda random: random.poisson(np.exp(3 + 2.7 * WAVE * np.ones(4))).astype(float),
        [-1, -99, 999, 9999],
        [700, 1500, 1500],
    ),
    "concentration": (
        ["pm25", "NO2 (µg/m3)", "Feinstaub"],
        lambda random: (12 * np.exp(0.5 * noise(random))).round(),
        [-999, -998, -200, 999, 999.9, 9999, 7777],
        [410, 580, 580],
    ),
    "discharge": (
        ["discharge", "Q"],
        lambda random: (0.2 * np.exp(0.3 * noise(random))).round(2),
        [-9, -999, -9999.9, 99.99, 999],
        [85, 240, 60],
    ),
    "price": (
        ["price", "lmp (USD/MWh)"],
        lambda random: (30 + 10 * noise(random)).round(2),
        [-9999, 99999],
        [9000, 9000, -251],
    ),
    "pressure": (
        ["pressure", "P (hPa)"],
        lambda random: (1010 + 8 * noise(random, 0.99)).round(),
        [-999, 9999, 9999.9, -99.9],
        [940, 925, 950],
    ),
}


def table_of(name, values, step="1h"):
    return long_table(NODES, step, **{name: values})


def described(name, values, **settings):
    return next(iter(read(table_of(name, values), **settings).descriptions.values()))


def answers(error):
    """The settings of each choice that a question offers."""
    lines = [shlex.split(line[line.index("--set") :]) for line in str(error).splitlines() if "--set" in line]
    return [{key[5:]: value for key, value in parse_assignments(line[1::2]).items()} for line in lines]


@pytest.mark.parametrize("seed", range(int(os.environ.get("STFORECAST_TEST_PANELS", 56))))
def test_a_known_panel_is_read_as_it_is_or_asked_about(seed, tmp_path):
    random = np.random.default_rng(seed)
    names, make, marks, extreme = list(QUANTITIES.values())[seed % len(QUANTITIES)]
    name, known = random.choice(names), make(random)
    start = random.integers(5, STEPS - 5)
    known[start : start + 3, : random.integers(1, 5)] = np.array(extreme)[:, None]
    written = known.copy()
    for mark in random.choice(marks, random.integers(0, 3), replace=False):
        is_gap = random.random(known.shape) < random.choice([0.03, 0.1])
        is_gap[start : start + 4] = False  # straight after an extreme, a mark could be a reading
        written[is_gap], known[is_gap | (known == mark)] = mark, np.nan
    data = table_of(name, written)
    if layout := random.choice(["", "wide", "by variable", "shuffled"]):
        bare = name.partition(" (")[0]
        data = {
            "wide": lambda: data.pivot(index="time", columns="node", values=name).reset_index(),
            "by variable": lambda: data.set_axis(["time", "node", "value"], axis=1).assign(variable=name),
            "shuffled": lambda: data.sample(frac=1, random_state=seed),
        }[layout]()
        data.to_csv(path := tmp_path / f"{bare}.csv", index=False)
        data = path
    try:
        panel = read(data)
    except InputError as error:
        panel = read(data, **answers(error)[0])
    np.testing.assert_array_equal(panel.values[:, :, 0], known.astype(np.float32))
    assert not panel.of_kind("angle") and not panel.exact


@pytest.mark.parametrize("mark", [-999, 9999, -57.3, 1e30])
@pytest.mark.parametrize("step", [10, STEPS - 1])
def test_a_lone_conventional_or_impossible_value_is_a_gap_at_all_nodes_too(mark, step):
    values = (80 + 10 * noise(np.random.default_rng(0))).round(1)
    values[step] = mark
    assert np.isnan(read(table_of("speed", values)).values[:, :, 0]).sum(axis=1).nonzero()[0].tolist() == [step]


def test_one_odd_mark_hides_no_other():
    values = (12 * np.exp(0.5 * noise(np.random.default_rng(0)))).round()
    values[::7, 0], values[8, 0] = -999, -998
    assert stforecast.inspect(table_of("x", values))["variables"]["x"]["sentinels"] == {"-999": 172, "-998": 1}


@pytest.mark.parametrize("trace", [-1, -5e-10], ids=["code", "packing"])
def test_a_trace_of_rain_is_no_gap(trace):
    random = np.random.default_rng(0)
    rain = (random.exponential(20, (STEPS, 4)) * (random.random((STEPS, 4)) < 0.1)).round()
    rain[random.random(rain.shape) < 0.1] = trace
    rain[rain == 0] = abs(trace) ** 0.5 * (trace > -1)
    np.testing.assert_array_equal(read(table_of("rain", rain)).values[:, :, 0], rain.astype(np.float32))


def test_a_mark_that_readings_build_up_to_is_kept_and_flagged_in_training_and_in_fresh_data():
    values = (12 * np.exp(0.5 * noise(np.random.default_rng(0)))).round()
    model = quick_train(table_of("pm25", values), model="persistence")
    values[-6:, 0], values[-3, 1] = [200, 500, 999, 999, 999, 999], 999
    for panel in (read(table_of("pm25", values)), model.read(table_of("pm25", values))):
        flagged = model.features.nodes.frozen.flagged(panel)
        assert panel.values[-4:, 0, 0].tolist() == [999] * 4 and np.isnan(panel.values[-3, 1, 0])
        assert np.argwhere(flagged.flags[:, :, 0] & Flag.DOUBTFUL).tolist() == [[STEPS - k, 0] for k in (4, 3, 2, 1)]


def test_the_tail_of_a_coarse_scale_is_no_mark():
    """Radar gives rain in decibels, so its highest values recur, and lie far from each other."""
    decibels = np.random.default_rng(0).exponential(2.5, (STEPS, 40)).round()
    rain = (10 ** (decibels / 12)).round(2)
    assert not np.isnan(read(long_table(range(40), "5min", rain=rain)).values).any()


@pytest.mark.parametrize("flood", [[50, 9999, 100], [99, 999, 500]])
def test_a_flood_that_passes_through_a_mark_is_kept(flood):
    flow = (0.2 * np.exp(0.3 * noise(np.random.default_rng(0)))).round(2)
    flow[-100:-97, 0] = flood
    assert read(table_of("discharge", flow)).values[-100:-97, 0, 0].tolist() == flood


def test_a_pumps_full_power_is_a_reading_and_a_dead_counters_minus_one_is_not():
    random = np.random.default_rng(0)
    values = random.poisson(np.exp(2 + 2.7 * WAVE * np.ones(4))).astype(float)
    values[:, 0], values[:, 1] = 500 * (noise(random)[:, 0] > 0), -1
    np.testing.assert_array_equal(read(table_of("flow", values)).values[:, :, 0], np.where(values < 0, np.nan, values))


@pytest.mark.parametrize("mark", [-1, -9])
def test_a_small_negative_mark_needs_no_name_to_go_by(mark):
    values = (100 + 25 * noise(np.random.default_rng(0))).clip(1).round()
    values[::50] = mark
    assert np.isnan(read(table_of("x", values)).values).sum() == 4 * STEPS // 50


def test_what_an_inverter_draws_at_night_is_a_reading():
    power = np.where(WAVE > 0.1, 3000 * WAVE + 50 * noise(np.random.default_rng(0)), -5).round()
    assert not np.isnan(read(table_of("power", power)).values).any()


def test_a_cloudburst_of_99_mm_is_kept():
    rain = np.random.default_rng(0).exponential(1, (STEPS, 4)).round(1)
    rain[100, 0] = 99
    assert read(table_of("rain", rain)).values[100, 0, 0] == 99


def test_readings_that_sink_below_a_floor_are_kept():
    values = (30 * np.exp(noise(np.random.default_rng(0)))).round(1)
    values[-6:, 0] = [2, -20, -150, -300, -400, -380]
    panel = read(table_of("flow", values))
    assert panel.values[-1, 0, 0] == -380 and panel.doubts is None


@pytest.mark.parametrize(
    ("name", "shape", "floor"),
    [
        *[(name, "mild", None) for name in ("TT_TU", "Tair", "温度", "wind_chill", "speed (°C)")],
        *[(name, "mild", 0) for name in ("speed", "count", "pm10", "x (km/h)", "x (µg/m³)")],
        *[("x", shape, 0) for shape in ("rain", "skewed")],
        ("price", "skewed", None),
    ],
)
def test_a_floor_needs_evidence(name, shape, floor):
    random = np.random.default_rng(0)
    values = {
        "mild": 16 + 5 * WAVE + 1.5 * noise(random),
        "rain": random.exponential(1, (STEPS, 4)) * (random.random((STEPS, 4)) < 0.1),
        "skewed": 12 * np.exp(0.7 * noise(random)),
    }[shape]
    assert described(name, values.round(1)).floor == floor


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("wind_direction", "angle"),
        ("Richtung", "angle"),
        ("x (deg)", "angle"),
        ("bearing (°C)", "level"),
        ("x", "level"),
    ],
)
def test_a_unit_outranks_a_name_for_readings_that_go_round(name, kind):
    assert described(name, (120 * noise(np.random.default_rng(0))).round() % 360).kind == kind


def test_nothing_after_the_training_period_changes_a_description():
    random = np.random.default_rng(0)
    values = (60 + 8 * noise(random)).round(1)
    later = values.copy()
    later[840:] = random.choice([-5, 0, 135, 359, 7777], (360, 4))
    for name in ("bearing", "humidity", "speed"):
        assert described(name, later) == described(name, values)


def test_settings_state_each_part_and_a_model_keeps_them(tmp_path):
    values = (2 + 0.3 * noise(np.random.default_rng(0))).clip(1.8, 2.2)
    table = table_of("level", values).assign(x=values.ravel(), y=values.ravel())
    stated = {"units": ["level=m"], "bounds": ["level=1.8..2.2"], "amounts": ["x"], "angles": ["y"], "totals": []}
    quick_train(table, {f"data.{key}": value for key, value in stated.items()}).save(tmp_path / "model")
    model = stforecast.load(tmp_path / "model")
    found = [(own.unit, own.kind, own.floor, own.ceiling) for own in model.schema.descriptions.values()]
    assert found == [("m", "level", 1.8, 2.2), (None, "amount", None, None), (None, "angle", 0, None)]
    forecast = model.predict(table)
    assert forecast["level_q0.05"].min() >= np.float32(1.8) and forecast["level_q0.95"].max() <= np.float32(2.2)
    with pytest.raises(InputError, match="is in cm"):
        model.predict(table.rename(columns={"level": "level (cm)"}))


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [("bounds", "x=5..1", "floor first"), ("bounds", "x=low", "no range"), ("totals", "z", "names 'z'")],
)
def test_a_wrong_statement_is_refused(key, value, cause):
    with pytest.raises(InputError, match=cause):
        read(table_of("x", WAVE * np.ones(4)), **{key: [value]})


@pytest.mark.parametrize("shape", ["night", "closed", "calm"])
def test_real_zeros_draw_no_advice(shape):
    random = np.random.default_rng(0)
    values = {
        "night": (600 * WAVE + 20 * noise(random)) * (WAVE > 0.3),
        "closed": (300 + 20 * noise(random)) * (WAVE > 0),
        "calm": (speeds := 5 + 2.5 * noise(random, 0.97)) * (speeds > 3),
    }[shape]
    assert not stforecast.inspect(table_of("x", values.round(1)))["variables"]["x"]["suspicious_zeros"]


def test_many_variables_share_a_notice_and_predict_does_not_repeat_it(caplog):
    random = np.random.default_rng(0)
    table = long_table(NODES, "1h", **{f"v{index}": 50 + noise(random) for index in range(12)}).assign(remark="fine")
    table.iloc[[8, 4000], 2:-1], table.iloc[400:800:4, 2:-1] = -999, 50.5
    dataset_of(table)
    assert [caplog.text.count(kind) for kind in ("left out", "read as gaps", "frozen")] == [1, 1, 1]
    model = quick_train(table, model="persistence")
    assert model.read(table[3000:]).notices == ()
    (notice,) = model.read(table[3000:].replace(-999, -9999)).notices
    assert "-9999" in notice


def test_many_files_share_a_notice(tmp_path):
    for day in range(1, 6):
        rows = "".join(f"2024-03-0{day} {hour:02}:00,A,{hour}{',provisional' * (hour == day)}\n" for hour in range(24))
        (tmp_path / f"{day}.csv").write_text("time,node,x\n" + rows)
    (notice,) = read(tmp_path).notices
    assert "remarks" in notice and "4 more" in notice


def test_a_mark_is_gone_before_duplicates_are_averaged():
    table = table_of("x", 50 + noise(np.random.default_rng(0)))
    panel = read(pd.concat([table, table[:1].assign(x=-999)]))
    assert panel.values[0, 0, 0] == np.float32(table.x[0])


@pytest.mark.parametrize(("limit", "above", "is_doubtful"), [(10_000, -1, False), (22_000, 0, False), (9000, 2, True)])
def test_readings_that_stay_at_a_round_limit_are_kept(limit, above, is_doubtful):
    random = np.random.default_rng(0)
    values = np.where(noise(random) > above, limit, (1500 * np.exp(0.3 * noise(random))).round(-1))
    panel = read(table_of("x", values))
    np.testing.assert_array_equal(panel.values[:, :, 0], values)
    assert (limit in panel.descriptions["x"].doubtful) == is_doubtful


def test_a_load_that_starts_at_the_same_hour_each_day_is_no_mark():
    values = (150 + 30 * noise(np.random.default_rng(0))).round()
    values[6::24] = 2150
    np.testing.assert_array_equal(read(table_of("heater", values)).values[:, :, 0], values)


def test_noise_that_dips_below_zero_is_kept():
    random = np.random.default_rng(0)
    values = (12 * np.exp(0.6 * noise(random)) + random.normal(0, 2.5, (STEPS, 4))).round()
    np.testing.assert_array_equal(read(table_of("pm10", values)).values[:, :, 0], values)


@pytest.mark.parametrize("name", ["Tair", "lämpö", "Außenluft", "気温"])
def test_cool_nights_show_no_floor_and_the_first_frost_is_a_reading(name):
    values = (9 + 7 * WAVE + 3 * noise(np.random.default_rng(0))).round(1).clip(0.1)
    values[-3:] = [[-3.5], [-4.1], [-5.2]]
    panel = read(table_of(name, values))
    assert panel.descriptions[name].floor is None and not np.isnan(panel.values).any()


@pytest.mark.parametrize(("name", "step"), [("prix", STEPS - 9), ("x", 100)])
def test_a_price_may_turn_negative(name, step):
    values = (30 * np.exp(0.8 * noise(np.random.default_rng(0)))).round(2)
    values[step : step + 4] = [[-200], [-261], [-190], [-150]]
    assert not np.isnan(read(table_of(name, values)).values).any()
