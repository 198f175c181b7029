"""The search space of `tune`: which settings vary, and over what values."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from stforecast.config.overrides import with_overrides
from stforecast.config.settings import Settings
from stforecast.errors import InputError

_DEFAULT_SPACE = {
    "model.hidden": ["16", "24", "32", "48", "64", "96"],
    "model.dropout": "0..0.4",
    "train.learning_rate": "0.0005..0.02",
    "train.weight_decay": "0.001..0.3",
}
_BY_MODEL = {"model.cheb_terms": ("1..5", ("gcrn", "pygt-gconv")), "model.hops": ("1..4", ("dcnn",))}
_NOT_SEARCHABLE: tuple[str, ...] = ("data.", "split.", "forecast.horizon", "forecast.quantiles", "train.device")
# These would bend the validation loss, or act only after it is taken.
_NOT_SEARCHABLE += ("train.median_weight", "train.closing_share")


class Span(NamedTuple):
    low: int | float
    high: int | float

    @property
    def is_logarithmic(self) -> bool:
        return 0 < 10 * self.low <= self.high


Space = dict[str, Span | list[Any]]


def search_space(settings: Settings, given: Mapping[str, Any], fixed: Collection[str]) -> Space:
    """The values to try, from "LOW..HIGH" or a list for each setting. With none, the default less the `fixed`."""
    if not given:
        own = {key: span for key, (span, prefix) in _BY_MODEL.items() if settings.model.name.startswith(prefix)}
        given = {key: values for key, values in (_DEFAULT_SPACE | own).items() if key not in fixed}
    if not given:
        raise InputError(
            "--set has fixed all that is usually tuned. Name what to vary, like --search model.layers=1..3."
        )
    return {key: _choices(settings, key, values) for key, values in given.items()}


def _choices(settings: Settings, key: str, values: Any) -> Span | list[Any]:
    def checked(texts: Iterable[Any]) -> list[Any]:
        return [with_overrides(settings, {key: text}).flat()[key] for text in texts]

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
