"""Unpack compressed files and archives, up to the limit on their size."""

import bz2
import gzip
import lzma
import tarfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from stforecast.data.limits import check_unpacked

_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(pa.input_stream, compression="zstd"),
}
_BYTES_AT_ONCE = 1 << 24


def decompress(path: Path, name: str, plain: Path) -> Path:
    with _DECOMPRESSORS[path.suffix.lower()](path) as packed, plain.open("wb") as file:
        while chunk := packed.read(_BYTES_AT_ONCE):
            check_unpacked(name, file.tell() + len(chunk))
            file.write(chunk)
    return plain


def extract(path: Path, name: str, folder: Path) -> None:
    if path.suffix.lower() not in (".tar", ".tgz"):
        with zipfile.ZipFile(path) as zipped:
            check_zip(name, zipped)
            zipped.extractall(folder)
        return
    with tarfile.open(path) as tarred:
        check_unpacked(name, sum(member.size for member in tarred))
        # tarfile takes a cut or a damaged header for the end, where a whole archive has only zeros left.
        tarred.fileobj.seek(tarred.offset)
        if set(tarred.fileobj.read(_BYTES_AT_ONCE)) != {0}:
            raise tarfile.ReadError("the archive is cut short or damaged")
        tarred.extractall(folder, filter="data")


def check_zip(name: str, zipped: zipfile.ZipFile) -> None:
    check_unpacked(name, sum(member.file_size for member in zipped.infolist()))
