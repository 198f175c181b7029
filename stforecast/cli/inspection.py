"""What `inspect` prints."""

from collections.abc import Sequence
from typing import Any

from stforecast.cli.hints import command_line
from stforecast.cli.job import JobOptions
from stforecast.config.settings import Settings
from stforecast.errors import listing


def next_command(found: dict[str, Any], job: JobOptions, settings: Settings) -> str:
    """The `train` command with the same options, and with a target and a horizon where none is given."""
    suggested = found["suggested"]
    options: dict[str, Sequence[object]] = {
        "config": [job.config],
        "nodes": [job.nodes],
        "edges": [job.edges],
        "target": settings.data.targets or [suggested["target"]] * (len(found["variables"]) > 1),
        "horizon": [suggested["horizon"]] * ("horizon" not in settings.forecast.model_fields_set),
        "set": job.assignments or [],
    }
    return command_line(["train", *(job.data or [])], options)


def print_inspection(found: dict[str, Any]) -> None:
    grid = f" on a grid of {' × '.join(map(str, found['grid']))}" if found["grid"] else ""
    calendar = f", {found['calendar']} calendar" if found["calendar"] != "standard" else ""
    print(f"Nodes      {found['nodes']:,}{grid}")
    print(f"Clock      {found['steps']:,} steps of {found['step']}, {found['start']} to {found['end']}{calendar}")
    print(f"Gaps       {_gaps(found['gaps'])}")
    print(f"Dead       {listing(found['dead_nodes']) or 'none'}")
    graph, degree = found["graph"], found["graph"]["degree"]
    print(f"Graph      {graph['links']:,} links from {graph['basis']}")
    print(f"           degrees {degree['min']} to {degree['max']}, median {degree['median']:g}; ", end="")
    print(f"components {graph['components']:,}; isolated {listing(graph['isolated'], 4) or 'none'}")

    names = {name: repr(name)[1:-1] for name in found["variables"]}
    width = max(map(len, ["variable", *names.values()]))
    print(f"\n{'variable':<{width}}{'observed':>13}{'missing':>9}{'mean':>12}{'min':>12}{'max':>12}  unit")
    for name, about in found["variables"].items():
        figures = "".join(
            f"{'-' if about[key] is None else format(about[key], '.6g'):>12}" for key in ("mean", "min", "max")
        )
        unit = repr(about["unit"] or "")[1:-1] + " (angle)" * about["is_angle"]
        print(f"{names[name]:<{width}}{about['observed']:>13,}{about['missing_share']:>9.1%}{figures}  {unit}".rstrip())
    faults = [f"{name!r}: {fault}" for name, about in found["variables"].items() for fault in _faults(about, found)]
    if faults:
        print("", *faults, sep="\n")
    print(f"\nNext: {found['next']}")


def _gaps(gaps: dict[str, Any]) -> str:
    if not gaps["count"]:
        return "none"
    longest = f"longest {gaps['longest'][0]['steps']:,}, from {gaps['longest'][0]['start']}"
    return f"{gaps['steps']:,} empty steps in {gaps['count']:,} stretches; {longest}"


def _faults(about: dict[str, Any], found: dict[str, Any]) -> list[str]:
    faults = [
        f"{marker} occurs {count:,} times, and looks like a mark for gaps."
        for marker, count in about["sentinels"].items()
    ]
    if frozen := about["frozen"]:
        faults.append(f"{sum(frozen.values()):,} frozen readings, at {listing(frozen, 3)}.")
    if about["suspicious_zeros"]:
        faults.append('long runs of zeros. If they mark gaps, add --set "data.missing=[0]".')
    if len(about["dead_nodes"]) > len(found["dead_nodes"]):
        faults.append(f"no reading at {listing(about['dead_nodes'], 3)}.")
    return faults
