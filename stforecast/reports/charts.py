"""The charts, each described once for pages and pictures alike.

A chart holds no data and no text of the user's. Both come as named data sets and parameters, so neither is ever parsed.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import altair as alt

Spec = dict[str, Any]

LIGHT = {"ink": "#1c2430", "quiet": "#5b6675", "grid": "#e9edf2", "model": "#1f63c6", "band": "#c9dbf5"}
DARK = {"ink": "#e6ebf2", "quiet": "#9aa7b8", "grid": "#28313e", "model": "#6fadff", "band": "#27446e"}
ALARM = "#d9483b"
MAP_PADDING = {"left": 58, "right": 10, "top": 6, "bottom": 62}

_MOST_COLOURS = 40
_OF_SERIES: Spec = {"period": [0, 1], "parts": ["", "", ""], "legend": [], "dots": False, "half": 0}
_TIME_LABEL = """
utcseconds(datum.value) ? utcFormat(datum.value, '%H:%M:%S')
: utchours(datum.value) || utcminutes(datum.value) ? utcFormat(datum.value, '%H:%M')
: utcFormat(datum.value, utcmonth(datum.value) || utcdate(datum.value) > 1 ? '%-d %b' : '%Y')"""
_AXIS_NUMBER = "datum.value && abs(datum.value) < 1e-4 ? format(datum.value, '~g') : format(datum.value, ',~f')"


def _expr(expression: str) -> Any:
    return {"expr": expression}


def _data(name: str) -> Any:
    return alt.Chart(alt.NamedData(name))


def _x(kind: str, field: str = "x", **scale: Any) -> alt.X:
    """The x axis: a wall-clock "time", a "number", or a number with the parameters' "named" ticks."""
    ticks: Spec = {"tickCount": _expr("ceil(width / 110)"), "labelFlush": True}
    if kind == "time":
        axis = alt.Axis(labelExpr=_TIME_LABEL, **ticks)
        return alt.X(field, type="temporal", scale=alt.Scale(type="utc", **scale), axis=axis, title=None)
    named: Spec = {"values": _expr("ticks"), "labelExpr": "tickNames[indexof(ticks, datum.value)]", "labelFlush": True}
    axis = alt.Axis(**(named if kind == "named" else ticks | {"tickMinStep": 1}))
    return alt.X(field, type="quantitative", scale=alt.Scale(zero=False, nice=False, **scale), axis=axis, title=None)


def _y(field: str = "y", **more: Any) -> alt.Y:
    return alt.Y(field, type="quantitative", title=None, **more)


def _spec(*layers: Any, height: Any, layout: Spec | None = None, **parameters: Any) -> Spec:
    ink, quiet, grid = (_expr(f"theme.{name}") for name in ("ink", "quiet", "grid"))
    text = {"labelFontSize": 12, "labelColor": quiet}
    config = {
        "font": "system-ui, 'Segoe UI', 'Liberation Sans', sans-serif",
        "view": {"stroke": None},
        "axis": text | {"gridColor": grid, "domain": False, "ticks": False, "labelPadding": 6, "labelSeparation": 8},
        "legend": text | {"labelColor": ink, "title": None, "orient": "bottom", "labelLimit": 220, "offset": 12},
        "mark": {"aria": False},  # the page's text and tables say what the marks show
    }
    declared = [{"name": name, "value": value} for name, value in ({"theme": LIGHT} | parameters).items()]
    # The tests validate each chart, which takes longer than all else that a page needs.
    spec = alt.layer(*layers).to_dict(validate=False)
    sizes = {"width": 720, "height": height, "autosize": {"type": "fit-x", "contains": "padding"}, "padding": 2}
    return spec | sizes | {"background": "transparent", "config": config, "params": declared} | (layout or {})


def _lone(chart: Any) -> Any:
    """The points that no line shows: those between two gaps, and all of an angle, whose line would jump at north."""
    return chart.transform_window(before="lag(y)", after="lead(y)").transform_filter(
        "isValid(datum.y) && (dots || !isValid(datum.before) && !isValid(datum.after))"
    )


