"""The pages in a real browser. What they draw is read back from the SVG, and held against `backtest` and `predict`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from browser import DESKTOP, PHONE, Tab, open_chromium
from helpers import QUICK, long_table, quick_train, weather
from selenium.webdriver import Keys

import stforecast

NAMES = ("</script><script>alert(1)</script>", '"><img src=x>', "$a_$ {{ 7 * 7 }} {lead} 站", "plain")
TARGET = "<b>temp"
WIDTHS = pytest.mark.parametrize("width", [DESKTOP, PHONE])
SERIES = "#series .chart"


@pytest.fixture(scope="module")
def browser():
    if not (browser := open_chromium()):
        pytest.skip("needs chromium and chromedriver")
    with browser:
        browser.set_network_conditions(offline=True, latency=0, throughput=0)
        yield browser


@pytest.fixture(scope="module")
def table():
    """Names that look like markup, and a sensor that stops."""
    table = weather(NAMES).rename(columns={"temp": TARGET})
    table.loc[(table.node == "plain") & (table.index >= 4 * 950), TARGET] = np.nan
    return table


@pytest.fixture(scope="module")
def odd(store, table):
    """Trained as by default, with a report."""
    nodes = pd.DataFrame(
        {"id": NAMES, "latitude": [-16.2, -16.9, -16.5, -17], "longitude": [179.9, -179.9, 179, 179.2]}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("STFORECAST_REPORT")
        return quick_train(table, nodes=nodes, target=[TARGET, "pressure"])


@pytest.fixture(scope="module")
def report(odd, tmp_path_factory):
    return shutil.copy(odd.run_folder / "report.html", tmp_path_factory.mktemp("alone"))


@pytest.fixture(scope="module")
def forecasts(odd, table):
    forecasts = stforecast.backtest(odd, table).forecasts
    return forecasts.assign(error=(forecasts.forecast - forecasts.observed).abs())


def milliseconds(times):
    return np.asarray(times, "datetime64[ms]").astype(float)


def number(text):
    return float(text.split()[0].replace(",", "").rstrip("%"))


def assert_series_are(tab, rows):
    """The median, the band and the readings, to a thousandth of the chart's height."""
    (median, readings), (band,) = tab.traced(SERIES), tab.traced(SERIES, "area")
    near = {"abs": 1e-3 * np.ptp(np.append(band[:, 1], readings[:, 1])), "rel": 0}
    assert median[:, 0] == pytest.approx(milliseconds(rows.time), abs=5000, rel=0)
    assert median[:, 1] == pytest.approx(rows.forecast.to_numpy(), **near)
    edges = np.sort([band[: len(rows), 1], band[len(rows) :, 1][::-1]], axis=0)
    assert edges == pytest.approx(rows[["q0.05", "q0.95"]].to_numpy().T, **near)
    if "observed" in rows:
        read = rows.dropna(subset="observed")
        assert np.interp(milliseconds(read.time), *readings.T) == pytest.approx(read.observed.to_numpy(), **near)


@WIDTHS
def test_any_sensor_target_and_lead_is_drawn_as_backtest_has_it(browser, report, forecasts, width):
    tab = Tab(browser, report, width)

    def check(node, variable, lead):
        own = forecasts[(forecasts.node == node) & (forecasts.variable == variable)]
        assert_series_are(tab, own[own.lead == lead])
        assert tab.texts("#series figcaption") == [f"{node}: {variable}, as forecast {5 * lead}min earlier"]
        facts = tab.facts()
        assert number(facts["MAE of all leads"]) == pytest.approx(own.error.mean(), rel=0.006)
        assert number(facts[f"MAE at {5 * lead}min"]) == pytest.approx(own[own.lead == lead].error.mean(), rel=0.006)

    tab.press("#node", "IMG", Keys.ENTER)
    check(NAMES[1], TARGET, 3)
    tab.click("#nodes button", NAMES[0])
    tab.press("#lead input", Keys.HOME)
    check(NAMES[0], TARGET, 1)
    tab.click("#target option", "pressure")
    check(NAMES[0], "pressure", 1)
    tab.point_at(tab.run("return payload.explorer.names").index(NAMES[2])).click().perform()
    tab.press("#lead input", Keys.RIGHT)
    check(NAMES[2], "pressure", 2)
    assert tab.texts("h1") == ["Forecast of pressure, up to 15min ahead"]
    own = forecasts[forecasts.variable == "pressure"]
    by_lead = tab.traced("[data-target='1'] [data-figure]")
    assert any(line[:, 1] == pytest.approx(own.groupby("lead").error.mean().to_numpy(), rel=1e-3) for line in by_lead)
    assert tab.troubles() == []


