"""The roles of a table's columns are stated or recognised, and where there is doubt the user is asked."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import long_table, quick_train, read, write
from hypothesis import given, settings
from hypothesis import strategies as st

from stforecast import InputError
from stforecast.config.overrides import parse_assignments

DAYS = pd.date_range("2024-03-29", periods=4)
HOURS = pd.date_range(DAYS[0], periods=96, freq="1h")
HOUR_NAMES = {
    "numbers": lambda hour: str(hour),
    "a stem": lambda hour: f"h{hour:02}",
    "clock times": lambda hour: f"{hour}:00",
    "spans": lambda hour: f"{hour:02}-{hour + 1:02} Uhr",
    "French spans": lambda hour: f"{hour:02}h00-{hour + 1:02}h00",
    "spans of four digits": lambda hour: f"count_{hour:02}00_to_{hour + 1:02}00",
    "AM and PM": lambda hour: f"{(hour - 1) % 12 + 1}:00-{hour % 12 + 1}:00{'PM' if 11 <= hour < 23 else 'AM'}",
}


def choices(error):
    """The settings at the end of each line of a question, as a shell would pass them."""
    lines = re.findall(r"--set .*$", str(error), re.MULTILINE)
    found = (parse_assignments(shlex.split(line)[1::2]) for line in lines)
    return [{key.removeprefix("data."): value for key, value in choice.items()} for choice in found]


def asked(data, **stated):
    with pytest.raises(InputError, match="Add one of these") as caught:
        read(data, **stated)
    return choices(caught.value)


def day_rows(values, keys, names, days=DAYS):
    """`values` are [time, series], and `keys` the columns that tell the series apart."""
    tables = [
        pd.DataFrame(key | {"Date": days.date} | dict(zip(names, own.reshape(len(days), -1).T, strict=True)))
        for key, own in zip(keys, values.T, strict=True)
    ]
    return pd.concat(tables, ignore_index=True)


def station_weather(random, nodes):
    """[time, node, variable]: a temperature, a humidity and a pressure."""
    return random.normal([12, 70, 1013], [4, 8, 5], (len(HOURS), nodes, 3)).round(1)


def laid_out(layout, table, key, node, variables, hour_name):
    """The files of a layout, from a long table with the columns time, `node` and the `variables`."""
    by_variable = table.melt(["time", node], var_name=key[0], value_name=key[1])
    wide = table.pivot(index="time", columns=node)
    if layout == "long":
        return {"all": table}
    if layout == "a row a reading":
        return {"all": by_variable}
    if layout == "a file a station":
        return {name: rows.drop(columns=node) for name, rows in table.groupby(node)}
    if layout == "a file a variable":
        return {name: wide[name].reset_index() for name in variables}
    if layout == "a row a day":
        slotted = by_variable.assign(date=by_variable.time.dt.date, hour=by_variable.time.dt.hour)
        slotted = slotted.pivot(index=[node, key[0], "date"], columns="hour", values=key[1])
        return {"all": slotted.rename(columns=hour_name).reset_index()}
    names = [layout.format(node=own, variable=name) for name, own in wide.columns]
    return {"all": wide.set_axis(names, axis=1).reset_index()}


@settings(max_examples=120)
@given(
    seed=st.integers(0, 99),
    layout=st.sampled_from(
        [
            *("long", "a row a reading", "a file a station", "a file a variable", "a row a day"),
            *("{node}_{variable}", "{variable} {node}", "{node}.{variable}"),
        ]
    ),
    node=st.sampled_from(["station", "Site ID", "Messstelle", "asema", "地点"]),
    nodes=st.sampled_from([("007", "10", "NA"), ("Alder", "PORT_ASH", "Weston"), ("Köln", "Oulu"), ("東京", "大阪")]),
    key=st.sampled_from([("variable", "value"), ("Messgröße", "Wert"), ("suure", "arvo"), ("pollutant", "reading")]),
    variables=st.sampled_from(
        [
            ("temp_mean", "humidity", "pressure"),
            ("TT", "RF", "PP"),
            ("lämpö", "kosteus", "paine"),
            ("温度", "湿度", "气压"),
        ]
    ),
    hour_name=st.sampled_from(list(HOUR_NAMES.values())),
    gap=st.sampled_from(["", "NA", "--"]),
    separator=st.sampled_from(",;\t"),
)
def test_any_layout_and_names_give_the_panel_or_a_question_that_leads_to_it(
    tmp_path_factory, seed, layout, node, nodes, key, variables, hour_name, gap, separator
):
    random = np.random.default_rng(seed)
    values = station_weather(random, len(nodes))
    values[1:-1][random.random(values[1:-1].shape) < 0.03] = np.nan
    table = long_table(nodes, "1h", HOURS[0], **dict(zip(variables, np.moveaxis(values, 2, 0), strict=True)))
    folder = tmp_path_factory.mktemp("layouts")
    for name, part in laid_out(layout, table.rename(columns={"node": node}), key, node, variables, hour_name).items():
        part.to_csv(folder / f"{name}.csv", index=False, sep=separator, na_rep=gap)

    def is_right(panel):
        if (panel.nodes, panel.variables) != (tuple(sorted(nodes)), tuple(sorted(variables))):
            return False
        expected = values[:, np.argsort(nodes)][:, :, np.argsort(variables)].astype(np.float32)
        return panel.clock.start == HOURS[0] and np.array_equal(panel.values, expected, equal_nan=True)

    try:
        assert is_right(read(folder))
    except InputError as error:
        assert any(is_right(read(folder, **choice)) for choice in choices(error)), error


@pytest.mark.parametrize("spelling", HOUR_NAMES)
def test_rows_of_a_day_need_no_setting(spelling):
    counts = np.random.default_rng(0).poisson([20, 200, 50], (96, 3))
    keys = [{"Zählstelle": site, "Ast": arm} for site, arm in ("AN", "AS", "BN")]
    panel = read(day_rows(counts, keys, map_hours(spelling)).assign(Total=lambda rows: rows.iloc[:, 3:].sum(axis=1)))
    assert (panel.clock.start, panel.clock.step) == (DAYS[0], pd.Timedelta("1h"))
    np.testing.assert_array_equal(panel.values[:, :, 0], counts)


def map_hours(spelling):
    return [HOUR_NAMES[spelling](hour) for hour in range(24)]


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize(("day", "skipped", "repeated"), [("2024-03-31", 4, 0), ("2024-10-27", 0, 4)])
def test_a_day_has_96_slots_when_the_clocks_change(first, day, skipped, repeated):
    names, days = [f"V{slot + first:02}" for slot in range(96)], pd.date_range(day, periods=2)
    panel = read(day_rows(np.arange(192.0)[:, None], [{"site": "A"}], names, days), timezone="Europe/Berlin")
    assert panel.clock.start == pd.Timestamp(day, tz="Europe/Berlin") + first * pd.Timedelta("15min")
    expected = [*range(12 - skipped), *[np.nan] * repeated, *range(12, 192)]  # the change is from 02:00 to 03:00
    np.testing.assert_array_equal(panel.values.ravel(), expected)


def test_slots_stamped_at_their_end_close_with_the_next_midnight():
    names = [f"{hour % 24:02}:00" for hour in range(1, 25)]
    panel = read(day_rows(np.arange(96)[:, None], [{}], names))
    assert (panel.clock.start, panel.values.ravel().tolist()) == (HOURS[1], list(range(96)))


def test_each_run_of_slots_is_a_variable():
    table = day_rows(np.arange(96)[:, None], [{"site": "A"}], [f"flow_{hour}" for hour in range(24)])
    panel = read(table.assign(**{f"speed_{hour}": table[f"flow_{hour}"] / 2 for hour in range(24)}))
    assert (panel.variables, panel.values[30, 0].tolist()) == (("flow", "speed"), [30, 15])


def month_rows(variable):
    rows = []
    for station, code, month in np.ndindex(2, 2, 3):
        row = {"estacion": station + 3, variable: code + 8, "ano": 2021, "mes": month + 1}
        for day in range(1, 32):
            is_valid = day <= (31, 28, 31)[month] and (month, day) != (0, 5)
            row |= {f"D{day:02}": is_valid * (day + station + code), f"V{day:02}": "V" if is_valid else "N"}
        rows.append(row)
    return pd.DataFrame(rows)


def test_rows_of_a_month_lose_the_days_that_do_not_exist_and_those_flagged_as_invalid():
    panel = read(month_rows("magnitud"))
    assert (panel.nodes, panel.variables, len(panel)) == (("3", "4"), ("8", "9"), 90)
    days = pd.date_range("2021", periods=90)
    np.testing.assert_array_equal(panel.values[:, 1, 1], np.where(days == "2021-01-05", np.nan, days.day + 2))


def test_a_code_of_unknown_name_beside_the_station_may_be_the_variable():
    assert {"variable": ["kod"], "node": ["estacion"]} in asked(month_rows("kod"))


def test_months_may_be_named_in_other_languages():
    names = ["janv.", "févr.", "mars", "avr.", "mai", "juin", "juil.", "août", "sept.", "oct.", "nov.", "déc."]
    panel = read(pd.DataFrame(np.arange(24).reshape(2, 12), columns=names).assign(année=[2001, 2002]))
    assert (panel.clock.label(13), panel.values.ravel().tolist()) == ("2002-02-01T00:00:00", list(range(24)))


def test_numbered_columns_beside_a_date_alone_are_hours_or_nodes():
    table = day_rows(np.arange(96)[:, None], [{}], map_hours("numbers"))
    hours, nodes = (read(table, **choice) for choice in asked(table))
    assert (hours.values.shape, nodes.values.shape) == ((96, 1, 1), (4, 24, 1))
    assert len(read(day_rows(np.arange(96)[:, None], [{}], [f"S{k}" for k in range(24)])).nodes) == 24


@pytest.mark.parametrize(("name", "count"), [("V{}", 24), ("band{:02}", 24), ("temp_{}", 48)])
def test_columns_counted_from_one_beside_a_site_are_times_or_variables(name, count):
    names, values = [name.format(number + 1) for number in range(count)], np.arange(8.0 * count).reshape(-1, 2)
    table = day_rows(values, [{"site": "A"}, {"site": "B"}], names)
    times, variables = (read(table, **choice) for choice in asked(table))
    np.testing.assert_array_equal(times.values[..., 0], values)
    assert (variables.values.shape, {*variables.variables}) == ((4, 2, count), {*names})


@pytest.mark.parametrize(
    "names", [["Speed Rd", "Rain"], ["Speed Rd", "Rain", "Wind Gap", "Oak Ave"], ["SPEED RD NB", "Rain", "Main St"]]
)
def test_places_that_are_called_like_measurements_are_not_taken_for_variables(names):
    table = pd.DataFrame(np.random.default_rng(0).poisson(200, (96, len(names))), HOURS, names)
    assert asked(table) == [{"layout": "long"}, {"layout": "wide"}]
    assert read(table.rename(columns={"Rain": "Rain Hill"})).values.shape == (96, len(names), 1)


def test_slots_of_any_name_can_be_stated():
    table = day_rows(np.arange(16)[:, None], [{"site": "A"}], ["night", "morning", "afternoon", "evening"])
    panel = read(table, slots=["night", "evening"])
    assert (panel.clock.step, panel.values.ravel().tolist()) == (pd.Timedelta("6h"), list(range(16)))
    years = pd.DataFrame({"country": ["A", "B"], "1990": [1, 2], "1991": [3, 4], "1992": [5, 6]})
    assert read(years, slots=["1990", "1992"]).values[:, 1, 0].tolist() == [2, 4, 6]


def test_a_few_doubled_times_may_be_a_second_instrument():
    table = long_table(["A", "B"], "1D", x=np.arange(120).reshape(60, 2)).assign(POC=1)
    table = pd.concat([table, table[table.node == "A"][::6].assign(POC=2, x=lambda rows: rows.x + 1)])
    averaged, apart = (read(table, **choice) for choice in asked(table))
    assert (averaged.nodes, averaged.values[:2, 0, -1].tolist()) == (("A", "B"), [0.5, 2])
    assert apart.nodes == ("A_1", "A_2", "B_1")


def test_the_columns_of_an_id_are_a_list_or_joined_by_plus():
    table = long_table("AB", x=np.ones((9, 2))).assign(**{"km+m": "7"})
    assert read(table, node=["node", "km+m"]).nodes == ("A_7", "B_7")
    assert read(table.rename(columns={"km+m": "km"}), node="node+km").nodes == ("A_7", "B_7")


def test_the_column_of_readings_is_asked_for_among_several():
    table = long_table("AB", x=np.ones((9, 2))).melt(["time", "node"], value_name="low").assign(high=2)
    assert [read(table, **choice).values.max() for choice in asked(table)] == [1, 2]


def test_one_stations_quantities_are_never_its_nodes():
    values = station_weather(np.random.default_rng(0), 1)[:, 0]
    assert read(pd.DataFrame(values, HOURS, ["Lufttemperatur", "Luftfeuchte", "x"])).values.shape == (96, 1, 3)
    assert read(pd.DataFrame(values, HOURS, ["temp (°C)", "b (%)", "c (hPa)"])).values.shape == (96, 1, 3)
    assert asked(pd.DataFrame(values, HOURS, [*"TUP"]), targets=["t2m"]) == [{"layout": "long"}, {"layout": "wide"}]


def test_nodes_of_very_different_size_or_level_raise_no_question():
    random, names = np.random.default_rng(0), ["Creek", "Wind Gap", "River", "Ford", "Weir", "Mouth"]
    flows = np.exp(random.normal(0, 0.4, (96, 6))) * 10.0 ** np.arange(6)
    levels = random.normal(0, 0.1, (96, 6)) + np.sin(np.arange(96) / 9)[:, None] + [-2, 30, 200, 500, 900, 2000]
    assert [len(read(pd.DataFrame(values, HOURS, names)).nodes) for values in (flows, levels)] == [6, 6]


def test_a_model_reads_fresh_data_by_the_roles_that_it_stored():
    values = station_weather(np.random.default_rng(0), 2)[:, :, :2]
    names = [f"{node}_{name}" for node in ("DE_BILT", "OSLO") for name in ("temp_mean", "humidity")]
    table = pd.DataFrame(values.reshape(96, 4), HOURS, names)
    model = quick_train(table, {"data.pattern": "{node}_{variable}"}, model="persistence", history=1)
    plain = long_table(["DE_BILT", "OSLO"], "1h", temp_mean=values[..., 0], humidity=values[..., 1])
    for fresh in (table[-2:], table.iloc[-2:, :2], plain):
        assert model.predict(fresh).temp_mean.sel(node="DE_BILT")[0].item() == pytest.approx(values[-1, 0, 0])


def test_a_model_of_day_rows_reads_a_single_row_and_a_plain_table():
    counts = np.random.default_rng(0).poisson(50, (96, 2))
    table = day_rows(counts, [{"site": "A", "arm": arm} for arm in "NS"], map_hours("numbers"))
    model = quick_train(table, model="persistence", history=1)
    for fresh in (table[-1:], long_table("NS", "1h", value=counts)):
        assert model.predict(fresh).value.sel(node="S")[0].item() == pytest.approx(counts[-1, 1])


@pytest.mark.parametrize(
    ("step", "spelling", "stated"), [("D", "%F", {}), ("YS", "%Y", {"data.slots": ["1950", "1951"]})]
)
def test_a_model_of_dates_in_the_header_reads_the_later_ones(step, spelling, stated):
    dates = pd.date_range("1950", periods=70, freq=step).strftime(spelling)
    table = pd.DataFrame(np.arange(210).reshape(3, 70), columns=dates)
    table = pd.concat([pd.DataFrame({"state": [None, "B", None], "country": [*"XXY"]}), table], axis=1)
    model = quick_train(table.iloc[:, :-5], stated, model="persistence", history=1)
    assert sorted(model.predict(table).value[0].to_numpy()) == pytest.approx([69, 139, 209], abs=1e-3)


@pytest.mark.parametrize("head", ["time,A,B\n,{0},{0}", "time,A ({0}),B ({0})", "time,A（{0}）,B（{0}）\n,-,-"])
def test_a_wide_table_keeps_its_unit(tmp_path, head):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(96, 2)), HOURS).to_csv(header=False)
    celsius, fahrenheit = (write(tmp_path, f"{head.format(unit)}\n{rows}", f"{unit}.csv") for unit in ("°C", "°F"))
    model = quick_train(celsius, model="persistence", history=1, target="temp")
    assert (model.schema.nodes, read(celsius, targets=["temp"]).units) == (("A", "B"), {"temp": "°C"})
    with pytest.raises(InputError, match="°F"):
        model.predict(fahrenheit)
    with pytest.raises(InputError, match="°F"):
        model.predict(write(tmp_path, f"time,A,B\n,°C,°F\n{rows}"))
    with pytest.raises(InputError, match="Convert them to one unit"):
        read(write(tmp_path, f"time,A,B\n,°C,°F\n{rows}"), layout="wide")


def test_a_loggers_units_are_neither_its_serial_numbers_nor_its_channels(tmp_path):
    rows = "2024-01-01 00:00,1.5,2.5,3\n2024-01-01 01:00,1.5,2.5,3\n"
    campbell = write(tmp_path, f"TOA5,Hut\nTIMESTAMP,T(1),T(2),VW\nTS,Deg C,Deg C,V\n,Avg,Avg,Avg\n{rows}")
    assert read(campbell).units == {"T(1)": "Deg C", "T(2)": "Deg C", "VW": "V"}
    head = 'Date Time,"Temp, °C (S/N: {0})","Light, Lux (S/N: {0})",x\n'
    hobos = [
        write(tmp_path, head.format(serial) + rows.replace(",3", f",{serial}"), f"{name}.csv")
        for serial, name in enumerate("AB")
    ]
    assert (read(hobos).nodes, read(hobos).units) == (("A", "B"), {"Temp, °C": "°C", "Light, Lux": "Lux"})


def test_a_closing_row_of_totals_needs_no_label(tmp_path):
    panel = read(write(tmp_path, "Date,Hour,A,B\n2024-01-01,0,1,2\n2024-01-01,1,3,4\n,,,\n,,4,6\n"))
    assert panel.values.ravel().tolist() == [1, 2, 3, 4]


def test_a_date_in_parts_may_be_set_off_by_spaces_in_a_table_of_tabs(tmp_path):
    text = " 41.1\n 250\nYear Mnth Day Hr prcp(mm) tmax(C)\n" + "".join(
        f"2015 01 0{d} 12\t{d}\t9\n" for d in range(1, 9)
    )
    panel = read(write(tmp_path, text))
    assert (panel.variables, panel.clock.label(1), panel.values[1, 0, 0]) == (
        ("prcp", "tmax"),
        "2015-01-02T00:00:00",
        2,
    )


@pytest.mark.parametrize(
    "names",
    [
        ["Kitchen temp", "Hall temperature", "Attic temp"],
        ["NO1", "NO2", "NO3"],
        ["PM1", "PM2", "PM3", "PM4"],
        *([str(number + 1) for number in range(count)] for count in (25, 50, 100)),
    ],
    ids=range(6),
)
def test_nodes_may_be_named_or_numbered_like_measurements_or_times(names):
    values = np.random.default_rng(0).normal(50, 10, (4, len(names)))
    assert read(pd.DataFrame(values, DAYS, names)).values.shape == (4, len(names), 1)


@pytest.mark.parametrize("constant", [{"unit": "kWh"}, {"Year": 2024}])
def test_a_unit_or_a_year_beside_24_meters_makes_them_no_hours(constant):
    table = day_rows(np.arange(96)[:, None], [{}], [f"Meter {k + 1}" for k in range(24)])
    assert len(read(table.assign(**constant)).nodes) == 24


def test_24_numbered_features_are_no_hours():
    table = day_rows(np.ones((96, 2)), [{"node": "A"}, {"node": "B"}], [f"feature_{k}" for k in range(24)])
    assert read(table).values.shape == (4, 2, 24)


@pytest.mark.parametrize("names", [["T", "RH"], ["temp_min", "temp_max"]])
def test_files_of_one_station_each_need_only_half_of_their_names_known(tmp_path, names):
    for node, values in zip("AB", station_weather(np.random.default_rng(0), 2).swapaxes(0, 1), strict=True):
        pd.DataFrame(values[:, :2], HOURS, names).to_csv(tmp_path / f"{node}.csv")
    assert (read(tmp_path).nodes, read(tmp_path).variables) == (("A", "B"), tuple(sorted(names)))


def test_slots_may_stand_in_any_order():
    table = day_rows(np.arange(96)[:, None], [{"site": "A"}], map_hours("clock times"))
    assert read(table.iloc[:, ::-1]).fingerprint() == read(table).fingerprint()


def test_the_parts_of_an_id_have_the_same_order_in_every_file():
    def table(start, sites, arms):
        parts = [long_table([site], "1h", start, x=np.ones((24, 1))).assign(arm=arm) for site in sites for arm in arms]
        return pd.concat(parts, ignore_index=True)

    panel = read([table(DAYS[0], "AB", "NS"), table(DAYS[1], "AB", "NSW")])
    assert panel.nodes == ("A_N", "A_S", "A_W", "B_N", "B_S", "B_W")
