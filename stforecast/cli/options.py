"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Model = Annotated[str, Argument(metavar="MODEL", help="A run or model folder, runs:/ID/model or models:/NAME/1.")]
Data = Annotated[list[str], Argument(metavar="DATA...", help="Files, folders or globs, or public:NAME.")]
DataOrSample = Annotated[
    list[str] | None, Argument(metavar="[DATA...]", help="Files, folders or globs, or public:NAME. Default: a sample.")
]
Config = Annotated[Path | None, Option(help="A YAML file of settings.")]
Nodes = Annotated[str | None, Option(help="A table of id, latitude and longitude (or x and y), and static columns.")]
Edges = Annotated[str | None, Option(help="A table of source, target, and weight or distance; or a square matrix.")]
Targets = Annotated[list[str] | None, Option(help="A variable to forecast. Repeatable. Default: all.")]
OutFile = Annotated[Path | None, Option(help="A .csv, .parquet, .nc or .zarr file. Default: CSV on standard output.")]
Assignments = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")]
Seed = Annotated[int | None, Option(help="Seeds the weights and the order of samples.")]
BackbonePath = Annotated[
    str | None, Option(metavar="FILE.py:CLASS", help="The code of a model that has a backbone of your own.")
]
