"""The entries of a comparison: each model with each seed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stforecast.config.overrides import with_overrides
from stforecast.config.own_backbone import Backbone, name_and_backbone, require_backbone
from stforecast.config.settings import Settings
from stforecast.errors import InputError

NO_GRAPH = "no-graph"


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


def model_label(settings: Settings) -> str:
    """A model's name on the leaderboard, like gcn or gcn:no-graph."""
    return settings.model.name + f":{NO_GRAPH}" * (settings.graph.kind == "none")


def entry_name(settings: Settings) -> str:
    """The name of an entry's folder, like gcn-no-graph-seed0."""
    return f"{model_label(settings).replace(':', '-')}-seed{settings.train.seed}"


def plan_entries(
    settings: Settings, models: str | Sequence[str | Backbone], seeds: int, backbone: Backbone | None = None
) -> list[Entry]:
    """Each model with each seed, seed by seed, so that a comparison cut short is still a fair one."""
    listed = models.split(",") if isinstance(models, str) else models if isinstance(models, Iterable) else [models]
    by_label: dict[str, Entry] = {}
    for model in filter(None, (model.strip() if isinstance(model, str) else model for model in listed)):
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


def _entry(settings: Settings, model: str | Backbone, backbone: Backbone | None) -> Entry:
    """The entry for one item of --models. A bare no-graph stands for the model of `settings` and its `backbone`."""
    if isinstance(model, str) and model.rpartition(":")[2] == NO_GRAPH:
        settings, model = with_overrides(settings, {"graph.kind": "none"}), model.rpartition(":")[0]
    if model:
        name, backbone = name_and_backbone(model)
        if ":" in str(name):
            raise InputError(f"--models: {name!r} is no model. Write it like gcn, gcn:{NO_GRAPH} or mine.py:Mine.")
        settings = with_overrides(settings, {"model.name": name})
    require_backbone(settings.model.name, backbone)
    return Entry(settings, backbone)
