"""Take the manual's pictures: `report.png` and those in `pictures/`. Without a run's folder, train on the sample."""

import os
import sys
from base64 import b64decode
from contextlib import chdir
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

import stforecast

DOCS = Path(__file__).absolute().parent
sys.path.insert(0, str(DOCS.parent / "tests"))

from browser import Tab, open_chromium  # noqa: E402

SAMPLE, WIDTH, MARGIN = "sample:vlinder", 1100, 12


def take(tab: Tab, first: str, last: str, name: str, scale: float = 1) -> None:
    """Save the part of a page from one element to another."""
    top, bottom = (
        tab.run(f"return document.querySelector(arguments[0]).getBoundingClientRect().{side} + scrollY", selector)
        for selector, side in ((first, "top"), (last, "bottom"))
    )
    clip = {"x": 0, "y": top - MARGIN, "width": WIDTH, "height": bottom - top + MARGIN + 4, "scale": scale}
    shot = tab.browser.execute_cdp_cmd("Page.captureScreenshot", {"clip": clip, "captureBeyondViewport": True})
    (path := DOCS / name).parent.mkdir(exist_ok=True)
    picture = Image.open(BytesIO(b64decode(shot["data"]))).convert("RGB")
    picture.quantize(method=Image.Quantize.FASTOCTREE, dither=Image.Dither.NONE).save(path, optimize=True)
    print(path)


def main() -> None:
    given = [Path(folder).absolute() for folder in sys.argv[1:]]
    os.environ.pop("MLFLOW_TRACKING_URI", None)
    with TemporaryDirectory() as scratch, chdir(scratch), open_chromium() as browser:
        model = stforecast.load(given[0]) if given else stforecast.train()
        model.plot().save("report.html")
        model.plot(SAMPLE, above=15).save("forecast.html")
        stforecast.monitor(model, SAMPLE, plot="monitor.html")
        browser.execute_cdp_cmd("Emulation.setScrollbarsHidden", {"hidden": True})
        tab = Tab(browser, "report.html", WIDTH)
        take(tab, "header", "#explorer .pair", "report.png", scale=1.4)
        tab.click("#examples button", "Worst")
        take(tab, "#explorer", "#heard", "pictures/sensor.png")
        take(Tab(browser, "forecast.html", WIDTH), "header", "#facts", "pictures/forecast.png")
        take(Tab(browser, "monitor.html", WIDTH), "header", "#series .chart", "pictures/monitor.png")


if __name__ == "__main__":
    main()
