"""Each source's entry among the local stores: how it is found again, and how a change in the source is noticed."""

import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from stforecast.config.settings import DataSettings
from stforecast.data.detected import DetectedFormat
from stforecast.data.panel import Panel
from stforecast.data.sources import Item, Source, expand_sources, files_under, reading, source_key
from stforecast.data.store import manifest
from stforecast.data.store.panel import StoredPanel
from stforecast.data.store.places import Claim, explaining_full_disk, home, remove
from stforecast.data.store.shards import Layout, Shards
from stforecast.data.store.spills import Draft
from stforecast.errors import ForecastError
from stforecast.remote.address import Address

log = logging.getLogger(__name__)

ReadAgain = Callable[[], tuple[Panel, DetectedFormat]]

_NOT_FOR_READING = {"files", "nodes", "edges", "static", "holidays", "mask_frozen", "targets"}


class Store(Shards):
    """Shards that are kept from removal while this object lives, and that another machine can make for itself."""

    def __init__(self, claim: Claim, layout: Layout, digest: str, read_again: ReadAgain | None) -> None:
        super().__init__(claim.folder, layout, digest)
        self._claim, self._read_again = claim, read_again

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.folder, self.layout, self.digest, self._read_again)

    def __deepcopy__(self, memo: object) -> "Store":
        return self


def _reopened(folder: Path, layout: Layout, digest: str, read_again: ReadAgain | None) -> Shards:
    """The store as another process of the same run sees it: on a disk that they share, or else made from the source."""
    if manifest.digest_in(folder) == digest:
        return Store(Claim(folder), layout, digest, read_again)
    if read_again is None:
        raise ForecastError(
            f"{folder}: this machine cannot see the local store, and has no files to make its own from. Give the "
            "readings as files, or set STFORECAST_STORES to a folder that all machines share."
        )
    with explaining_full_disk():
        home().mkdir(parents=True, exist_ok=True)
    with FileLock(home() / "making.lock"):  # one of the machine's processes makes it, and the others find it
        panel, _ = read_again()
    if not isinstance(panel, StoredPanel) or panel.values.source.digest != digest:
        raise ForecastError(
            f"{panel.source}: this machine reads other readings than the first did. Give both the same."
        )
    return panel.values.source


class Entry:
    """The place of the store for some sources, read in one way. Its name ends in a digest of their versions.

    `terms` are all that the readings depend on besides the sources and the settings.
    """

    def __init__(
        self, sources: Source | Sequence[Source], settings: DataSettings, terms: object, read_again: ReadAgain
    ) -> None:
        self._sources, self._settings, self._terms, self._read_again = sources, settings, terms, read_again
        self.scratch = Draft()
        self._versions: dict[int, object] = {}

    def open(self) -> tuple[Panel, DetectedFormat] | None:
        """What an earlier run has stored, if the sources are as they were."""
        if not any(home().glob("store-*")) or not self._places:
            return None
        targets = self._settings.targets
        # What was read without a target, as by `inspect`, serves for any that it has.
        for named in dict.fromkeys([targets, () if self._settings.inputs is None else targets]):
            if not any(home().glob(f"{(name := self._name(named))}-*")):
                continue
            self.note_versions([Item(str(place), "", "zarr", place) for place in self._places if place.is_dir()])
            found = self._read(folder) if (folder := self._folder(name)) else None
            if found and (named == targets or {*targets} <= {*found[0].variables}):
                log.info("%s: unchanged, so its local store is used, in %s.", found[0].source, folder)
                return found
        return None

    def note_versions(self, items: Sequence[Item] = ()) -> None:
        """Note the sources' versions before they are read, so that a change during the reading shows next time.

        A Zarr store is read late and has many files, so it waits until it is among the `items`.
        """
        stores = {str(item.content): item for item in items if item.kind == "zarr"}
        for at, place in enumerate(self._places):
            if at in self._versions:
                continue
            with reading(str(place)):
                if item := stores.get(str(place)):
                    from stforecast.data.cf.files import wanted_arrays  # xarray is slow to load

                    arrays = {name: files_under(place / name) for name in wanted_arrays(item, self._settings)}
                    described = [
                        files_under(own) for name in ("zarr.json", ".zattrs") if (own := place / name).exists()
                    ]
                    self._versions[at] = [arrays, described] if any(arrays.values()) else None
                elif not place.is_dir():
                    self._versions[at] = files_under(place) if place.is_file() else None

    def draft(self) -> Path:
        self._draft = Claim.draft()
        return self._draft.folder

    def store(self, layout: Layout, digest: str) -> Store:
        return Store(self._draft, layout, digest, None)

    def keep(self, panel: StoredPanel, detected: DetectedFormat) -> Panel:
        """The panel, with its draft moved to where later runs look. That of a source without versions stays a draft."""
        draft, name = self._draft.folder, self._name(self._settings.targets)
        with explaining_full_disk():
            manifest.write(draft, panel, detected, self._whereabouts())
            if not (folder := self._folder(name)):
                return panel
            remove(f"{name}-*")  # of the sources as they were before
            with suppress(OSError):  # another process may have been quicker
                draft.rename(folder)
            store = panel.values.source
            if manifest.digest_in(folder) != store.digest or draft.exists():
                return panel
            kept = Store(Claim(folder), store.layout, store.digest, self._read_again)
        log.info("The local store is in %s. 'stforecast stores --clear' removes it.", folder)
        return replace(panel, values=replace(panel.values, source=kept))

    @cached_property
    def _places(self) -> list[Path | Address]:
        """The files and Zarr stores, or none if any source is something else."""
        places = expand_sources(self._sources)
        return places if all(isinstance(place, Path | Address) for place in places) else []

    def _whereabouts(self) -> str:
        """The sources in words that hold in any working folder. An address has stand-ins for its secrets."""
        names = [repr(str(place.resolve() if isinstance(place, Path) else place)) for place in self._places[:1]]
        return "".join(names) + f" and {len(self._places) - 1:,} more" * (len(self._places) > 1)

    def _name(self, targets: Sequence[str]) -> str:
        reading = self._settings.model_dump(mode="json", exclude=_NOT_FOR_READING)
        keys = list(map(source_key, self._places))
        return f"store-{_digest([keys, reading, targets, repr(self._terms), version('stforecast'), manifest.FORMAT])}"

    def _folder(self, name: str) -> Path | None:
        versions = [self._versions.get(at) for at in range(len(self._places))]
        return home() / f"{name}-{_digest(versions)}" if versions and all(versions) else None

    def _read(self, folder: Path) -> tuple[Panel, DetectedFormat] | None:
        if not folder.is_dir():
            return None
        claim = Claim(folder)
        if found := manifest.read(folder, lambda layout, digest: Store(claim, layout, digest, self._read_again)):
            return found
        claim.release()
        log.warning("%s: the local store is damaged, so it is made again.", folder)
        remove(folder.name)
        return None


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
