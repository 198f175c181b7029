"""The Recipe: one experiment of a paper, with its settings and its results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pydantic import Field, ValidationError

from stforecast.config.overrides import first_fault
from stforecast.config.settings import Section, TrainSettings
from stforecast.errors import InputError, suggestion

if TYPE_CHECKING:
    from stforecast.papers.lab import Lab


class Setup(Section):
    """A recipe's settings, which `--set` can change. Each recipe adds the sizes of its own network and data."""

    steps: int = Field(ge=1)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(default=0, ge=0)
    optimizer: Literal["adamw", "rmsprop"] = "adamw"
    schedule: Literal["cosine", "constant"] = "cosine"
    precision: Literal["auto", "32", "bf16"] = "32"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    seed: int = Field(default=0, ge=0, lt=2**31)

    def training(self, seed: int) -> TrainSettings:
        """The trainer's settings, free of the forecasters' defaults: no early stop and no weight averaging."""
        shared: dict[str, Any] = self.model_dump(include=set(Setup.model_fields)) | {"seed": seed}
        return TrainSettings(**shared, closing_share=0, average_weights=False, validations=15, patience=self.steps)


class Result(NamedTuple):
    """One test score, beside the published one."""

    label: str
    metric: str  # logged as test/METRIC
    values: Sequence[float]  # one for each seed, split or fold
    published: str = ""
    decimals: int = 1

    @property
    def mean(self) -> float:
        return fmean(self.values)

    def __str__(self) -> str:
        spread = f" ± {stdev(self.values):.{self.decimals}f}" if len(self.values) > 1 else ""
        return f"{self.mean:.{self.decimals}f}{spread}"


@dataclass(frozen=True)
class Recipe:
    about: str
    measure: str
    load: Callable[[Any], Any]  # from the setup to the data, before anything is written
    run: Callable[[Any, Any, "Lab"], list[Result]]  # takes the data and the setup
    default: Setup
    differences: str  # from the paper's protocol, at any size
    full: Mapping[str, Any] = field(default_factory=dict)  # what the paper's size changes

    def setup(self, full: bool, changes: Mapping[str, Any]) -> Setup:
        """The default settings, or those of the paper's size, with `changes`."""
        settings = self.default.model_dump() | dict(self.full if full else {})
        for key in changes:
            if key not in settings:
                raise InputError(f"{key!r} is not a setting of this recipe. {suggestion(key, settings)}")
        try:
            return self.default.model_validate(settings | dict(changes))
        except ValidationError as error:
            raise InputError(": ".join(filter(None, first_fault(error)))) from None

    def departures(self, setup: Setup) -> list[str]:
        """The settings in which `setup` differs from that of `--full`, as text."""
        own, full = setup.model_dump(), self.setup(True, {}).model_dump(exclude={"seed", "device", "glove"})
        return [f"{key} {own[key]} (--full: {value})" for key, value in full.items() if own[key] != value]