def test_the_best_and_the_worst_are_those_of_the_table(browser, report, forecasts):
    tab, errors = Tab(browser, report), forecasts[forecasts.variable == TARGET].groupby("node").error.mean()
    assert [row["Sensor"] for row in tab.rows("#nodes")] == list(errors.sort_values(ascending=False).index)
    for button, node in (("Best", errors.idxmin()), ("Worst", errors.idxmax())):
        tab.click("#examples button", button)
        assert tab.texts("#nodes .own button") == [node]
    tab.click("#nodes th button", "MAE of all leads")
    assert tab.rows("#nodes")[0]["Sensor"] == errors.idxmin()


def test_a_period_and_a_value_are_chosen_by_keyboard(browser, report, forecasts):
    tab = Tab(browser, report)
    tab.press("#nodes tbody button", Keys.DOWN)
    node = tab.rows("#nodes")[1]["Sensor"]
    own = forecasts[(forecasts.node == node) & (forecasts.variable == TARGET) & (forecasts.lead == 3)]
    tab.press("#period select", Keys.END)
    assert_series_are(tab, own[own.time >= own.time.max() - pd.Timedelta("1h")])
    tab.press("#period input", Keys.LEFT)
    tab.press(SERIES, Keys.END)
    row = own.iloc[-2]
    time, said = tab.texts("#readout")[0].split(": ")
    assert time == f"{row.time:%Y-%m-%d %H:%M}"
    assert number(said.partition("forecast ")[2]) == pytest.approx(row.forecast, abs=0.006)


def test_names_stay_text_and_the_map_has_them_and_a_coast(browser, report):
    tab = Tab(browser, report)
    tab.point_at(tab.run("return payload.explorer.names").index(NAMES[1]))
    assert tab.texts("#vg-tooltip-element")[0].startswith(f"{NAMES[1]}\nMAE of all leads: ")
    assert sorted(row["Sensor"] for row in tab.rows("#nodes")) == sorted(NAMES)
    assert tab.texts("h1") == [f"Forecast of {TARGET}, up to 15min ahead"]
    assert tab.run("return [document.scripts.length, document.images.length]") == [3, 0]
    assert set(tab.texts("#heard button")) == set(NAMES) - set(tab.texts("#nodes .own button"))
    coast = tab.traced("#map .chart")[-1]  # Vanua Levu ends at Udu Point, on the date line
    assert np.hypot(coast[:, 0] % 360 - 180, coast[:, 1] + 16.15).min() < 0.05
    assert tab.troubles() == []


def test_a_sensor_that_stopped_is_among_the_faults(browser, report):
    tab = Tab(browser, report)
    assert "Stopped reporting before the others: 1 sensor (plain)." in tab.texts("li")
    tab.press("#node", "plain", Keys.ENTER)
    assert tab.facts()["Last reading"] == f"{pd.Timestamp('2024-03-01') + 949 * pd.Timedelta('5min'):%Y-%m-%d %H:%M}"


def test_the_charts_follow_dark_mode(browser, report):
    def brightness():
        """Of the page, and of the line of readings."""
        line = "[...document.querySelectorAll('#series .role-mark.mark-line path')].pop()"
        colours = tab.run(f"return [getComputedStyle(document.body).backgroundColor, getComputedStyle({line}).stroke]")
        return [int(colour[4:].partition(",")[0]) > 128 for colour in colours]

    tab = Tab(browser, report)
    assert brightness() == [True, False]
    tab = Tab(browser, report, dark=True)
    assert brightness() == [False, True]


