"""The results of a comparison as a table, and what they allow one to say."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.comparison import NO_GRAPH
from stforecast.data.clock import DAY
from stforecast.errors import InputError
from stforecast.evaluation.ranking import Difference, block_length, paired_difference
from stforecast.evaluation.scores import best_baseline, skill
from stforecast.reports.evidence import RunRecord
from stforecast.reports.wording import beside_baseline, number, percent

LEADER, TIED, BEHIND, UNKNOWN = "leader", "within noise", "behind", "too few origins"
_MOST_NAMED = 3


class Leaderboard(NamedTuple):
    """The models ranked by their MAE on the first target. `runs` has each one's seeds, in the table's order."""

    table: pd.DataFrame
    runs: Mapping[str, Sequence[RunRecord]]
    block: int

    @property
    def leader(self) -> RunRecord:
        return next(iter(self.runs.values()))[0]

    def verdict(self) -> str:
        """A sentence on which model is best, and whether its lead is more than noise."""
        first, others = next(self.table.itertuples()), self.table.iloc[1:]
        baseline = best_baseline(self.leader.scores)
        lead = f"{first.Index} has the lowest error, {beside_baseline(first.skill_vs_best, baseline)}"
        tied = list(others.index[others.standing == TIED])
        if (others.standing == UNKNOWN).any():
            return f"{lead}. The period is too short to tell whether its lead is real."
        if tied:
            named = " and ".join(filter(None, [", ".join(tied[:-1]), tied[-1]]))
            if len(tied) > _MOST_NAMED:
                named = "every other model" if len(tied) == len(others) else f"{len(tied)} of the {len(others)} others"
            return f"{lead}, but its lead over {named} is within noise."
        return f"{lead}{', and its lead is more than noise' * bool(len(others))}."

    def findings(self) -> list[str]:
        """Further sentences: what the graph is worth, and reasons to doubt the ranking."""
        findings = []
        if self.table.skill_vs_best.iloc[0] < -1e-6:
            findings.append(f"No model beats the {best_baseline(self.leader.scores)} baseline.")
        for name, runs in self.runs.items():
            if without := self.runs.get(f"{name}:{NO_GRAPH}"):
                gap, error = _difference(runs, without, self.block), self.table.mae[f"{name}:{NO_GRAPH}"]
                findings.append(
                    f"The graph {'lowers' if gap.mean <= 0 else 'raises'} the error of {name} by "
                    f"{percent(abs(skill(error + gap.mean, error)))}, "
                    f"which is {'more than' if gap.is_clear else 'within'} noise."
                )
        if (favourite := self.table.validation_mae.idxmin()) != self.table.index[0]:
            findings.append(f"On the validation period, {favourite} had the lowest error.")
        if (self.table.seeds == 1).any() and len(self.table) > 1:
            findings.append("With one seed, the luck of the starting weights is not counted. Use more --seeds.")
        return findings

    def text_rows(self) -> list[list[str]]:
        """The table as text, with its header, for a terminal and a page alike."""
        like = self.table.mae.iloc[0]

        def fine(value: float, sign: str = "") -> str:
            return sign * (value >= 0) + number(value, like, digits=4)

        header = ["model", "MAE", "± seeds", "vs best", "in band", "parameters", "seconds", "gap", "95% interval", ""]
        return [header] + [
            [
                row.Index,
                *(fine(row.mae), fine(row.mae_sd), percent(row.skill_vs_best, signed=True), percent(row.coverage)),
                *(f"{row.parameters:,}", number(row.seconds, digits=2)),
                fine(row.gap, "+") * (row.standing != LEADER),
                f"{fine(row.gap_low, '+')} to {fine(row.gap_high, '+')}" * (row.standing in (TIED, BEHIND)),
                row.standing,
            ]
            for row in self.table.itertuples()
        ]


def rank(runs: Mapping[str, Sequence[RunRecord]]) -> Leaderboard:
    """The leaderboard of each model's runs, which must have been scored on the same readings."""
    runs = dict(sorted(runs.items(), key=lambda item: np.mean([run.scores["model"]["mae"] for run in item[1]])))
    leaders = next(iter(runs.values()))
    first, schema = leaders[0].evidence, leaders[0].schema
    if not leaders[0].scores["model"]["count"]:
        raise InputError(
            f"The {leaders[0].split} period has no reading of {schema.targets[0]!r} to rank by. Change --target."
        )
    steps_a_day = DAY // schema.clock.step if schema.reading.dated else 0
    block = block_length(len(first.origins), schema.horizon, steps_a_day)
    rows = {name: _row(seeds, leaders, block) for name, seeds in runs.items()}
    return Leaderboard(pd.DataFrame.from_dict(rows, orient="index").rename_axis("model"), runs, block)


def _row(runs: Sequence[RunRecord], leaders: Sequence[RunRecord], block: int) -> dict[str, object]:
    scores = pd.DataFrame([run.scores["model"] for run in runs])
    gap = _difference(runs, leaders, block) if runs is not leaders else Difference(0, math.nan, math.nan)
    standing = LEADER if runs is leaders else UNKNOWN if math.isnan(gap.low) else BEHIND if gap.is_clear else TIED
    return {
        "seeds": len(runs),
        "mae": scores.mae.mean(),
        "mae_sd": scores.mae.std(),
        "rmse": scores.rmse.mean(),
        "validation_mae": np.mean([run.metrics["validation"]["mae"] for run in runs]),
        "skill": skill(scores.mae.mean(), runs[0].scores["persistence"]["mae"]),
        "coverage": scores.coverage.mean() if "coverage" in scores else math.nan,
        "parameters": runs[0].metrics["parameters"],
        "seconds": np.mean([run.metrics["seconds"] for run in runs]),
        **dict(zip(("gap", "gap_low", "gap_high"), gap, strict=True)),
        "standing": standing,
        "skill_vs_best": skill(scores.mae.mean(), leaders[0].scores[best_baseline(leaders[0].scores)]["mae"]),
    }


def _difference(runs: Sequence[RunRecord], rivals: Sequence[RunRecord], block: int) -> Difference:
    errors, rival = (np.array([run.evidence.origin_error[:, 0] for run in some]) for some in (runs, rivals))
    return paired_difference(errors, rival, runs[0].evidence.origin_weight[:, 0], block)
