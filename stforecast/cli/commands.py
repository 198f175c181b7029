"""The commands. Each imports what it needs when it runs, so that `--help` and typos answer at once."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from stforecast.cli.campaigns import compare, tune
from stforecast.cli.filling import fill
from stforecast.cli.hints import resume_hint
from stforecast.cli.job import JobOptions
from stforecast.cli.monitoring import monitor
from stforecast.cli.options import (
    Assignments,
    BackbonePath,
    Config,
    Data,
    DataOrSample,
    Edges,
    Model,
    Nodes,
    OutFile,
    Places,
    PlotFile,
    QuestionOptions,
    Targets,
    with_options,
)
from stforecast.cli.recipes import reproduce
from stforecast.cli.stores import stores
from stforecast.cli.updating import update
from stforecast.errors import InputError, log_notices
from stforecast.reports.files import check_page

if TYPE_CHECKING:
    from stforecast.config.paths import Location
    from stforecast.inference.deployment import Deployment

app = Typer(
    help="Forecast sensor networks with graph convolutional recurrent networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
@with_options
def train(
    job: JobOptions,
    out: Annotated[Path | None, Option(help="A new folder for the run. Default: one under runs/.")] = None,
    resume: Annotated[bool, Option("--resume", help="Carry on from the run's last checkpoint, if it has one.")] = False,
) -> None:
    """Train a model, and score it beside the baselines."""
    from stforecast.config.overrides import config_to_resume

    job.config = job.config or (config_to_resume(out) if resume and not job.data else None)
    settings, backbone = job.resolve()
    backbone_path = job.model if backbone else None

    with resume_hint(backbone_path, single_run=True):
        from stforecast.cli.summaries import print_run
        from stforecast.workflows.job import Job
        from stforecast.workflows.train import run_training

        print_run(run_training(Job(settings, out, backbone=backbone, resume=resume)), settings.data, backbone_path)


@app.command()
def inspect(
    data: DataOrSample = None,
    config: Config = None,
    nodes: Nodes = None,
    edges: Edges = None,
    target: Targets = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    assignments: Assignments = None,
) -> None:
    """Show the data's clock, gaps, faults and graph."""
    job = JobOptions(data, config, nodes, edges, target, assignments=assignments)
    settings, _ = job.resolve()

    from stforecast.cli.inspection import next_command, print_inspection
    from stforecast.workflows.inspect import run_inspection

    inspection = run_inspection(settings)
    inspection["next"] = next_command(inspection, job, settings)
    if as_json:
        print(json.dumps(inspection, indent=2))
    else:
        print_inspection(inspection, settings.data.missing)


@app.command()
@with_options
def predict(
    options: QuestionOptions,
    model: Model,
    data: Data,
    at: Annotated[str | None, Option(help="The origin, in ISO 8601. Default: the end of the readings.")] = None,
    out: OutFile = None,
    samples: Annotated[int | None, Option(help="Give so many sample paths in place of the median.")] = None,
    plot: PlotFile = None,
    plot_node: Annotated[list[str] | None, Option(help="A node to draw, by id or name. Repeatable.")] = None,
    nodes: Nodes = None,
    edges: Edges = None,
    places: Places = None,
    backbone: BackbonePath = None,
    assignments: Assignments = None,
) -> None:
    """Forecast the next steps from the latest readings."""
    if plot_node and not plot:
        raise InputError("--plot-node needs --plot, like --plot forecast.html.")
    check_page(plot, "forecast")
    question = options.question(samples)

    from stforecast.inference.writers import write_forecasts

    forecaster, panel = _network(model, backbone, data, out, assignments, nodes, edges, places).read_for_one(data, at)
    log_notices(panel.notices)
    forecast = forecaster.forecast_at(panel, at, question=question)
    log_notices(forecast.notices)
    if plot:
        from stforecast.workflows.plot import page_of

        page_of(forecaster, forecast, panel, plot_node or [], question).write(plot)
    write_forecasts([forecast], out, rolling=False)


