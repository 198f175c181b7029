"""The commands that train many times: `compare` and `tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from stforecast.cli.hints import command_line, offering_to_rerun
from stforecast.cli.job import JobOptions, with_job_options
from stforecast.errors import listing

if TYPE_CHECKING:
    from stforecast.workflows.compare import Comparison
    from stforecast.workflows.tune import Tuning

Folder = Annotated[Path | None, Option(help="The folder. Default: one under runs/ that the same command finds again.")]
Resume = Annotated[
    bool, Option("--resume", help="Keep earlier trainings of a backbone of your own too: its code has not changed.")
]

_TRIALS_SHOWN = 10


@with_job_options
def compare(
    job: JobOptions,
    models: Annotated[str, Option(help="What --model takes, with commas. MODEL:no-graph has no graph.")],
    seeds: Annotated[int, Option(min=1, max=1000, help="How many times each model is trained.")] = 3,
    jobs: Annotated[
        int | None,
        Option(min=1, max=256, help="Trainings at a time. Default: a free GPU each, or a core each up to 4."),
    ] = None,
    out: Folder = None,
    resume: Resume = False,
) -> None:
    """Rank several models, each trained with several seeds."""
    from stforecast.config.comparison import plan_entries

    settings, backbone = job.resolve()
    entries = plan_entries(settings, models, seeds, backbone)

    with offering_to_rerun():
        from stforecast.workflows.compare import run_comparison

        comparison = run_comparison(settings, entries, out, jobs, resume)
    _print_comparison(comparison)
    if comparison.failures:
        first = next(iter(comparison.failures.values()))
        raise type(first)(
            f"{listing(comparison.failures)} failed, and the leaderboard does without. The same command tries again. "
            f"The first cause: {first}"
        )


@with_job_options
def tune(
    job: JobOptions,
    trials: Annotated[int, Option(min=1, help="How many trials in all, counting those of earlier calls.")] = 20,
    search: Annotated[
        list[str] | None, Option(metavar="KEY=RANGE", help='A setting to vary: 0.1..0.5 or "[16, 32]". Repeatable.')
    ] = None,
    out: Folder = None,
    resume: Resume = False,
) -> None:
    """Search for better settings on the validation period."""
    from stforecast.config.overrides import parse_assignments
    from stforecast.config.search_space import search_space

    settings, backbone = job.resolve()
    space = search_space(settings, parse_assignments(search or []), parse_assignments(job.assignments or []))

    with offering_to_rerun():
        from stforecast.workflows.tune import run_tuning

        _print_tuning(run_tuning(settings, space, trials, out, backbone, resume), job.model if backbone else None)


def _print_comparison(comparison: "Comparison") -> None:
    from stforecast.cli.summaries import from_here, in_unit, print_table
    from stforecast.workflows.run_record import REPORT

    board, target = comparison.board, comparison.board.leader.metrics["target"]
    print(f"\n{board.leader.split.capitalize()} MAE for {target!r}{in_unit(board.leader.schema, target)}")
    print_table(board.text_rows())
    print("", board.verdict(), *board.findings(), sep="\n")
    print(f"\nReport: {from_here(str(comparison.folder / REPORT))}. To see the runs: {command_line(['ui'], {})}")


def _print_tuning(tuning: "Tuning", backbone: str | None) -> None:
    from stforecast.cli.summaries import from_here, print_table

    trials = tuning.trials
    counts = ", ".join(f"{count} {state}" for state, count in trials.state.value_counts().items())
    best = trials[trials.state == "complete"].drop(columns="state").head(_TRIALS_SHOWN).reset_index()
    rows = [[f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row] for row in best.itertuples(False)]
    print(f"\nValidation scores of the best trials ({counts})")
    print_table([list(best.columns), *rows])
    command = command_line(["train"], {"config": [from_here(str(tuning.config))], "model": [backbone]})
    print(f"\nThe test period has not been looked at. Next: {command}")
