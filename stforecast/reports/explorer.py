"""The Explorer: the part of a page in which one chooses a node, a lead and a period. templates/explorer.js runs it."""

import math
from base64 import b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.durations import format_duration
from stforecast.data.clock import Clock
from stforecast.features.schema import Schema
from stforecast.graphs.graph import Graph
from stforecast.graphs.leaders import Leaders
from stforecast.reports.figures import Figure, listed, time_axis, time_places
from stforecast.reports.maps import MOST_LINKS, ground
from stforecast.reports.tracks import Tracks
from stforecast.reports.wording import (
    added_places,
    ahead,
    axis_label,
    counted_nodes,
    decimals_of,
    node_label,
    node_noun,
    printable,
    time_labels,
    unit_of,
)

KEY, WIDE, UNLISTED = "key", "wide", ""  # a measure is in the table always, on a wide screen, or never
_SCHEMES = {"level": "viridis", "error": "yelloworangered", "skill": "redblue", "share": "blues", "count": "oranges"}
_NO_VALUE = 65535
_MOST_HEARD, _MOST_SPANS, _MOST_PLACE_EXAMPLES = 8, 10_000, 3
_PERIODS = pd.to_timedelta(["365D", "90D", "30D", "7D", "2D", "1D", "6h", "1h", "10min"])


class Measure(NamedTuple):
    """A number or a word for each node, for the map and the table. In a label, {lead} stands for the chosen lead."""

    label: str
    kind: str  # a "level" or an "error" in the target's unit, a "skill", a "share", a "count" or a "word"
    values: np.ndarray  # [node], or [lead, node]
    listed: str = WIDE
    scale_with: np.ndarray | None = None  # further values that its colours must fit, to be compared with


class Span(NamedTuple):
    node: int
    steps: slice
    name: str


class Layer(NamedTuple):
    """What is shown of one target. Every target has the same measures."""

    measures: Sequence[Measure]
    examples: Mapping[str, int]  # nodes that a button chooses. The page opens on the first, or the middle of three
    spans: Sequence[Span] = ()
    examples_by_lead: Mapping[str, Sequence[int]] = {}
    opening: tuple[int, int] | None = None  # a node and a position among the leads, to open on instead


