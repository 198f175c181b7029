"""Every setting, with its default and its range."""

import codecs
import re
from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from stforecast.config.durations import parse_duration
from stforecast.config.model_names import DEFAULT_MODEL, MODELS, is_custom
from stforecast.errors import suggestion

SAMPLE_PREFIX = "sample:"
PUBLIC_PREFIX = "public:"
NAMED_PREFIXES = (SAMPLE_PREFIX, PUBLIC_PREFIX)
DEFAULT_SAMPLE = f"{SAMPLE_PREFIX}vlinder"


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _checked_duration(text: str) -> str:
    parse_duration(text)
    return text


def stated_for(entries: Sequence[str], variable: str) -> str | None:
    """What entries like `speed=km/h` say of a variable. One without a name is for all others."""
    stated = {name.strip().casefold(): value.strip() for name, _, value in (own.rpartition("=") for own in entries)}
    return stated.get(variable.casefold(), stated.get(""))


def parse_bounds(text: str) -> tuple[float | None, float | None]:
    """The floor and the ceiling in `0..100`, `0..` or `..`."""
    if not (match := re.fullmatch(r"(-?\d+(?:\.\d+)?)?\.\.(-?\d+(?:\.\d+)?)?", text.strip())):
        raise ValueError(f"{text!r} is no range. Write it like level=0..4.5, or level=0.. for a floor alone.")
    floor, ceiling = (None if bound is None else float(bound) for bound in match.groups())
    if floor is not None and ceiling is not None and floor >= ceiling:
        raise ValueError(f"{text!r} is no range. Put the floor first.")
    return floor, ceiling


Duration = Annotated[str, AfterValidator(_checked_duration)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class ReadSettings(Section):
    """How to understand a file of readings. A saved model keeps these for fresh data."""

    layout: Literal["auto", "wide", "long"] = "auto"
    header: bool | None = None
    time: Texts = ()
    node: str | tuple[str, ...] | None = None
    variable: Texts = ()
    value: Texts = ()
    slots: Texts | None = None
    pattern: str | None = None
    names: Texts = ()
    start: str | None = None
    step: Duration | None = None
    stamps: Literal["auto", "start", "end", "instant"] = "auto"
    timezone: str | None = None
    dayfirst: bool | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    missing: Texts = ()
    mask_sentinels: bool = True
    units: Texts = ()
    angles: Texts | None = None
    future: Texts = ()
    dated: bool = True
    since: str | None = None
    until: str | None = None
    region: tuple[float, float, float, float] | None = None  # south, north, west and east, or the same in y and x
    store_above: int = Field(default=250_000_000, ge=0)  # cells

    @property
    def node_name(self) -> str | None:
        """The setting data.node for NetCDF, Zarr and GRIB. A list names the columns of a table."""
        return self.node if isinstance(self.node, str) else None

    @field_validator("pattern")
    @classmethod
    def _has_both_fields(cls, pattern: str | None) -> str | None:
        if pattern is not None and not re.fullmatch(r"{node}.+{variable}|{variable}.+{node}", pattern):
            raise ValueError(f"{pattern!r} is no pattern. Write it like {{node}}_{{variable}}.")
        return pattern

    @field_validator("encoding")
    @classmethod
    def _is_encoding(cls, name: str | None) -> str | None:
        try:
            return None if name is None else codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"{name!r} is no encoding. Name one like cp1250, shift_jis or utf-16-le.") from None

    @field_validator("region", mode="before")
    @classmethod
    def _has_four_sides(cls, sides: Any) -> Any:
        if sides is not None and (len(_as_list(sides)) != 4 or float(sides[0]) > float(sides[1])):
            raise ValueError(f"{sides} is no region. Write it as [south, north, west, east], like [49, 61, -11, 2].")
        return sides

    @field_validator("start", "since", "until", mode="before")
    @classmethod
    def _as_iso(cls, start: Any) -> Any:
        return start.isoformat() if isinstance(start, date) else start

    @field_validator("step")
    @classmethod
    def _has_unit(cls, step: str | None) -> str | None:
        if step is not None and isinstance(parse_duration(step), int):
            raise ValueError(f"{step} has no unit. Write it like 5min or 1h.")
        return step

    @field_validator("timezone")
    @classmethod
    def _is_zone(cls, name: str | None) -> str | None:
        try:
            return None if name is None else ZoneInfo(name).key
        except (KeyError, ValueError, OSError):
            raise ValueError(
                f"{name!r} is no time zone. {suggestion(str(name), sorted(available_timezones()))}"
            ) from None


