"""The file system behind an address, whose requests are retried while the store does not answer."""

import errno
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from stforecast.errors import InputError, StoreError, python_command, suggestion
from stforecast.remote.credentials import links_of, revealed, scrubbed

log = logging.getLogger(__name__)

T = TypeVar("T")

_PATIENCE, _DEFAULT_PATIENCE = "STFORECAST_RETRY_SECONDS", 120
_FIRST_PAUSE, _LONGEST_PAUSE, _SILENT_SECONDS = 0.25, 5.0, 30
_DRIVERS = {"s3fs": "s3fs", "gcsfs": "gcsfs", "adlfs": "adlfs", "fsspec.implementations.sftp": "paramiko"}
# Every driver has exceptions of its own, and these words in their names.
_PASSING = re.compile("Connection|Timeout|Disconnected|Payload|IncompleteRead|EOFError|gaierror|error_temp")
_LASTING = re.compile("SSL|Certificate")
_MISSING = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


class Outage:
    """The failures of one request so far."""

    _noticed = -float("inf")  # many requests fail side by side, and one notice will do for them

    def __init__(self, address: str) -> None:
        self._address, self._began, self._pause = address, time.monotonic(), _FIRST_PAUSE / 2
        self._has_failed = False

    def pause_after(self, error: Exception) -> float:
        """The seconds to wait before the next try. If none is worth it, an error is raised that holds no secret."""
        causes, now = list(_causes(error)), time.monotonic()
        if isinstance(error, InputError | StoreError):
            raise error
        reason = scrubbed(_reason(causes), self._address)[:200]
        if not _is_passing(causes):
            raise self._lasting(causes, reason) from None
        if not self._has_failed:  # a long download may break off late
            self._began, self._has_failed = now, True
        if now - self._began >= (patience := _patience()):
            raise StoreError(
                f"{self._address}: the store has not answered ({reason}), after retries for {patience:g} s. "
                f"Check the address and the network. {_PATIENCE} sets how long to wait."
            ) from None
        if now - Outage._noticed > patience:
            Outage._noticed = now
            log.warning("%s: the store does not answer (%s). Retrying for %g s.", self._address, reason, patience)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return self._pause

    def _lasting(self, causes: list[BaseException], reason: str) -> Exception:
        statuses, names = _statuses(causes), " ".join(type(cause).__name__ for cause in causes)
        if "NoCredentials" in names:
            mend = "Set them as for the store's own tools or, for a public S3 bucket, set FSSPEC_S3_ANON=true."
        elif statuses & {401, 403} or isinstance(causes[0], PermissionError):
            mend = "Check the address and your credentials, which may have expired."
        elif isinstance(causes[0], _MISSING) and statuses <= {404} and not _LASTING.search(names):
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), self._address)
        elif getattr(causes[0], "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return StoreError(f"{self._address}: the disk is full. Make room, or set TMPDIR to another.")
        else:
            mend = "Check the address."
        return InputError(f"{self._address}: the request failed ({reason}). {mend}")


class Connection:
    """The file system of an address, which is made when it is first needed, and again after a failure."""

    def __init__(self, address: str) -> None:
        self._address = address
        self._made: tuple[int, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"_address": self._address, "_made": None}  # a file system would bring its password along

    def attempt(self, request: Callable[[Any], T]) -> T:
        if not (made := self._made) or made[0] != os.getpid():
            made = self._made = os.getpid(), _file_system(self._address)
        try:
            return request(made[1])
        except Exception as error:
            if not made[1].async_impl and _is_passing(list(_causes(error))):  # it has one socket, which is dead
                self._made = made[1].clear_instance_cache()
            raise

    def request(self, address: str, request: Callable[[Any], T]) -> T:
        """What `request` makes of the file system. Messages name the `address`."""
        outage = Outage(address)
        while True:
            try:
                return self.attempt(request)
            except Exception as error:
                time.sleep(outage.pause_after(error))


def protocols_of(address: str) -> list[str]:
    """The protocol of each link that names one."""
    return [found[1] for link in links_of(address) if (found := re.match(r"(\w[\w+-]*)(://|$)", link))]


def _file_system(address: str) -> Any:
    import fsspec

    options = {protocol: _options(address, protocol) for protocol in protocols_of(address)}
    return fsspec.url_to_fs(revealed(address), **options)[0]


def _options(address: str, protocol: str) -> dict[str, Any]:
    """What makes a driver give up on a silent store in good time. The user's own fsspec settings win."""
    import fsspec.config
    from fsspec.registry import known_implementations

    try:
        driver = fsspec.get_filesystem_class(protocol)
    except ValueError:
        raise InputError(
            f"{address}: {protocol}:// is no known protocol. {suggestion(protocol, known_implementations)}"
        ) from None
    except ImportError as error:
        module = known_implementations[protocol]["class"].rpartition(".")[0]
        package = _DRIVERS.get(module) or _DRIVERS.get(module.partition(".")[0])
        mend = python_command(f"pip install {package}") if package else str(error if error.args[0] else error.__cause__)
        raise InputError(f"{address}: {protocol}:// needs one more package: {mend}") from None
    own = fsspec.config.apply_config(driver, {})
    if protocol in ("s3", "s3a"):  # three layers of retries would multiply
        if re.search(r"s3a?://hidden-\w+@", address):
            raise InputError(
                f"{address}: S3 takes no key in an address. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        return {"config_kwargs": {"retries": {"total_max_attempts": 1}} | own.get("config_kwargs", {})}
    if protocol in ("http", "https"):
        from aiohttp import ClientTimeout

        # By default a download may take five minutes in all, and a signed query is spelled anew.
        timeout = ClientTimeout(total=None, sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
        is_quoted = "?" in address and not re.search(r"[^!-~]", revealed(address))
        return {"client_kwargs": {"timeout": timeout} | own.get("client_kwargs", {}), "encoded": is_quoted}
    return {}


def _patience() -> float:
    try:
        return float(os.environ.get(_PATIENCE) or _DEFAULT_PATIENCE)
    except ValueError:
        raise InputError(f"{_PATIENCE} must be a number of seconds, like {_DEFAULT_PATIENCE}.") from None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error and those behind it. fsspec calls a web server that is down a missing file."""
    for _ in range(10):
        if error is not None:
            yield error
            error = error.__cause__


def _statuses(causes: list[BaseException]) -> set[int]:
    """The HTTP statuses that the errors tell of."""
    found = [vars(cause).get(name) for cause in causes for name in ("status", "status_code", "code")]
    responses = [response for cause in causes if isinstance(response := getattr(cause, "response", None), dict)]
    found += [response.get("ResponseMetadata", {}).get("HTTPStatusCode") for response in responses]
    return {status for status in found if isinstance(status, int)}


def _is_passing(causes: list[BaseException]) -> bool:
    if _statuses(causes) & {408, 429, 500, 502, 503, 504}:
        return True
    names = " ".join(kind.__name__ for cause in causes for kind in type(cause).__mro__)
    is_unreachable = any(getattr(cause, "errno", None) in (errno.ENETUNREACH, errno.EHOSTUNREACH) for cause in causes)
    return (is_unreachable or bool(_PASSING.search(names))) and not _LASTING.search(names)


def _reason(causes: list[BaseException]) -> str:
    """The deepest cause, without the addresses that libraries quote in their own spelling."""
    text = " ".join(str(getattr(causes[-1], "strerror", None) or causes[-1]).split())
    return repr(re.sub(r"[,:]? ?(url=)?\S*://\S*", "", text))[1:-1] or type(causes[-1]).__name__