def _series_parts(x: alt.X) -> tuple[Any, Any, Any, Any]:
    """The readings, the forecasts and the band, which have no marks yet, and the rules."""
    y = _y(scale=alt.Scale(zero=False), axis=alt.Axis(tickCount=5, labelExpr=_AXIS_NUMBER, minExtent=34))
    colours = [_expr(f"theme.{name}") for name in ("ink", "model", "band")]
    legend = alt.Legend(symbolType="square", symbolOpacity=1, orient="top", offset=6, values=_expr("legend"))
    colour = alt.Color("part:N", scale=alt.Scale(domain=_expr("parts"), range=colours), legend=legend)
    readings, forecasts, band = (
        _data(name).transform_calculate(part=f"parts[{index}]").encode(x, y, colour)
        for index, name in enumerate(("readings", "forecasts", "forecasts"))
    )
    rules = _data("rules").mark_rule(color=_expr("theme.quiet"), strokeDash=[3, 3]).encode(x)
    return readings, forecasts, band.encode(y=_y("low"), y2="high"), rules


def series(axis: str) -> Spec:
    """One node's `readings` (x, y), its `forecasts` (x, y, low, high), marked `spans` (x, x2) and `rules` (x)."""
    readings, forecasts, band, rules = _series_parts(x := _x(axis, domain=_expr("period")))
    lines: Spec = {
        "order": False,
        "strokeJoin": "round",
        "strokeOpacity": _expr("dots ? 0 : 1"),
    }  # an hour may come twice
    spans = _data("spans").mark_rect(color=ALARM, opacity=0.16, clip=True).encode(x, x2="x2")
    return _spec(
        spans,
        band.mark_area(order=False, fillOpacity=_expr("dots ? 0 : 1")),
        _lone(band).mark_rule(strokeWidth=_expr("dots ? 2 : 5")),
        forecasts.mark_line(strokeWidth=2, **lines),
        readings.mark_line(strokeWidth=1.3, **lines),
        _lone(forecasts).mark_circle(size=_expr("dots ? 14 : 36"), opacity=1),
        _lone(readings).mark_circle(size=12, opacity=1),
        rules,
        height=250,
        **_OF_SERIES,
    )


def windows(axis: str) -> Spec:
    """As `series`, but each value is of a window that reaches `half` its length to either side of x."""
    *parts, rules = _series_parts(_x(axis, domain=_expr("period")))
    readings, forecasts, band = (
        part.transform_calculate(x2="+datum.x + 0.96 * half", start="+datum.x - 0.96 * half").encode(
            _x(axis, "start", domain=_expr("period")), x2="x2"
        )
        for part in parts
    )
    levels = forecasts.mark_rule(strokeWidth=3), readings.mark_rule(strokeWidth=2)
    return _spec(band.mark_rect(), *levels, rules, height=250, **_OF_SERIES)


def lines(axis: str) -> Spec:
    """The `lines` (x, y, name, dashed, tip) of these `names` and `colours`. With `share`, y is shown in per cent."""
    colours = [_expr(f"colours[{index} % length(colours)]") for index in range(_MOST_COLOURS)]
    labels = alt.Axis(tickCount=5, labelExpr=f"share ? format(datum.value, '.0%') : {_AXIS_NUMBER}")
    symbols: Spec = {"symbolType": "stroke", "symbolStrokeWidth": 2.5, "symbolSize": 300}
    dash = _expr("indexof(dashed, datum.value) < 0 ? [1, 0] : [4, 2]")
    legend = alt.Legend(columns=_expr("max(1, floor(width / 190))"), symbolDash=dash, **symbols)
    chart = _data("lines").encode(
        _x(axis),
        _y(scale=alt.Scale(domain=_expr("[bottom, top]"), nice=False), axis=labels),
        alt.Color("name:N", scale=alt.Scale(domain=_expr("names"), range=colours), legend=legend),
    )
    dashes: Spec = {
        "strokeDash": _expr("datum.dashed ? [5, 3] : [1, 0]"),
        "strokeWidth": _expr("datum.dashed ? 1.5 : 2.2"),
    }
    return _spec(
        chart.mark_line(clip=True, strokeJoin="round", **dashes),
        chart.transform_filter("datum.y <= top")
        .mark_circle(size=30, opacity=1, fillOpacity=_expr("dots ? 1 : 0"), stroke="transparent", strokeWidth=12)
        .encode(tooltip="tip:N"),
        height=210,
        names=[],
        colours=[],
        dashed=[],
        bottom=0,
        top=1,
        share=False,
        dots=False,
        ticks=[],
        tickNames=[],
    )