@dataclass(frozen=True)
class Explorer:
    schema: Schema
    clock: Clock
    graph: Graph
    leaders: Leaders | None
    tracks: Tracks  # with one lead, or with each of the next
    layers: Mapping[int, Layer]  # by the position of their target
    caption: str  # of the series
    leads: Sequence[int] = ()
    line: str = "forecast"  # the name of the tracks' forecasts
    has_band: bool = True
    origin: int | None = None  # a step to mark, after which the leads lie
    mapped: int = 0  # the measure that colours the map at first
    order: int = 0  # the measure that orders the table at first
    is_rising: bool = False  # or else the highest come first
    left_out: Sequence[str] = field(default=())
    window: int = 1  # the steps that each value of the tracks is of. Its own step is the last
    is_grouped: bool = False  # each node is a group of sensors, and has no place

    @property
    def noun(self) -> str:
        return "group" if self.is_grouped else node_noun(self.schema)

    @cached_property
    def ground(self) -> Figure | None:
        return ground(self.schema, self.graph) if len(self.schema.nodes) > 1 and not self.is_grouped else None

    @property
    def has_links(self) -> bool:
        return len(self.graph.weights) > 0 and not (self.schema.grid and not any(self._leaders()))

    @property
    def notes(self) -> list[str]:
        """What the page lacks."""
        nodes, noun, notes = len(self.schema.nodes), self.noun, list(self.left_out)
        if (kept := len(self.tracks.nodes)) < nodes:
            notes.append(f"The series of {kept:,} of the {nodes:,} {noun}s are here. The map and the table have all.")
        if not self.schema.grid and (links := len(self.graph.weights) // 2) > MOST_LINKS:
            notes.append(f"Of the graph's {links:,} links, only those of the chosen {noun} are drawn.")
        if self.ground and (unplaced := self.ground.data["nodes"]["x"].count(None)):
            notes.append(f"{unplaced:,} of the {noun}s are not on the map, since their places are unknown.")
        if any(len(layer.spans) > _MOST_SPANS // len(self.layers) for layer in self.layers.values()):
            notes.append("Of the many faults, only the longest are shaded.")
        return notes

    def payload(self) -> dict[str, Any]:
        """All that the page's script needs."""
        schema, tracks = self.schema, self.tracks.with_breaks()
        steps = np.union1d(tracks.steps, tracks.forecast_steps)
        length, step = int(steps[-1] - steps[0]), schema.clock.step
        periods = {format_duration(each): each // step for each in _PERIODS if 12 <= each // step < length / 1.5}
        if not schema.reading.dated:
            periods = {f"{count:,} steps": count for count in (1000, 300, 100, 30) if count < length / 1.5}
        times = time_labels(schema, self.clock, steps)
        if self.window > 1:
            firsts = time_labels(schema, self.clock, steps - self.window + 1)
            periods, times = {}, [f"{first} to {last}" for first, last in zip(firsts, times, strict=True)]
        return {
            "names": [node_label(schema, node, 200) for node in range(len(schema.nodes))],
            "ids": [printable(node, 200) for node in schema.nodes if schema.names],
            "noun": self.noun,
            "counted": counted_nodes(schema, noun=self.noun),
            "leads": [self._lead_name(lead) for lead in self.leads],
            "leadSteps": [] if self.origin is None else [self.origin + lead for lead in self.leads],
            "caption": self.caption,
            "mapped": self.mapped,
            "order": self.order,
            "sign": 1 if self.is_rising else -1,
            "ground": self.ground and self.ground._asdict(),
            "series": self._series(0)._asdict(),
            "leaders": self._leaders(),
            "neighbours": self._neighbours(),
            "steps": steps.tolist(),
            "places": self._places(steps),
            "times": times,
            "periods": list(periods.items()),
            "tracked": tracks.nodes.tolist(),
            "readingRows": np.searchsorted(steps, tracks.steps).tolist(),
            "forecastRows": np.searchsorted(steps, tracks.forecast_steps).tolist(),
            "targets": [self._layer(index, tracks) for index in self.layers],
        }

    def series_figure(self, index: int, node: int, lead: int = -1) -> Figure:
        """The series of a node that the tracks have, as the page would draw it."""
        tracks, name = self.tracks.with_breaks(), node_label(self.schema, node)
        row, own = int(np.searchsorted(tracks.nodes, node)), lead if len(tracks.forecasts) > 1 else 0
        marked = [span for span in self.layers[index].spans if span.node == node]
        spans, shaded = [span.steps for span in marked], "; ".join({span.name: None for span in marked})
        band = dict(zip(("low", "y", "high"), listed(tracks.forecasts[own, :, row, index].T), strict=True))
        places = self._places
        data = {
            "readings": {"x": places(tracks.steps), "y": listed(tracks.readings[:, row, index])},
            "forecasts": {"x": places(tracks.forecast_steps[own]), **band},
            "spans": {"x": places([own.start for own in spans]), "x2": places([own.stop for own in spans])},
        }
        if self.origin is not None and self.leads and np.isnan(tracks.readings[:, row, index]).all():  # as at a place
            data["readings"] = {name: column[-1:] for name, column in data["readings"].items()}
        figure, every = self._series(index), data["readings"]["x"] + data["forecasts"]["x"]
        title = f"{name}: {self._titled(figure.title + self.caption, lead)}" + f" · red: {shaded}" * bool(shaded)
        period = {"period": [min(every) - self._half, max(every) + self._half]}
        return Figure(title, figure.chart, {**figure.data, **data}, {**figure.parameters, **period}, 170)

    def map_figure(self, index: int, position: int, lead: int = -1) -> Figure:
        """The map of one of a target's measures."""
        assert self.ground
        measure = self.layers[index].measures[position]
        values = np.atleast_2d(measure.values)[lead if measure.values.ndim > 1 else 0]
        data = {**self.ground.data, "nodes": self.ground.data["nodes"] | {"value": listed(values)}}
        target, label = self.schema.targets[index], self._titled(measure.label, lead)
        title = (
            f"{label}: {axis_label(self.schema, target) if measure.kind in ('level', 'error') else printable(target)}"
        )
        return Figure(title, self.ground.chart, data, {**self.ground.parameters, **_colours(measure)})

    def figures(self, index: int) -> list[Figure]:
        """The series of a target's examples and its map, for a picture."""
        named = []
        for node, label in {node: label for label, node in self.layers[index].examples.items()}.items():
            if node in self.tracks.nodes:
                figure = self.series_figure(index, node)
                is_name = figure.title.startswith(label.removesuffix("…")) or len(self.schema.nodes) == 1
                named.append(figure if is_name else figure._replace(title=f"{label}, {figure.title}"))
        return named + ([self.map_figure(index, self.mapped)] if self.ground else [])

    def _titled(self, text: str, lead: int) -> str:
        return text.replace("{lead}", self._lead_name(self.leads[lead])) if self.leads else text

    def _lead_name(self, lead: int) -> str:
        start = ahead(self.schema, lead - self.window) if lead > self.window else "0"
        return f"{start} to " * (self.window > 1) + ahead(self.schema, lead)

    @property
    def _half(self) -> float:
        """Half a window's length on the time axis, or 0 for single steps."""
        step = self.clock.step / pd.Timedelta(milliseconds=1) if self.schema.reading.dated else 1
        return step * self.window / 2 if self.window > 1 else 0

    def _places(self, steps: Any) -> list[float]:
        return (time_places(self.schema, self.clock, np.array(steps, int)) - self._half).tolist()

    def _series(self, index: int) -> Figure:
        schema, target, levels = self.schema, self.schema.targets[index], self.schema.quantiles
        parts = ["readings", self.line, f"{levels[-1] - levels[0]:.0%} band"]
        legend = parts if self.has_band and len(levels) > 1 else parts[:2]
        parameters = {
            "parts": parts,
            "legend": legend,
            "dots": target in (schema.reading.angles or ()),
            "half": self._half,
        }
        origin = np.array([] if self.origin is None else [self.origin], int)
        rules = {"rules": {"x": time_places(schema, self.clock, origin).tolist()}}
        chart = f"{'windows' if self.window > 1 else 'series'} {time_axis(schema)}"
        return Figure(axis_label(schema, target), chart, rules, parameters)

    def _layer(self, index: int, tracks: Tracks) -> dict[str, Any]:
        layer, series = self.layers[index], self._series(index)
        forecasts = np.moveaxis(tracks.forecasts[:, :, :, index], 2, 0).reshape(len(tracks.nodes), -1)
        fewest = min((_decimals(own) for own in layer.measures if own.kind == "level"), default=0)  # all get as many
        longest = sorted(layer.spans, key=lambda span: span.steps.start - span.steps.stop)
        spans = longest[: _MOST_SPANS // len(self.layers)]
        ends = np.array([[span.steps.start, span.steps.stop] for span in spans], int).reshape(-1, 2)
        places = time_places(self.schema, self.clock, ends).tolist()
        return {
            "title": series.title,
            "unit": unit_of(self.schema, self.schema.targets[index]),
            "dots": series.parameters["dots"],
            "examples": list(layer.examples.items()),
            "examplesByLead": list(layer.examples_by_lead.items()),
            "opening": layer.opening,
            "spans": [[span.node, *both, span.name] for span, both in zip(spans, places, strict=True)],
            "measures": [_measure(own, fewest if own.kind == "level" else _decimals(own)) for own in layer.measures],
            **_packed(np.hstack([tracks.readings[:, :, index].T, forecasts])),
        }

    def _leaders(self) -> list[list[int]]:
        """Each node's leaders, the strongest first."""
        if self.leaders is None or len(self.leaders.nodes) != len(self.schema.nodes):
            return []
        order = np.argsort(-self.leaders.strengths.max(axis=1), axis=1)[:, :_MOST_HEARD]
        ranked = np.take_along_axis(self.leaders.nodes, order, axis=1).tolist()
        return [[other for other in others if other != node] for node, others in enumerate(ranked)]

    def _neighbours(self) -> list[list[int]]:
        """Each node's neighbours, the most strongly linked first. Those of a grid's cell are plain to see."""
        if self.schema.grid:
            return []
        sources, targets = self.graph.edges[:, np.lexsort((-self.graph.weights, self.graph.edges[1]))]
        parts = np.split(sources, np.searchsorted(targets, np.arange(1, len(self.schema.nodes))))
        return [part[:_MOST_HEARD].tolist() for part in parts]


def place_examples(schema: Schema) -> dict[str, int]:
    """The first few of any added places, as a Layer's examples."""
    return {node_label(schema, node, 24): node for node in added_places(schema)[:_MOST_PLACE_EXAMPLES]}


def _packed(series: np.ndarray) -> dict[str, Any]:
    """Each row in two bytes a value, as whole multiples of the smallest power of ten that spans the row."""
    series = np.where(np.isfinite(series), series, np.nan).astype(float)
    low, high = (np.nan_to_num(extreme.reduce(series, axis=1)) for extreme in (np.fmin, np.fmax))
    spans = np.where(high > low, np.maximum(high - low, 1e-9 * abs(high)), abs(high))
    powers = np.ceil(np.log10(np.where(spans > 0, spans, 1) / (_NO_VALUE - 3)))
    offsets = np.floor(low / 10**powers)
    counts = np.nan_to_num((series / 10 ** powers[:, None]).round() - offsets[:, None], nan=_NO_VALUE)
    tracks = b64encode(counts.astype("<u2").tobytes()).decode()
    return {"tracks": tracks, "offsets": offsets.astype(int).tolist(), "powers": powers.astype(int).tolist()}


def _measure(measure: Measure, decimals: int) -> dict[str, Any]:
    about: dict[str, Any] = {"label": measure.label, "kind": measure.kind, "listed": measure.listed}
    values = np.atleast_2d(measure.values)
    if measure.kind == "word":
        words, positions = np.unique(values, return_inverse=True)
        about["words"], values = words.tolist(), positions.reshape(values.shape)
    else:
        about |= {"decimals": decimals, "colours": _colours(measure)}
    # A running total has more digits than float32.
    size = 8 if values.dtype == float and measure.kind == "level" and np.any(abs(values) > 1e5) else 4
    return about | {"size": size, "values": b64encode(values.astype(f"<f{size}").tobytes()).decode()}


def _decimals(measure: Measure) -> int:
    """Enough for three digits of a typical error, or of the spread of a level."""
    if measure.kind not in ("level", "error") or not len(known := measure.values[np.isfinite(measure.values)]):
        return 2
    like = np.median(known) if measure.kind == "error" else min(np.ptp(known), 4 * known.std())
    return decimals_of(float(like or abs(known).max()))


def _colours(measure: Measure) -> dict[str, Any]:
    """A measure's colour scale. Where a few outliers would take most of it, it ends before them, and says so."""
    values = np.append(measure.values, () if measure.scale_with is None else measure.scale_with)
    known = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    lowest, low, high, highest = np.percentile(known, [0, 2, 98, 100], method="nearest").tolist()
    slack = (high - low) / 2 or math.inf
    low, high = lowest if low - lowest <= slack else low, highest if highest - high <= slack else high
    if measure.kind == "skill":
        low, high = -(limit := min(max(abs(low), abs(high), 0.01), 1)), limit
    elif measure.kind == "count" or (measure.kind == "share" and low == high):
        low, high = 0, max(high + high % 2, 2) if measure.kind == "count" else 1
    high = high if high > low else low + 1
    if measure.kind in ("skill", "share"):
        names = [f"{value:.{int(high - low < 0.05)}%}" for value in (low, (low + high) / 2, high)]
    else:
        decimals = 0 if measure.kind == "count" else decimals_of(high - low, 2)
        names = [f"{value:,.{decimals}f}" for value in (low, (low + high) / 2, high)]
    names[0], names[2] = "≤ " * (lowest < low) + names[0], "≥ " * (highest > high) + names[2]
    return {"scheme": _SCHEMES[measure.kind], "limits": [low, high], "limitNames": names}
