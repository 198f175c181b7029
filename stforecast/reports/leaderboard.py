"""The results of a comparison as a table, and what they allow one to say."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.comparison import NO_GRAPH
from stforecast.data.clock import DAY
from stforecast.errors import InputError
from stforecast.evaluation.ranking import Difference, block_length, paired_difference
from stforecast.evaluation.scores import best_baseline, skill
from stforecast.features.schema import Schema
from stforecast.reports.evidence import RunRecord
from stforecast.reports.rival_record import RivalRecord
from stforecast.reports.wording import beside_baseline, number, percent

LEADER, AHEAD, TIED, BEHIND, UNKNOWN = "leader", "ahead", "within noise", "behind", "too few origins"
_MOST_NAMED = 3
_GRAPH_COLUMNS = ("graph_gain", "graph_gain_low", "graph_gain_high")

Record = RunRecord | RivalRecord


class Leaderboard(NamedTuple):
    """The models ranked by their MAE on the first target. `runs` has each one's seeds, in the table's order.

    A rival that lacks some of the leader's origins is sampled. Its MAE is of another period than the others', so it
    comes after them, and is set beside the leader on the origins that both have.
    """

    table: pd.DataFrame
    runs: Mapping[str, Sequence[Record]]
    block: int

    @property
    def leader(self) -> Record:
        return next(iter(self.runs.values()))[0]

    @property
    def trained(self) -> dict[str, Sequence[RunRecord]]:
        """The models that are no rivals, best first."""
        trained = {name: [run for run in runs if isinstance(run, RunRecord)] for name, runs in self.runs.items()}
        return {name: runs for name, runs in trained.items() if runs}

    def verdict(self) -> str:
        """Which model is best, whether its margin is more than noise, and whether a sampled rival does better."""
        table = self.table
        first, others = next(table.itertuples()), table[~table.sampled].iloc[1:]
        among = f" on all {first.origins:,} origins" * bool(table.sampled.any())
        gain = beside_baseline(first.skill_vs_best, best_baseline(self.leader.scores))
        text, tied = f"{first.Index} has the lowest error{among}, {gain}", list(others.index[others.standing == TIED])
        if (others.standing == UNKNOWN).any():
            text += ". The period is too short to tell whether its margin is real"
        elif len(tied) > _MOST_NAMED:
            named = "every other model" if len(tied) == len(table) - 1 else f"{len(tied)} of the {len(others)} others"
            text += f", but its margin over {named} is within noise"
        elif tied:
            text += f", but its margin over {_joined(tied)} is within noise"
        elif len(others):
            text += f", and its margin{' there' * bool(among)} is more than noise"
        for wording, standings in (("clearly lower", [AHEAD]), ("lower, though not clearly,", [TIED, UNKNOWN])):
            if better := list(table.index[(table.gap < 0) & table.sampled & table.standing.isin(standings)]):
                text += f". The error is {wording} for {_joined(better)}, on fewer origins"
        return f"{text}."

    def findings(self) -> list[str]:
        """Further sentences: the sampled rivals, what the graph is worth, and reasons to doubt the ranking."""
        table, trained, findings = self.table, self.table.loc[list(self.trained)], []
        if table.skill_vs_best.max() < -1e-6:
            findings.append(f"No model beats the {best_baseline(self.leader.scores)} baseline.")
        for row in table.itertuples():
            if row.origins < self._period_origins:
                findings.append(self._sample_finding(row))
        findings += [self._graph_finding(row) for row in table.itertuples() if not math.isnan(row.graph_gain)]
        if len(trained) and (favourite := trained.validation_mae.idxmin()) != trained.index[0]:
            among = " of the trained models" * (len(trained) < len(table))
            findings.append(f"On the validation period, {favourite} had the lowest error{among}.")
        if (trained.seeds == 1).any() and len(table) > 1:
            findings.append("With one seed, the luck of the starting weights is not counted. Use more --seeds.")
        return findings

    def text_rows(self) -> list[list[str]]:
        """The table as text, with its header, for a terminal and a page alike."""
        fine, has_samples = self._fine, bool((self.table.origins < self._period_origins).any())
        header = ["model", "MAE", *["origins"] * has_samples, "± seeds", "vs best", "in band", "parameters", "seconds"]
        return [[*header, "ms a forecast", "gap", "95% interval", ""]] + [
            [
                *(row.Index, fine(row.mae), *[f"{row.origins:,}"] * has_samples, fine(row.mae_sd)),
                *(percent(row.skill_vs_best, signed=True), percent(row.coverage)),
                "–" if pd.isna(row.parameters) else f"{row.parameters:,}",
                *(number(row.seconds, digits=2), number(1000 * row.forecast_seconds, digits=2)),
                fine(row.gap, "+") * (row.standing != LEADER),
                f"{fine(row.gap_low, '+')} to {fine(row.gap_high, '+')}" * (row.standing not in (LEADER, UNKNOWN)),
                row.standing,
            ]
            for row in self.table.itertuples()
        ]

    @property
    def _period_origins(self) -> int:
        return self.leader.metrics.get("period_origins", len(self.leader.evidence.origins))

    def _fine(self, value: float, sign: str = "") -> str:
        return sign * bool(value >= 0) + number(value, self.table.mae.iloc[0], digits=4)

    def _sample_finding(self, row: Any) -> str:
        scored, leader = (
            f"{row.Index} is scored on {row.origins:,} of the {self._period_origins:,} origins",
            self.table.index[0],
        )
        if not row.sampled:
            return f"{scored}."
        if math.isnan(row.gap):
            return f"{scored}, none of which {leader} has, so the two cannot be compared."
        own, leaders = self._fine(row.leader_mae + row.gap), self._fine(row.leader_mae)
        return (
            f"{scored}. On those that both have, its MAE is {own} and that of {leader} is {leaders}"
            f"{_beside_noise(row.gap_low, row.gap_high, 'a gap that')}."
        )

    def _graph_finding(self, row: Any) -> str:
        sign = -1 if row.graph_gain < 0 else 1
        low, high = sorted([sign * row.graph_gain_low, sign * row.graph_gain_high])
        interval = f" (95% interval {percent(low)} to {percent(high)})" * (not math.isnan(low))
        # The table's gaps are to the leader, and two models that are both within noise of it may differ clearly.
        is_apart = self.table.index[0] not in (row.Index, f"{row.Index}:{NO_GRAPH}")
        return (
            f"The graph {'lowers' if sign > 0 else 'raises'} the error of {row.Index} by "
            f"{percent(abs(row.graph_gain))}{interval}{_beside_noise(low, high, 'which')}."
            + " That sets its two forms side by side, and the table sets each beside the leader."
            * is_apart
        )


def rank(runs: Mapping[str, Sequence[Record]], costs: Mapping[str, float] | None = None) -> Leaderboard:
    """The leaderboard of each model's runs. `costs` are the trained models' seconds for one forecast."""
    runs = dict(sorted(runs.items(), key=lambda item: np.mean([run.scores["model"]["mae"] for run in item[1]])))
    leaders = max(runs.values(), key=lambda own: len(own[0].evidence.origins))  # the first of equals
    first = leaders[0]
    if not first.scores["model"]["count"]:
        raise InputError(
            f"The {first.split} period has no reading of {first.schema.targets[0]!r} to rank by. Change --target."
        )
    table = pd.DataFrame.from_dict({name: _row(own, leaders) for name, own in runs.items()}, orient="index")
    table["parameters"] = table.parameters.astype("Int64" if table.parameters.hasnans else int)
    table["forecast_seconds"] = table.forecast_seconds.fillna(pd.Series(costs, dtype=float))
    table[list(_GRAPH_COLUMNS)] = [_graph_gain(own, runs.get(f"{name}:{NO_GRAPH}")) for name, own in runs.items()]
    table = pd.concat([table[~table.sampled], table[table.sampled].sort_values("gap")]).rename_axis("model")
    return Leaderboard(table, {name: runs[name] for name in table.index}, _block(first.evidence.origins, first.schema))


def _row(runs: Sequence[Record], leaders: Sequence[Record]) -> dict[str, object]:
    scores, first = pd.DataFrame([run.scores["model"] for run in runs]), runs[0]
    gap, leader_mae = _difference(runs, leaders)
    standing = UNKNOWN if math.isnan(gap.low) else TIED if not gap.is_clear else BEHIND if gap.mean > 0 else AHEAD
    if runs is leaders:
        gap, standing = Difference(0, math.nan, math.nan), LEADER
    is_sampled = not np.array_equal(first.evidence.origins, leaders[0].evidence.origins)
    baselines = (first if is_sampled else leaders[0]).scores
    return {
        "seeds": len(runs),
        "mae": scores.mae.mean(),
        "mae_sd": scores.mae.std(),
        "rmse": scores.rmse.mean(),
        "validation_mae": np.mean([run.metrics.get("validation", {"mae": math.nan})["mae"] for run in runs]),
        "skill": skill(scores.mae.mean(), first.scores["persistence"]["mae"]),
        "coverage": scores.coverage.mean() if "coverage" in scores else math.nan,
        "parameters": first.metrics["parameters"],
        "seconds": np.mean([run.metrics["seconds"] for run in runs]),
        **dict(zip(("gap", "gap_low", "gap_high"), gap, strict=True)),
        "standing": standing,
        "skill_vs_best": skill(scores.mae.mean(), baselines[best_baseline(baselines)]["mae"]),
        "forecast_seconds": first.metrics["forecast_seconds"] if isinstance(first, RivalRecord) else math.nan,
        "origins": len(first.evidence.origins),
        "sampled": is_sampled,
        "leader_mae": leader_mae,
    }


def _graph_gain(runs: Sequence[Record], without: Sequence[Record] | None) -> list[float]:
    """The share of the error without the graph that is gone with it, and its interval."""
    if not (without and isinstance(runs[0], RunRecord) and isinstance(without[0], RunRecord)):
        return [math.nan] * len(_GRAPH_COLUMNS)
    gap, error = _difference(runs, without)
    return [skill(error + part, error) for part in (gap.mean, gap.high, gap.low)]


def _difference(runs: Sequence[Record], others: Sequence[Record]) -> tuple[Difference, float]:
    """The MAE of `runs` less that of the `others`, and the latter, on the origins that both have."""
    origins, *places = np.intersect1d(runs[0].evidence.origins, others[0].evidence.origins, return_indices=True)
    errors, theirs = (
        np.array([run.evidence.origin_error[own, 0] for run in some], float)
        for some, own in zip((runs, others), places, strict=True)
    )
    if not (weights := runs[0].evidence.origin_weight[places[0], 0]).any():
        return Difference(math.nan, math.nan, math.nan), math.nan
    gap = paired_difference(errors, theirs, weights, _block(origins, runs[0].schema))
    return gap, float(theirs.mean(axis=0).sum() / weights.sum())


def _block(origins: np.ndarray, schema: Schema) -> int:
    """The origins in a bootstrap block. Where they lie further apart, a day or a horizon holds fewer."""
    steps_a_day = DAY // schema.clock.step if schema.reading.dated else 0
    apart = np.median(np.diff(origins)) if len(origins) > 1 else 1
    return block_length(len(origins), math.ceil(schema.horizon / apart), math.ceil(steps_a_day / apart))


def _beside_noise(low: float, high: float, subject: str) -> str:
    if math.isnan(low):
        return ", on too few origins to tell that from noise"
    return f", {subject} is {'more than' if low > 0 or high < 0 else 'within'} noise"


def _joined(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
