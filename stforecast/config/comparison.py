"""The entries of a comparison: each model with each seed, and the rivals."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from typing import Any, Literal, NamedTuple

from stforecast.config.model_names import MODELS, RIVALS, is_custom
from stforecast.config.overrides import with_overrides
from stforecast.config.own_backbone import Backbone, name_and_backbone, require_backbone
from stforecast.config.paths import user_path
from stforecast.config.settings import Settings
from stforecast.errors import InputError, python_command, suggestion

NO_GRAPH = "no-graph"
RIVAL_PREFIX = "rival-"  # of a rival's folder
_CHRONOS, _CHRONOS_CHECKPOINT = "chronos-2", "amazon/chronos-2"
_PACKAGES = {"lightgbm": "lightgbm", "chronos": "chronos-forecasting"}  # by the name that they are imported under
_LONGEST_LABEL = 200


class Entry(NamedTuple):
    """One model with one seed."""

    settings: Settings
    backbone: Backbone | None

    @property
    def label(self) -> str:
        return model_label(self.settings)

    @property
    def folder_name(self) -> str:
        return entry_name(self.settings)


class RivalEntry(NamedTuple):
    label: str
    kind: Literal["table", "baseline", "lightgbm", "chronos"]
    source: Any = None  # a table or its file, or the checkpoint of a pretrained model
    origins: int | None = None  # how many a slow rival is run on

    @property
    def folder_name(self) -> str:
        return rival_name(self.label)


class Plan(NamedTuple):
    entries: list[Entry]
    rivals: list[RivalEntry]

    @property
    def labels(self) -> list[str]:
        return [*dict.fromkeys(entry.label for entry in self.entries), *(rival.label for rival in self.rivals)]


def rival_name(label: str) -> str:
    """The name of a rival's folder, like rival-lightgbm. Any label gets a plain one of its own."""
    plain = re.sub(r"[^a-z0-9]+", "-", label.lower())[:40].strip("-")
    return RIVAL_PREFIX + (plain if plain == label else f"{plain}-{hashlib.sha256(label.encode()).hexdigest()[:8]}")


def model_label(settings: Settings) -> str:
    """A model's name on the leaderboard, like gcn or gcn:no-graph."""
    return settings.model.name + f":{NO_GRAPH}" * (settings.graph.kind == "none")


def entry_name(settings: Settings) -> str:
    """The name of an entry's folder, like gcn-no-graph-seed0."""
    return f"{model_label(settings).replace(':', '-')}-seed{settings.train.seed}"


def plan_comparison(
    settings: Settings,
    models: str | Sequence[str | Backbone],
    seeds: int,
    backbone: Backbone | None = None,
    forecasts: Mapping[str, Any] | None = None,
    origins: int | None = None,
) -> Plan:
    """What --models and --forecasts name. A rival that lacks its package or its file is refused here, at once."""
    if origins is not None and origins < 1:
        raise InputError(f"--origins {origins}: a rival needs one origin at least.")
    named = [(model, _rival(model, origins)) for model in _listed(models)]
    rivals = list({rival.label: rival for _, rival in named if rival}.values())
    trained = [model for model, rival in named if not rival]
    entries = plan_entries(settings, trained, seeds, backbone) if trained or not rivals else []
    tables = [_table(name, source) for name, source in (forecasts or {}).items()]
    if taken := {table.label for table in tables} & {*Plan(entries, rivals).labels}:
        raise InputError(f"--forecasts: {min(taken)!r} is in --models too. Give the table another name.")
    return Plan(entries, tables + rivals)


def parse_forecasts(pairs: Iterable[str]) -> dict[str, str]:
    """The files of --forecasts NAME=FILE, by name."""
    files: dict[str, str] = {}
    for pair in pairs:
        name, _, file = pair.partition("=")
        if not file:
            raise InputError(f"--forecasts {pair!r}: give a name and a file, like mine=forecasts.csv.")
        if files.setdefault(name, file) != file:
            raise InputError(f"--forecasts: two files are called {name!r}. Give each a name of its own.")
    return files