def intervals(_: str) -> Spec:
    """A row for each of the `names`, with its `marks` (name, x, low, high, colour, tip), and `rules` (x)."""
    names = alt.Y(
        "name:N",
        scale=alt.Scale(domain=_expr("names")),
        title=None,
        axis=alt.Axis(labelLimit=150, labelColor=_expr("theme.ink")),
    )
    axis = alt.Axis(tickCount=_expr("ceil(width / 90)"), labelExpr=_AXIS_NUMBER, labelFlush=True)
    x = alt.X("x:Q", scale=alt.Scale(zero=False, padding=10), axis=axis, title=None)
    marks = _data("marks").encode(x, names, alt.Color("colour:N", scale=None), tooltip="tip:N")
    return _spec(
        _data("rules").mark_rule(color=_expr("theme.ink"), strokeDash=[3, 3]).encode(x),
        marks.mark_rule(strokeWidth=2).encode(x=alt.X("low:Q", title=None), x2="high"),
        marks.mark_circle(size=60, opacity=0.85),
        height=100,
        names=[],
    )


def gaps(axis: str) -> Spec:
    """The `gaps` (x, x2, y, y2, share, row) of nodes over time, the rows' `tips`, and named `periods` (x, name)."""
    x = _x(axis, domain=_expr("period"))
    style: Spec = {"grid": False, "labelLimit": 100, "labelOverlap": False, "labelFontSize": 11}
    names = alt.Axis(values=_expr("rows"), labelExpr="rowNames[indexof(rows, datum.value)]", **style)
    y = _y(scale=alt.Scale(domain=_expr("[nodes, 0]"), nice=False), axis=names)
    shade = alt.Opacity("share:Q", scale=alt.Scale(domain=[0, 1], range=[0.15, 1]), legend=None)
    periods = _data("periods").encode(x)
    raised = _expr("width < 600 && datum.name == 'validation' ? -19 : -7")  # or else it runs into the next
    return _spec(
        _data("gaps")
        .transform_calculate(tip="tips[datum.row]")
        .mark_rect(color=ALARM)
        .encode(x, y, shade, x2="x2", y2="y2", tooltip="tip:N"),
        periods.mark_rule(color=_expr("theme.quiet")),
        periods.mark_text(align="left", dx=2, y=raised, fontSize=11, color=_expr("theme.quiet")).encode(text="name:N"),
        height=200,
        period=[0, 1],
        nodes=1,
        rows=[],
        rowNames=[],
        tips=[],
    )


def _degrees(value: str, negative: str, positive: str) -> str:
    return f"format(abs({value}), '~f') + '°' + ({value} < 0 ? '{negative}' : {value} > 0 ? '{positive}' : '')"


def _map_axis(middle: str, half: str, in_degrees: str) -> Spec:
    label = f"units == 'degrees' ? {in_degrees} : units ? format(datum.value, '~s') : ''"
    axis = alt.Axis(tickCount=5, labelOverlap=True, labelBound=True, labelFontSize=11, labelExpr=label, gridOpacity=0.6)
    scale = alt.Scale(domain=_expr(f"[{middle} - {half}, {middle} + {half}]"), nice=False, zero=False)
    return {"scale": scale, "axis": axis, "title": None}


