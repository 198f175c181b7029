"""The summaries and tables that commands print at the end."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from stforecast.cli.hints import command_line
from stforecast.config.settings import SAMPLE_PREFIX, DataSettings
from stforecast.evaluation.scores import best_baseline, skill_vs_best
from stforecast.features.schema import Schema
from stforecast.inference.forecaster import Forecaster
from stforecast.reports.wording import ahead, beside_baseline, beyond_the_mae, number, on_losing_leads, unit_of
from stforecast.workflows.run_record import REPORT

if TYPE_CHECKING:
    from stforecast.workflows.compare import Comparison
    from stforecast.workflows.tune import Tuning

_LEADS_SHOWN = 4
_TRIALS_SHOWN = 10


def print_run(forecaster: Forecaster, data: DataSettings, backbone: str | None) -> None:
    """Print a finished run's scores, where it is saved, and the command to forecast with it."""
    splits, files = forecaster.metrics["splits"], data.files
    split = "test" if "test" in splits else "validation"
    print_scores(split.capitalize(), splits[split], forecaster.schema, files, sys.stdout)
    for target, scores in splits["validation"].items():
        baselines = [name for name in scores if name not in ("model", forecaster.schema.model.name)]
        if better := [name for name in baselines if scores[name]["mae"] <= scores["model"]["mae"]]:
            print(f"On validation, the model does not beat {' or '.join(better)} for {target!r}.")
    folder, *shown = map(short_path, [str(forecaster.run_folder), *files])
    report = f", with its report in {Path(folder, REPORT)}" * Path(folder, REPORT).exists()
    print(f"\nSaved in {folder}{report}. To see the run: {command_line(['ui'], {})}")
    options: dict[str, list[object]] = {
        "backbone": [backbone],
        "set": [data.start and f"data.start={data.start}"],
        "out": [forecaster.schema.grid and "forecast.nc"],
    }
    if (until := forecaster.schema.learnt_until) and split == "test":
        print(f"It has learnt up to {until}. 'update' learns the test period too, and so does --set split.test=0.")
    print(f"Next: {command_line(['predict', folder, *shown], options)}")


def print_comparison(comparison: "Comparison") -> None:
    board, target = comparison.board, comparison.board.leader.metrics["target"]
    print(f"\n{board.leader.split.capitalize()} MAE for {target!r}{in_unit(board.leader.schema, target)}")
    print_table(board.text_rows())
    print("", board.verdict(), *board.findings(), sep="\n")
    print(f"\nReport: {short_path(str(comparison.folder / REPORT))}. To see the runs: {command_line(['ui'], {})}")


def print_tuning(tuning: "Tuning", backbone: str | None) -> None:
    trials = tuning.trials
    counts = ", ".join(f"{count} {state}" for state, count in trials.state.value_counts().items())
    best = trials[trials.state == "complete"].drop(columns="state").head(_TRIALS_SHOWN).reset_index()
    rows = [[format(value, ".4g" * isinstance(value, float)) for value in row] for row in best.itertuples(False)]
    print(f"\nValidation scores of the best trials ({counts})")
    print_table([list(best.columns), *rows])
    command = command_line(["train"], {"config": [short_path(str(tuning.config))], "model": [backbone]})
    print(f"\nThe test period has not been looked at. Next: {command}")


def print_scores(title: str, summary: dict[str, Any], schema: Schema, files: Sequence[str], stream: TextIO) -> None:
    """Print each target's MAE at a few leads, beside the baselines'. `summary` is by target, and then by model."""
    sample = f" of {files[0]}" if files[0].startswith(SAMPLE_PREFIX) else ""
    leads = np.unique(np.linspace(0, schema.horizon, _LEADS_SHOWN + 1).round().clip(min=1).astype(int)).tolist()
    for target, by_model in summary.items():
        model = by_model["model"]
        if not model["count"]:
            print(f"\n{title}: no unseen reading of {target!r} to score.", file=stream)
            continue
        errors = {ahead(schema, lead): [own["mae_by_lead"][lead - 1] for own in by_model.values()] for lead in leads}
        errors["all"] = [own["mae"] for own in by_model.values()]
        rows = [["lead", schema.model.name, *list(by_model)[1:]]]
        rows += [[lead, *(number(error, model["mae"], digits=4) for error in row)] for lead, row in errors.items()]
        print(f"\n{title} MAE for {target!r}{sample}{in_unit(schema, target)}", file=stream)
        print_table(rows, stream)
        print(_verdict(by_model, schema.quantiles), *on_losing_leads(by_model, schema), file=stream)
        _print_distribution(model, schema.quantiles, stream)
        if aggregates := model.get("aggregates"):
            held = f", and the band held {aggregates['coverage']:.1%}" if "coverage" in aggregates else ""
            found = (
                f"the MAE is {number(aggregates['mae'])}{held}" if aggregates["count"] else "none has all its readings"
            )
            print(f"\nOf the rows that were asked for, {found}.", file=stream)
            _print_distribution(aggregates, schema.quantiles, stream)


def _print_distribution(scores: dict[str, Any], quantiles: Sequence[float], stream: TextIO) -> None:
    """Print the CRPS, the bias and what the MAE hides, with a reliability table for each chance."""
    if not scores["count"] or "crps" not in scores:  # as in a run of format 1
        return
    crps, bias = (number(scores[name], scores["mae"]) for name in ("crps", "bias"))
    print(f"CRPS {crps}, bias {bias}.", *beyond_the_mae(scores, quantiles), file=stream)
    for name, event in scores.get("events", {}).items():
        if table := event["reliability"]:
            shares = [[f"{row[key]:.0%}" for row in table] for key in ("chance", "share")]
            counts = [f"{row['count']:,}" for row in table]
            print_table([[name, *shares[0]], ["happened", *shares[1]], ["of", *counts]], stream)


def _verdict(by_model: dict[str, Any], quantiles: Sequence[float]) -> str:
    model, best = by_model["model"], best_baseline(by_model)
    sentences = [f"The error is {beside_baseline(skill_vs_best(by_model), best)}."]
    if len(quantiles) > 1:
        sentences.append(f"The {quantiles[-1] - quantiles[0]:.0%} band held {model['coverage']:.1%} of the readings.")
    return " ".join(sentences)


def in_unit(schema: Schema, target: str) -> str:
    return f" in{unit}" if (unit := unit_of(schema, target)) else ""


def print_table(rows: Sequence[Sequence[str]], stream: TextIO | None = None) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]).rstrip(), file=stream)


def short_path(path: str) -> str:
    """The path from the working directory if it lies inside it, or else unchanged."""
    return str(Path(path).relative_to(Path.cwd())) if Path(path).is_relative_to(Path.cwd()) else path
