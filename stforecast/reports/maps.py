"""Figures over space: the sensors and their graph, fields on a grid, and where readings are missing."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from stforecast.data.grid import Grid
from stforecast.features.schema import Schema
from stforecast.graphs.graph import Graph
from stforecast.reports.canvas import GREY, MODEL, TRUTH, subplots, time_axis
from stforecast.reports.curves import RANK_LABELS
from stforecast.reports.evidence import Evidence
from stforecast.reports.wording import ahead, axis_label, node_noun, printable, time_label

_ERROR_COLOURS = "YlOrRd"
_MOST_VECTOR_MARKS = 1000  # beyond this, a picture is smaller and quicker
_MOST_LINKS = 50_000
_PIVOTS = 30
_LABEL_OFFSETS = [(8, 16), (-56, -3), (12, -20)]  # from the top down: apart, though the sensors may not be


def sensors_figure(schema: Schema, graph: Graph, evidence: Evidence, index: int) -> Figure:
    """A map of each sensor's error on target `index`, and that error against that of the strongest baseline."""
    mae, baseline = evidence.node_mae[:, index], evidence.node_baseline[:, index]
    figure, (axes, beside) = subplots(4.6, columns=2, wspace=0.3, width_ratios=[1.9, 1])  # type: ignore[arg-type]
    points = _places(axes, schema) if schema.places else _layout(axes, graph)
    links = points[graph.edges[:, graph.edges[0] < graph.edges[1]][:, :_MOST_LINKS].T]
    lines = np.pad(links, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
    axes.plot(*lines.T, color=GREY, linewidth=0.5, alpha=0.5, zorder=1, rasterized=len(links) > 3 * _MOST_VECTOR_MARKS)

    size, is_many = float(np.clip(8000 / len(mae), 2, 70)), len(mae) > _MOST_VECTOR_MARKS
    order = np.lexsort([mae, np.isin(range(len(mae)), evidence.shown_nodes[:, index])])  # named and bad ones on top
    style = {"s": size, "edgecolors": TRUTH, "linewidths": 0.1 if is_many else 0.4, "rasterized": is_many}
    axes.scatter(*points[np.isnan(mae)].T, marker="x", color=GREY, s=size / 2, linewidths=1)
    dots = axes.scatter(*points[order].T, c=mae[order], cmap=_ERROR_COLOURS, **_colour_range(mae), **style)
    figure.colorbar(dots, ax=axes, fraction=0.04, pad=0.02).outline.set_visible(False)
    ranks = dict(zip(evidence.shown_nodes[::-1, index].tolist(), RANK_LABELS[::-1], strict=True))
    for node, offset in zip(sorted(ranks, key=lambda node: -points[node, 1]), _LABEL_OFFSETS, strict=False):
        arrow = {"arrowstyle": "-", "linewidth": 0.6, "shrinkB": 4}
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
        axes.annotate(ranks[node].lower(), points[node], offset, textcoords="offset points", bbox=box, arrowprops=arrow)
    axes.set_title(axis_label(schema, schema.targets[index], "Mean absolute error") + " of each sensor")

    top = 1.06 * np.nanmax([mae, baseline]) or 1
    beside.axline((0, 0), slope=1, color=TRUTH, linestyle="--", linewidth=1)
    beside.plot(baseline, mae, "o", color=MODEL, ms=max(size**0.5 * 0.7, 1.5), alpha=0.6, mew=0, rasterized=is_many)
    beside.set(
        xlim=(0, top), ylim=(0, top), xlabel=f"Error of {evidence.baselines[index]}", ylabel="Error of the model"
    )
    beside.set_title("Under the line, the model wins")
    return figure


def fields_figure(schema: Schema, grid: Grid, evidence: Evidence, index: int) -> Figure:
    """Maps of a grid's last readings, their forecast, the error and the skill, for target `index`."""
    target, (truth, median) = schema.targets[index], evidence.field[:, :, index]
    figure, axes = subplots(6.6, 2, 2, hspace=0.3, wspace=0.2, right=0.93)
    mae, both = evidence.node_mae[:, index], _colour_range(np.concatenate([truth, median]))
    with np.errstate(invalid="ignore", divide="ignore"):
        gain = 100 * (1 - mae / evidence.node_baseline[:, index])
    limit = float(np.clip(np.abs(gain[np.isfinite(gain)]).max(initial=0), 1, 100))
    fields: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
        f"Readings at {time_label(schema, int(evidence.shown_steps[-1]))}": (truth, both),
        f"As forecast {ahead(schema, schema.horizon)} earlier": (median, both),
        axis_label(schema, target, "Mean absolute error"): (mae, {"cmap": _ERROR_COLOURS, **_colour_range(mae)}),
        f"Skill over {evidence.baselines[index]} (%)": (gain, {"cmap": "RdBu", "vmin": -limit, "vmax": limit}),
    }
    for subplot, (title, (values, colours)) in zip(axes, fields.items(), strict=True):
        figure.colorbar(draw_field(subplot, schema, grid, values, **colours), fraction=0.05, pad=0.02)
        subplot.set_title(title)
    return figure


