"""The folder that keeps a run. One that exists is never overwritten, though its own run may be resumed."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from filelock import FileLock, Timeout

from stforecast.config.resolving import RUN_CONFIG, resolve, to_yaml
from stforecast.config.settings import Settings
from stforecast.drafts import DRAFTS, replacing
from stforecast.errors import InputError

CONFIG, METRICS, MODEL, CHECKPOINTS = RUN_CONFIG, "metrics.json", "model", "checkpoints"
_LOCK, _IDENTITY, _DONE = ".lock", f"{CHECKPOINTS}/run.json", f"{CHECKPOINTS}/.done"
_RUNS = Path("runs")
# Files may move, since their content is compared, and a run may go on with other hardware.
_MAY_CHANGE = {"data.files", "data.nodes", "data.edges", "train.devices", "train.device", "train.checkpoint_minutes"}


class RunFolder(NamedTuple):
    path: Path
    key: str  # finds the run in MLflow
    is_new: bool

    @property
    def is_done(self) -> bool:
        return all((self.path / part).exists() for part in (_DONE, MODEL, METRICS))

    def mark_done(self) -> None:
        with suppress(OSError):
            (self.path / _DONE).touch()


def is_free(folder: Path) -> bool:
    """Whether it is new, or holds no more than a process that was killed at its start leaves."""
    return not folder.exists() or (
        folder.is_dir() and all(entry.name == _LOCK or entry.match(DRAFTS) for entry in folder.iterdir())
    )


def refuse_if_taken(out: Path | None, resume: bool = False) -> None:
    if out is None or not out.exists():
        return
    is_run = (out / CONFIG).is_file() and (out / _LOCK).exists()
    if resume and is_run:
        return
    if not is_free(out):
        mend = "Add --resume to carry on with its run, or choose another --out" if is_run else "Choose another --out"
        raise InputError(f"{out} exists and is never overwritten. {mend}.")


@contextmanager
def claim(out: Path | None, settings: Settings, digests: Mapping[str, str], resume: bool) -> Iterator[RunFolder]:
    """Hold the folder against other processes. `digests` stand for the content of each part of the data."""
    folder = (out or (resume and _latest_unfinished(settings)) or new_folder(settings.model.name)).absolute()
    with held(folder):
        refuse_if_taken(folder, resume)
        for leftover in (*folder.glob(DRAFTS), *folder.glob(f"{CHECKPOINTS}/{DRAFTS}")):
            shutil.rmtree(leftover)
        yield _opened(folder, settings, dict(digests))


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


def _opened(folder: Path, settings: Settings, digests: dict[str, str]) -> RunFolder:
    if not (folder / CONFIG).exists():
        _write(folder / CONFIG, to_yaml(settings))
    elif changes := _changes(folder, settings):
        raise InputError(f"{folder} cannot be resumed: {'; '.join(changes)}. Undo that, or choose another --out.")
    if is_new := not (folder / _IDENTITY).exists():
        _write(folder / _IDENTITY, json.dumps({"key": uuid4().hex, "digests": digests}))
    try:
        identity = json.loads((folder / _IDENTITY).read_bytes())
        key, changed = identity["key"], [part for part in digests if digests[part] != identity["digests"][part]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / _IDENTITY}: the file is damaged. Choose another --out.") from None
    if changed:
        raise InputError(
            f"{folder} cannot be resumed: the data has changed, in {changed[0]}. Give the same files as before, "
            "or choose another --out."
        )
    return RunFolder(folder, key, is_new)


def _changes(folder: Path, settings: Settings) -> list[str]:
    before: dict[str, Any] = resolve(folder / CONFIG).flat()
    now = {key: value for key, value in settings.flat().items() if key not in _MAY_CHANGE}
    return [
        f"{key} was {json.dumps(before[key])} and is now {json.dumps(value)}"
        for key, value in now.items()
        if value != before[key]
    ]


def _latest_unfinished(settings: Settings) -> Path | None:
    for config in sorted(_RUNS.glob(f"*/{CONFIG}"), key=lambda path: -path.stat().st_mtime):
        with suppress(InputError):
            if not (config.parent / _DONE).exists() and resolve(config).data.files == settings.data.files:
                return config.parent
    return None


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


def _write(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