def places(kind: str) -> Spec:
    """A map of `nodes` (x, y, value, tip) as "dots" or as "cells", which have their corners too.

    Under them are the graph's `links` (x, y), and over them the `coast` (x, y), the `chosen` node (x, y) and its lines
    to those that it has `heard` (x, y, x2, y2). A `box` (x, y, width, height) is fitted in without distortion.
    """
    unit = "max(box[2] * stretch / width, box[3] / height)"  # of y, for each pixel
    longitude = _degrees("((datum.value + 900) % 360 - 180)", "W", "E")
    latitude = "abs(datum.value) > 90 ? '' : " + _degrees("datum.value", "S", "N")
    x = alt.X("x:Q", **_map_axis("box[0]", f"{unit} * width / 2 / stretch", longitude))
    y = alt.Y("y:Q", **_map_axis("box[1]", f"{unit} * height / 2", latitude))
    legend = alt.Legend(
        values=_expr("[limits[0], (limits[0] + limits[1]) / 2, limits[1]]"),
        labelExpr="limitNames[datum.value == limits[0] ? 0 : datum.value == limits[1] ? 2 : 1]",
        type="gradient",
        gradientLength=220,
        gradientThickness=9,
        offset=8,
    )
    scale = alt.Scale(domain=_expr("limits"), scheme=_expr("scheme"), clamp=True)
    ink, quiet = _expr("theme.ink"), _expr("theme.quiet")
    nodes = _data("nodes").encode(x, y, tooltip="tip:N")
    valued = nodes.transform_filter("isValid(datum.value)").encode(alt.Fill("value:Q", scale=scale, legend=legend))
    thin: Spec = {"order": False, "clip": True, "strokeJoin": "round"}
    coast = _data("coast").mark_line(color=ink if kind == "cells" else quiet, strokeWidth=0.9, **thin).encode(x, y)
    heard = _data("heard").mark_rule(color=_expr("theme.model"), strokeWidth=1.5).encode(x, y, x2="x2", y2="y2")
    ring = _data("chosen").mark_point(size=_expr("2.4 * dotSize + 60"), color=ink, strokeWidth=2, opacity=1)
    if kind == "cells":
        seams = {"stroke": _expr("scale('fill', datum.value)"), "strokeWidth": 0.7}  # or else they show between cells
        corners = {"x": alt.X("left:Q", title=None), "x2": "right", "y": _y("bottom"), "y2": "top"}
        layers = [valued.mark_rect(clip=True, **seams).encode(**corners), coast, heard]
    else:
        links = _data("links").mark_line(color=quiet, strokeWidth=0.5, opacity=0.3, **thin).encode(x, y)
        cross = {
            "shape": _expr("datum.isPlace ? 'diamond' : 'M-1,-1L1,1M-1,1L1,-1'"),
            "size": _expr("datum.isPlace ? dotSize : dotSize / 2"),
            "color": quiet,
            "strokeWidth": 1.5,
        }
        dot = {
            "size": _expr("dotSize * min(1, width / 400) * (datum.isPlace ? 2.4 : 1)"),
            "strokeWidth": _expr("dotSize > 20 ? 0.7 : 0.2"),
        }
        dots = valued.mark_point(opacity=1, stroke=quiet, shape=_expr("datum.isPlace ? 'diamond' : 'circle'"), **dot)
        dots = dots.encode(order="value:Q")  # the highest on top
        layers = [links, coast, heard, nodes.transform_filter("!isValid(datum.value)").mark_point(**cross), dots]
    return _spec(
        *layers,
        ring.encode(x, y),
        height=340,
        layout={"autosize": {"type": "none"}, "padding": MAP_PADDING},
        box=[0, 0, 1, 1],
        stretch=1,
        units="",
        dotSize=60,
        scheme="viridis",
        limits=[0, 1],
        limitNames=["", "", ""],
    )


CHARTS: dict[str, Callable[[str], Spec]] = {
    chart.__name__: chart for chart in (series, windows, lines, intervals, gaps, places)
}


@cache
def spec_of(name: str) -> Spec:
    """The Vega-Lite specification of a name like "series time": a chart, and its variant."""
    chart, _, variant = name.partition(" ")
    return CHARTS[chart](variant)
