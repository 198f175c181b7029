"""The command that lists and clears the local stores."""

from typing import Annotated

from typer import Option


def stores(clear: Annotated[bool, Option("--clear", help="Remove all that no process is using.")] = False) -> None:
    """List the local stores of large data, or remove them."""
    from stforecast.data.store import manifest, places

    if clear:
        places.clear()
    folders = places.folders()
    print(f"{places.home()}: {len(folders)} local store{'s' * (len(folders) != 1)}")
    for folder in folders:
        source = (own.whereabouts or repr(own.source)) if (own := manifest.peek(folder)) else "unfinished"
        print(f"{folder.name}  {places.size_of(folder) / 1e9:.2f} GB  {source}{'  in use' * places.is_in_use(folder)}")
