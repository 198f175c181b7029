"""What `compare` and `tune` share: a folder that the same command finds again, and a parent run in MLflow."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from stforecast.config.settings import Settings
from stforecast.data.sensor_data import read_sources
from stforecast.errors import InputError, quiet
from stforecast.features.dataset import WindowDataset
from stforecast.features.preparation import prepare
from stforecast.training.plan import with_choices
from stforecast.workflows import run_folder
from stforecast.workflows.identity import digest, digests_of, identify, terms_of
from stforecast.workflows.run_record import job_name, record_terms

if TYPE_CHECKING:
    from stforecast.tracking.runs import Run


class Campaign(NamedTuple):
    """A set of trainings on the same data: a comparison or a tuning."""

    folder: Path
    key: str  # its own, and no other's
    run: "Run"
    settings: Settings  # with what is chosen from the data
    fingerprint: str

    def read(self, tables: Mapping[str, Any]) -> WindowDataset:
        """The data, read anew. What there is to tell of it was told when the campaign was opened."""
        with quiet("stforecast", logging.ERROR):
            dataset = prepare(read_sources(self.settings, tables), self.settings)
        self.require_same_data({"fingerprint": dataset.fingerprint})
        return dataset

    def require_same_data(self, metrics: Mapping[str, Any]) -> None:
        """Refuse scores of other data. Each training reads the files anew, and a live export may have grown."""
        if metrics["fingerprint"] != self.fingerprint:
            raise InputError(
                f"The data has changed since {self.folder} was begun, so its scores cannot be compared. "
                "Start again, on a copy that stays as it is."
            )


@contextmanager
def open_campaign(
    command: str,
    settings: Settings,
    tables: Mapping[str, Any],
    out: Path | None,
    own_terms: Mapping[str, Any],
    fresh: Iterable[str],
) -> Iterator[Campaign]:
    """Open the folder and the parent run. The data is read here, so that a fault in it is told once.

    `own_terms` amend the settings that a rerun must keep.
    `fresh` are patterns for the folders that may hold no earlier training.
    """
    dataset = prepare(read_sources(settings, tables), settings)
    terms = {key: value for key, value in (terms_of(settings) | dict(own_terms)).items() if value is not None}
    digests = digests_of(dataset)
    folder = (out or Path("runs", f"{command}-{digest([terms, digests, version('stforecast')])[:8]}")).absolute()

    if not (identity := folder / f"{command}.json").is_file() and not run_folder.is_free(folder):
        raise InputError(f"{folder} exists, and is not from an earlier '{command}'. Choose another --out.")
    with run_folder.held(folder):
        key, is_new = identify(identity, terms, digests)
        _refuse_if_trained(own for pattern in fresh for own in sorted(folder.glob(pattern)))

        from stforecast.tracking.runs import tracked_run  # MLflow is slow to load

        name = f"{command} · {job_name(settings, dataset.windows.schema)}"
        with tracked_run(key, is_new, name, {"run_folder": str(folder)}) as run:
            record_terms(run, terms, settings, dataset)
            campaign = Campaign(folder, key, run, with_choices(settings, dataset), dataset.fingerprint)
            del dataset  # each training reads its own copy
            yield campaign


def _refuse_if_trained(folders: Iterable[Path]) -> None:
    """Refuse earlier results of a user's backbone, which would pass for those of its present code."""
    for folder in folders:
        if run_folder.is_done(folder) or any(folder.glob(f"{run_folder.CHECKPOINTS}/*.ckpt")):
            raise InputError(
                f"{folder} holds an earlier training of your backbone, whose code may have changed since. "
                "If it has not, add --resume. If it has, give the class a new name, or choose another --out."
            )
