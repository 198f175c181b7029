"""Headless Chromium, for the tests of reports."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.support.wait import WebDriverWait

_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage")


def open_chromium():
    """None where it is not installed. The driver is named, or else Selenium would download one."""
    browser, driver = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
    if not (browser and driver):
        return None
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in ("headless", "no-first-run", *(f"disable-{part}" for part in _QUIET)):
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:  # it does not start as root otherwise
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


DESKTOP, PHONE = 1200, 390

# The points of a chart's SVG lines and areas, taken back through its scales.
_TRACED = """
const place = document.querySelector(arguments[0]), view = charts.get(place).view;
return [...place.querySelectorAll(`.role-mark.mark-${arguments[1]} path`)].map(
  path => [...(path.getAttribute('d') ?? '').matchAll(/[ML]([-\\d.e]+),([-\\d.e]+)/g)].map(
    ([, x, y]) => [+view.scale('x').invert(+x), view.scale('y').invert(+y)]));"""

# The same of each layer of rectangles or of level rules: left, right, top and bottom.
_BARS = """
const place = document.querySelector(arguments[0]), [x, y] = ['x', 'y'].map(name => charts.get(place).view.scale(name));
return [...place.querySelectorAll('.role-mark:is(.mark-rect, .mark-rule)')].map(
  layer => [...layer.children].map(({__data__: bar}) => bar).filter(bar => bar.x2 > bar.x).map(
    bar => [+x.invert(bar.x), +x.invert(bar.x2), y.invert(bar.y), y.invert(bar.y + (bar.height ?? 0))]));"""


class Tab:
    """A page in the browser, used as a person would. Each action waits until the charts are drawn."""

    def __init__(self, browser, path, width=DESKTOP, dark=False):
        self.browser, self.width, self.address = browser, width, Path(path).absolute().as_uri()
        browser.switch_to.default_content()
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.darken(dark)
        for log in ("browser", "performance"):
            browser.get_log(log)
        browser.get(self.address)
        self.wait()

    def darken(self, dark=True):
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [scheme]})

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def wait(self):
        WebDriverWait(self.browser, 60, 0.05).until(lambda _: self.run("return document.body.ariaBusy") != "true")

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        """The texts that can be seen."""
        found = "[...document.querySelectorAll(arguments[0])].filter(each => each.checkVisibility())"
        return self.run(f"return {found}.map(each => each.textContent.trim())", selector)

    def rows(self, table):
        """The cells that can be seen, by their heading."""
        headings, cells = self.texts(f"{table} th"), self.texts(f"{table} td")
        return [dict(zip(headings, cells[at:], strict=False)) for at in range(0, len(cells), len(headings))]

    def facts(self):
        return dict(zip(self.texts("#facts dt"), self.texts("#facts dd"), strict=True))

    def click(self, selector, text):
        found = self.browser.find_elements("css selector", selector)
        next(each for each in found if each.get_property("textContent") == text).click()
        self.wait()

    def press(self, selector, *keys):
        self.find(selector).send_keys(*keys)
        self.wait()

    def point_at(self, node):
        """Move the mouse to a node's dot on the map. Returns the actions, for a click."""
        dots = "[...document.querySelectorAll('#map .role-mark path')]"
        dot = self.run(f"return {dots}.find(dot => dot.__data__.datum?.node === arguments[0])", node)
        self.run("arguments[0].scrollIntoView({block: 'center'})", dot)
        ActionChains(self.browser, duration=0).move_to_element(dot).perform()
        return ActionChains(self.browser, duration=0)

    def traced(self, chart, mark="line"):
        """Each line or area that a chart has drawn, as an array of x and y in the data's units."""
        return [np.array(points, float).reshape(-1, 2) for points in self.run(_TRACED, chart, mark)]

    def bars(self, chart):
        """Each layer of bars that a chart has drawn, as an array of their four edges in the data's units."""
        return [np.array(layer, float) for layer in self.run(_BARS, chart) if layer]

    def troubles(self):
        """Errors, requests for anything but the page, and whatever is too wide or too small to read."""
        events = [json.loads(entry["message"])["message"] for entry in self.browser.get_log("performance")]
        asked = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
        urls = [each["request"]["url"] for each in asked if each["documentURL"] == self.address]
        unfit = self.run("""
            const seen = selector => [...document.querySelectorAll(selector)].filter(each => each.checkVisibility());
            const box = each => each.getBoundingClientRect();
            return [
              ...seen('td, th, .chart > *, input, select').filter(each => box(each).right > innerWidth),
              ...seen('.chart text').filter(each => each.textContent && box(each).height < 10),
              ...seen('.chart').filter(each => !each.querySelector('svg, canvas')),
            ].map(each => each.outerHTML.slice(0, 200))""")
        fetched = [url for url in urls if url != self.address and not url.startswith(("data:", "blob:"))]
        return [entry["message"] for entry in self.browser.get_log("browser")] + fetched + unfit
