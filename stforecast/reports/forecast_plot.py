"""The picture of a coming forecast, for `predict --plot`."""

import re
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stforecast.atomic import atomic_write, check_replaceable
from stforecast.data.grid import Grid
from stforecast.data.names import match_ids
from stforecast.data.panel import Panel
from stforecast.errors import InputError, suggestion
from stforecast.inference.forecast import Forecast
from stforecast.reports.canvas import GREY, WIDTH, rendered, styled, subplots, time_axis
from stforecast.reports.curves import draw_forecast, draw_readings
from stforecast.reports.maps import draw_field
from stforecast.reports.wording import ahead, axis_label, printable

_MOST_TARGETS = 6
_PANELS = 12
_COLUMNS = 3
_MARGINS, _SERIES_ROW, _FIELD_ROW = 1.2, 2.1, 2.5  # heights in inches


def plot_forecast(forecast: Forecast, panel: Panel, names: Sequence[str], out: Path) -> None:
    """Draw the named nodes. With none, draw a grid as fields, or stations from the lowest forecast to the highest."""
    check_replaceable(out, "plot of a forecast", _is_earlier_plot)
    grid, known = forecast.schema.grid, forecast.schema.nodes
    nodes = match_ids(names, known).tolist() if names else []
    if -1 in nodes:
        name = names[nodes.index(-1)]
        raise InputError(f"--plot-node {name!r} is none of the model's nodes. {suggestion(name, known)}")
    with styled():
        figure = _fields(forecast, grid) if grid and not nodes else _series(forecast, panel, nodes)
        origin = forecast.clock.label(int(forecast.origins[0])).replace("T", " ")
        title = f"Forecast from {origin}" if forecast.schema.reading.dated else "Forecast"
        figure.suptitle(title, x=0.075, y=1 - 0.15 / figure.get_figheight(), ha="left", size=12, weight="bold")
        content = rendered(figure, out.suffix.lower().removeprefix("."))
    with atomic_write(out) as draft:
        draft.write_bytes(content)


def _is_earlier_plot(path: Path) -> bool:
    """Whether Matplotlib drew this file at our width, and at a height that a whole number of our rows gives."""
    content = path.read_bytes()
    if content.startswith(b"\x89PNG"):
        width, height = (pixels / 150 for pixels in struct.unpack(">II", content[16:24]))
    else:
        size = re.findall(rb'(?:viewBox="|/MediaBox \[ )0 0 ([\d.]+) ([\d.]+)', content)[0]
        width, height = (float(points) / 72 for points in size)
    rows = (height - _MARGINS) / np.array([_SERIES_ROW, _FIELD_ROW])
    return b"Matplotlib" in content and width == WIDTH and bool((np.abs(rows - rows.round()) < 0.004).any())


def _series(forecast: Forecast, panel: Panel, nodes: Sequence[int]) -> Figure:
    schema, origin = forecast.schema, int(forecast.origins[0])
    targets = schema.targets[:_MOST_TARGETS]
    if not nodes:
        by_level = np.argsort(forecast.values[0, :, :, 0].mean(axis=(0, 2)))
        count = min(max(_PANELS // len(targets) // _COLUMNS, 1) * _COLUMNS, len(by_level))
        nodes = by_level[np.linspace(0, len(by_level) - 1, count).round().astype(int)].tolist()
    pairs = [(index, node) for index in range(len(targets)) for node in nodes]
    columns = min(_COLUMNS, len(nodes))
    rows = -(-len(pairs) // columns)
    figure, grid = subplots(_MARGINS + _SERIES_ROW * rows, rows, columns, top=0.8, hspace=0.42, wspace=0.28)
    past = np.arange(max(origin + 1 - max(schema.history, 2 * schema.horizon), 0), origin + 1)
    for axes, (index, node) in zip(grid, pairs, strict=False):
        times = time_axis(axes, schema, forecast.clock, np.append(past, forecast.steps[0]), ticks=14 // columns + 1)
        draw_readings(axes, schema, targets[index], times[: len(past)], panel.series(targets[index])[past, node])
        draw_forecast(axes, schema, targets[index], times[len(past) :], forecast.values[0, :, node, index])
        axes.axvline(times[len(past) - 1], color=GREY, linestyle=":", linewidth=1)
        axes.set_title(printable(schema.nodes[node], 32))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        if node == nodes[0] or axes.get_subplotspec().is_first_col():
            axes.set_ylabel(axis_label(schema, targets[index]))
    for axes in grid[len(pairs) :]:
        axes.remove()
    figure.legend(*grid[0].get_legend_handles_labels(), loc="upper right", ncols=3)
    return figure


def _fields(forecast: Forecast, grid: Grid) -> Figure:
    schema = forecast.schema
    targets = schema.targets[:_MOST_TARGETS]
    leads = np.unique(np.linspace(1, schema.horizon, _COLUMNS).round().astype(int))
    height = _MARGINS + _FIELD_ROW * len(targets)
    figure, axes = subplots(height, len(targets), len(leads), top=0.8, hspace=0.35, right=0.95)
    for index, (target, row) in enumerate(zip(targets, axes.reshape(len(targets), -1), strict=True)):
        medians = forecast.values[0, leads - 1, :, index, schema.quantiles.index(0.5)]
        for subplot, lead, median in zip(row, leads.tolist(), medians, strict=True):
            mesh = draw_field(subplot, schema, grid, median, vmin=medians.min(), vmax=medians.max())
            subplot.set_title(f"In {ahead(schema, lead)}")
        figure.colorbar(mesh, ax=row, fraction=0.03, pad=0.02, label=axis_label(schema, target))
    return figure
