"""A Zarr store at an address, read chunk by chunk."""

import asyncio
import json
import posixpath
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from threading import Lock
from typing import Any

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype

from stforecast.errors import InputError
from stforecast.remote.address import Address
from stforecast.remote.connection import Outage

_METADATA = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
_BLOSC_LENGTH = slice(12, 16)  # where a chunk states its own
_ONE_SOCKET = Lock()  # which is all that a driver without asyncio has


def zarr_store(place: Path | Address) -> Any:
    """What xarray and Zarr take for the store in this place."""
    return place.absolute() if isinstance(place, Path) else RemoteStore(place)


class RemoteStore(Store):
    """Zarr reads a missing chunk as fill values. So one counts as missing only while the rest of the store is there."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, root: Address) -> None:
        super().__init__(read_only=True)
        self._root = root
        self._witness: Address | None = None  # a file of metadata that was read
        self._blosc_arrays: set[str] = set()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteStore) and other._root == self._root

    def __str__(self) -> str:
        return str(self._root)

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        file, is_metadata = self._root / key, key.endswith(_METADATA)
        outage = Outage(str(self._root))
        while True:
            try:
                content = await asyncio.to_thread(self._fetch, file, *_ends(byte_range), not is_metadata)
            except Exception as error:
                try:
                    await asyncio.sleep(outage.pause_after(error))  # a thread that slept would hold up Ctrl-C
                except FileNotFoundError:
                    return None
            else:
                if is_metadata:
                    self._witness = self._witness or file
                    self._blosc_arrays |= _blosc_arrays(key, json.loads(content))
                elif byte_range is None and key.partition("/")[0] in self._blosc_arrays:
                    self._check_length(key, content)
                return prototype.buffer.from_bytes(content)

    def _check_length(self, key: str, chunk: bytes) -> None:
        """Blosc would fill a chunk that is cut short with whatever lies in memory."""
        if int.from_bytes(chunk[_BLOSC_LENGTH], "little") != len(chunk):
            raise InputError(f"{self._root}: the chunk {key} is cut short or damaged. Copy the store again.")

    def _fetch(self, file: Address, start: int | None, end: int | None, is_chunk: bool) -> bytes:
        def read(system: Any) -> bytes:
            try:
                content = system.cat_file(file.path_in(system), start=start, end=end)
            except FileNotFoundError:
                if is_chunk and self._witness and not system.exists(self._witness.path_in(system)):
                    raise ConnectionError("its files have gone") from None
                raise
            is_whole = start is not None and (start < 0 or end is not None) and len(content) > (end or 0) - start
            return content[start:end] if is_whole else content  # a web server may ignore the range

        def in_turn(system: Any) -> bytes:
            if system.async_impl:
                return read(system)
            with _ONE_SOCKET:
                return read(system)

        return file.connection.attempt(in_turn)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, byte_range) for key, byte_range in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self._root / key).is_file)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for entry in await asyncio.to_thread((self._root / prefix.strip("/")).iterdir):
            yield entry.name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self._root.files):
            if name.startswith(prefix):
                yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()


def _blosc_arrays(key: str, metadata: dict[str, Any]) -> set[str]:
    """The arrays in a file of metadata, its own or consolidated ones, whose chunks are written by Blosc last."""
    if key.endswith(".zattrs"):
        return set()
    inner = (metadata.get("consolidated_metadata") or metadata).get("metadata") or {}
    described = {posixpath.dirname(key): metadata} | {name.removesuffix("/.zarray"): own for name, own in inner.items()}
    last = {name: own.get("compressor") or (own.get("codecs") or [{}])[-1] for name, own in described.items()}
    return {name for name, own in last.items() if isinstance(own, dict) and "blosc" in (own.get("id"), own.get("name"))}


def _ends(byte_range: ByteRequest | None) -> tuple[int | None, int | None]:
    match byte_range:
        case RangeByteRequest(start, end):
            return start, end
        case OffsetByteRequest(offset):
            return offset, None
        case SuffixByteRequest(suffix):
            return -suffix, None
    return None, None
