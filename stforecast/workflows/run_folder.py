"""The folder that keeps a run. One that exists is never overwritten, though its own run may be resumed."""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from stforecast.atomic import DRAFTS, atomic_write, is_taken
from stforecast.config.overrides import RUN_CONFIG, resolve, to_yaml
from stforecast.config.settings import Settings
from stforecast.errors import InputError
from stforecast.inference.storage import ARRAYS, MANIFEST
from stforecast.remote.credentials import without_stand_ins
from stforecast.workflows.identity import identify, terms_of

CONFIG, METRICS, MODEL, CHECKPOINTS = RUN_CONFIG, "metrics.json", "model", "checkpoints"
_LOCK, _IDENTITY, _DONE = ".lock", "run.json", ".done"
_RUNS, _FILL = Path("runs"), "fill"


class RunFolder(NamedTuple):
    path: Path
    key: str  # finds the run in MLflow, and marks its checkpoints
    is_new: bool


def is_done(folder: Path) -> bool:
    """Whether its run has ended, and the results are still those that it wrote."""
    with suppress(OSError):
        return (folder / _DONE).read_bytes() == _seal(folder)
    return False


def mark_done(folder: Path) -> None:
    with suppress(OSError):
        (folder / _DONE).write_bytes(_seal(folder))


def _seal(folder: Path) -> bytes:
    seal = hashlib.sha256()
    for part in (_IDENTITY, METRICS, f"{MODEL}/{MANIFEST}", f"{MODEL}/{ARRAYS}"):
        with suppress(FileNotFoundError), (folder / part).open("rb") as file:  # a fill saves no model
            seal.update(hashlib.file_digest(file, "sha256").digest())
    return seal.hexdigest().encode()


def is_free(folder: Path) -> bool:
    """Whether it is new, or holds no more than a process that was killed at its start leaves."""
    return not is_taken(folder, ignored=(_LOCK, DRAFTS))


def refuse_if_taken(out: Path | None, resume: bool) -> None:
    if out is None or is_free(out):
        return
    if not (out / _IDENTITY).is_file():
        why = f" It has no {_IDENTITY} to resume by." * resume
        raise InputError(f"{out} exists and is never overwritten.{why} Choose another --out.")
    if not resume:
        raise InputError(
            f"{out} exists and is never overwritten. Add --resume to carry on with its run, or choose another --out."
        )


@contextmanager
def claim(
    out: Path | None, settings: Settings, digests: Mapping[str, str], resume: bool, fills: bool = False
) -> Iterator[RunFolder]:
    """Hold the folder against other processes. `digests` stand for the content of each part of the data.

    A run that `fills` gaps never carries on with one that trains a forecaster, nor the reverse.
    """
    label = _FILL if fills else settings.model.name
    folder = (out or (resume and _latest_unfinished(settings, fills)) or new_folder(label)).absolute()
    with held(folder):
        refuse_if_taken(folder, resume)
        key, is_new = identify(folder / _IDENTITY, terms_of(settings), digests)
        for leftover in (*folder.glob(DRAFTS), *folder.glob(f"{CHECKPOINTS}/{DRAFTS}")):
            shutil.rmtree(leftover)
        if not is_done(folder):
            _write_config(folder, settings)  # the files may have moved
        yield RunFolder(folder, key, is_new)


@contextmanager
def held(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"{folder}: another process is training here. Stop it, or choose another --out.") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot be written ({error.strerror}). Choose another --out.") from None
    try:
        yield
    finally:
        lock.release()


def _latest_unfinished(settings: Settings, fills: bool) -> Path | None:
    for config in sorted(_RUNS.glob(f"*/{CONFIG}"), key=lambda path: -path.stat().st_mtime):
        if fills != bool(re.fullmatch(rf"\d+-\d+-{_FILL}(-\d+)?", config.parent.name)):
            continue
        with suppress(InputError):
            if not (config.parent / _DONE).exists() and _sources(resolve(config)) == _sources(settings):
                return config.parent
    return None


def _sources(settings: Settings) -> list[str]:
    return list(map(without_stand_ins, settings.data.files))


def new_folder(label: str) -> Path:
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{label}"
    for number in count(1):
        folder = _RUNS / (f"{name}-{number}" if number > 1 else name)
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"{folder}: cannot be written ({error.strerror}). Choose another with --out.") from None
        break
    return folder


def _write_config(folder: Path, settings: Settings) -> None:
    with atomic_write(folder / CONFIG) as draft:
        draft.write_text(to_yaml(settings), encoding="utf-8")
