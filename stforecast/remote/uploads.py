"""Upload a finished file or folder, so that no reader finds a part of it."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from stforecast.errors import InputError
from stforecast.remote.address import Address

UNFINISHED = ".unfinished"  # in a folder whose upload has begun, which a later one may therefore replace
_SEALS = (".zmetadata", ".zgroup", "zarr.json", "forecaster.json")  # without which a folder does not open
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "az", "abfs", "abfss"}  # where a file appears whole, and folders are names
_FILES_AT_ONCE = 8


def check_writable(target: Address) -> None:
    """Refuse, before the work is done, an address that could never be written."""
    if target.is_web or "::" in str(target) or target.is_pattern:
        raise InputError(f"{target}: cannot be written. Name one file in a store, like s3://bucket/forecast.parquet.")
    if _is_object_store(target):
        bucket = target
        while not str(bucket.parent).endswith("://"):
            bucket = bucket.parent
        exists = True
        with suppress(InputError):  # the right to write below a prefix does not include that to see the bucket
            exists = bucket.exists()
        if not exists:
            raise InputError(f"{target}: there is no bucket {bucket}. Make it, or choose another place.")


def upload(draft: Path, target: Address) -> None:
    """Put a local file or folder in the place of whatever is at the target."""
    if draft.is_file():
        _put(draft, target)
        return
    names = [file.relative_to(draft).as_posix() for file in draft.rglob("*") if file.is_file()]
    # A store cannot move a folder in one step. So what opens it goes first from the old one, and last into the new.
    (mark := draft.with_name(UNFINISHED)).touch()
    _put(mark, target / UNFINISHED)
    for name in sorted(target.files().keys() - {UNFINISHED}, key=lambda name: name not in _SEALS):
        _remove(target / name)
    with ThreadPoolExecutor(_FILES_AT_ONCE if _is_object_store(target) else 1) as pool:
        list(pool.map(lambda name: _put(draft / name, target / name), {*names} - {*_SEALS}))
    for name in filter(names.__contains__, _SEALS):
        _put(draft / name, target / name)
    _remove(target / UNFINISHED)


def _put(file: Path, target: Address) -> None:
    if _is_object_store(target):
        target.request(lambda system, path: system.put_file(str(file), path))
        return
    draft = target.parent / f".draft-{uuid4().hex}"

    def put_and_move(system: Any, path: str) -> None:
        system.makedirs(target.parent.path_in(system), exist_ok=True)
        system.put_file(str(file), draft.path_in(system))
        system.mv(draft.path_in(system), path)

    target.request(put_and_move)


def _remove(file: Address) -> None:
    with suppress(FileNotFoundError):  # as after a try whose answer was lost
        file.request(lambda system, path: system.rm_file(path))


def _is_object_store(target: Address) -> bool:
    return target.protocols[0] in _OBJECT_STORES