@pytest.mark.parametrize("host", ["mlflow", "notebook"])
def test_the_report_works_in_a_sandboxed_frame(browser, odd, report, forecasts, host, tmp_path):
    blob = json.dumps(Path(report).read_text("utf-8")).replace("<", "\\u003c")
    frames = {  # MLflow's UI makes a blob of an artifact
        "mlflow": '<iframe sandbox="allow-scripts" width="1000" height="900"></iframe><script>'
        f"const page = new Blob([{blob}], {{type: 'text/html'}});"
        "document.querySelector('iframe').src = URL.createObjectURL(page)</script>",
        "notebook": stforecast.load(odd.run_folder).plot()._repr_html_(),
    }
    (tmp_path / "host.html").write_text(f'<meta charset="utf-8">{frames[host]}', "utf-8")
    tab = Tab(browser, tmp_path / "host.html")
    browser.switch_to.frame(0)
    tab.wait()
    tab.press("#node", "img", Keys.ENTER)
    assert_series_are(
        tab, forecasts[(forecasts.node == NAMES[1]) & (forecasts.variable == TARGET) & (forecasts.lead == 3)]
    )


@WIDTHS
def test_a_model_that_loses_without_a_test_period_says_both(browser, width):
    walk = np.random.default_rng(0).normal(size=(600, 2)).cumsum(axis=0)
    table = long_table("AB", x=walk)
    model = quick_train(table, {"split.test": 0, "train.steps": 2}, model="seasonal")
    tab = Tab(browser, stforecast.report(model.run_folder), width)
    assert tab.texts(".verdict.poor")[0].startswith("The model does worse than repeating the last reading")
    assert tab.texts(".box.fair b") == ["There is no test period."]
    assert number(tab.texts(".tiles b")[0]) == pytest.approx(model.metrics["validation"]["mae"], rel=0.006)
    assert tab.troubles() == []


@WIDTHS
def test_a_comparison_names_its_failure_and_links_to_its_members(browser, store, readings, width, monkeypatch):
    monkeypatch.delenv("STFORECAST_REPORT")
    job = {"models": "gcn,seasonal,conv-lstm", "seeds": 1, "target": "temp", "horizon": 3, "history": 12}
    result = stforecast.compare(readings, **job, settings=QUICK, out=store / "compared for a page")
    tab = Tab(browser, result.folder / "report.html", width)
    assert tab.texts(".box.poor")[-1].startswith("conv-lstm-seed0 failed and is left out.")
    assert "lead " not in tab.texts(".verdict")[0]
    errors = {
        name: stforecast.backtest(result.folder / f"{name}-seed0", readings).scores for name in ("gcn", "seasonal")
    }
    errors = {name: scores["temp"]["model"]["mae"] for name, scores in errors.items()}
    shown = dict(zip(tab.texts("#leaderboard td:first-child"), tab.texts("#leaderboard td:nth-child(2)"), strict=True))
    assert {name: number(text) for name, text in shown.items()} == pytest.approx(errors, rel=1e-3)
    assert tab.troubles() == []
    tab.find("a[href*=seasonal]").click()
    tab.wait()
    assert number(tab.texts(".tiles b")[0]) == pytest.approx(errors["seasonal"], rel=0.006)


@WIDTHS
def test_the_coming_forecast_has_its_status_and_its_chances(browser, odd, table, width, tmp_path):
    limit = round(table[TARGET].iloc[-4:].mean(), 1)
    odd.plot(table, above=limit, node=NAMES[1]).save(tmp_path / "coming.html")
    rows = odd.predict(table, above=limit).sel(node=NAMES[1]).to_dataframe().reset_index()
    rows = rows.rename(columns=lambda name: "forecast" if name.endswith("temp") else name.rpartition("temp_")[2])
    tab = Tab(browser, tmp_path / "coming.html", width)
    assert_series_are(tab, rows)
    tab.press("#lead input", Keys.HOME, Keys.RIGHT)
    assert number(tab.facts()[f"Chance above {limit}"]) == pytest.approx(100 * rows[f"p_above_{limit}"][1], abs=0.06)
    assert number(tab.facts()["Forecast in 10min"]) == pytest.approx(rows.forecast[1], abs=0.06)
    assert {row["Sensor"]: row["Status"] for row in tab.rows("#nodes")}["plain"] == "absent"
    assert tab.texts(".box.fair li")[0].startswith("absent, 1 sensor (plain)")
    assert tab.troubles() == []


