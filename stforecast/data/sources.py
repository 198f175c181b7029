"""Sources, which are what the user names (files, folders, globs, addresses, named sets), and their items."""

import glob
import hashlib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, Union

import pandas as pd

from stforecast.config.paths import Location, location
from stforecast.config.settings import NAMED_PREFIXES
from stforecast.data.archives import decompress, extract
from stforecast.data.limits import DEFAULT_LIMITS, Limits, check_text
from stforecast.data.named import named_set
from stforecast.errors import InputError, StoreError
from stforecast.remote.address import Address
from stforecast.remote.credentials import revealed

if TYPE_CHECKING:
    import polars as pl
    import xarray as xr

Source: TypeAlias = Union[
    str, PathLike[str], Address, pd.DataFrame, "pl.DataFrame", "pl.LazyFrame", "xr.Dataset", "xr.DataArray"
]

_SUFFIXES = {
    "text": ".csv .tsv .txt .tab .dat",
    "parquet": ".parquet .pq",
    "workbook": ".xlsx .xlsm .xlsb .xls .ods",
    "netcdf": ".nc .nc3 .nc4 .cdf .netcdf",
    "zarr": ".zarr",
    "grib": ".grib .grib1 .grib2 .grb .grb1 .grb2",
    "hdf5": ".h5 .hdf5 .hdf",
    "numpy": ".npz .npy",
    "archive": ".zip .tar .tgz",
    "compressed": ".gz .bz2 .xz .zst",
}
_KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_SIGNATURES = {
    **dict.fromkeys((b"CDF\x01", b"CDF\x02", b"CDF\x05"), "netcdf"),
    **{b"\x89HDF": "hdf5", b"GRIB": "grib", b"PAR1": "parquet", b"PK\x03\x04": "archive"},
}
_PICKLES = {".pkl", ".pickle", ".pt", ".pth", ".joblib"}
_NOT_DATA = re.compile(r"\.|~\$|__MACOSX|read_?me|licen[cs]e", re.IGNORECASE)
_FORMS_THAT_WORK = {
    "readings": "CSV, Parquet, Excel, NetCDF, Zarr, GRIB, HDF5 or NPZ",
    "nodes": "a CSV, Parquet or Excel table of ids and coordinates",
    "forecasts": "a CSV, Parquet or Excel table of origin, lead, node and forecast",
    "edges": "an edge list (source, target, and weight or distance) or a square matrix, in CSV, Parquet, Excel or NPY",
}


class Item(NamedTuple):
    name: str  # for messages
    label: str  # names a node or a variable where the content does not
    kind: str  # a key of _SUFFIXES, or "frame" or "xarray" for an object
    content: Any  # a Path, the Address of a Zarr store or a Parquet file, or the object
    limits: Limits = DEFAULT_LIMITS


@contextmanager
def opened(sources: Source | Sequence[Source], part: str = "readings", name: str | None = None) -> Iterator[list[Item]]:
    """The items behind the sources, which messages call `name`. Fetched and unpacked files last for the block."""
    if not (expanded := expand_sources(sources)):
        raise InputError("No data was given. Name a file of readings.")
    with TemporaryDirectory(prefix="stforecast-") as scratch:
        yield [item for source in expanded for item in _items(source, name, part, Path(scratch))]


def expand_sources(sources: Source | Sequence[Source]) -> list[Any]:
    """The sources, with each folder and glob replaced by its files."""
    expanded: list[Any] = []
    for source in sources if isinstance(sources, list | tuple) else [sources]:
        if isinstance(source, str | PathLike | Address) and not str(source).startswith(NAMED_PREFIXES):
            with reading(str(place := location(source))):
                expanded += _files_behind(place)
        else:
            expanded.append(source)
    return expanded


def files_under(place: Location) -> dict[str, tuple[int, str]]:
    """The size and version of a file, under the name "", or of each file in a store. Empty where they are unknown."""
    if isinstance(place, Address):
        listed = place.files() if place.is_dir() else {"": place.stat()}
        return {**listed} if all(stat.version for stat in listed.values()) else {}  # a size alone hides a change
    files = {file.relative_to(place).as_posix(): file for file in place.rglob("*") if file.is_file()}
    stats = {name: file.stat() for name, file in (files if place.is_dir() else {"": place}).items()}
    return {name: (stat.st_size, str(stat.st_mtime_ns)) for name, stat in stats.items()}


def source_key(place: Location) -> str:
    """A digest of where a source is, the same in every process. It is slow, since an address may hold a password."""
    where = revealed(str(place)) if isinstance(place, Address) else str(place.resolve())
    rounds = 100_000 if isinstance(place, Address) and where != str(place) else 1
    return hashlib.pbkdf2_hmac("sha256", where.encode(errors="surrogateescape"), b"stforecast", rounds).hex()[:16]


