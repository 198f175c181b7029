"""The report of one run."""

import json
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stforecast.config.settings import Settings
from stforecast.evaluation.scores import best_baseline, skill_vs_best
from stforecast.features.schema import Schema
from stforecast.reports import curves, maps
from stforecast.reports.canvas import rendered, styled
from stforecast.reports.evidence import RunRecord
from stforecast.reports.pages import Page, render_page
from stforecast.reports.rival_record import RivalRecord
from stforecast.reports.wording import (
    ahead,
    beyond_the_mae,
    data_name,
    node_noun,
    percent,
    printable,
    time_label,
    unit_of,
)

_RULES = {
    "persistence": "repeating the last reading",
    "seasonal": "taking the usual mean",
    "usual-median": "taking the usual median",
    "last-week": "repeating last week",
    "zero": "always forecasting 0",
}
_MOST_LISTED = 2500
_CLEAR_GAIN = 0.02
_FAIR_COVERAGE = 0.03


def run_page(record: RunRecord, target: str) -> Page:
    """A run's report, with the scores of every target and the figures of this one."""
    schema, evidence, index = record.schema, record.evidence, record.schema.targets.index(target)
    targets = record.metrics["splits"][record.split]
    by_model, mae = targets[target], evidence.node_mae[:, index]
    verdict, tone = _verdict(by_model)
    scored = np.flatnonzero(~np.isnan(mae))
    columns = (
        mae,
        evidence.node_baseline[:, index],
        evidence.node_coverage[:, index],
        evidence.node_count[:, index],
    )
    worst_first = scored[np.argsort(-mae[scored])][:_MOST_LISTED]
    return render_page(
        "run.html",
        run_figures(record, index),
        verdict,
        tone=tone,
        findings=_findings(schema, by_model),
        schema=schema,
        metrics=record.metrics,
        targets=targets,
        by_model=by_model,
        units={name: unit_of(schema, name) for name in schema.variables},
        sensors=[(schema.nodes[node], *(column[node] for column in columns)) for node in worst_first],
        scored=len(scored),
        node_baseline=evidence.baselines[index],
        wins=int((mae < evidence.node_baseline[:, index]).sum()),
        links=len(record.graph.weights) // 2,
        faults=data_faults(record),
        variables=_variables(record),
        settings=shown_settings(record.settings),
        **shared_context(record, target),
    )


def shared_context(record: RunRecord | RivalRecord, target: str) -> dict[str, Any]:
    """What was forecast, and when: the template variables that runs and comparisons share."""
    schema, stops = record.schema, record.evidence.split_stops.tolist()
    periods = {
        name: f"{time_label(schema, start)} to {time_label(schema, stop - 1)}"
        for name, start, stop in zip(("training", "validation", "test"), [0, *stops], stops, strict=False)
        if stop > start
    }
    return {
        "target": target,
        "unit": unit_of(schema, target),
        "horizon": ahead(schema, schema.horizon),
        "step": ahead(schema, 1),
        "nodes": len(schema.nodes),
        "noun": node_noun(schema),
        "source": data_name(record.settings),
        "split": record.split,
        "periods": periods,
        "origins": len(record.evidence.origins),
        "promised": schema.quantiles[-1] - schema.quantiles[0],
        "fingerprint": record.metrics["fingerprint"],
    }


def shown_settings(settings: Settings) -> dict[str, str]:
    """The settings as text. Files go by their names alone, since a report is forwarded."""
    flat = settings.flat()
    flat["data.files"] = [Path(file).name for file in settings.data.files[:20]]
    flat |= {key: Path(flat[key]).name for key in ("data.nodes", "data.edges") if flat[key]}
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in flat.items()
        if value not in (None, [])
    }


def run_figures(record: RunRecord, index: int, only: Collection[str] | None = None) -> dict[str, bytes]:
    """The figures of target `index` that have something to show, as SVG by name."""
    schema, evidence, metrics = record.schema, record.evidence, record.metrics
    target = schema.targets[index]
    by_model = metrics["splits"][record.split][target]
    drawers = {"learning": partial(curves.learning_figure, metrics["history"], metrics["best_step"])}
    if evidence.presence[:, :, index].min() < 1:
        drawers["missing_readings"] = partial(maps.presence_figure, schema, evidence, index)
    if by_model["model"]["count"]:
        drawers["forecasts"] = partial(curves.forecasts_figure, schema, evidence, index)
        drawers["error_by_lead"] = partial(curves.leads_figure, schema, target, by_model)
        if schema.grid:
            drawers["map"] = partial(maps.fields_figure, schema, schema.grid, evidence, index)
        elif len(schema.nodes) > 1:
            drawers["map"] = partial(maps.sensors_figure, schema, record.graph, evidence, index)
        if len(schema.quantiles) > 1:
            by_node = evidence.node_coverage[:, index]
            drawers["calibration"] = partial(curves.calibration_figure, schema, by_model["model"], by_node)
    with styled():
        return {name: rendered(draw()) for name, draw in drawers.items() if only is None or name in only}