@pytest.fixture(scope="module")
def stations():
    """The name of one holds the id of another."""
    names = ["Pier 2 <img src=x>", "Île-de-Bréhat", None, "Sizun"]
    places = {"lat": [48, 48.5, 48.2, 48.6], "lon": [-4, -3, -3.4, -3.9]}
    return pd.DataFrame({"id": [*"1234"], "Station name": names, "district": [*"NNSS"], **places})


@pytest.fixture(scope="module")
def plain_table():
    return weather([*"1234"], steps=600)


@pytest.fixture(scope="module")
def named(store, plain_table, stations):
    return quick_train(plain_table, nodes=stations, target="temp", horizon=6)


def chosen(tab):
    return tab.texts("#series figcaption")[0].partition(":")[0], tab.texts("#lead output")[0]


@pytest.mark.parametrize("width", [DESKTOP, 960, PHONE])
def test_names_stand_beside_the_ids_and_find_a_sensor(browser, named, width):
    tab = Tab(browser, stforecast.report(named.run_folder), width)
    labels = ["3", "Île-de-Bréhat (2)", "Pier 2 <img src=x> (1)", "Sizun (4)"]
    tab.click("#nodes th button", "Sensor")
    assert [row["Sensor"] for row in tab.rows("#nodes")] == labels
    for typed, label in (("2", labels[1]), ("pier", labels[2]), ("brehat", labels[1])):
        tab.press("#node", typed, Keys.ENTER)
        assert chosen(tab)[0] == label
    assert set(tab.texts("#heard button")) == {"3", "Pier 2 <img src=x>", "Sizun"}
    tab.point_at(0)
    assert tab.texts("#vg-tooltip-element")[0].startswith(labels[2])
    assert tab.run("return document.images.length") == 0 and tab.troubles() == []


def test_a_forecast_opens_on_what_its_headline_speaks_of(browser, named, plain_table, tmp_path):
    places = pd.DataFrame({"id": ["Town", "Farm"], "lat": [48.3, 48.4], "lon": [-3.6, -3.2]})
    limit = round(plain_table.temp.iloc[-4:].mean() - 0.5, 1)
    chances = named.predict(plain_table, above=limit, places=places)[f"temp_p_above_{limit}"].to_pandas()

    def peak(nodes):
        lead, node = divmod(chances[nodes].to_numpy().argmax(), len(nodes))
        name = named.schema.names.get(node := nodes[node])
        return f"{name} ({node})" if name else node, f"{5 * (lead + 1)}min"

    def opened(**options):
        named.plot(plain_table, **options).save(tmp_path / "coming.html")
        return Tab(browser, tmp_path / "coming.html")

    tab, (label, lead) = opened(above=limit), peak([*"1234"])
    assert chosen(tab) == (label, lead) and f"{label}, in {lead}, at" in tab.texts(".headline")[0]
    assert tab.rows("#nodes")[0]["Sensor"] == label
    assert chosen(opened(above=limit - 50)) == ("Pier 2 <img src=x> (1)", "5min")  # the first of certainties
    assert chosen(opened(above=limit, node="sizun")) == peak(["4"])
    assert chosen(opened(places=places)) == ("Town", "30min")
    tab = opened(above=limit, places=places)
    assert chosen(tab) == peak(["Town", "Farm"]) and tab.texts(".box.fair li")[0].startswith("place, 2 places")
    assert any("with a sensor left out" in text for text in tab.texts("li"))
    tab.find(".headline + .headline button").click()
    tab.wait()
    assert chosen(tab) == (label, lead) and tab.troubles() == []


