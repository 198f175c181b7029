"""The arguments and options that several commands take."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from stforecast.config.paths import location
from stforecast.config.question import Asked, Question

Model = Annotated[str, Argument(metavar="MODEL", help="A run or model folder, runs:/ID/model or models:/NAME/1.")]
Data = Annotated[list[str], Argument(metavar="DATA...", help="Files, folders, globs, addresses or public:NAME.")]
DataOrSample = Annotated[
    list[str] | None,
    Argument(metavar="[DATA...]", help="Files, folders, globs, addresses, public:NAME. Default: a sample."),
]
Config = Annotated[Path | None, Option(help="A YAML file of settings.")]
Nodes = Annotated[str | None, Option(help="A table of id, latitude and longitude (or x and y), and static columns.")]
Edges = Annotated[str | None, Option(help="A table of source, target, and weight or distance; or a square matrix.")]
Places = Annotated[str | None, Option(help="A table of id, latitude and longitude of points that have no sensor.")]
Targets = Annotated[list[str] | None, Option(help="A variable to forecast. Repeatable. Default: all.")]
OutFile = Annotated[  # a Path, an Address or None
    Any,
    Option(parser=location, metavar="FILE", help="A .csv, .parquet, .xlsx, .nc or .zarr file. Default: print CSV."),
]
PlotFile = Annotated[
    Any, Option(parser=location, metavar="FILE", help="Also draw it: an .html page, or a .png, .svg or .pdf picture.")
]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Seed = Annotated[int | None, Option(help="Seeds the weights and the order of samples.")]
BackbonePath = Annotated[
    str | None, Option(metavar="FILE.py:CLASS", help="The code of a model that has a backbone of your own.")
]


@dataclass
class QuestionOptions:
    """What `predict` and `backtest` can be asked beyond the quantiles."""

    over: Annotated[str | None, Option(help="Give a row for each window of this length, like 24h.")] = None
    how: Annotated[str | None, Option("--as", help="What to take over a window: sum, mean, max or min.")] = None
    by: Annotated[str | None, Option(metavar="COLUMN|all", help="Sum over the nodes that share a value.")] = None
    above: Annotated[list[str] | None, Option(metavar="X", help="Add the chance of more than X. Repeatable.")] = None
    below: Annotated[list[str] | None, Option(metavar="X", help="Add the chance of less than X. Repeatable.")] = None
    mean: Annotated[bool, Option("--mean", help="Add the expected value, which adds up as a median does not.")] = False

    def question(self, samples: int | None = None) -> Question:
        return Question.of(cast(Asked, vars(self) | {"samples": samples}))


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command with the fields of its first parameter's dataclass in that parameter's place, for Typer to read."""
    first, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(first.annotation).parameters
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]

    @wraps(command)
    def spread(**given: Any) -> None:
        command(first.annotation(**{name: given.pop(name) for name in shared}), **given)

    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return spread
