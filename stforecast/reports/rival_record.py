"""What a comparison keeps of a rival. It has as much of a RunRecord as the leaderboard needs."""

import math
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field

from stforecast.atomic import atomic_write
from stforecast.config.settings import Settings
from stforecast.errors import InputError
from stforecast.features.schema import Schema

RIVAL = "rival.json"

_Number = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]  # JSON lacks NaN


class OriginErrors(NamedTuple):
    """The fields of the same names in a run's Evidence, for the first target."""

    split_stops: np.ndarray
    origins: np.ndarray
    origin_error: np.ndarray
    origin_weight: np.ndarray


class _Scores(BaseModel):
    count: int
    mae: _Number
    rmse: _Number
    mape: _Number
    mae_by_lead: list[_Number]
    coverage: _Number = math.nan
    width: _Number = math.nan


class _Metrics(BaseModel):
    target: str
    fingerprint: str
    period_origins: int
    parameters: _Number
    seconds: _Number
    forecast_seconds: _Number
    scores: dict[str, _Scores]


class _Stored(BaseModel):
    label: str
    key: str
    metrics: _Metrics
    settings: Settings
    data: Schema
    split_stops: tuple[int, int, int]
    by_origin: list[tuple[int, float, float]] = Field(min_length=1)  # its step, absolute errors summed, and weight


class RivalRecord(NamedTuple):
    label: str
    key: str  # a digest of what it was asked to be, beyond the comparison's own terms
    settings: Settings
    schema: Schema
    metrics: dict[str, Any]
    evidence: OriginErrors

    @property
    def split(self) -> str:
        return "test" if self.evidence.split_stops[2] > self.evidence.split_stops[1] else "validation"

    @property
    def scores(self) -> dict[str, Any]:
        """The scores of the "model" and of each baseline, on the rival's own origins."""
        return self.metrics["scores"]

    def save(self, path: Path) -> None:
        stops, origins, errors, weights = self.evidence
        content = {
            "label": self.label,
            "key": self.key,
            "metrics": self.metrics,
            "settings": self.settings,
            "data": self.schema,
            "split_stops": stops.tolist(),
            "by_origin": list(zip(origins.tolist(), errors[:, 0].tolist(), weights[:, 0].tolist(), strict=True)),
        }
        with atomic_write(path) as draft:
            draft.write_text(_Stored.model_validate(content).model_dump_json() + "\n", encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            stored = _Stored.model_validate_json(path.read_bytes())
        except (OSError, ValueError):
            raise InputError(f"{path}: the file is missing or damaged. Run the comparison again.") from None
        origins, errors, weights = np.array(stored.by_origin).T
        evidence = OriginErrors(np.array(stored.split_stops), origins.astype(int), errors[:, None], weights[:, None])
        return cls(stored.label, stored.key, stored.settings, stored.data, stored.metrics.model_dump(), evidence)