def is_polars(source: object) -> bool:
    """Whether it is a Polars frame, eager or lazy. Only those who have one have imported Polars."""
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(source, polars.DataFrame | polars.LazyFrame)


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a library's complaint about a damaged file into a message. Decoders raise every kind of error for one."""
    try:
        yield
    except (InputError, StoreError, MemoryError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or next(iter(str(error).splitlines()), type(error).__name__)
        mend = "Check the path" if isinstance(error, FileNotFoundError | PermissionError) else "Copy or export it again"
        raise InputError(f"{name}: cannot be read ({repr(reason)[1:-1][:200]}). {mend}.") from error


def _items(source: Any, name: str | None, part: str, scratch: Path) -> list[Item]:
    if isinstance(source, str):
        contents = expand_sources(named_set(source).part(part))
        return [
            item
            for content in contents
            for item in _items(content, None if isinstance(content, Path) else source, part, scratch)
        ]
    if not isinstance(source, Path | Address):
        return [_object(source, name, part)]
    name, suffix = name or _shown(source), source.suffix.lower()
    if suffix in _PICKLES or suffix in (".json", ".mat"):
        why = "a pickle can run code, so it is never opened" if suffix in _PICKLES else f"{suffix} files are not read"
        raise InputError(f"{name}: {why}. Give {_FORMS_THAT_WORK[part]}.")
    with reading(name):
        kind, size = "zarr" if source.is_dir() else _KINDS.get(suffix), source.stat().st_size
        if isinstance(source, Address):
            if kind == "zarr" or (kind == "parquet" and not source.is_web):
                return [Item(name, source.stem, kind, source)]
            check_text(name, size * (kind == "text"))
            source = source.download(Path(mkdtemp(dir=scratch)))
        if kind in (None, "netcdf"):  # data stores send GRIB and ZIP under the name that was asked for
            kind = _kind_by_content(source) or kind or "text"
        if kind not in ("compressed", "archive"):
            return [Item(name, source.stem, kind, source)]
        folder = Path(mkdtemp(dir=scratch))
        if kind == "compressed":
            members = {decompress(source, name, folder / source.stem): name}
        else:
            extract(source, name, folder)
            members = {file: f"{name}/{file.relative_to(folder)}" for file in _files_in(folder, name)}
    if len(Path(name).parts) > 64:  # an archive can hold itself
        raise InputError(f"{name}: archives are nested too deeply. Unpack it yourself.")
    return [item for file, shown in members.items() for item in _items(file, shown, part, scratch)]


def _shown(source: Location) -> str:
    """What messages call a source. Settings hold absolute paths, which are long and not what was typed."""
    with suppress(ValueError, OSError):
        if isinstance(source, Path):
            return str(source.relative_to(Path.cwd()))
    return str(source)


def _kind_by_content(path: Path) -> str | None:
    if not path.is_file():  # a pipe can be read only once
        return None
    with path.open("rb") as file:
        return _SIGNATURES.get(file.read(4))


def _object(source: Any, name: str | None, part: str) -> Item:
    if is_polars(source):
        source = source.lazy().collect().to_pandas()
    kind = "frame" if isinstance(source, pd.DataFrame) else type(source).__module__.partition(".")[0]
    if kind not in ("frame", "xarray"):
        raise InputError(f"The {part} must be a path, a DataFrame or an xarray object, not {type(source).__name__}.")
    return Item(name or f"the {part} {type(source).__name__}", "value", kind, source)


def _files_behind(path: Location) -> list[Location]:
    matches: Iterable[Location] = ()
    if isinstance(path, Address):
        matches = path.matches() if path.is_pattern and (path.is_web or not path.exists()) else ()
    elif not path.exists():
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (may be absolute)
    found = sorted(matches, key=_natural_order) or [path]
    return [file for match in found for file in (_files_in(match, str(match)) if _is_folder(match) else [match])]


def _is_folder(path: Location) -> bool:
    return path.is_dir() and not any((path / mark).exists() for mark in ("zarr.json", ".zgroup"))


def _files_in(folder: Location, name: str) -> list[Any]:
    """The data files in a folder or, where it has none, those in the folders one level further down."""
    level = [folder]
    for _ in range(4):
        entries = [entry for parent in level for entry in parent.iterdir() if not _NOT_DATA.match(entry.name)]
        level = [entry for entry in entries if _is_folder(entry)]
        files = [entry for entry in entries if not entry.is_dir() or entry not in level]
        bare = [file for file in files if not level and not file.suffix[1:].isalpha()]  # like 725030-2023
        if files := [file for file in files if file.suffix.lower() in _KINDS] or bare:
            return sorted(files, key=_natural_order)
    raise InputError(f"{name}: there is no data file in it. Name the files to read.")


def _natural_order(path: Location) -> list[str]:
    """A sort key under which 2.csv comes before 10.csv."""
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", str(path))]
