"""The `reproduce` command. It is the only way into `papers`, and the other commands work without that folder."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from stforecast.cli.hints import command_line
from stforecast.cli.options import Assignments, Seed
from stforecast.errors import InputError


def reproduce(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="A recipe. Default: list them.")] = None,
    full: Annotated[bool, Option("--full", help="Use the paper's size, which may need a GPU.")] = False,
    glove: Annotated[Path | None, Option(help="A text file of GloVe word vectors, for the Tree-LSTM recipes.")] = None,
    seed: Seed = None,
    out: Annotated[Path | None, Option(help="A new folder for the figures. Default: one under runs/.")] = None,
    assignments: Assignments = None,
) -> None:
    """Run a paper's own experiment, and compare the figures."""
    if not (find_spec("stforecast.papers") and find_spec("stforecast.papers.catalogue")):
        raise InputError("This copy has no stforecast/papers folder. Restore it to run the recipes.")

    from stforecast.cli.summaries import print_table, short_path
    from stforecast.config.overrides import parse_assignments
    from stforecast.papers import catalogue

    if name is None:
        for known, recipe in catalogue.RECIPES.items():
            print(f"{known:<20}{recipe.about}")
        return
    flags = {key: value for key, value in {"glove": glove, "seed": seed}.items() if value is not None}
    outcome = catalogue.reproduce(name, full, flags | parse_assignments(assignments or []), out)
    print(f"\n{outcome.measure}")
    print_table([["", "ours", "published"], *([f.label, str(f), f.published or "-"] for f in outcome.figures)])
    print("\nWhat differs from the paper:", *outcome.differences, sep="\n- ")
    files = ", ".join(short_path(str(path)) for path in sorted(outcome.folder.iterdir()))
    print(f"\nSaved: {files}. To see the run: {command_line(['ui'], {})}")
