"""What `inspect` prints."""

from collections.abc import Sequence
from typing import Any

from stforecast.cli.hints import command_line
from stforecast.cli.job import JobOptions
from stforecast.config.settings import Settings
from stforecast.data.frozen import zeros_advice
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


def print_inspection(found: dict[str, Any], missing: Sequence[str]) -> None:
    grid = f" on a grid of {' × '.join(map(str, found['grid']))}" if found["grid"] else ""
    calendar = f", {found['calendar']} calendar" if found["calendar"] != "standard" else ""
    print(f"Nodes      {found['nodes']:,}{grid}")
    print(f"Clock      {found['steps']:,} steps of {found['step']}, {found['start']} to {found['end']}{calendar}")
    later = (f"{name} from {own['start']}" for name, own in found["periods"].items() if name != "train")
    print(f"Periods    {', '.join(['training from the start', *later])}")
    print(f"Gaps       {_gaps(found)}")
    print(f"Dead       {listing(found['dead_nodes']) or 'none'}")
    graph, degree = found["graph"], found["graph"]["degree"]
    print(f"Graph      {graph['links']:,} links from {graph['basis']}")
    print(f"           degrees {degree['min']} to {degree['max']}, median {degree['median']:g}; ", end="")
    print(f"components {graph['components']:,}; isolated {listing(graph['isolated'], 4) or 'none'}")

    names = {name: repr(name)[1:-1] for name in found["variables"]}
    width = max(map(len, ["variable", *names.values()]))
    figures = f"{'observed':>13}{'missing':>9}{'mean':>12}{'min':>12}{'max':>12}"
    print(f"\n{'variable':<{width}}{figures}  kind    bounds    unit")
    for name, about in found["variables"].items():
        figures = "".join(
            f"{'-' if about[key] is None else format(about[key], '.6g'):>12}" for key in ("mean", "min", "max")
        )
        bounds = "..".join("" if bound is None else f"{bound:g}" for bound in about["bounds"])
        unit = f"{about['kind']:<8}{'none' if bounds == '..' else bounds:<9} " + repr(about["unit"] or "")[1:-1]
        print(f"{names[name]:<{width}}{about['observed']:>13,}{about['missing_share']:>9.1%}{figures}  {unit}".rstrip())
    if faults := _faults(found, missing):
        print("", *faults, sep="\n")
    print(f"\nNext: {found['next']}")


def _gaps(found: dict[str, Any]) -> str:
    """The missing readings, and the steps that have none at all."""
    gaps, values = found["gaps"], found["steps"] * found["nodes"]
    if not (count := sum(values - about["observed"] for about in found["variables"].values())):
        return "none"
    missing = f"{count:,} missing reading{'s' * (count > 1)}"
    if not gaps["count"]:
        return f"{missing}, but no empty step"
    longest = f"the longest stretch has {gaps['longest'][0]['steps']:,}, from {gaps['longest'][0]['start']}"
    return f"{missing}, with {gaps['steps']:,} empty step{'s' * (gaps['steps'] > 1)}; {longest}"


def _faults(found: dict[str, Any], missing: Sequence[str]) -> list[str]:
    """A line for each kind of fault."""
    lines: dict[str, list[str]] = {"Gap marks": [], "Doubtful": [], "Frozen": [], "Silent": []}
    for name, about in found["variables"].items():
        lines["Gap marks"] += [
            f"{mark} occurs {count:,} times in {name!r}" for mark, count in about["sentinels"].items()
        ]
        if about["doubtful"]:
            lines["Doubtful"].append(f"{about['doubtful']:,} readings of {name!r} may be gap marks")
        if frozen := about["frozen"]:
            lines["Frozen"].append(f"{name!r} has {sum(frozen.values()):,} frozen readings, at {listing(frozen, 3)}")
        if len(about["dead_nodes"]) > len(found["dead_nodes"]):
            lines["Silent"].append(f"{name!r} has no reading at {listing(about['dead_nodes'], 3)}")
    faults = [
        f"{kind:<11}{'; '.join(cases[:3])}" + f"; {len(cases) - 3} more (see --json)" * (len(cases) > 3)
        for kind, cases in lines.items()
        if cases
    ]
    zeros = [name for name, about in found["variables"].items() if about["suspicious_zeros"]]
    return faults + [f"Zeros      {zeros_advice(zeros, missing)}"] * bool(zeros)