class DataSettings(ReadSettings):
    files: Texts = ()
    nodes: str | None = None
    edges: str | None = None
    targets: Texts = ()
    inputs: Texts | None = None
    static: Texts | None = None
    holidays: str | None = None
    mask_frozen: bool = True
    amounts: Texts | None = None
    totals: Texts | None = None
    bounds: Texts = ()

    @field_validator("bounds")
    @classmethod
    def _are_ranges(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        for entry in entries:
            parse_bounds(entry.rpartition("=")[2])
        return entries


class GraphSettings(Section):
    kind: Literal["auto", "edges", "grid", "nearest", "correlation", "none"] = "auto"
    neighbours: int = Field(default=8, ge=1, le=256)
    edge_values: Literal["auto", "weights", "distances"] = "auto"
    threshold: float | None = Field(default=None, gt=0, lt=1)


class SplitSettings(Section):
    val: float = Field(default=0.1, gt=0, lt=1)
    test: float = Field(default=0.2, ge=0, lt=1)
    count_gaps: bool = False
    scored: int | None = Field(default=None, ge=1)  # the most origins of the validation and of the test period

    @model_validator(mode="after")
    def _leaves_training_data(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError("split.val and split.test leave nothing to train on. Their sum must be under 1.")
        return self


class ForecastSettings(Section):
    horizon: Duration = "12"
    history: Duration | None = None
    quantiles: Annotated[tuple[float, ...], BeforeValidator(_as_list)] = Field(default=(0.05, 0.5, 0.95), max_length=99)
    blend: bool = True

    @field_validator("quantiles")
    @classmethod
    def _sorted_with_median(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        if not all(0 < level < 1 for level in levels):
            raise ValueError("quantiles lie between 0 and 1, like [0.05, 0.5, 0.95].")
        return tuple(sorted({*levels, 0.5}))


class ModelSettings(Section):
    name: str = DEFAULT_MODEL
    hidden: int = Field(default=32, ge=1, le=2048)
    head: int = Field(default=128, ge=1, le=4096)
    members: int | None = Field(default=None, ge=1, le=32)
    leaders: int = Field(default=16, ge=0, le=256)
    usual: bool = True
    adaptive: bool = True
    cheb_terms: int = Field(default=3, ge=1, le=32)
    patches: int = Field(default=4, ge=1)
    dropout: float = Field(default=0.15, ge=0, lt=1)
    hops: int = Field(default=2, ge=0, le=32)
    layers: int = Field(default=1, ge=1, le=16)
    peepholes: bool = False
    flatten: bool = False
    embedding: Literal["rich", "plain"] = "rich"
    decoder: Literal["direct", "recurrent"] = "direct"

    @field_validator("name")
    @classmethod
    def _is_model(cls, name: str) -> str:
        if name not in MODELS and not is_custom(name):
            raise ValueError(f"{name!r} is no model. {suggestion(name, MODELS)} 'stforecast models' lists them.")
        return name

    @property
    def adapts(self) -> bool:
        """Whether the network follows each window's level and scale, and is trained on augmented windows."""
        return self.adaptive and self.embedding == "rich" and self.name not in ("persistence", "seasonal")

    @model_validator(mode="after")
    def _can_decode(self) -> Self:
        if self.decoder == "recurrent" and not (self.name in MODELS and MODELS[self.name].recurrent):
            raise ValueError(
                f"{self.name} has no recurrent state for a decoder to start from. Use model.decoder=direct."
            )
        return self


class TrainSettings(Section):
    epochs: int | None = Field(default=None, ge=1)
    steps: int | None = Field(default=None, ge=1)
    batch_size: int | None = Field(default=None, ge=1)
    learning_rate: float = Field(default=5e-3, gt=0)
    weight_decay: float = Field(default=0.2, ge=0)
    optimizer: Literal["muon", "adamw", "rmsprop"] = "muon"
    schedule: Literal["steady", "cosine", "constant"] = "steady"
    closing_share: float = Field(default=0.3, ge=0, le=0.9)
    median_weight: float = Field(default=5, gt=0)
    average_weights: bool = True
    sensor_dropout: float = Field(default=0.03, ge=0, lt=1)
    scheduled_sampling: float = Field(default=0.5, ge=0, le=1)
    validations: int = Field(default=10, ge=1)
    patience: int = Field(default=3, ge=1)
    precision: Literal["auto", "32", "bf16"] = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    devices: int = Field(default=1, ge=1, le=64)
    checkpoint_minutes: float = Field(default=1, gt=0)
    seed: int = Field(default=0, ge=0, lt=2**32)

    @field_validator("precision", mode="before")
    @classmethod
    def _as_text(cls, value: Any) -> str:
        return str(value)


class Settings(Section):
    data: DataSettings = DataSettings()
    graph: GraphSettings = GraphSettings()
    split: SplitSettings = SplitSettings()
    forecast: ForecastSettings = ForecastSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()

    def flat(self) -> dict[str, Any]:
        """The settings under their dotted names."""
        sections = self.model_dump(mode="json")
        return {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