@app.command()
@with_options
def backtest(
    options: QuestionOptions,
    model: Model,
    data: Data,
    start: Annotated[str | None, Option(help="The first origin, in ISO 8601. Default: the first unseen one.")] = None,
    stride: Annotated[str, Option(help="The time between origins: 1h, or a number of steps.")] = "1",
    out: OutFile = None,
    plot: PlotFile = None,
    nodes: Nodes = None,
    edges: Edges = None,
    places: Places = None,
    backbone: BackbonePath = None,
    assignments: Assignments = None,
) -> None:
    """Forecast from rolling origins, and score the forecasts."""
    question = options.question()
    check_page(plot, "backtest")

    from stforecast.cli.summaries import print_scores
    from stforecast.inference.writers import write_forecasts
    from stforecast.workflows.backtest import Backtest

    forecaster, panel = _network(model, backbone, data, out, assignments, nodes, edges, places).read(data)
    log_notices(panel.notices)
    rolling = Backtest(forecaster, panel, start, stride, question, with_page=bool(plot))
    write_forecasts(rolling.forecasts(), out, rolling=True)
    print_scores("Backtest", rolling.scores(), forecaster.schema, data, sys.stdout if out else sys.stderr)
    if plot:
        rolling.page().write(plot)


app.command()(fill)
app.command()(monitor)
app.command()(update)
app.command()(compare)
app.command()(tune)
app.command()(reproduce)
app.command()(stores)


@app.command()
def report(
    folder: Annotated[
        Path | None, Argument(metavar="[FOLDER]", help="Of a run or a comparison. Default: the latest under runs/.")
    ] = None,
    target: Annotated[str | None, Option(help="The variable to open on. Default: the first target.")] = None,
    out: Annotated[Path | None, Option(help="An .html, .png, .svg or .pdf file. Default: report.html.")] = None,
) -> None:
    """Draw the report of a run or a comparison again."""
    from stforecast.workflows.report import report as draw

    print(draw(folder, target=target, out=out))


@app.command()
def serve(
    model: Model,
    host: Annotated[str, Option(help="The address to listen on. The default is for this machine only.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port. 0 takes any that is free.")] = 8000,
    max_mb: Annotated[float, Option(min=0.001, max=4000, help="The largest request, in megabytes.")] = 16,
    workers: Annotated[int, Option(min=1, max=256, help="How many requests are answered at a time.")] = 1,
    nodes: Nodes = None,
    edges: Edges = None,
    places: Places = None,
    backbone: BackbonePath = None,
    assignments: Assignments = None,
) -> None:
    """Answer HTTP requests: recent readings in, a forecast out."""
    from stforecast.config.overrides import parse_assignments
    from stforecast.serving.answers import Answerer
    from stforecast.serving.app import create_app, listen, run_server
    from stforecast.workflows.predict import load

    answerer = Answerer(load(model, backbone), parse_assignments(assignments or []), nodes, edges, places)
    listener = listen(host, port)
    run_server(create_app(answerer, round(max_mb * 1e6), workers), listener)


@app.command()
def models() -> None:
    """List the models that --model takes."""
    from stforecast.config.model_names import MODELS, RIVALS

    for name, kind in MODELS.items():
        print(f"{name:<18}{kind.about}")
    print(f"compare --models also takes the rivals {', '.join(RIVALS)}.", file=sys.stderr)


@app.command()
def ui(port: Annotated[int, Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 5000) -> None:
    """Serve the MLflow UI to this machine."""
    from stforecast.tracking.ui import serve_ui

    serve_ui(port)


def _network(
    model: str,
    backbone: str | None,
    data: list[str],
    out: "Location | None",
    assignments: list[str] | None,
    *tables: str | None,
) -> "Deployment":
    from stforecast.config.overrides import parse_assignments
    from stforecast.data.sources import expand_sources
    from stforecast.inference.deployment import Deployment
    from stforecast.inference.writers import check_output
    from stforecast.workflows.predict import load

    check_output(out, expand_sources([*data, *filter(None, tables)]))
    return Deployment(load(model, backbone), parse_assignments(assignments or []), *tables)
