"""Atomic writes: a file or folder is written whole or not at all."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

from stforecast.errors import InputError, StoreError, WriteError, refuse_address
from stforecast.remote.address import Address
from stforecast.remote.uploads import UNFINISHED, check_writable, upload

DRAFTS = ".draft-*"

_Place = TypeVar("_Place", bound=Path | Address)


@contextmanager
def atomic_write(path: Path | Address, replaces_folder: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it once the block has succeeded and reached the disk."""
    try:
        _check_place(path)
        if folder := path.parent if isinstance(path, Path) else None:
            folder.mkdir(parents=True, exist_ok=True)
        scratch = TemporaryDirectory(dir=folder, prefix=DRAFTS.removesuffix("*"))
    except OSError as error:
        raise _unwritable(path, error) from None
    try:
        with scratch:
            draft = Path(scratch.name, "draft")
            yield draft
            if isinstance(path, Address):
                upload(draft, path)
                return
            for written in filter(Path.is_file, Path(scratch.name).rglob("*")):
                with written.open("rb+") as file:
                    os.fsync(file.fileno())
            earlier = draft.with_name("earlier")
            try:
                if replaces_folder and path.is_dir():  # which takes two moves
                    path.rename(earlier)
                draft.replace(path)
            finally:
                if os.path.lexists(earlier) and not path.exists():
                    earlier.rename(path)
    except OSError as error:
        raise WriteError(f"{path}: could not be written ({error.strerror or error}).") from error


def is_taken(path: Path | Address, ignored: Collection[str] = ()) -> bool:
    """Whether writing a folder here would overwrite something. Entries that match the `ignored` globs do not count."""
    try:
        _check_place(path)
        if isinstance(path, Address):
            return path.is_file() or (path.is_dir() and any(path.iterdir()) and not (path / UNFINISHED).exists())
        return any(not any(map(entry.match, ignored)) for entry in path.iterdir())
    except FileNotFoundError:
        return False
    except NotADirectoryError:
        return path.exists()
    except OSError as error:
        raise _unwritable(path, error) from None


def check_replaceable(path: _Place, kind: str, is_of_kind: Callable[[_Place], bool]) -> None:
    """Refuse a path that holds anything but an earlier output of this `kind`, such as "forecast", or nothing."""
    if not is_taken(path) or (path.is_file() and not path.stat().st_size):
        return
    try:
        if (path.is_file() or path.is_dir()) and is_of_kind(path):
            return
    except StoreError:
        raise
    except Exception:  # decoders raise every kind of error for a file that is not theirs
        pass
    raise InputError(f"{path}: this exists, and is not an earlier {kind}. Choose another name, or delete it.")


def _check_place(path: Path | Address) -> None:
    if isinstance(path, Address):
        check_writable(path)
    else:
        refuse_address(path)


def _unwritable(path: Path | Address, error: OSError) -> InputError:
    return InputError(f"{path}: cannot be written ({error.strerror}). Choose another place.")
