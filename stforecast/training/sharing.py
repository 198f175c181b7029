"""Hand the chief's data to its team, with one memory-mapped copy of the large arrays on each machine."""

import mmap
import pickle
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, NamedTuple

import cloudpickle

from stforecast.errors import WriteError
from stforecast.training.team import Team

_SMALLEST_MAPPED = 1 << 16
_ALIGNMENT = 64
_BYTES_SENT_AT_ONCE = 32 << 20


class Parcel(NamedTuple):
    """Passed only between the processes of one run, and never stored."""

    pickled: bytes
    spans: list[tuple[int, int]]  # of the large arrays, in their file


def share(team: Team, content: Any = None) -> Any:
    """The chief's `content`. Even the chief gets the shared copy, and can let its own go."""
    if team.place.size == 1:
        return content
    team.wait_for_all()  # so that the files below last only a moment
    try:
        with TemporaryDirectory(prefix="stforecast-") as scratch:
            own = Path(scratch, "arrays")
            parcel = team.broadcast(pack(content, own) if team.is_chief else None)
            files = dict(reversed(team.gather((team.place.machine, own))))  # of each machine's first process
            if len(files) > 1:
                _send_to_other_machines(team, own)
            content = unpack(parcel, files[team.place.machine])
            team.wait_for_all()
    except OSError as error:
        raise WriteError(
            f"{gettempdir()}: the processes' copy of the data could not be written ({error.strerror}). "
            "Set TMPDIR to a folder with more room."
        ) from None
    return content


def pack(content: object, path: Path) -> Parcel:
    spans = []
    with path.open("wb") as file:

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _SMALLEST_MAPPED:
                return True
            start = file.tell()
            spans.append((start, start + file.write(buffer.raw())))
            file.write(bytes(-file.tell() % _ALIGNMENT))
            return False

        return Parcel(cloudpickle.dumps(content, 5, stays_in_pickle), spans)


def unpack(parcel: Parcel, path: Path) -> Any:
    if not parcel.spans:
        return pickle.loads(parcel.pickled)
    with path.open("rb") as file:
        # Copy-on-write, since torch refuses arrays that are read-only.
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(parcel.pickled, buffers=[mapped[start:stop] for start, stop in parcel.spans])


def _send_to_other_machines(team: Team, own: Path) -> None:
    with own.open("rb" if team.is_chief else "wb") as file:
        while piece := team.broadcast(file.read(_BYTES_SENT_AT_ONCE) if team.is_chief else None):
            if not team.is_chief and not team.place.local_rank:
                file.write(piece)
    team.wait_for_all()
