"""What `compare` and `tune` vary: the members of a comparison, and the space of a search."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from stforecast.config.own_backbone import Backbone, name_and_backbone, require_backbone
from stforecast.config.resolving import resolve
from stforecast.config.settings import Settings
from stforecast.errors import InputError

NO_GRAPH = "no-graph"

_USUAL_SPACE = {
    "model.hidden": ["16", "24", "32", "48", "64", "96"],
    "model.dropout": "0..0.4",
    "train.learning_rate": "0.0005..0.02",
    "train.weight_decay": "0.001..0.3",
}
_OF_ONE_KIND = {"model.cheb_terms": ("1..5", ("gcrn", "pygt-gconv")), "model.hops": ("1..4", ("dcnn",))}
_NOT_SEARCHABLE: tuple[str, ...] = ("data.", "split.", "forecast.horizon", "forecast.quantiles", "train.device")
# These would bend the validation loss, or act only after it is taken.
_NOT_SEARCHABLE += ("train.median_weight", "train.closing_share")


class Member(NamedTuple):
    settings: Settings
    backbone: Backbone | None

    @property
    def label(self) -> str:
        return model_label(self.settings)

    @property
    def folder_name(self) -> str:
        return member_name(self.settings)


class Span(NamedTuple):
    low: int | float
    high: int | float

    @property
    def is_logarithmic(self) -> bool:
        return 0 < 10 * self.low <= self.high


Space = dict[str, Span | list[Any]]


def changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    return resolve(None, settings.flat(), changes)


def model_label(settings: Settings) -> str:
    return settings.model.name + f":{NO_GRAPH}" * (settings.graph.kind == "none")


def member_name(settings: Settings) -> str:
    return f"{model_label(settings).replace(':', '-')}-seed{settings.train.seed}"


def plan_members(
    settings: Settings, models: str | Sequence[str | Backbone], seeds: int, backbone: Backbone | None = None
) -> list[Member]:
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
        Member(changed(own, {"train.seed": seed}), own_backbone)
        for seed in range(settings.train.seed, settings.train.seed + seeds)
        for own, own_backbone in entrants.values()
    ]


def _entrant(settings: Settings, model: str | Backbone, backbone: Backbone | None) -> tuple[Settings, Backbone | None]:
    """A bare no-graph stands for the model of `settings`, whose `backbone` this is."""
    if isinstance(model, str) and model.rpartition(":")[2] == NO_GRAPH:
        settings, model = changed(settings, {"graph.kind": "none"}), model.rpartition(":")[0]
    if model:
        name, backbone = name_and_backbone(model)
        if ":" in str(name):
            raise InputError(f"--models: {name!r} is no model. Write it like gcn, gcn:{NO_GRAPH} or mine.py:Mine.")
        settings = changed(settings, {"model.name": name})
    require_backbone(settings.model.name, backbone)
    return settings, backbone


def search_space(settings: Settings, given: Mapping[str, Any], fixed: Collection[str]) -> Space:
    """`given` holds "LOW..HIGH" or a list for each setting. Without any, the usual space less what is `fixed`."""
    if not given:
        own = {key: span for key, (span, kinds) in _OF_ONE_KIND.items() if settings.model.name.startswith(kinds)}
        given = {key: values for key, values in (_USUAL_SPACE | own).items() if key not in fixed}
    if not given:
        raise InputError(
            "--set has fixed all that is usually tuned. Name what to vary, like --search model.layers=1..3."
        )
    return {key: _choices(settings, key, values) for key, values in given.items()}


def _choices(settings: Settings, key: str, values: Any) -> Span | list[Any]:
    def checked(texts: Iterable[Any]) -> list[Any]:
        return [changed(settings, {key: text}).flat()[key] for text in texts]

    if key.startswith(_NOT_SEARCHABLE):
        raise InputError(f"--search {key}: trials would not be scored alike. Fix it with --set.")
    if isinstance(values, list | tuple) and values:
        return list(dict.fromkeys(checked(values)))
    if len(bounds := str(values).split("..")) == 2:
        low, high = checked(bound.strip() for bound in bounds)
        if type(low) not in (int, float):
            raise InputError(f'--search {key}={values}: this setting takes a list, like "[{low}, {high}]".')
        if low < high:
            return Span(low, high)
    raise InputError(f'--search {key}={values}: write rising numbers like 0.1..0.5, or a list like "[16, 32, 64]".')
