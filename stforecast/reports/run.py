"""The report of one run."""

import json
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from stforecast.config.settings import Settings
from stforecast.features.schema import Schema
from stforecast.reports import curves, maps
from stforecast.reports.canvas import rendered, styled
from stforecast.reports.evidence import RunRecord
from stforecast.reports.pages import Page, fill
from stforecast.reports.wording import ahead, data_name, moment, node_noun, percent, printable, skill, unit_of

_MOST_LISTED = 2500
_CLEAR_GAIN = 0.02
_FAIR_COVERAGE = 0.03


def run_page(record: RunRecord, target: str) -> Page:
    """Every target is in the scores; the figures are of one."""
    schema, evidence, index = record.schema, record.evidence, record.schema.targets.index(target)
    targets = record.metrics["splits"][record.split]
    everyone, mae = targets[target], evidence.node_mae[:, index]
    verdict, tone = _verdict(everyone)
    scored = np.flatnonzero(~np.isnan(mae))
    columns = (
        mae,
        evidence.node_persistence[:, index],
        evidence.node_coverage[:, index],
        evidence.node_count[:, index],
    )
    worst_first = scored[np.argsort(-mae[scored])][:_MOST_LISTED]
    return fill(
        "run.html",
        figures_of(record, index),
        verdict,
        tone=tone,
        findings=_findings(schema, everyone),
        schema=schema,
        metrics=record.metrics,
        targets=targets,
        everyone=everyone,
        units={name: unit_of(schema, name) for name in schema.variables},
        sensors=[(schema.nodes[node], *(column[node] for column in columns)) for node in worst_first],
        scored=len(scored),
        wins=int((mae < evidence.node_persistence[:, index]).sum()),
        links=len(record.graph.weights) // 2,
        faults=faults_of(record),
        variables=_variables(record),
        settings=shown_settings(record.settings),
        **setting_of(record, target),
    )


def setting_of(record: RunRecord, target: str) -> dict[str, Any]:
    """What was forecast, and when: the part of a page that runs and comparisons share."""
    schema, stops = record.schema, record.evidence.split_stops.tolist()
    periods = {
        name: f"{moment(schema, start)} to {moment(schema, stop - 1)}"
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
    """Files go by their names alone, since a report is forwarded."""
    flat = settings.flat()
    flat["data.files"] = [Path(file).name for file in settings.data.files[:20]]
    flat |= {key: Path(flat[key]).name for key in ("data.nodes", "data.edges") if flat[key]}
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in flat.items()
        if value not in (None, [])
    }


def figures_of(record: RunRecord, index: int, only: Collection[str] | None = None) -> dict[str, bytes]:
    """Those of one target that have something to show."""
    schema, evidence, metrics = record.schema, record.evidence, record.metrics
    target = schema.targets[index]
    everyone = metrics["splits"][record.split][target]
    drawers = {"learning": partial(curves.learning_figure, metrics["history"], metrics["best_step"])}
    if evidence.presence[:, :, index].min() < 1:
        drawers["missing_readings"] = partial(maps.presence_figure, schema, evidence, index)
    if everyone["model"]["count"]:
        drawers["forecasts"] = partial(curves.forecasts_figure, schema, evidence, index)
        drawers["error_by_lead"] = partial(curves.leads_figure, schema, target, everyone)
        if schema.grid:
            drawers["map"] = partial(maps.fields_figure, schema, schema.grid, evidence, index)
        elif len(schema.nodes) > 1:
            drawers["map"] = partial(maps.sensors_figure, schema, record.graph, evidence, index)
        if len(schema.quantiles) > 1:
            by_node = evidence.node_coverage[:, index]
            drawers["calibration"] = partial(curves.calibration_figure, schema, everyone["model"], by_node)
    with styled():
        return {name: rendered(draw()) for name, draw in drawers.items() if only is None or name in only}


def _verdict(everyone: Mapping[str, Any]) -> tuple[str, str]:
    """Against the stronger baseline, so that a weak one cannot flatter the model."""
    if not everyone["model"]["count"]:
        return "There was no reading to score the model on.", "poor"
    rival = min(everyone.keys() - {"model"}, key=lambda name: (everyone[name]["mae"], name))
    gain = skill(everyone["model"]["mae"], everyone[rival]["mae"])
    rule = {"persistence": "repeating the last reading", "seasonal": "taking the usual value"}.get(rival, rival)
    if gain >= _CLEAR_GAIN:
        return f"The model beats both simple rules: its error is {gain:.0%} lower than that of {rule}.", "good"
    if gain > -_CLEAR_GAIN or everyone["model"]["mae"] == everyone[rival]["mae"]:
        return f"The model is about as good as {rule}, and no better.", "fair"
    excess = f": its error is {-gain:.0%} higher" if np.isfinite(gain) else ""
    return f"The model does worse than {rule}{excess}.", "poor"


def _findings(schema: Schema, everyone: Mapping[str, Any]) -> list[str]:
    model, findings = everyone["model"], []
    if not model["count"]:
        return []
    best_rule = np.min([scores["mae_by_lead"] for name, scores in everyone.items() if name != "model"], axis=0)
    lost = np.flatnonzero(np.array(model["mae_by_lead"]) > best_rule) + 1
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
    return findings


def _variables(record: RunRecord) -> list[tuple[str, str, int, float, int]]:
    schema, evidence = record.schema, record.evidence
    roles = {"target": schema.targets, "past input": schema.past_inputs, "known ahead": schema.future_inputs}
    named = [(name, role) for role, names in roles.items() for name in names]
    cells = len(schema.nodes) * int(evidence.split_stops[-1])
    totals = zip(named, evidence.observed.sum(axis=0).tolist(), evidence.frozen.sum(axis=0).tolist(), strict=True)
    return [(name, role, count, 1 - count / cells, frozen) for (name, role), count, frozen in totals]


def faults_of(record: RunRecord) -> list[str]:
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
