"""Send rank 0's data to the other ranks, with one memory-mapped copy of the large arrays on each machine."""

import mmap
import pickle
from pathlib import Path
from tempfile import NamedTemporaryFile, gettempdir
from typing import Any, NamedTuple

import cloudpickle

from stforecast.errors import WriteError
from stforecast.training.distributed.group import ProcessGroup

_SMALLEST_MAPPED = 1 << 16
_ALIGNMENT = 64
_BYTES_SENT_AT_ONCE = 32 << 20


class Payload(NamedTuple):
    """A pickle without its large arrays. It passes only between the processes of one run, and is never stored."""

    pickled: bytes
    spans: list[tuple[int, int]]  # of the large arrays, in their file


def share(group: ProcessGroup, content: Any = None) -> Any:
    """Rank 0's `content`. Rank 0 too gets the shared copy, and can let its own go."""
    if group.ranks.size == 1:
        return content
    group.barrier()  # so that the files below last only a moment
    try:
        # In no folder of its own: NFS keeps a mapped file until it is closed, and the folder could not be removed.
        with NamedTemporaryFile(prefix="stforecast-") as scratch:
            own = Path(scratch.name)
            payload = group.broadcast(pack(content, own) if group.is_rank_zero else None)
            files = dict(reversed(group.gather((group.ranks.machine, own))))  # of each machine's first process
            if len(files) > 1:
                _send_to_other_machines(group, own)
            content = unpack(payload, files[group.ranks.machine])
            group.barrier()
    except OSError as error:
        raise WriteError(
            f"{gettempdir()}: the processes' copy of the data could not be written ({error.strerror}). "
            "Set TMPDIR to a folder with more room."
        ) from None
    return content


def pack(content: object, path: Path) -> Payload:
    spans = []
    with path.open("wb") as file:

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _SMALLEST_MAPPED:
                return True
            start = file.tell()
            spans.append((start, start + file.write(buffer.raw())))
            file.write(bytes(-file.tell() % _ALIGNMENT))
            return False

        return Payload(cloudpickle.dumps(content, 5, stays_in_pickle), spans)


def unpack(payload: Payload, path: Path) -> Any:
    if not payload.spans:
        return pickle.loads(payload.pickled)
    with path.open("rb") as file:
        # Copy-on-write, since torch refuses arrays that are read-only.
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    return pickle.loads(payload.pickled, buffers=[mapped[start:stop] for start, stop in payload.spans])


def _send_to_other_machines(group: ProcessGroup, own: Path) -> None:
    with own.open("rb" if group.is_rank_zero else "wb") as file:
        while piece := group.broadcast(file.read(_BYTES_SENT_AT_ONCE) if group.is_rank_zero else None):
            if not group.is_rank_zero and not group.ranks.local_rank:
                file.write(piece)
    group.barrier()
