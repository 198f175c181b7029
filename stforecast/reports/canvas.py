"""The style and axes that all figures share. Margins are fixed, since automatic layout draws each figure twice."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter

from stforecast.data.clock import Clock
from stforecast.features.schema import Schema
from stforecast.reports.wording import ahead, number

MODEL, TRUTH, GREY = "#1f63c6", "#1c2430", "#8a94a3"
BASELINE_COLOURS = {"persistence": "#d9822b", "seasonal": "#4a9a78", "usual-median": "#9a6fb0", "last-week": "#b0544f"}
WIDTH = 10  # inches

_STYLE: Any = {
    "text.parse_math": False,  # a name may hold dollar signs
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser's fonts have every script
    "svg.hashsalt": "stforecast",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c3c9d2",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#eceff3",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    **dict.fromkeys(["text.color", "axes.labelcolor"], TRUTH),
    **dict.fromkeys(["xtick.color", "ytick.color"], "#5b6675"),
    **dict.fromkeys(["xtick.major.size", "ytick.major.size"], 0),
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def subplots(height: float, rows: int = 1, columns: int = 1, top: float = 0.35, **grid: float) -> tuple[Figure, Any]:
    """A figure and its axes, in a flat array. `height` and the margin at the `top` are in inches."""
    figure = Figure((WIDTH, height))
    margins = {"left": 0.075, "right": 0.98, "top": 1 - top / height, "bottom": 0.5 / height, "wspace": 0.22}
    return figure, figure.subplots(rows, columns, squeeze=False, gridspec_kw=margins | grid).ravel()


def rendered(figure: Figure, kind: str = "svg") -> bytes:
    content = BytesIO()
    figure.savefig(content, format=kind, dpi=150, metadata={"Date": None} if kind == "svg" else None)
    return content.getvalue()


def time_axis(axes: Axes, schema: Schema, clock: Clock, steps: np.ndarray, ticks: int = 9) -> np.ndarray:
    """Make the x axis one of wall-clock time, and return the places of the steps on it."""
    if not schema.reading.dated:
        return steps
    locator = AutoDateLocator(minticks=ticks // 3 + 1, maxticks=ticks)
    axes.xaxis.set_major_locator(locator)
    formats = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%M:%S"]
    at_zero = ["%Y", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, None, formats, None, at_zero, show_offset=False))
    return clock.local_times(steps).tz_localize(None).to_numpy()


def draw_baselines(axes: Axes, by_model: Mapping[str, Any], leads: np.ndarray) -> None:
    """Add the baselines' errors to axes that have the models'. One far behind is left off the scale."""
    baselines = {name: np.array(by_model[name]["mae_by_lead"]) for name in by_model if name != "model"}
    top = 1.5 * np.nanmax([axes.dataLim.ymax, *np.fmin.reduce(list(baselines.values()))])
    for name, errors in baselines.items():
        is_off = np.nanmin(errors) > top
        label = f"{name}: {number(by_model[name]['mae'])}, off the chart" if is_off else f"{name} baseline"
        style = {"color": BASELINE_COLOURS.get(name, GREY), "marker": "o" if len(leads) == 1 else "", "linewidth": 1.4}
        axes.plot(leads, errors, "--", label=label, scaley=False, **style)  # type: ignore[arg-type]
    shown = [np.nanmax(line.get_ydata()) for line in axes.lines if np.nanmin(line.get_ydata()) <= top]
    axes.set_ylim(0, 1.06 * max(shown) or 1)


def lead_axis(axes: Axes, schema: Schema) -> np.ndarray:
    """Make the x axis one of leads, and return them."""
    horizon = schema.horizon
    stride = next((n for n in range(-(-horizon // 6), horizon // 3 + 1) if horizon % n == 0), -(-horizon // 6))
    axes.xaxis.set_major_locator(FixedLocator(range(stride, horizon + 1, stride)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda lead, _: ahead(schema, round(lead))))
    axes.set_xlabel("Time ahead")
    return np.arange(1, horizon + 1)
