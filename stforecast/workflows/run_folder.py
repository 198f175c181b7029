"""The folder that keeps a run. One that exists is never overwritten."""

import json
import math
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from stforecast.config.resolving import to_yaml
from stforecast.config.settings import Settings
from stforecast.errors import InputError
from stforecast.inference.writing import is_taken

CONFIG, METRICS, MODEL, CHECKPOINTS = "config.yaml", "metrics.json", "model", "checkpoints"


def refuse_if_taken(out: Path | None) -> None:
    if out is not None and is_taken(out):
        raise _taken(out)


def claim(out: Path | None, settings: Settings) -> Path:
    """Creating the config file is the claim, so two runs that start together cannot share a folder."""
    refuse_if_taken(out)
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{settings.model.name}"
    folders = [out] if out else (Path("runs", f"{name}-{number}" if number > 1 else name) for number in count(1))
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with (folder / CONFIG).open("x", encoding="utf-8") as file:
                file.write(to_yaml(settings))
        except OSError as error:
            if not (folder / CONFIG).exists():
                raise InputError(f"{folder}: cannot be written ({error.strerror}). Choose another --out.") from None
        else:
            return folder.absolute()
    raise _taken(folder)


def metrics_json(metrics: dict[str, Any]) -> str:
    return json.dumps(_without_nan(metrics), indent=2) + "\n"


def _without_nan(value: Any) -> Any:
    """JSON has no NaN, so a score of nothing is null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value


def _taken(folder: Path) -> InputError:
    return InputError(f"{folder} exists and is never overwritten. Choose another --out, or leave it out.")