def plan_entries(
    settings: Settings, models: str | Sequence[str | Backbone], seeds: int, backbone: Backbone | None = None
) -> list[Entry]:
    """Each model with each seed, seed by seed, so that a comparison cut short is still a fair one."""
    by_label: dict[str, Entry] = {}
    for model in _listed(models):
        entry = _entry(settings, model, backbone)
        if by_label.setdefault(label := entry.label, entry).backbone is not entry.backbone:
            raise InputError(f"--models: two backbones would both be called {label}. Give each a name of its own.")
    if not by_label or seeds < 1:
        raise InputError("A comparison needs a model and a seed at least, like --models gcrn2-gru,gcn --seeds 3.")
    return [
        Entry(with_overrides(entry.settings, {"train.seed": seed}), entry.backbone)
        for seed in range(settings.train.seed, settings.train.seed + seeds)
        for entry in by_label.values()
    ]


def _listed(models: str | Sequence[str | Backbone]) -> list[str | Backbone]:
    listed = models.split(",") if isinstance(models, str) else models if isinstance(models, Iterable) else [models]
    return list(filter(None, (model.strip() if isinstance(model, str) else model for model in listed)))


def _rival(model: str | Backbone, origins: int | None) -> RivalEntry | None:
    """The rival that an item of --models names, if it is one."""
    if not isinstance(model, str) or (name := model.partition(":")[0]) not in RIVALS:
        return None
    variant = model.partition(":")[2]
    if name == _CHRONOS and variant != NO_GRAPH:
        is_folder = variant and user_path(variant).is_dir()
        checkpoint = str(user_path(variant).absolute()) if is_folder else variant or _CHRONOS_CHECKPOINT
        rival = RivalEntry(_checked_label("--models", model), "chronos", checkpoint, origins)
    elif model == name:
        rival = RivalEntry(name, "lightgbm" if name == "lightgbm" else "baseline")
    else:
        raise InputError(f"--models: {model!r} is no model. Write it as {name}.")
    if rival.kind in _PACKAGES and not find_spec(rival.kind):
        raise InputError(f"{name} needs one more package: {python_command(f'pip install {_PACKAGES[rival.kind]}')}")
    return rival


def _table(name: str, source: Any) -> RivalEntry:
    label = _checked_label("--forecasts", name)
    if isinstance(source, str | PathLike) and not (source := user_path(source)).exists():
        raise InputError(f"--forecasts {label}={source}: there is no such file. Check the path.")
    return RivalEntry(label, "table", source)


def _checked_label(option: str, label: object) -> str:
    if not (isinstance(label, str) and label.strip() and label.isprintable() and len(label) <= _LONGEST_LABEL):
        raise InputError(f"{option}: {label!r:.60} is no name. Use 1 to {_LONGEST_LABEL} printable characters.")
    return label


def _entry(settings: Settings, model: str | Backbone, backbone: Backbone | None) -> Entry:
    """The entry for one item of --models. A bare no-graph stands for the model of `settings` and its `backbone`."""
    if isinstance(model, str) and model.rpartition(":")[2] == NO_GRAPH:
        settings, model = with_overrides(settings, {"graph.kind": "none"}), model.rpartition(":")[0]
    if model:
        name, backbone = name_and_backbone(model)
        if ":" in str(name):
            raise InputError(f"--models: {name!r} is no model. Write it like gcn, gcn:{NO_GRAPH} or mine.py:Mine.")
        if not backbone and name not in MODELS and not is_custom(str(name)):
            near = suggestion(str(name), [*MODELS, *RIVALS])
            raise InputError(f"--models: {name!r} is no model. {near} 'stforecast models' lists them.")
        settings = with_overrides(settings, {"model.name": name})
    require_backbone(settings.model.name, backbone)
    return Entry(settings, backbone)
