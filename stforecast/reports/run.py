"""The report of one run, and the page of a backtest."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from stforecast.config.settings import Settings
from stforecast.evaluation.scores import best_baseline
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.reports.evidence import Gatherer, RunRecord
from stforecast.reports.figures import GREY, Figure, Line, loss_figure
from stforecast.reports.pages import Page
from stforecast.reports.rival_record import RivalRecord
from stforecast.reports.scored import Finding, Scored
from stforecast.reports.wording import (
    added_places,
    ahead,
    counted_nodes,
    data_name,
    file_name,
    node_noun,
    printable,
    time_span,
)

ELSEWHERE = "To see other times, run a backtest with --start and --plot."


def run_page(record: RunRecord, target: str) -> Page:
    """A run's report. It has every target, and opens on this one."""
    schema, metrics, scored = record.schema, record.metrics, scored_of(record)
    context, index, learning = method_of(record), schema.targets.index(target), _learning(metrics["history"])
    explorer, content = scored.explorer(range(len(schema.targets)), ELSEWHERE), _content(scored)
    return Page(
        "report",
        "run.html",
        _titles(schema, "Forecast"),
        f"{schema.model.name} · {context['about']}",
        content["sections"][index]["verdict"].text,
        explorer,
        context | content | {"metrics": metrics, "learning": learning, "settings": shown_settings(record.settings)},
        lambda: [*scored.rows(explorer, index), [learning]],
        index,
        caveats=caveats_of(record.split, content["sections"][index]["band"]),
    )


def backtest_page(
    windows: Windows, gatherer: Gatherer, scores: Mapping[str, Any], unscored: int, aggregates: bool
) -> Page:
    """The page of a backtest that has run. So many of its origins were `unscored`, as the model had learnt them.

    It is of single steps and nodes, and says so if the question `aggregates` them.
    """
    schema, clock, nodes = windows.schema, windows.panel.clock, windows.features.nodes
    evidence = gatherer.evidence([best_baseline(scores[target]) for target in schema.targets])
    scored = Scored(schema, clock, nodes.graph, nodes.leaders, evidence, scores)
    explorer, content = (
        scored.explorer(range(len(schema.targets)), "To see other times, give --start."),
        _content(scored),
    )
    single = f"This is of single steps and {node_noun(schema)}s. The scores for --over and --by are printed, not drawn."
    notes = [single] * aggregates
    return Page(
        "backtest",
        "backtest.html",
        _titles(schema, "Backtest"),
        f"{schema.model.name} · {counted_nodes(schema)} in {file_name(windows.panel.source)} · "
        f"origins from {time_span(schema, clock, *evidence.origins[[0, -1]])}",
        content["sections"][0]["verdict"].text,
        explorer,
        content | {"origins": len(evidence.origins) - unscored, "unscored": unscored, "notes": notes},
        lambda: scored.rows(explorer, 0),
        caveats=caveats_of("test", content["sections"][0]["band"])
        + notes
        + [f"{unscored:,} origins forecast times that the model has learnt, and are not scored."] * bool(unscored),
    )


def scored_of(record: RunRecord) -> Scored:
    starts = {name: period.start for name, period in _periods(record).items()}
    scores, schema = record.metrics["splits"][record.split], record.schema
    return Scored(schema, schema.clock, record.graph, record.leaders, record.evidence, scores, starts)


def caveats_of(split: str, band: Finding | None = None) -> list[str]:
    flattered = ["There is no test period, so these scores flatter a little."] * (split != "test")
    return [band.text, *flattered] if band else flattered


def method_of(record: RunRecord | RivalRecord) -> dict[str, Any]:
    """What was forecast, and when: the template variables that runs and comparisons share."""
    schema = record.schema
    periods = {name: time_span(schema, schema.clock, own[0], own[-1]) for name, own in _periods(record).items()}
    nodes = counted_nodes(schema)
    return _extent(schema) | {
        "about": f"{nodes} in {data_name(record.settings)} · {record.split} period {periods[record.split]}",
        "split": record.split,
        "periods": periods,
        "origins": len(record.evidence.origins),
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


def _periods(record: RunRecord | RivalRecord) -> dict[str, range]:
    stops = record.evidence.split_stops.tolist()
    periods = zip(("training", "validation", "test"), map(range, [0, *stops], stops), strict=True)
    return {name: period for name, period in periods if period}


def _titles(schema: Schema, what: str) -> dict[int, str]:
    horizon = ahead(schema, schema.horizon)
    return {index: f"{what} of {printable(name)}, up to {horizon} ahead" for index, name in enumerate(schema.targets)}


def _extent(schema: Schema) -> dict[str, Any]:
    promised = schema.quantiles[-1] - schema.quantiles[0]
    leads = {"horizon": ahead(schema, schema.horizon), "step": ahead(schema, 1)}
    return leads | {"noun": node_noun(schema), "promised": promised, "model": schema.model.name}


def _content(scored: Scored) -> dict[str, Any]:
    schema, evidence = scored.schema, scored.evidence
    roles = {"target": schema.targets, "past input": schema.past_inputs, "known ahead": schema.future_inputs}
    named = [(name, role) for role, names in roles.items() for name in names]
    possible = added_places(schema).start * int(evidence.split_stops[-1])
    totals = zip(named, evidence.observed.sum(axis=0).tolist(), evidence.frozen.sum(axis=0).tolist(), strict=True)
    return _extent(schema) | {
        "sections": [scored.section(index) for index in range(len(schema.targets))],
        "variables": [(name, role, count, 1 - count / possible, frozen) for (name, role), count, frozen in totals],
    }


def _learning(history: list[dict[str, float]]) -> Figure:
    steps = [scores["step"] for scores in history]
    training, validation = ([scores.get(name, np.nan) for scores in history] for name in ("train/loss", "val/loss"))
    lines = [Line("training", steps, training, GREY), Line("validation", steps, validation)]
    return loss_figure("Loss in scaled units, by training step", lines)._replace(height=150)
