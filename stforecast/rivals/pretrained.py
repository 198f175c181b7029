"""The rival `chronos-2`: a pretrained model of that family, which learns nothing from the data."""

from typing import Any

import numpy as np
import torch
from chronos import BaseChronosPipeline, ChronosBoltPipeline, ChronosPipeline

from stforecast.errors import InputError
from stforecast.features.windows import Windows
from stforecast.inference.baselines import week_of
from stforecast.models.baselines import persistence
from stforecast.rivals.rival import MEDIAN, Rival, as_readings, band_levels

_CONTEXT_WEEKS, _CONTEXT_STEPS = 4, (512, 2048)
_LARGEST_GROUP = 256  # of nodes. Attention between them costs its square


def load_chronos(checkpoint: str, windows: Windows, origins: np.ndarray, seed: int) -> Rival:
    """The model in a folder, or with this name on the Hugging Face hub. It sees the first target alone."""
    try:
        pipeline = BaseChronosPipeline.from_pretrained(checkpoint, trust_remote_code=False)
    except Exception as error:  # the hub's client and each file's reader raise their own
        reason = next(iter(str(error).splitlines()), type(error).__name__)[:300]
        raise InputError(
            f"{checkpoint}: no Chronos model could be loaded ({reason}). Check the name, and that huggingface.co can "
            "be reached, or name a folder like chronos-2:FOLDER."
        ) from None
    schema, scaler, levels = windows.schema, windows.features.scaler, band_levels(windows.schema)
    known = getattr(pipeline, "quantiles", levels)
    if levels[0] < min(known) or levels[-1] > max(known):  # it would pass a narrower band off as this one
        levels = MEDIAN
    context = min(int(np.clip(_CONTEXT_WEEKS * week_of(windows), *_CONTEXT_STEPS)), pipeline.model_context_length)

    def from_origin(origin: int, last: np.ndarray) -> np.ndarray:
        series = windows.readings(slice(max(origin + 1 - context, 0), origin + 1))[..., :1]
        if scaler.is_angle[0]:
            series = scaler.restore((last + scaler.shorter_way(scaler.scale(series) - last))[..., None])[..., 0]
        # A node with no reading in that time keeps its last one.
        quantiles = np.tile(last[None], (schema.horizon, 1, len(levels)))
        live = np.flatnonzero(~np.isnan(series).all(axis=(0, 2)))
        for group in np.array_split(live, -(-len(live) // _LARGEST_GROUP)) if len(live) else ():
            own = _predict(pipeline, torch.from_numpy(series[:, group, 0].T.copy()), schema.horizon, levels)
            quantiles[:, group] = scaler.scale(np.sort(own.swapaxes(0, 1))[..., None])[..., 0]
        return quantiles

    def forecast(some: np.ndarray) -> np.ndarray:
        inputs = windows.batch(some).inputs
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)  # the first Chronos draws samples
            scaled = np.stack(list(map(from_origin, some, persistence(inputs).numpy()[:, 0, :, :1])))
        return as_readings(scaled, levels, windows, some, inputs)

    return Rival(forecast, origins, levels, sum(weight.numel() for weight in pipeline.inner_model.parameters()))


def _predict(pipeline: Any, series: torch.Tensor, horizon: int, levels: tuple[float, ...]) -> np.ndarray:
    """The quantiles [node, lead, level] of `series` [node, step], which are one group where the model has groups."""
    is_grouped = not isinstance(pipeline, ChronosPipeline | ChronosBoltPipeline)
    with torch.inference_mode():
        quantiles, _ = pipeline.predict_quantiles(
            series[None] if is_grouped else series, prediction_length=horizon, quantile_levels=list(levels)
        )
    return (quantiles[0] if is_grouped else quantiles).float().numpy()
