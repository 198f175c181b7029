"""The `update` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from stforecast.cli.hints import resume_hint
from stforecast.cli.options import Assignments, BackbonePath, Data, Edges, Model, Nodes

if TYPE_CHECKING:
    from stforecast.inference.forecaster import Forecaster


def update(
    model: Model,
    data: Data,
    nodes: Nodes = None,
    edges: Edges = None,
    out: Annotated[Path | None, Option(help="A new folder for the run. Default: one under runs/.")] = None,
    devices: Annotated[int | None, Option(help="How many GPUs, or else CPU processes, share each batch.")] = None,
    resume: Annotated[bool, Option("--resume", help="Carry on from the run's last checkpoint, if it has one.")] = False,
    backbone: BackbonePath = None,
    assignments: Assignments = None,
) -> None:
    """Make a new model from an old one and newer readings."""
    from stforecast.config.overrides import parse_assignments, resolve

    overrides = parse_assignments(assignments or [])
    files = resolve(None, {"data.files": data}, overrides).data
    with resume_hint():
        from stforecast.cli.summaries import print_run
        from stforecast.workflows.update import run_update

        forecaster = run_update(model, data, nodes, edges, devices, out, resume, backbone, overrides)
        print(_as_text(forecaster))
        print_run(forecaster, files, backbone)


def _as_text(forecaster: "Forecaster") -> str:
    about, scores = forecaster.metrics["update"], forecaster.metrics["splits"]["validation"]
    lines = [f"Updated with the readings from {about['start']} to {about['end']}."]
    lines += [
        f"On the latest of them, which neither had learnt, the MAE for {target!r} was {old:.4g} with the old model and "
        f"{scores[target]['model']['mae']:.4g} with the new."
        for target, old in about["old_mae"].items()
    ]
    if about["kept_old_weights"]:
        lines.append("Training did not improve on the old weights, so they are kept, with the merged statistics.")
    return "\n".join(lines)
