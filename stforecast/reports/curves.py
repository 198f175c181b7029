"""Figures of lines: forecasts against readings, errors by lead, calibration and learning."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stforecast.features.schema import Schema
from stforecast.reports.canvas import GREY, MODEL, TRUTH, draw_baselines, lead_axis, subplots, time_axis
from stforecast.reports.evidence import Evidence
from stforecast.reports.wording import axis_label, node_noun, number, printable, unit_of

RANK_LABELS = ("Best", "Typical", "Worst")


def draw_forecast(axes: Axes, schema: Schema, target: str, times: np.ndarray, quantiles: np.ndarray) -> None:
    """Draw the median and the band of `quantiles` [time, quantile]."""
    levels, is_angle = schema.quantiles, target in (schema.reading.angles or ())
    if len(levels) > 1:
        band = f"{levels[-1] - levels[0]:.0%} band"
        axes.fill_between(times, quantiles[:, 0], quantiles[:, -1], color=MODEL, alpha=0.18, linewidth=0, label=band)
    style = "." if is_angle else "o" if len(times) == 1 else "-"
    axes.plot(times, quantiles[:, levels.index(0.5)], style, color=MODEL, label="forecast")


def draw_readings(axes: Axes, schema: Schema, target: str, times: np.ndarray, readings: np.ndarray) -> None:
    is_angle, there = target in (schema.reading.angles or ()), np.pad(~np.isnan(readings), 1)
    # A line would jump across north, and would not show a reading between two gaps.
    dots = np.flatnonzero(there[1:-1] & (is_angle | ~(there[:-2] | there[2:]))).tolist()
    axes.plot(times, readings, "." if is_angle else ".-", color=TRUTH, lw=1, ms=3, markevery=dots, label="readings")


def forecasts_figure(schema: Schema, evidence: Evidence, index: int) -> Figure:
    """Forecasts against readings of target `index`, at the best, a typical and the worst node."""
    target, nodes = schema.targets[index], evidence.shown_nodes[:, index].tolist()
    ranks = sorted(nodes.index(node) for node in set(nodes))
    figure, rows = subplots(0.5 + 1.9 * len(ranks), len(ranks), hspace=0.42)
    # A point of NaN after each gap keeps the lines from bridging it.
    strides = np.diff(evidence.shown_steps)
    gaps = np.flatnonzero(strides > 2 * np.median(strides)) + 1 if len(strides) else strides
    steps = np.insert(evidence.shown_steps, gaps, evidence.shown_steps[gaps - 1] + 1)
    for axes, rank in zip(rows, ranks, strict=True):
        times = time_axis(axes, schema, schema.clock, steps)
        quantiles, truth = (
            np.insert(series[:, rank, index], gaps, np.nan, axis=0)
            for series in (evidence.shown_forecast, evidence.shown_truth)
        )
        draw_forecast(axes, schema, target, times, quantiles)
        draw_readings(axes, schema, target, times, truth)
        error = number(evidence.node_mae[nodes[rank], index]) + unit_of(schema, target)
        kind = f"{RANK_LABELS[rank]} {node_noun(schema)}: " * (len(ranks) > 1)
        axes.set_title(f"{kind}{printable(schema.nodes[nodes[rank]], 40)}, MAE {error}")
        axes.set_ylabel(axis_label(schema, target))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.margins(x=0)
    rows[0].legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=3)
    return figure


def leads_figure(schema: Schema, target: str, by_model: Mapping[str, Any]) -> Figure:
    """The MAE by lead. `by_model` has the scores of the "model" and of each baseline."""
    figure, (axes,) = subplots(3.3, top=0.55)
    leads = lead_axis(axes, schema)
    style = "o-" if len(leads) <= 24 else "-"
    axes.plot(leads, by_model["model"]["mae_by_lead"], style, color=MODEL, lw=2.4, ms=4, label=schema.model.name)
    draw_baselines(axes, by_model, leads)
    axes.set_ylabel(axis_label(schema, target, "Mean absolute error"))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=3)
    return figure


def calibration_figure(schema: Schema, scores: Mapping[str, Any], by_node: np.ndarray) -> Figure:
    """The band's coverage, by lead and by node."""
    figure, (left, right) = subplots(2.9, columns=2)
    promised, held = schema.quantiles[-1] - schema.quantiles[0], np.array(scores["coverage_by_lead"])
    promise: dict[str, Any] = {"color": TRUTH, "linestyle": "--", "linewidth": 1, "label": f"promised: {promised:.0%}"}
    left.plot(lead_axis(left, schema), held, "o-" if len(held) <= 24 else "-", color=MODEL, ms=3.5)
    left.axhline(promised, **promise)
    left.set(title="Readings inside the band, by lead", ylim=(max(np.nanmin([*held, promised]) - 0.12, 0), 1.005))
    left.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    left.yaxis.set_major_formatter(PercentFormatter(1, 0))
    left.legend(loc="lower left")
    shares = by_node[~np.isnan(by_node)]
    right.stairs(*np.histogram(shares, 20, (min(shares.min(), promised - 0.12), 1)), fill=True, color=MODEL, alpha=0.7)
    right.axvline(promised, **promise)
    right.set(title=f"And by {node_noun(schema)}", ylabel=f"{node_noun(schema).capitalize()}s")
    right.set_xlabel("Share of readings inside the band")
    right.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    right.xaxis.set_major_formatter(PercentFormatter(1, 0))
    right.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def learning_figure(history: Sequence[Mapping[str, float]], best_step: int) -> Figure:
    figure, (axes,) = subplots(2.7)
    steps = [scores["step"] for scores in history]
    for name, label, colour in (("train/loss", "training", GREY), ("val/loss", "validation", MODEL)):
        axes.plot(steps, [scores.get(name, np.nan) for scores in history], "o-", color=colour, ms=3.5, label=label)
    axes.axvline(best_step, color=TRUTH, linestyle="--", linewidth=1, label="weights chosen")
    axes.set(xlabel="Training step", ylabel="Loss (scaled units)")
    axes.set_xlim(left=0)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 0.98), ncols=3)
    return figure
