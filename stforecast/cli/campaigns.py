"""The commands that train many times: `compare` and `tune`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from stforecast.cli.hints import resume_hint
from stforecast.cli.job import JobOptions
from stforecast.cli.options import with_options
from stforecast.config.model_names import RIVALS
from stforecast.errors import listing

Folder = Annotated[Path | None, Option(help="The folder. Default: one under runs/ that the same command finds again.")]
Resume = Annotated[
    bool, Option("--resume", help="Keep earlier trainings of a backbone of your own too: its code has not changed.")
]


@with_options
def compare(
    job: JobOptions,
    models: Annotated[
        str,
        Option(help=f"With commas: what --model takes, MODEL:no-graph, and the rivals {', '.join(RIVALS)}."),
    ],
    forecasts: Annotated[
        list[str] | None, Option(metavar="NAME=FILE", help="A table of forecasts to rank too. Repeatable.")
    ] = None,
    origins: Annotated[
        int | None, Option(min=1, help="How many origins Chronos is run on. Default: about 4,000 series in all.")
    ] = None,
    seeds: Annotated[int, Option(min=1, max=1000, help="How many times each model is trained.")] = 3,
    jobs: Annotated[
        int | None,
        Option(min=1, max=256, help="Trainings at a time. Default: a free GPU each, or a core each up to 4."),
    ] = None,
    out: Folder = None,
    resume: Resume = False,
) -> None:
    """Rank several models, each trained with several seeds, and their rivals."""
    from stforecast.config.comparison import parse_forecasts, plan_comparison

    settings, backbone = job.resolve()
    plan = plan_comparison(settings, models, seeds, backbone, parse_forecasts(forecasts or []), origins)

    with resume_hint():
        from stforecast.cli.summaries import print_comparison
        from stforecast.workflows.compare import run_comparison

        comparison = run_comparison(settings, plan, out, jobs, resume)
    print_comparison(comparison)
    if comparison.failures:
        first = next(iter(comparison.failures.values()))
        raise type(first)(
            f"{listing(comparison.failures)} failed, and the leaderboard does without. The same command tries again. "
            f"The first cause: {first}"
        )


@with_options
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

    with resume_hint():
        from stforecast.cli.summaries import print_tuning
        from stforecast.workflows.tune import run_tuning

        print_tuning(run_tuning(settings, space, trials, out, backbone, resume), job.model if backbone else None)
