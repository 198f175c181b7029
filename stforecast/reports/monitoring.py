"""The page of `monitor`: its alarms, and each sensor beside what its peers suggest."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from stforecast.errors import listing
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.inference.faults import Fault
from stforecast.inference.peers import expectation_of
from stforecast.reports.explorer import KEY, UNLISTED, Explorer, Layer, Measure, Span
from stforecast.reports.figures import Figure, Line, line_figure
from stforecast.reports.pages import Page
from stforecast.reports.scored import band_finding
from stforecast.reports.tracks import Tracks, by_worth, fitting_nodes, fitting_steps
from stforecast.reports.wording import (
    axis_label,
    counted,
    counted_nodes,
    file_name,
    node_label,
    node_noun,
    printable,
    some_nodes,
    time_labels,
    time_span,
    unit_of,
)

_PEERS, _MOST_LISTED, _MOST_EXAMPLES = 5, 500, 4


def monitor_page(
    windows: Windows,
    steps: range,
    learnt: int,
    faults: Sequence[Fault],
    weekly: pd.DataFrame,
    scores: Mapping[str, Any],
    unknown: Sequence[str],
) -> Page:
    """The page of the judged `steps`. The first `learnt` steps show the sensors when sound. `scores` may be empty.

    `unknown` are the ids of the sensors that the model has not learnt.
    """
    schema, clock, state = windows.schema, windows.panel.clock, windows.features.nodes
    targets, noun = range(len(schema.targets)), node_noun(schema)
    by_length = sorted(faults, key=lambda fault: (fault.node is not None, fault.steps.start - fault.steps.stop))
    alarmed = [fault.node for fault in by_length if fault.node is not None]
    shown = range(max(steps.start - len(steps) // 4, 0), steps.stop)  # with some of the time before, to compare with
    stride = -(-len(shown) // fitting_steps(len(schema.nodes), len(targets)))
    drawn = np.array(shown[::-stride][::-1])
    nodes = fitting_nodes(by_worth(np.array(alarmed), len(schema.nodes)), len(targets), 4 * len(drawn), 0)
    readings, expected = np.stack([_series(windows, index, learnt, faults, drawn)[..., nodes] for index in targets], -1)
    by_target = [weekly[weekly.variable == name] for name in schema.targets]
    explorer = Explorer(
        *(schema, clock, state.graph, None),
        Tracks(nodes, drawn, readings, drawn[None], expected[None, ..., None].repeat(3, axis=-1)),
        {index: _layer(windows, index, by_length, by_target[index]) for index in targets},
        caption=", beside what its usual values and its peers suggest",
        line="expected",
        has_band=False,
        origin=steps.start if steps.start > drawn[0] else None,
        left_out=[f"The series have one step in {stride}, so they may miss a brief fault."] * (stride > 1),
    )
    sections = [
        {
            "scores": (own := scores.get(name, {}).get("model")) and own["count"] and own,
            "band": own and band_finding(schema, own),
            "unit": unit_of(schema, name),
            "is_total": name in windows.panel.of_kind("total"),
            "weekly": _weekly(windows, name, table),
        }
        for name, table in zip(schema.targets, by_target, strict=True)
    ]
    listed = faults if len(faults) <= _MOST_LISTED else by_length[:_MOST_LISTED]
    times = time_labels(schema, clock, [step for own in listed for step in (own.steps.start, own.steps.stop - 1)])
    alarms = [
        own._asdict() | {"start": start, "end": "the end" if own.steps.stop >= steps.stop else end}
        for own, start, end in zip(listed, times[::2], times[1::2], strict=True)
    ]
    index, caveats = by_length[0].target if faults else 0, _unlearnt(windows.schema, unknown)
    return Page(
        "monitor",
        "monitor.html",
        {index: f"Health of the {noun}s and the model: {printable(name)}" for index, name in enumerate(schema.targets)},
        f"{counted_nodes(schema)} in {file_name(windows.panel.source)} · "
        + time_span(schema, clock, steps[0], steps[-1]),
        _verdict(faults, noun, bool(scores)),
        explorer,
        {"sections": sections, "alarms": alarms, "count": len(faults), "noun": noun, "is_judged": bool(scores)},
        lambda: [*([own] for own in explorer.figures(index)), list(filter(None, [sections[index]["weekly"]]))],
        index,
        next((fault.node for fault in by_length if fault.target == index and fault.node is not None), None),
        caveats=caveats,
    )


def _unlearnt(schema: Schema, unknown: Sequence[str]) -> list[str]:
    """Sentences on the sensors that are judged with less to go by, or not at all."""
    is_new, skipped = np.isin(schema.nodes, unknown), np.setdiff1d(unknown, schema.nodes).tolist()
    sentences = []
    if is_new.any():
        sentences.append(
            f"The model has not learnt {counted_nodes(schema, is_new)}: {some_nodes(schema, np.flatnonzero(is_new))}. "
            "A new or moved one is held against its own earlier readings, so a fault that it had from the start may "
            "raise no alarm."
        )
    if skipped:
        sentences.append(
            f"Not judged, as the model takes no new {node_noun(schema)}s: {printable(listing(skipped), 600)}."
        )
    return sentences


def _verdict(faults: Sequence[Fault], noun: str, is_judged: bool) -> str:
    if not faults:
        return f"No alarm: the {noun}s{' and the model' * is_judged} show no fault."
    nodes, whole = {fault.node for fault in faults} - {None}, sum(fault.node is None for fault in faults)
    parts = [f"{counted(len(faults) - whole, 'alarm')} at {counted(len(nodes), noun)}"] * bool(nodes)
    return ", and ".join(parts + [f"{counted(whole, 'alarm')} for the whole model"] * bool(whole)) + "."


def _series(windows: Windows, index: int, learnt: int, faults: Sequence[Fault], steps: np.ndarray) -> np.ndarray:
    """The readings and what was expected, [2, step, node]. Those of a running total are its increases."""
    schema, doubts, scaler = windows.schema, np.zeros(len(windows.schema.nodes)), windows.features.scaler
    doubts[[fault.node for fault in faults if fault.target == index and fault.node is not None]] = 1
    expected = expectation_of(windows, index, learnt, _PEERS, doubts).expected[steps]
    encoded = windows.panel.read(steps)[..., index]
    if scaler.is_angle[index]:
        expected = (expected - scaler.lowest[index]) % 360 + scaler.lowest[index]
    if schema.targets[index] in windows.panel.of_kind("total"):
        return np.stack([encoded, expected])
    readings = windows.decoder.observed(steps)[..., index]
    return np.stack([readings, expected + np.fmax.reduce(readings - encoded)])  # with the offsets, if there are any


def _layer(windows: Windows, index: int, faults: Sequence[Fault], weekly: pd.DataFrame) -> Layer:
    nodes, own = windows.schema.nodes, [fault for fault in faults if fault.target == index and fault.node is not None]
    spans = [Span(fault.node or 0, fault.steps, fault.kind) for fault in own]
    kinds: dict[int, dict[str, None]] = {}
    for span in spans:
        kinds.setdefault(span.node, {})[span.name] = None
    means = _means(weekly, "node").reindex(nodes)
    measures = [
        Measure("Alarms", "count", np.bincount([span.node for span in spans], minlength=len(nodes)), KEY),
        Measure("Kind", "word", np.array([", ".join(kinds.get(node, ())) for node in range(len(nodes))]), KEY),
        Measure("MAE", "error", means.mae.to_numpy(float), KEY),
        *([Measure("In the band", "share", means.coverage.to_numpy(float))] if "coverage" in means else []),
        Measure("Forecast less reading", "level", means.bias.to_numpy(float), UNLISTED),
    ]
    return Layer(measures, {node_label(windows.schema, node, 24): node for node in list(kinds)[:_MOST_EXAMPLES]}, spans)


def _means(weekly: pd.DataFrame, by: str) -> pd.DataFrame:
    sums = weekly.filter(["mae", "bias", "coverage"]).mul(weekly["count"], axis=0).groupby(weekly[by]).sum()
    return sums.div(weekly.groupby(by)["count"].sum(), axis=0)


def _weekly(windows: Windows, target: str, weekly: pd.DataFrame) -> Figure | None:
    errors = _means(weekly, "week").mae
    if len(errors) < 2 or not windows.schema.reading.dated:
        return None
    places = errors.index.to_numpy("datetime64[ms]").astype(np.int64).tolist()
    names = {x: f"week from {monday}" for x, monday in zip(places, errors.index, strict=True)}
    title = axis_label(windows.schema, target, "Mean absolute error") + " by week"
    return line_figure(title, "time", [Line("all sensors and leads", places, errors.to_numpy())], names)._replace(
        height=130
    )
