"""The ground of a map: where the nodes lie, their links, and the coasts and borders around them."""

from importlib.resources import files

import numpy as np

from stforecast.features.schema import Schema
from stforecast.graphs.graph import Graph
from stforecast.reports.figures import Columns, Figure, listed
from stforecast.reports.wording import added_places

MOST_LINKS = 3000  # more would only be a grey cloud
_PIVOTS = 30
_COAST_PIXELS, _MOST_COAST_POINTS = 500, 12_000


def ground(schema: Schema, graph: Graph) -> Figure:
    """A map whose nodes have their places but no values yet. Its title says what stands in for places that it lacks."""
    points, cells, is_geographic = _points(schema)
    units, title = "degrees" if is_geographic else "own", ""
    if not np.isfinite(points).all(axis=1).any():
        points, units, is_geographic = _layout(graph), "", False
        title = (
            f"No coordinates were given, so this is no real map{': it follows the links' * bool(len(graph.weights))}."
        )
    corners = [points] if cells is None else [points - cells / 2, points + cells / 2]
    low, high = np.nanmin(corners, axis=(0, 1)), np.nanmax(corners, axis=(0, 1))
    middle, size = (low + high) / 2, (high - low) * (1.12 if cells is None else 1)
    size = np.maximum(size, size.max() / 100 or 1)
    stretch = max(np.cos(np.radians(middle[1])), 0.1) if is_geographic else 1.0
    decimals = 4 - int(np.floor(np.log10(size.max())))

    def columns(some: np.ndarray, *names: str) -> Columns:
        return dict(zip(names or "xy", listed(some.T, decimals), strict=True))

    nodes, pairs = columns(points), graph.edges[:, graph.edges[0] < graph.edges[1]]
    if cells is not None:
        nodes |= columns(np.hstack(corners), "left", "bottom", "right", "top")
    if schema.added_places:
        nodes["isPlace"] = [node in added_places(schema) for node in range(len(points))]
        title = "A diamond is a place without a sensor."
    pairs = pairs[:, : 0 if schema.grid or pairs.shape[1] > MOST_LINKS else None]
    links = np.pad(points[pairs.T], ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).reshape(-1, 2)
    # The window may be of any shape, and shows more than the box along one axis.
    reach = max(size[0] * stretch, size[1]) * np.array([1.5 / stretch, 0.9])
    coast = _coast(middle, np.minimum(reach, 180)) if is_geographic else np.empty((0, 2))
    parameters = {"box": [*middle.tolist(), *size.tolist()], "stretch": float(stretch), "units": units}
    parameters["dotSize"] = float(np.clip((70_000 if schema.grid else 24_000) / len(points), 4, 110))
    data = {"nodes": nodes, "links": columns(links), "coast": columns(coast)}
    return Figure(title, "places dots" if cells is None else "places cells", data, parameters)


def _points(schema: Schema) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """Each node's x and y, its cell's width and height on a grid with straight axes, and whether these are degrees."""
    grid, points = schema.grid, np.full((len(schema.nodes), 2), np.nan)
    if not grid:
        points = np.array(schema.places, float) if schema.places else points
        if schema.geographic:
            points = points[:, ::-1].copy()
            centre = np.degrees(np.angle(np.nansum(np.exp(1j * np.radians(points[:, 0])))))
            points[:, 0] = (points[:, 0] - centre + 180) % 360 - 180 + centre  # in one piece across the date line
        return points, None, schema.geographic
    centres, nodes = grid.points(), grid.cells(schema.nodes)
    if grid.degrees:
        centres = np.stack([np.unwrap(centres[..., 1], period=360), centres[..., 0]], axis=-1)
    points[nodes[nodes >= 0]] = centres[nodes >= 0]
    if (grid.degrees and not grid.is_regular) or min(nodes.shape) < 2:
        return points, None, bool(grid.degrees)
    sizes = np.full_like(points, np.nan)
    spacing = np.stack([np.gradient(centres[..., 0], axis=1), np.gradient(centres[..., 1], axis=0)], axis=-1)
    sizes[nodes[nodes >= 0]] = abs(spacing[nodes >= 0])
    return points, sizes, bool(grid.degrees)


def _layout(graph: Graph) -> np.ndarray:
    """Positions for nodes without coordinates, where near means few links apart: pivot MDS (Brandes and Pich)."""
    from scipy.sparse import coo_array, csgraph

    count = len(graph.nodes)
    if not len(graph.weights):
        return np.column_stack(np.divmod(np.arange(count), int(np.ceil(count**0.5))))[:, ::-1] * [1.0, -1.0]
    links = coo_array((graph.weights, tuple(graph.edges)), shape=(count, count))
    pivots = np.unique(np.linspace(0, count - 1, _PIVOTS).astype(int))
    hops = csgraph.dijkstra(links, directed=False, indices=pivots, unweighted=True).T
    squares = np.minimum(hops, hops[np.isfinite(hops)].max() + 1) ** 2
    centred = squares - squares.mean(axis=0) - squares.mean(axis=1, keepdims=True) + squares.mean()
    points = np.pad(np.linalg.svd(centred, full_matrices=False).U, ((0, 0), (0, 1)))[:, :2]
    # Nodes with the same neighbours would hide each other.
    return points + np.random.default_rng(0).normal(0, 0.015 * np.ptp(points) + 1e-9, points.shape)


def _coast(middle: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """The points [point, longitude / latitude] of the coasts and borders within reach, with NaN between two lines."""
    with files("stforecast.reports").joinpath("coastlines.npz").open("rb") as file, np.load(file) as stored:
        steps = stored["steps"].transpose(0, 2, 1).copy().view("<i4")[..., 0]  # see data/derive_coastlines.py
        x, y = steps.cumsum(axis=1) * stored["scale"][:, None] + stored["translate"][:, None]
        lines = np.repeat(np.arange(len(stored["lengths"])), stored["lengths"])
    is_seam = (abs(x) > 179.999) | (y < -85.2)  # where the data cuts countries open
    x = (x - middle[0] + 180) % 360 - 180 + middle[0]
    is_near = (abs(x - middle[0]) < reach[0]) & (abs(y - middle[1]) < reach[1])
    is_near[1:] |= is_near[:-1].copy()  # a line goes on to the first point outside
    is_near[:-1] |= is_near[1:].copy()
    near = np.flatnonzero(is_near & ~is_seam)
    points = np.column_stack([x[near], y[near]])
    is_break = (np.diff(near) > 1) | (np.diff(lines[near]) > 0) | (abs(np.diff(points[:, 0])) > 180)
    is_start, is_end = np.append(True, is_break)[: len(near)], np.append(is_break, True)[: len(near)]
    parts, pixel = is_start.cumsum(), 2 * reach.max() / _COAST_PIXELS / 2
    while True:  # one point for each pixel that a line enters, and no line that stays in two
        is_new = np.diff((points // pixel).astype(int), axis=0, prepend=0).any(axis=1) & ~is_start
        kept = (is_new | is_start | is_end) & (np.bincount(parts, is_new)[parts] > 1)
        if kept.sum() <= _MOST_COAST_POINTS:
            return np.insert(points[kept], np.flatnonzero(is_start[kept])[1:], np.nan, axis=0)
        pixel *= 1.5
