"""Atomic writes: a file or folder is written whole or not at all."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from stforecast.errors import InputError, WriteError

DRAFTS = ".draft-*"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it once the block has succeeded and reached the disk."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(dir=path.parent, prefix=DRAFTS.removesuffix("*"))
    except OSError as error:
        raise _unwritable(path, error) from None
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


def is_taken(path: Path, ignored: Collection[str] = ()) -> bool:
    """Whether writing a folder here would overwrite something. Entries that match the `ignored` globs do not count."""
    try:
        return any(not any(map(entry.match, ignored)) for entry in path.iterdir())
    except FileNotFoundError:
        return False
    except NotADirectoryError:
        return path.exists()
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.")
