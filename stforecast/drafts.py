"""Files and folders that appear whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from stforecast.errors import InputError, WriteError

DRAFTS = ".draft-*"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft beside `path`, which takes its place only if the block succeeds and it has reached the disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(dir=path.parent, prefix=DRAFTS.removesuffix("*"))
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.") from None
    try:
        with scratch:
            draft = Path(scratch.name, "draft")
            yield draft
            for written in filter(Path.is_file, Path(scratch.name).rglob("*")):
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise WriteError(f"{path}: could not be written ({error.strerror or error}).") from error


def is_taken(folder: Path) -> bool:
    """Whether writing a folder here would overwrite something. An empty one is free."""
    return folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
