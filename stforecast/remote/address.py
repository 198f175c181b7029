"""The Address: a remote file or folder, with the methods of a Path that reading needs."""

import io
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import IO, Any, Literal, NamedTuple, Self, TypeVar
from urllib.parse import unquote

from stforecast.errors import InputError, StoreError
from stforecast.remote.connection import Connection, protocols_of
from stforecast.remote.credentials import hidden, links_of, revealed

T = TypeVar("T")

_WILDCARD = re.compile(r"[*?]|\[[^:]*\]")
# The first of these that a store gives changes when a file does.
_VERSIONS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "Last-Modified", "modify", "CRC")


class Stat(NamedTuple):
    st_size: int  # 0 where a web server does not tell
    version: str  # empty where the store has none


class Address:
    """Nothing is asked of the store until a method needs it. `str` gives the address without its secrets.

    A missing file raises FileNotFoundError, a refusal InputError, and a store that stays silent StoreError.
    """

    def __init__(self, text: str, connection: Connection | None = None, info: Mapping[str, Any] | None = None) -> None:
        self._text = text if connection else hidden(text)
        self.connection, self._listed = connection or Connection(self._text), info
        links = links_of(self._text)
        at = next(index for index, link in enumerate(links) if "://" in link)  # the link that has the path
        head, mark, stand_in = links[at].partition("?hidden-")
        self._head, self._query = re.sub(r"(?<![:/])/+$", "", head), mark + stand_in
        self._before, self._after = links[:at], links[at + 1 :]
        self.protocols = protocols_of(self._text)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Address({self._text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Address) and other._text == self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __truediv__(self, name: str) -> Self:
        return self._child(name) if name else self

    @property
    def is_web(self) -> bool:
        """Whether it is on a web server, which lists no folders and need not serve parts of a file."""
        return self._head.startswith(("http://", "https://"))

    @property
    def name(self) -> str:
        name = self._head.rpartition("/")[2]
        return unquote(name).rpartition("/")[2] if self.is_web else name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> Self:
        protocol, _, path = self._head.partition("://")
        return self._at(f"{protocol}://{path.rpartition('/')[0]}")

    @property
    def is_pattern(self) -> bool:
        return bool(_WILDCARD.search(self._head))

    def path_in(self, file_system: Any) -> str:
        return str(file_system._strip_protocol(revealed(self._head + self._query)))

    def request(self, request: Callable[[Any, str], T]) -> T:
        """What `request` makes of the file system and the path in it, retried while the store does not answer."""

        def afresh(file_system: Any) -> T:
            file_system.invalidate_cache()  # a folder gains files while a notebook runs
            return request(file_system, self.path_in(file_system))

        return self.connection.request(self._text, afresh)

    def is_same(self, other: "Address") -> bool:
        """Whether both may name one file, as s3://a/b and s3a://a/b/ do."""
        paths = {own._head.partition("://")[2].rpartition("@")[2] for own in (self, other)}
        return len(paths) == 1 and self._after == other._after

    def exists(self) -> bool:
        return self._kind() is not None

    def is_dir(self) -> bool:
        return (not self.is_web or self.suffix.lower() == ".zarr") and self._kind() == "directory"

    def is_file(self) -> bool:
        return self._kind() not in (None, "directory")

    def stat(self) -> Stat:
        return _stat(self._info())

    def iterdir(self) -> Iterator[Self]:
        return iter(() if self.is_web else self._found(lambda system, path: system.ls(path, detail=True)))

    def files(self) -> dict[str, Stat]:
        """All files below this folder, by their relative names, from one listing."""
        found = [] if self.is_web else self._found(lambda system, path: system.find(path, detail=True).values())
        return {file._head.removeprefix(self._head).lstrip("/"): file.stat() for file in found}

    def matches(self) -> list[Self]:
        """What this pattern matches. As in a shell, a wildcard matches no name that starts with a dot."""
        base = self
        while base.is_pattern:
            base = base.parent

        def glob(system: Any, _: str) -> Any:
            # By default, the drivers that walk folder by folder leave out one that fails.
            strict = {} if system.async_impl else {"on_error": _raise_unless_missing}
            return system.glob(self.path_in(system), detail=True, **strict).values()

        dotted = self._head.count("/.")
        return [match for match in base._found(glob) if match._head.count("/.") <= dotted]

    def read_bytes(self) -> bytes:
        return self.request(lambda system, path: system.cat_file(path))

    def open(self, mode: Literal["rb"] = "rb") -> IO[bytes]:
        """A seekable file, of which only what is read is fetched. A web server's is fetched whole."""
        if not self.is_web:
            return io.BufferedReader(_RangedFile(self))
        file = TemporaryFile()  # noqa: SIM115 (the caller closes it)
        self.request(lambda system, path: (file.seek(0), file.truncate(), system.get_file(path, file)))
        file.seek(0)
        return file

    def download(self, folder: Path) -> Path:
        """A copy of the file, under its own name."""
        copy, size = folder / (self.name if self.name.strip(".") else "data"), self.stat().st_size
        if size > shutil.disk_usage(folder).free:
            raise InputError(f"{self}: its {size:,} bytes do not fit in {folder.parent}. Set TMPDIR to a larger disk.")
        self.request(lambda system, path: system.get_file(path, os.fspath(copy)))
        return copy

    def _info(self) -> Mapping[str, Any]:
        if self.is_web and self.suffix.lower() == ".zarr":
            is_store = any((self / mark).exists() for mark in ("zarr.json", ".zgroup"))
            return {"type": "directory"} if is_store else self.request(lambda system, path: system.info(path))
        return self._listed or self.request(lambda system, path: system.info(path))

    def _kind(self) -> str | None:
        try:
            return str(self._info()["type"])  # fsspec's own `exists` says no for a store that is down
        except FileNotFoundError:
            return None

    def _found(self, search: Callable[[Any, str], Any]) -> list[Self]:
        """The entries that a search finds below this folder, each with what the listing said of it."""

        def named(system: Any, path: str) -> dict[str, Any]:
            folder = path.partition("?")[0] if self._query else path
            return {
                info["name"].strip("/").removeprefix(folder.strip("/")).strip("/"): info
                for info in search(system, path)
            }

        return [self._child(name, info) for name, info in self.request(named).items() if name]

    def _child(self, name: str, info: Mapping[str, Any] | None = None) -> Self:
        return self._at(self._head + "/" * (not self._head.endswith("/")) + name, info)

    def _at(self, head: str, info: Mapping[str, Any] | None = None) -> Self:
        return type(self)("::".join([*self._before, head + self._query, *self._after]), self.connection, info)


class _RangedFile(io.RawIOBase):
    """A remote file that is opened again after a failure, if it is still the same."""

    def __init__(self, address: Address) -> None:
        self._address, self._position = address, 0
        self._file: Any = None
        self._stat = _stat(address.request(lambda system, path: system.info(path)))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._stat.st_size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self.read(max(self._stat.st_size - self._position, 0)) or b""  # by default, in requests of 8 kB

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._stat.st_size - self._position)
        content = self._address.request(lambda system, path: self._read(system, path, count)) if count > 0 else b""
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _read(self, system: Any, path: str, count: int) -> bytes:
        file, self._file = self._file, None
        if file is None:
            if _stat(system.info(path)) != self._stat:
                raise StoreError(f"{self._address}: the file changed while it was read. Try again.")
            file = system.open(path, "rb", cache_type="none")
        file.seek(self._position)
        content, self._file = file.read(count), file
        return bytes(content)

    def close(self) -> None:
        self._file = None
        super().close()


def _stat(info: Mapping[str, Any]) -> Stat:
    return Stat(info.get("size") or 0, str(next(filter(None, map(info.get, _VERSIONS)), "")))


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