def draw_field(axes: Axes, schema: Schema, grid: Grid, by_node: np.ndarray, **colours: Any) -> Any:
    grid_cells, points = grid.cells(schema.nodes), grid.points()
    x, y = (np.unwrap(points[..., 1], period=360), points[..., 0]) if grid.degrees else np.moveaxis(points, -1, 0)
    if not (np.isfinite(points).all() and min(grid_cells.shape) > 1):
        y, x = np.indices(grid_cells.shape)
    axes.grid(visible=False)
    axes.locator_params(nbins=5)
    return axes.pcolormesh(x, y, np.where(grid_cells >= 0, by_node[grid_cells], np.nan), rasterized=True, **colours)


def presence_figure(schema: Schema, evidence: Evidence, index: int) -> Figure:
    """Where readings of target `index` are missing or frozen, by time and node."""
    shares, stops = evidence.presence[:, :, index].T, evidence.split_stops
    has_names = len(schema.nodes) <= 30
    figure, (axes,) = subplots(1 + min(0.14 * len(shares) + 0.4, 3.4 if has_names else 2), left=0.13)
    edges = time_axis(axes, schema, schema.clock, np.linspace(0, stops[-1], shares.shape[1] + 1).round().astype(int))
    colours = ListedColormap(np.linspace((0.77, 0.2, 0.16), (0.9, 0.93, 0.97), 64))
    axes.grid(visible=False)
    rows = np.linspace(-0.5, len(schema.nodes) - 0.5, len(shares) + 1)
    axes.pcolormesh(edges, rows, shares, cmap=colours, vmin=0, vmax=1, rasterized=True)
    starts = time_axis(axes, schema, schema.clock, np.array([0, *stops[:2]]))
    for name, start in list(zip(("training", "validation", "test"), starts, strict=True))[: 2 + (stops[2] > stops[1])]:
        axes.axvline(start, color=TRUTH, linewidth=0.8)
        axes.text(start, 1.03, name, transform=axes.get_xaxis_transform())
    if has_names:
        axes.set_yticks(range(len(shares)), [printable(node, 18) for node in schema.nodes], fontsize=7.5)
    else:
        axes.set_ylabel(f"{node_noun(schema).capitalize()}s, in the order of their ids")
        axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.invert_yaxis()
    return figure


def _colour_range(values: np.ndarray) -> dict[str, Any]:
    """The colour scale's limits, at the 1st and 99th percentiles so that one outlier does not take all of it."""
    known = values[np.isfinite(values)]
    return dict(zip(("vmin", "vmax"), np.percentile(known, [1, 99]), strict=True)) if len(known) else {}


def _places(axes: Axes, schema: Schema) -> np.ndarray:
    points, aspect = np.array(schema.places, float), 1.0
    if schema.geographic:
        points = points[:, ::-1]
        centre = np.degrees(np.angle(np.nansum(np.exp(1j * np.radians(points[:, 0])))))
        points[:, 0] = (points[:, 0] - centre + 180) % 360 - 180 + centre  # in one piece across the date line
        aspect = 1 / max(np.cos(np.radians(np.nanmean(points[:, 1]))), 0.1)
        axes.set(xlabel="Longitude", ylabel="Latitude")
    axes.set_aspect(aspect, "datalim")
    axes.locator_params(nbins=6)
    return points


def _layout(axes: Axes, graph: Graph) -> np.ndarray:
    """Positions for nodes without coordinates, where near means few links apart: pivot MDS (Brandes and Pich)."""
    from scipy.sparse import coo_array, csgraph

    count = len(graph.nodes)
    links = coo_array((graph.weights, tuple(graph.edges)), shape=(count, count))
    pivots = np.unique(np.linspace(0, count - 1, _PIVOTS).astype(int))
    hops = csgraph.dijkstra(links, directed=False, indices=pivots, unweighted=True).T
    squares = np.minimum(hops, hops[np.isfinite(hops)].max() + 1) ** 2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    points = np.pad(np.linalg.svd(centred, full_matrices=False).U, ((0, 0), (0, 1)))[:, :2]
    axes.set(xticks=[], yticks=[], xlabel="No coordinates were given, so sensors are placed by their links")
    # Nodes with the same neighbours would hide each other.
    return points + np.random.default_rng(0).normal(0, 0.015 * np.ptp(points) + 1e-9, points.shape)