def _verdict(by_model: Mapping[str, Any]) -> tuple[str, str]:
    """The headline and its CSS class. It is against the strongest baseline, so that a weak one cannot flatter."""
    if not by_model["model"]["count"]:
        return "There was no reading to score the model on.", "poor"
    rival, gain = best_baseline(by_model), skill_vs_best(by_model)
    rule = f"{_RULES[rival]} ({rival})"
    if gain >= _CLEAR_GAIN:
        return f"The model beats every simple rule: its error is {gain:.0%} lower than that of {rule}.", "good"
    if gain > -_CLEAR_GAIN or by_model["model"]["mae"] == by_model[rival]["mae"]:
        return f"The model is about as good as {rule}, and no better.", "fair"
    excess = f": its error is {-gain:.0%} higher" if np.isfinite(gain) else ""
    return f"The model does worse than {rule}{excess}.", "poor"


def _findings(schema: Schema, by_model: Mapping[str, Any]) -> list[str]:
    model, findings = by_model["model"], []
    if not model["count"]:
        return []
    lowest = np.min([scores["mae_by_lead"] for name, scores in by_model.items() if name != "model"], axis=0)
    lost = np.flatnonzero(np.array(model["mae_by_lead"]) > lowest) + 1
    if 0 < len(lost) < schema.horizon:
        named = ", ".join(ahead(schema, lead) for lead in lost[:4].tolist()) + " and more" * (len(lost) > 4)
        findings.append(f"A simple rule does better at {len(lost)} of the {schema.horizon} leads: {named}.")
    elif not len(lost) and schema.horizon > 1:
        findings.append("No simple rule does better at any lead.")
    if len(schema.quantiles) > 1:
        promised = schema.quantiles[-1] - schema.quantiles[0]
        excess = model["coverage"] - promised
        judged = "wider than it needs to be" if excess > 0 else "too narrow"
        judged = "about right" if abs(excess) <= _FAIR_COVERAGE else judged
        findings.append(
            f"The {promised:.0%} band held {percent(model['coverage'])} of the readings, so it is {judged}."
        )
    return findings + beyond_the_mae(model, schema.quantiles)


def _variables(record: RunRecord) -> list[tuple[str, str, int, float, int]]:
    schema, evidence = record.schema, record.evidence
    roles = {"target": schema.targets, "past input": schema.past_inputs, "known ahead": schema.future_inputs}
    named = [(name, role) for role, names in roles.items() for name in names]
    possible = len(schema.nodes) * int(evidence.split_stops[-1])
    totals = zip(named, evidence.observed.sum(axis=0).tolist(), evidence.frozen.sum(axis=0).tolist(), strict=True)
    return [(name, role, count, 1 - count / possible, frozen) for (name, role), count, frozen in totals]


def data_faults(record: RunRecord) -> list[str]:
    """A sentence for each kind of fault in the data, with the nodes that have the most of it."""
    schema, evidence, noun = record.schema, record.evidence, node_noun(record.schema)
    targets, steps = len(schema.targets), int(evidence.split_stops[-1])
    observed, frozen = evidence.observed[:, :targets].min(axis=1), evidence.frozen.sum(axis=1)
    is_isolated = np.isin(schema.nodes, record.graph.isolated()) & (len(record.graph.weights) > 0)
    kinds = {
        "No reading of a target at all": observed == 0,
        "More than a fifth of a target's readings missing": (observed > 0)
        * (steps - observed)
        * (observed < 0.8 * steps),
        "Frozen on one value for a time, and left out for that time": frozen,
        "Nothing to score": (observed > 0) & (evidence.node_count == 0).any(axis=1),
        "No neighbour in the graph": is_isolated,
    }
    faults = []
    for fault, amounts in kinds.items():
        if count := int(np.count_nonzero(amounts)):
            most = np.argsort(-amounts.astype(int), kind="stable")[: min(count, 5)]
            names = ", ".join(printable(schema.nodes[node]) for node in most) + ", …" * (count > 5)
            faults.append(f"{fault}: {count:,} {noun}{'s' * (count > 1)} ({names}).")
    return faults
