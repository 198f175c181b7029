"""Upload a finished file or folder, so that no reader finds a part of it."""

from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from stforecast.errors import InputError, StoreError
from stforecast.remote.address import Address

UNFINISHED = ".unfinished"  # in a folder whose upload has begun, which a later one may therefore replace
_DRAFT = ".draft-"
_SEALS = (".zmetadata", ".zgroup", "zarr.json", "forecaster.json")  # without which a folder does not open
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss"}  # where a file appears whole, and folders are names
_FILES_AT_ONCE = 8


def check_writable(target: Address) -> None:
    """Refuse, before the work is done, an address that could never be written."""
    if target.is_web or "::" in str(target) or target.is_pattern:
        raise InputError(f"{target}: cannot be written. Name one file in a store, like s3://bucket/forecast.parquet.")
    if _is_object_store(target):
        bucket = target
        while bucket.parent.name:
            bucket = bucket.parent
        exists = True
        with suppress(InputError):  # the right to write below a prefix does not include that to see the bucket
            exists = bucket.exists()
        if not exists:
            raise InputError(f"{target}: there is no bucket {bucket}. Make it, or choose another place.")


def upload(draft: Path, target: Address) -> None:
    """Put a local file or folder in the place of whatever is at the target.

    A store cannot move a folder in one step. So an earlier one stays as it is until the store holds all of the new one.
    """
    if draft.is_file():
        _put(draft, target)
        return
    names = {file.relative_to(draft).as_posix() for file in draft.rglob("*") if file.is_file()}
    earlier, staged = target.files().keys() - {UNFINISHED}, target / f"{_DRAFT}{uuid4().hex}"
    if earlier:
        _for_each(target, names, lambda name: _put(draft / name, staged / name))

    def place(name: str) -> None:
        if earlier and _is_object_store(target):  # others may be unable to copy
            (target / name).request(lambda system, path: system.cp_file((staged / name).path_in(system), path))
        else:
            _put(draft / name, target / name)

    (mark := draft.with_name(UNFINISHED)).touch()
    try:
        _put(mark, target / UNFINISHED)
        _remove_all(target, earlier & {*_SEALS})
        _remove_all(target, {name for name in earlier - names if not name.startswith(_DRAFT)})
        _for_each(target, names, place)
    except (InputError, StoreError) as error:
        if not earlier:
            raise
        raise type(error)(f"{error} The new output is whole at {staged}.") from None
    _remove_all(target, {UNFINISHED})
    if earlier:  # with the copies that earlier tries have left
        for folder in {staged.name} | {name.partition("/")[0] for name in earlier if name.startswith(_DRAFT)}:
            with suppress(FileNotFoundError):
                (target / folder).request(lambda system, path: system.rm(path, recursive=True))


def _for_each(target: Address, names: Set[str], action: Callable[[str], object]) -> None:
    """Act on these files of a folder, and last on those without which it does not open."""
    with ThreadPoolExecutor(_FILES_AT_ONCE if _is_object_store(target) else 1) as pool:
        list(pool.map(action, names - {*_SEALS}))
    for name in filter(names.__contains__, _SEALS):
        action(name)


def _remove_all(target: Address, names: Set[str]) -> None:
    def remove(name: str) -> None:
        with suppress(FileNotFoundError):  # as after a try whose answer was lost
            (target / name).request(lambda system, path: system.rm_file(path))

    _for_each(target, names, remove)


def _put(file: Path, target: Address) -> None:
    if _is_object_store(target):
        target.request(lambda system, path: system.put_file(str(file), path))
        return
    draft = target.parent / f"{_DRAFT}{uuid4().hex}"

    def put_and_move(system: Any, path: str) -> None:
        system.makedirs(target.parent.path_in(system), exist_ok=True)
        system.put_file(str(file), draft.path_in(system))
        system.mv(draft.path_in(system), path)

    target.request(put_and_move)


def _is_object_store(target: Address) -> bool:
    return target.protocols[0] in _OBJECT_STORES
