"""The `fill` command."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from stforecast.cli.hints import resume_hint
from stforecast.cli.job import JobOptions
from stforecast.cli.options import Assignments, Config, Data, Edges, Nodes, Places, PlotFile, Seed
from stforecast.config.paths import location
from stforecast.reports.files import check_page

if TYPE_CHECKING:
    from stforecast.imputation.result import FillResult

_OUT_HELP = "A .csv, .parquet, .xlsx, .nc or .zarr file."
_VARIABLES_SHOWN = 6


def fill(
    data: Data,
    out: Annotated[Any, Option(parser=location, metavar="FILE", help=_OUT_HELP)],
    config: Config = None,
    nodes: Nodes = None,
    edges: Edges = None,
    target: Annotated[list[str] | None, Option(help="A variable to fill. Repeatable. Default: all.")] = None,
    places: Places = None,
    replace_flagged: Annotated[
        bool, Option("--replace-flagged", help="Also replace frozen stretches and doubtful readings.")
    ] = False,
    plot: PlotFile = None,
    seed: Seed = None,
    devices: Annotated[int | None, Option(help="How many GPUs, or else CPU processes, share each batch.")] = None,
    resume: Annotated[bool, Option("--resume", help="Carry on from the last checkpoint of a stopped fill.")] = False,
    assignments: Assignments = None,
) -> None:
    """Fill the gaps in a record, and say how well that works."""
    settings, _ = JobOptions(
        data, config, nodes, edges, target, seed=seed, devices=devices, assignments=assignments
    ).resolve()
    check_page(plot, "fill")

    with resume_hint():
        from stforecast.data.sources import expand_sources
        from stforecast.imputation.result import FILL_COLUMNS
        from stforecast.inference.writers import TABLE_SUFFIXES, check_output, write_dataset, write_tables
        from stforecast.workflows.fill import run_fill
        from stforecast.workflows.job import Job

        tables = filter(None, (settings.data.nodes, settings.data.edges, places))
        # With the band and the mark, since a user's own long table may well start with the first four.
        columns = (*FILL_COLUMNS, *(f"q{settings.forecast.quantiles[end]}" for end in (0, -1)), "filled")
        check_output(out, expand_sources([*settings.data.files, *tables]), columns)

        def write(result: "FillResult") -> None:
            if out.suffix.lower() in TABLE_SUFFIXES:
                write_tables(result.frames(), out)
            else:
                write_dataset(result.to_dataset(), out)

        result = run_fill(Job(settings, resume=resume), places, replace_flagged, write)
    _print_scores(result)
    print(f"\nFilled {result.filled.sum():,} of {result.filled.size:,} values ({result.filled.mean():.1%}) in {out}.")
    if plot:
        result.plot().write(plot)


def _print_scores(result: "FillResult") -> None:
    from stforecast.cli.summaries import in_unit, print_table, short_path
    from stforecast.imputation.scoring import METHODS
    from stforecast.reports.wording import number
    from stforecast.workflows.run_folder import METRICS

    for name in result.variables[:_VARIABLES_SHOWN]:
        scores = result.scores[result.scores.variable == name].to_dict("records")
        rows = [["gap in steps", "filled", "hidden", *METHODS, "used", "band held"]]
        for row in scores:
            errors = [number(row[f"mae_{method}"], scores[-1]["mae"]) for method in METHODS]
            held = f"{row['coverage']:.0%}" if row["hidden"] else "–"
            rows.append([row["gap"], f"{row['filled']:,}", f"{row['hidden']:,}", *errors, row["method"], held])
        print(f"\nMAE for {name!r}{in_unit(result.schema, name)}, on readings that were hidden")
        print_table(rows)
    if len(result.variables) > _VARIABLES_SHOWN and result.run_folder:
        print(f"\nThe other variables' scores are in {short_path(str(result.run_folder / METRICS))}.")