@WIDTHS
@pytest.mark.parametrize(("how", "by", "node"), [("min", None, "4"), ("sum", "district", "S")])
def test_windows_are_drawn_as_predict_has_them(browser, named, plain_table, width, how, by, node, tmp_path):
    asked = {"over": "15min", "how": how, "by": by}
    named.plot(plain_table, node=node, **asked).save(tmp_path / "windows.html")
    own = named.predict(plain_table, **asked).sel(node=node)
    tab = Tab(browser, tmp_path / "windows.html", width)
    band, forecasts, readings = tab.bars(SERIES)
    wide = plain_table.pivot(index="time", columns="node", values="temp")
    past = getattr((wide["3"] + wide["4"] if by else wide["4"]).to_numpy()[-18:].reshape(6, 3), how)(axis=1)
    assert readings[:, 2] == pytest.approx(past, abs=0.01) and forecasts[:, 2] == pytest.approx(own.temp, abs=0.01)
    assert pytest.approx(np.stack([own["temp_q0.95"], own["temp_q0.05"]]), abs=0.01) == band[:, 2:].T
    edges = milliseconds(wide.index[-1:]) + 900_000 * np.arange(-6, 3)
    assert pytest.approx(np.stack([edges[:-1], edges[1:]]), abs=20_000) == np.vstack([readings, forecasts])[:, :2].T
    tab.press("#lead input", Keys.HOME)
    assert number(tab.facts()["Forecast for 0 to 15min"]) == pytest.approx(float(own.temp[0]), abs=0.06)
    assert tab.texts("#readout")[0].startswith("2024-03-03 02:00 to 2024-03-03 02:10: forecast")
    taken = "summed over the group, the sum" if by else "the lowest"
    assert tab.texts("#series figcaption")[0].endswith(f": temp, {taken} of each 15min")
    assert len(tab.rows("#nodes")) == (2 if by else 4) and len(tab.texts("#map")) == (not by)
    assert tab.troubles() == []


@WIDTHS
def test_a_backtest_draws_its_own_origins(browser, odd, table, width, tmp_path):
    forecasts, _ = stforecast.backtest(odd, table, start="2024-03-03T12:00", stride=2, plot=tmp_path / "past.html")
    tab = Tab(browser, tmp_path / "past.html", width)
    tab.press("#node", "img", Keys.ENTER)
    assert_series_are(
        tab, forecasts[(forecasts.node == NAMES[1]) & (forecasts.variable == TARGET) & (forecasts.lead == 3)]
    )
    assert "they are not scored" in tab.texts(".box")[0]
    assert tab.troubles() == []


def test_a_backtest_counts_no_place_as_missing_and_says_that_it_has_no_windows(browser, named, plain_table, tmp_path):
    gappy = plain_table.assign(temp=plain_table.temp.mask((plain_table.node == "4") & (plain_table.index < 4 * 120)))
    places = pd.DataFrame({"id": ["Town"], "lat": [48.3], "lon": [-3.6]})
    stforecast.backtest(named, gappy, stride=9, places=places, over=3, how="max", plot=tmp_path / "past.html")
    tab = Tab(browser, tmp_path / "past.html")
    assert tab.texts("main > table.cards td")[:4] == ["temp", "target", "2,280", "5.0%"]
    gaps = "[...document.querySelectorAll('[data-figure] .role-mark.mark-rect path')]"
    assert tab.run(f"return {gaps}.map(gap => gap.__data__.tooltip)") == ["Sizun (4)"]
    marks = tab.run("return all('#map .role-mark path').map(({__data__: mark}) => [mark.datum?.node, mark.shape])")
    assert [4, "diamond"] in marks
    assert tab.texts(".box")[0].startswith("This is of single steps and sensors.")


