"""Where local stores are kept, which of them are in use, and how they are removed."""

import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from stforecast.config.paths import user_path
from stforecast.errors import WriteError

_STORES, _DRAFTS = "store-*", "draft-*"
_USERS = "users"


def home() -> Path:
    return user_path(os.environ.get("STFORECAST_STORES") or user_cache_path("stforecast") / "stores").absolute()


class Claim:
    """Keeps a folder from being removed while this object lives. A `temporary` one is then removed."""

    def __init__(self, folder: Path, temporary: bool = False) -> None:
        self.folder, lock = folder, FileLock(folder / _USERS / uuid4().hex, thread_local=False)
        with nullcontext() if temporary else suppress(OSError):  # a store may be shared for reading only
            lock.acquire()
        self.release = weakref.finalize(self, _release, lock, folder if temporary else None)

    @classmethod
    def draft(cls) -> "Claim":
        """A new folder for work in progress. What a killed process has left is removed first."""
        with explaining_full_disk():
            remove(_DRAFTS)
            (folder := home() / _DRAFTS.replace("*", uuid4().hex)).mkdir(mode=0o700, parents=True)
            return cls(folder, temporary=True)


def _release(lock: FileLock, temporary: Path | None) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
    if temporary:
        shutil.rmtree(temporary, ignore_errors=True)


def folders() -> list[Path]:
    return sorted([*home().glob(_STORES), *home().glob(_DRAFTS)])


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file() and file.parent.name != _USERS)


def is_in_use(folder: Path) -> bool:
    for user in (folder / _USERS).glob("*"):
        try:
            with FileLock(user, blocking=False):
                pass
        except (Timeout, OSError):
            return True
    return False


def remove(pattern: str) -> None:
    """Remove the stores of this name, but for those in use. A folder that was never claimed is not ours, or is new."""
    for folder in home().glob(pattern):
        if (folder / _USERS).is_dir() and not is_in_use(folder):
            with suppress(OSError):  # under its own name a store is whole
                shutil.rmtree(folder.rename(home() / _DRAFTS.replace("*", uuid4().hex)))


def clear() -> None:
    remove(_STORES)
    remove(_DRAFTS)


@contextmanager
def explaining_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"{home()}: the local store of the readings could not be written ({error.strerror or error}). Set "
            "STFORECAST_STORES to a folder with more room, or free some with 'stforecast stores --clear'."
        ) from None
