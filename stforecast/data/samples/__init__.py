"""The built-in data sets, which DATA names as `sample:NAME`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from stforecast.config.settings import DEFAULT_SAMPLE, SAMPLE_PREFIX
from stforecast.data.samples.freeway import simulate_freeway
from stforecast.errors import InputError, suggestion


@dataclass(frozen=True)
class Sample:
    about: str
    parts: dict[str, Callable[[], pd.DataFrame]]

    def table(self, part: str) -> pd.DataFrame:
        if part not in self.parts:
            raise InputError(f"This sample has no {part} table. Name a file instead.")
        return self.parts[part]()


SAMPLES = {
    DEFAULT_SAMPLE: Sample(
        "real readings of 28 VLINDER weather stations in Belgium (Ghent University, MIT licence)",
        {"readings": lambda: pd.read_parquet(Path(__file__).with_name("vlinder.parquet"))},
    ),
    f"{SAMPLE_PREFIX}synthetic-freeway": Sample(
        "synthetic speeds from a freeway simulator, not measurements",
        {"readings": lambda: simulate_freeway().readings, "edges": lambda: simulate_freeway().edges},
    ),
}


def sample_named(name: str) -> Sample:
    if name not in SAMPLES:
        raise InputError(f"{name!r} is not a built-in sample. {suggestion(name, SAMPLES)}")
    return SAMPLES[name]
