"""Python processes that import what their parent does, and learn of its end even if it is killed."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence


def start_child(
    arguments: Sequence[str], environment: Mapping[str, str] | None = None, pass_fds: Sequence[int] = ()
) -> subprocess.Popen[bytes]:
    paths = {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path)}
    return subprocess.Popen(
        [sys.executable, "-P", *arguments],  # or else a random.py beside the user's data would be imported
        stdin=subprocess.PIPE,
        env={**os.environ, **paths, **(environment or {})},
        pass_fds=pass_fds,
        start_new_session=True,  # so that Ctrl-C reaches it once, through the parent
    )


def when_parent_leaves(react: Callable[[], object]) -> None:
    """In a child: react, in another thread, once the parent has ended or has closed the child's input."""

    def wait() -> None:
        os.read(sys.stdin.fileno(), 1)
        react()

    threading.Thread(target=wait, daemon=True).start()
