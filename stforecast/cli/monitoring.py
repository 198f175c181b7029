"""The `monitor` command."""

import json
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from stforecast.cli.options import Assignments, BackbonePath, Data, Edges, Model, Nodes, PlotFile
from stforecast.config.paths import location
from stforecast.errors import InputError, listing

if TYPE_CHECKING:
    from stforecast.workflows.monitor import MonitorResult

_ALARM_STATUS = 3
_ALARMS_SHOWN = 30


def monitor(
    model: Model,
    data: Data,
    start: Annotated[str | None, Option(help="The first time to judge. Default: the first unseen one.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
    out: Annotated[
        Any, Option(parser=location, metavar="FILE", help="A .csv, .parquet or .xlsx of the errors by sensor and week.")
    ] = None,
    plot: PlotFile = None,
    nodes: Nodes = None,
    edges: Edges = None,
    backbone: BackbonePath = None,
    assignments: Assignments = None,
) -> None:
    """Look for broken sensors and an aged model. Exits with 3 on an alarm."""
    if out and out.suffix.lower() not in (".csv", ".parquet", ".xlsx"):
        raise InputError(f"--out {out}: name a file that ends in .csv, .parquet or .xlsx.")

    from stforecast.config.overrides import parse_assignments
    from stforecast.data.sources import expand_sources
    from stforecast.inference.ageing import WEEKLY_COLUMNS
    from stforecast.inference.writers import check_output, write_tables
    from stforecast.workflows.monitor import monitor as judge

    check_output(out, expand_sources([*data, *filter(None, (nodes, edges))]), WEEKLY_COLUMNS)
    settings = parse_assignments(assignments or [])
    result = judge(model, data, start, settings, backbone, nodes=nodes, edges=edges, plot=plot)
    print(json.dumps(result.summary(), indent=2) if as_json else _as_text(result))
    if out:
        write_tables([result.weekly], out)
    if result.alarms:
        raise Exit(_ALARM_STATUS)


def _as_text(result: "MonitorResult") -> str:
    count, scope = len(result.alarms), "" if result.model_judged else " at the sensors"
    lines = [f"{count or 'No'} alarm{'s' * (count > 1)}{scope} from {result.start} to {result.end}."]
    if count:
        rows = [list(result.alarms[0])]
        for alarm in result.alarms[:_ALARMS_SHOWN]:
            cells = (cell or "(all)" for cell in alarm.values())
            rows.append([cell if cell.isprintable() else repr(cell) for cell in cells])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if count > _ALARMS_SHOWN:
        lines.append(f"And {count - _ALARMS_SHOWN} more, which --json lists.")
    if result.unknown_nodes:
        lines.append(f"New to the model, until `stforecast update` has learnt them: {listing(result.unknown_nodes)}.")
    for target, scores in result.summary()["scores"].items():
        held = f", and the band held {scores['coverage']:.1%} of the readings" if "coverage" in scores else ""
        lines.append(f"The MAE for {target!r} is {scores['mae']:.4g}{held}.")
    return "\n".join(lines)
