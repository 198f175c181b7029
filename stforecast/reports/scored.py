"""What the pages of a run, a backtest and a comparison say of scored forecasts, and of the data's faults."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stforecast.data.clock import Clock
from stforecast.evaluation.scores import best_baseline, skill_vs_best
from stforecast.features.schema import Schema
from stforecast.graphs.graph import Graph
from stforecast.graphs.leaders import Leaders
from stforecast.inference.departures import runs_of
from stforecast.reports import figures
from stforecast.reports.evidence import UNKNOWN, Evidence, best_typical_worst
from stforecast.reports.explorer import KEY, UNLISTED, Explorer, Layer, Measure, Span
from stforecast.reports.figures import Figure, Line
from stforecast.reports.wording import (
    added_places,
    beyond_the_mae,
    counted,
    losing_leads,
    node_noun,
    on_losing_leads,
    percent,
    some_nodes,
    time_labels,
    time_span,
    unit_of,
)

_RULES = {
    "persistence": "repeating the last reading",
    "seasonal": "taking the usual mean",
    "usual-median": "taking the usual median",
    "last-week": "repeating last week",
    "zero": "always forecasting 0",
}
_FAULTS = {
    "no readings": "No reading at all",
    "stopped": "Stopped reporting before the others",
    "unscored": "Nothing to score",
    "gaps": "More than a fifth of the readings missing",
    "frozen": "Frozen on one value for a time, and left out for that time",
    "isolated": "No neighbour in the graph",
}
_CLEAR_GAIN, _FAIR_COVERAGE = 0.02, 0.03
_MUCH = 0.2  # of the steps
_SILENCE, _SILENT_SHARE, _FEWEST_SILENT = pd.Timedelta(hours=12), 0.02, 3  # from which a sensor has stopped


class Finding(NamedTuple):
    text: str
    tone: str  # "good", "fair", "poor", or empty for no judgement


class Scored(NamedTuple):
    """Forecasts with their scores."""

    schema: Schema
    clock: Clock
    graph: Graph
    leaders: Leaders | None
    evidence: Evidence
    scores: Mapping[str, Any]  # {target: {"model": scores, "persistence": scores, ...}}
    periods: Mapping[str, int] = {}  # the first step of each

    def section(self, index: int) -> dict[str, Any]:
        """The template's variables for one target."""
        schema, evidence, target = self.schema, self.evidence, self.schema.targets[index]
        by_model, mae = self.scores[target], evidence.node_mae[:, index]
        return {
            "name": target,
            "unit": unit_of(schema, target),
            "by_model": by_model,
            "verdict": verdict(by_model),
            "band": band_finding(schema, by_model["model"]),
            "findings": _findings(schema, by_model),
            "figures": self.figures(index),
            "baseline": evidence.baselines[index],
            "wins": int((mae < evidence.node_baseline[:, index]).sum()),
            "scored": int(np.isfinite(mae).sum()),
            "faults": self.faults(index),
        }

    def figures(self, index: int) -> dict[str, Figure]:
        """The figures of a target that have something to show."""
        schema, target, found = self.schema, self.schema.targets[index], {}
        if (own := self.scores[target]["model"])["count"]:
            line = Line(schema.model.name, range(1, schema.horizon + 1), own["mae_by_lead"])
            found["error_by_lead"] = figures.error_by_lead(schema, target, [line], self.scores[target])
            if len(schema.quantiles) > 1:
                found["coverage"] = figures.coverage_by_lead(schema, own["coverage_by_lead"])
            found["over_time"] = figures.error_over_time(schema, self.clock, self.evidence, index)
        if self.evidence.presence[:, :, index].min() < 1:
            found["gaps"] = figures.gaps_figure(schema, self.clock, self.evidence, index, self.periods)
        return found

    def rows(self, explorer: Explorer, index: int) -> list[list[Figure]]:
        """A target's figures, as a picture has them."""
        found = self.figures(index)
        by_lead = [found.pop(name) for name in ("error_by_lead", "coverage") if name in found]
        return [*([own] for own in explorer.figures(index)), by_lead, *([own] for own in found.values())]

    def explorer(self, indices: Iterable[int], elsewhere: str) -> Explorer:
        """The Explorer of these targets. `elsewhere` says how to see the times that it lacks."""
        schema, evidence, left_out = self.schema, self.evidence, []
        shown, origins = evidence.track_forecast_steps[-1] - evidence.leads[-1], evidence.origins
        if len(shown) < len(origins):
            span = time_span(schema, self.clock, *shown[[0, -1]])
            left_out.append(f"The series are of {len(shown):,} of the {len(origins):,} origins, {span}. {elsewhere}")
        if len(evidence.leads) < schema.horizon:
            left_out.append(f"{len(evidence.leads)} of the {schema.horizon} leads can be chosen.")
        if left_out:
            left_out.append("The scores are of all origins and leads.")
        if (evidence.last_read == UNKNOWN).any():
            left_out.append(
                f"The run is from version 0.1, which kept the series of three {node_noun(schema)}s for each target, "
                "and not when each last reported."
            )
        return Explorer(
            *(schema, self.clock, self.graph, self.leaders, evidence.tracks),
            {index: self._layer(index) for index in indices},
            caption=", as forecast {lead} earlier",
            leads=evidence.leads.tolist(),
            mapped=-2 if schema.grid else 0,
            left_out=left_out,
        )

    def faults(self, index: int) -> list[str]:
        """A sentence for each kind of fault in a target's readings, with the nodes that have the most of it."""
        sentences = []
        for kind, amounts in self._fault_amounts(index).items():
            if count := int(np.count_nonzero(amounts)):
                names = some_nodes(self.schema, np.argsort(-amounts, kind="stable")[:count])
                sentences.append(f"{_FAULTS[kind]}: {counted(count, node_noun(self.schema))} ({names}).")
        return sentences

    def _fault_amounts(self, index: int) -> dict[str, np.ndarray]:
        evidence, steps = self.evidence, int(self.evidence.split_stops[-1])
        observed, last = evidence.observed[:, index], evidence.last_read[:, index]
        shortest = max(min(_SILENCE // self.clock.step, _SILENT_SHARE * steps), _FEWEST_SILENT)
        silence, has_any = last.max() - last, observed > 0
        is_sensor = np.arange(len(last)) < added_places(self.schema).start
        amounts = {
            "no readings": ~has_any,
            "stopped": has_any * silence * (silence >= shortest),
            "unscored": has_any & (evidence.node_count[:, index] == 0) & evidence.node_count[:, index].any(),
            "gaps": has_any * (steps - observed) * (steps - observed > _MUCH * steps),
            "frozen": evidence.frozen[:, index],
            "isolated": np.isin(self.schema.nodes, self.graph.isolated()) & (len(self.graph.weights) > 0),
        }
        return {kind: own.astype(int) * is_sensor for kind, own in amounts.items()}

    def _layer(self, index: int) -> Layer:
        schema, evidence, amounts = self.schema, self.evidence, self._fault_amounts(index)
        mae, baseline, name = evidence.node_mae[:, index], evidence.node_baseline[:, index], evidence.baselines[index]
        last = np.array(time_labels(schema, self.clock, evidence.last_read[:, index].clip(min=0)))
        has = {kind: own > 0 for kind, own in amounts.items()}
        has["frozen"] = amounts["frozen"] > _MUCH * evidence.split_stops[-1]  # or a brief freeze of all would mark all
        measures = [
            Measure("MAE of all leads", "error", mae, KEY),
            Measure("MAE at {lead}", "error", evidence.lead_mae[:, :, index]),
            Measure(f"Skill over {name}", "skill", 1 - mae / np.where(baseline > 0, baseline, np.nan), KEY),
            *[Measure("In the band", "share", evidence.node_coverage[:, index])] * (len(schema.quantiles) > 1),
            Measure("Fault", "word", np.select(list(has.values()), list(has), "")),
            Measure("Last reading", "word", np.where(amounts["stopped"], last, ""), UNLISTED),
            Measure(f"MAE of {name}", "error", baseline, UNLISTED),
            Measure("Missing", "share", 1 - evidence.observed[:, index] / evidence.split_stops[-1], UNLISTED),
            Measure("Frozen readings", "count", evidence.frozen[:, index], UNLISTED),
        ]
        if schema.grid:
            (time,) = time_labels(schema, self.clock, [int(evidence.field_step)])
            read, medians = evidence.read_field[:, index], evidence.lead_field[:, :, index]
            measures.append(Measure(f"Forecast for {time}, {{lead}} earlier", "level", medians, UNLISTED, read))
            measures.append(Measure(f"Reading at {time}", "level", read, UNLISTED, medians))
        steps, nodes = evidence.track_steps.tolist(), evidence.track_nodes.tolist()
        spans = [
            Span(nodes[row], slice(steps[run.start], steps[run.stop - 1] + 1), "frozen, and not scored")
            for row, run in runs_of(evidence.track_frozen[:, :, index])
        ]
        examples = best_typical_worst(mae)
        if (evidence.last_read == UNKNOWN).any():
            has_series = np.isfinite(evidence.track_forecasts[..., index, 1]).any(axis=(0, 1))
            examples = {schema.nodes[node]: node for node in evidence.track_nodes[has_series].tolist()}
        return Layer(measures, examples, spans)


def verdict(by_model: Mapping[str, Any]) -> Finding:
    """The headline. It is against the strongest baseline, so that a weak one cannot flatter."""
    if not by_model["model"]["count"]:
        return Finding("There was no reading to score the model on.", "poor")
    rival, gain = best_baseline(by_model), skill_vs_best(by_model)
    rule = f"{_RULES[rival]} ({rival})"
    if gain >= _CLEAR_GAIN:
        return Finding(f"The model beats every simple rule: its error is {gain:.0%} lower than that of {rule}.", "good")
    if gain > -_CLEAR_GAIN or by_model["model"]["mae"] == by_model[rival]["mae"]:
        return Finding(f"The model is about as good as {rule}, and no better.", "fair")
    excess = f": its error is {-gain:.0%} higher" if np.isfinite(gain) else ""
    return Finding(f"The model does worse than {rule}{excess}.", "poor")


def band_finding(schema: Schema, scores: Mapping[str, Any]) -> Finding | None:
    if len(schema.quantiles) == 1 or not scores["count"]:
        return None
    promised = schema.quantiles[-1] - schema.quantiles[0]
    held, excess = (
        f"The {promised:.0%} band held {percent(scores['coverage'])} of the readings",
        scores["coverage"] - promised,
    )
    if abs(excess) <= _FAIR_COVERAGE:
        return Finding(f"{held}, so it is about right.", "good")
    if excess > 0:
        return Finding(f"{held}, so it is wider than it needs to be.", "fair")
    return Finding(f"{held}, so it is too narrow.", "poor" if excess < -3 * _FAIR_COVERAGE else "fair")


def _findings(schema: Schema, by_model: Mapping[str, Any]) -> list[str]:
    model, findings = by_model["model"], []
    if not model["count"]:
        return []
    findings += on_losing_leads(by_model, schema)
    if schema.horizon > 1 and not len(losing_leads(by_model)):
        findings.append("No simple rule does better at any lead.")
    return findings + beyond_the_mae(model, schema.quantiles)
