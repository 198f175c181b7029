"""The entries of a comparison: each model with each seed."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stforecast.config.overrides import with_overrides
from stforecast.config.own_backbone import Backbone, name_and_backbone, require_backbone
from stforecast.config.settings import Settings
from stforecast.errors import InputError

NO_GRAPH = "no-graph"


class Entry(NamedTuple):
    settings: Settings
    backbone: Backbone | None

    @property
    def label(self) -> str:
        return model_label(self.settings)

    @property
    def folder_name(self) -> str:
        return entry_name(self.settings)


def model_label(settings: Settings) -> str:
    return settings.model.name + f":{NO_GRAPH}" * (settings.graph.kind == "none")


def entry_name(settings: Settings) -> str:
    return f"{model_label(settings).replace(':', '-')}-seed{settings.train.seed}"


def plan_entries(
    settings: Settings, models: str | Sequence[str | Backbone], seeds: int, backbone: Backbone | None = None
) -> list[Entry]:
    """Every model with the first seed comes first, so that a comparison cut short is still a fair one."""
    listed = models.split(",") if isinstance(models, str) else models if isinstance(models, Iterable) else [models]
    entrants: dict[str, tuple[Settings, Backbone | None]] = {}
    for model in filter(None, (model.strip() if isinstance(model, str) else model for model in listed)):
        own, own_backbone = _entrant(settings, model, backbone)
        if entrants.setdefault(label := model_label(own), (own, own_backbone))[1] is not own_backbone:
            raise InputError(f"--models: two backbones would both be called {label}. Give each a name of its own.")
    if not entrants or seeds < 1:
        raise InputError("A comparison needs a model and a seed at least, like --models gcrn2-gru,gcn --seeds 3.")
    return [
        Entry(with_overrides(own, {"train.seed": seed}), own_backbone)
        for seed in range(settings.train.seed, settings.train.seed + seeds)
        for own, own_backbone in entrants.values()
    ]


def _entrant(settings: Settings, model: str | Backbone, backbone: Backbone | None) -> tuple[Settings, Backbone | None]:
    """A bare no-graph stands for the model of `settings`, whose `backbone` this is."""
    if isinstance(model, str) and model.rpartition(":")[2] == NO_GRAPH:
        settings, model = with_overrides(settings, {"graph.kind": "none"}), model.rpartition(":")[0]
    if model:
        name, backbone = name_and_backbone(model)
        if ":" in str(name):
            raise InputError(f"--models: {name!r} is no model. Write it like gcn, gcn:{NO_GRAPH} or mine.py:Mine.")
        settings = with_overrides(settings, {"model.name": name})
    require_backbone(settings.model.name, backbone)
    return settings, backbone