@WIDTHS
def test_an_alarm_leads_to_its_sensor(browser, odd, table, width, tmp_path):
    broken = table.copy()
    broken.loc[(broken.node == NAMES[1]) & (broken.index >= 4 * 820), "pressure"] += 5000
    result = stforecast.monitor(odd, broken, plot=tmp_path / "health.html")
    tab = Tab(browser, tmp_path / "health.html", width)
    assert tab.texts("#alarms td:nth-child(3)") == [alarm["kind"] for alarm in result.alarms]
    tab.press("#node", "plain", Keys.ENTER)
    tab.click("#alarms button", NAMES[1])
    expected, readings = tab.traced(SERIES)
    own = broken[broken.node == NAMES[1]].pressure.to_numpy()
    assert readings[:, 1] == pytest.approx(own[-len(readings) :], abs=1)
    assert (readings[-150:, 1] - expected[-150:, 1]).mean() == pytest.approx(5000, rel=0.3)
    assert "red: shifted" in tab.texts("#series figcaption")[0]
    assert tab.troubles() == []


def test_monitoring_names_the_sensors_that_the_model_has_not_learnt(browser, named, stations, tmp_path):
    nodes = pd.concat([stations, pd.DataFrame([{"id": "5", "Station name": "Raz", "lat": 48.3, "lon": -3.6}])])
    table = weather([*"12345"], steps=700)
    stforecast.monitor(named, table, nodes=nodes, plot=tmp_path / "health.html")
    tab = Tab(browser, tmp_path / "health.html", PHONE)
    assert tab.texts(".caveat")[0].startswith("The model has not learnt 1 sensor: Raz (5).")
    tab.press("#node", "raz", Keys.ENTER)
    readings = tab.traced(SERIES)[1][:, 1]
    assert readings == pytest.approx(table[table.node == "5"].temp.to_numpy()[-len(readings) :], abs=0.02)
    assert tab.troubles() == []


def test_a_grid_steps_through_its_leads(browser, tmp_path):
    axes = {"time": pd.date_range("2024-01-01", periods=200, freq="h"), "lat": [52.0, 51, 50], "lon": [0.0, 1, 2, 3]}
    values = np.random.default_rng(0).normal(size=(200, 3, 4)).cumsum(axis=0)
    values[:, 0, 0] = np.nan
    grid = xr.DataArray(values, axes, name="sst").to_dataset()
    model = quick_train(grid, {"train.steps": 2})
    forecasts = stforecast.backtest(model, grid).forecasts
    tab = Tab(browser, stforecast.report(model.run_folder))
    for lead in (3, 2, 1):
        assert tab.find("#map option:checked").text == f"Forecast for 2024-01-09 05:00, {lead}h earlier"
        cells = tab.run(
            "return [...document.querySelectorAll('#map .role-mark.mark-rect path')].map(c => c.__data__.datum)"
        )
        own = forecasts[(forecasts.time == "2024-01-09 05:00") & (forecasts.lead == lead)]
        drawn = {f"{cell['y']:g}N_{cell['x']:g}E": cell["value"] for cell in cells}
        assert drawn == pytest.approx(dict(zip(own.node, own.forecast, strict=True)), abs=1e-3)
        tab.press("#map-lead input", Keys.LEFT)
    assert tab.troubles() == []


def test_filled_values_are_drawn_apart_from_the_readings(browser, table, tmp_path):
    result = stforecast.fill(table, target=TARGET, settings={"train.steps": 2, "train.device": "cpu"})
    result.plot().save(tmp_path / "filled.html")
    own = result.to_frame().query("node == 'plain'")
    for width in (DESKTOP, PHONE):
        tab = Tab(browser, tmp_path / "filled.html", width)
        assert_series_are(tab, own[own.filled].rename(columns={"value": "forecast"}))
        assert len(tab.traced(SERIES)[1]) == 950 and tab.facts()["Values filled"] == "50"
        assert tab.texts(".band") and not tab.texts(".box.good")
        assert [*map(number, tab.texts("#hidden-0 td:nth-child(3)"))] == result.scores.hidden_gaps.tolist()
        assert tab.texts(".verdict")[0].startswith("50 of the 4,000 values are filled (1.2%).")
        assert tab.troubles() == []
