"""The commands. Each imports what it needs when it runs, so that `--help` and typos answer at once."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

if TYPE_CHECKING:
    from stforecast.data.panel import Panel
    from stforecast.inference.forecaster import Forecaster

app = Typer(
    help="Forecast sensor networks with graph convolutional recurrent networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Model = Annotated[str, Argument(metavar="MODEL", help="A run folder, a model folder or runs:/ID/model.")]
Data = Annotated[list[str], Argument(metavar="DATA...", help="CSV or Parquet files, folders or globs.")]
Table = Annotated[Path | None, Option(help="A .csv or .parquet file. Default: CSV on standard output.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]


@app.command()
def train(
    data: Annotated[
        list[str] | None,
        Argument(metavar="[DATA...]", help="CSV or Parquet files, folders or globs. Default: a sample."),
    ] = None,
    config: Annotated[Path | None, Option(help="A YAML file of settings.")] = None,
    nodes: Annotated[str | None, Option(help="A table of id, latitude and longitude (or x and y).")] = None,
    edges: Annotated[str | None, Option(help="A table of source, target, and weight or distance.")] = None,
    target: Annotated[list[str] | None, Option(help="A variable to forecast. Repeatable. Default: all.")] = None,
    horizon: Annotated[str | None, Option(help="How far ahead: 90min, 1h, 2d or a number of steps.")] = None,
    history: Annotated[str | None, Option(help="How far back the model looks.")] = None,
    model: Annotated[str | None, Option(help="One of 'stforecast models'. Default: gcrn2-gru.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the weights and the order of samples.")] = None,
    out: Annotated[Path | None, Option(help="A new folder for the run. Default: one under runs/.")] = None,
    assignments: Assignments = None,
) -> None:
    """Train a model, score it beside the baselines, and track the run in MLflow."""
    from stforecast.config.resolving import parse_assignments, resolve, settings_from_flags

    flags = settings_from_flags(data or None, nodes, edges, target or None, horizon, history, model, seed)
    settings = resolve(config, flags, parse_assignments(assignments or []))

    from stforecast.cli.printing import print_run
    from stforecast.workflows.training import run_training

    print_run(run_training(settings, out), settings.data.files)


@app.command()
def predict(
    model: Model,
    data: Data,
    at: Annotated[str | None, Option(help="The origin, in ISO 8601. Default: the last reading.")] = None,
    out: Table = None,
    assignments: Assignments = None,
) -> None:
    """Forecast the next steps from the latest readings."""
    from stforecast.inference.writing import write_tables

    forecaster, panel = _open(model, data, out, assignments)
    write_tables([forecaster.forecast_at(panel, at).to_frame()], out)


@app.command()
def backtest(
    model: Model,
    data: Data,
    start: Annotated[str | None, Option(help="The first origin, in ISO 8601. Default: the first unseen one.")] = None,
    stride: Annotated[str, Option(help="The time between origins: 1h, or a number of steps.")] = "1",
    out: Table = None,
    assignments: Assignments = None,
) -> None:
    """Forecast from rolling origins, and score the forecasts beside the baselines."""
    from stforecast.cli.printing import print_scores
    from stforecast.inference.writing import write_tables
    from stforecast.workflows.backtesting import Backtest

    forecaster, panel = _open(model, data, out, assignments)
    rolling = Backtest(forecaster, panel, start, stride)
    write_tables(rolling.frames(), out)
    print_scores("Backtest", rolling.board.summary(), forecaster.schema, data, sys.stdout if out else sys.stderr)


@app.command()
def models() -> None:
    """List the models that --model takes."""
    from stforecast.config.model_names import MODELS

    for name, kind in MODELS.items():
        print(f"{name:<18}{kind.about}")


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000) -> None:
    """Serve the MLflow UI to this machine."""
    from stforecast.tracking.ui import serve_ui

    serve_ui(port)


def _open(model: str, data: list[str], out: Path | None, assignments: list[str] | None) -> tuple["Forecaster", "Panel"]:
    from stforecast.config.resolving import parse_assignments
    from stforecast.data.tables import expand_sources
    from stforecast.inference.writing import check_table_path
    from stforecast.workflows.loading import load

    check_table_path(out, map(Path, expand_sources(data)))
    forecaster = load(model)
    return forecaster, forecaster.read(data, parse_assignments(assignments or []))
