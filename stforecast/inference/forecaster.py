"""The Forecaster: the trained product."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
import torch
from torch import nn

from stforecast.config.overrides import amend_reading
from stforecast.config.paths import Location, location
from stforecast.config.question import Asked, Question
from stforecast.data.panel import Panel
from stforecast.data.sources import Source
from stforecast.errors import ForecastError, InputError, log_notices
from stforecast.features.fitted import Features
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.graphs.graph import Graph
from stforecast.inference import storage
from stforecast.inference.assembly import new_network, sizes_of
from stforecast.inference.blending import blend_shift
from stforecast.inference.calibration import Calibration
from stforecast.inference.distribution import Distribution
from stforecast.inference.forecast import Forecast
from stforecast.inference.headroom import apply_headroom
from stforecast.inference.origins import choose_origin
from stforecast.inference.paths import Paths
from stforecast.inference.rolling import Forecasts, RollingBands, SumsCache
from stforecast.inference.status import Status, status_of
from stforecast.inference.widening import widened
from stforecast.interop.signals import from_signal, has_times, is_signal
from stforecast.models.backbones import BackboneFactory
from stforecast.models.batch import Inputs

if TYPE_CHECKING:
    import xarray as xr

_NODE_WINDOWS_AT_ONCE, _VALUES_AT_ONCE = 4096, 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class Forecaster:
    """A trained model, complete and immutable. It needs neither the training data nor pickle.

    Test scores, backtests and `predict` all go through `forecast`.
    """

    schema: Schema
    features: Features
    calibration: Calibration
    distribution: Distribution
    network: nn.Module
    run_folder: Path | None = None  # where `train` has returned it, like `metrics`
    metrics: Mapping[str, Any] = field(default_factory=dict)
    # A model in service gets much the same readings again and again. This saves time, and changes no answer.
    _cache: SumsCache = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, model: storage.SavedModel, backbone: BackboneFactory | None = None) -> Self:
        """The Forecaster with these parts, and with a network of its own."""
        network = new_network(model.schema, model.features, backbone)
        try:
            network.load_state_dict(model.weights)
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise InputError(f"The model's weights are of another backbone. Pass the one it had. {reason}") from None
        return cls(model.schema, model.features, model.calibration, model.distribution, network.eval())

    @classmethod
    def load(cls, folder: Location, backbone: BackboneFactory | None = None) -> Self:
        return cls.of(storage.read(folder), backbone)

    @property
    def graph(self) -> Graph:
        return self.features.nodes.graph

    def forecast(self, windows: Windows, origins: np.ndarray) -> Iterator[Forecast]:
        """Forecast in float32, a few origins at a time, each from nothing later than itself."""

        def run(earlier: np.ndarray) -> Forecasts:
            return ((some, scaled) for some, _, scaled in self._run(windows, earlier))

        bands, scaler = RollingBands(windows, self.calibration, run, self._cache), self.features.scaler
        for some, inputs, scaled in self._run(windows, origins):
            status, unaided = status_of(windows, some, inputs), self._unaided(inputs, bands.is_apart)
            banded = widened(bands.calibrated(some, scaled), status, windows, some, inputs, unaided)
            values = scaler.in_range(scaler.restore(banded), self.schema.quantiles.index(0.5), inputs.readings.numpy())
            decoded = windows.decoder.forecasts(values, some, inputs)
            yield Forecast(decoded, status, some, windows.panel.clock, self.schema, inputs, scaled, values)

    def predict(
        self,
        data: Source | Sequence[Source],
        at: object = None,
        settings: Mapping[str, Any] | None = None,
        **asked: Unpack[Asked],
    ) -> "xr.Dataset":
        """Forecast from the end of the readings in `data`, or from the last step at or before the time `at`.

        The keywords `over`, `how`, `by`, `above`, `below`, `mean` and `samples` are the options of the command.
        """
        from stforecast.inference.cf_dataset import to_dataset  # the command line does without xarray

        forecast = self.forecast_at(self.read(data, settings), at, question=Question.of(asked))
        log_notices(forecast.notices)
        return to_dataset(forecast)

    def read(self, data: Source | Sequence[Source], settings: Mapping[str, Any] | None = None) -> Panel:
        """Read fresh data as the training data was read, but for `settings` such as {"data.timezone": "UTC"}."""
        if is_signal(data):
            if self.schema.reading.dated and not has_times(data):
                raise InputError(
                    "The model needs times, which this signal lacks. Use from_signal(signal, start, step)."
                )
            data = from_signal(data).readings
        panel = self.schema.read(data, amend_reading(self.schema.reading, settings or {}))
        log_notices(panel.notices)
        return panel

    def forecast_at(
        self, panel: Panel, at: object = None, option: str = "--at", question: Question | None = None
    ) -> Forecast:
        """The forecast from one origin. Messages call the time `at` by the name `option`."""
        windows = Windows(panel, self.schema, self.features)
        origin, notices = choose_origin(windows, at, option)
        forecast = next(self.forecast(windows, origins := np.array([origin])))
        if question:
            paths = Paths(windows, self.distribution, question)
            forecast, notices = paths.answered(forecast), notices + paths.notices
        return replace(forecast, notices=(*notices, *windows.silence_notices(origins)))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a self-contained model folder. Nothing that exists is overwritten."""
        model = storage.SavedModel(
            self.schema, self.features, self.calibration, self.distribution, self.network.state_dict()
        )
        storage.write(location(folder), model)

    def _run(self, windows: Windows, origins: np.ndarray) -> Iterator[tuple[np.ndarray, Inputs, np.ndarray]]:
        """Some of the origins, their inputs, and the scaled quantiles in order, before calibration."""
        device = next(self.network.parameters()).device
        sizes = sizes_of(self.schema, self.features)
        values = (sizes.history + sizes.horizon) * sizes.variables * sizes.quantiles
        at_once = max(min(_NODE_WINDOWS_AT_ONCE, _VALUES_AT_ONCE // values) // sizes.nodes, 1)
        for start in range(0, len(origins), at_once):
            some = origins[start : start + at_once]
            inputs = windows.batch(some).inputs
            with torch.inference_mode(), torch.autocast(device.type, enabled=False):
                scaled = self.network(Inputs(*(part.to(device) for part in inputs))).quantiles.cpu().numpy()
            if not np.isfinite(scaled).all():
                raise ForecastError("The network's forecast is not finite. Look for absurd readings, or train again.")
            scaled = _in_order(scaled)
            apply_headroom(scaled, self.calibration.by_headroom, windows)
            if (blend := self.calibration.blend).any():
                shift = blend_shift(blend, scaled[..., self.schema.quantiles.index(0.5)], windows, some, inputs)
                scaled += (shift * (status_of(windows, some, inputs) == Status.ok))[..., None]  # as on validation
            yield some, inputs, scaled

    def _unaided(self, inputs: Inputs, is_apart: bool) -> np.ndarray:
        """Which targets lack readings in a way that the network has not learnt to do without.

        It has learnt outages at some nodes, but not a target that no node has. Unless it adapts, neither.
        """
        is_missing = np.isnan(inputs.readings.numpy()[..., : len(self.schema.targets)])
        if not self.schema.model.adapts:
            return is_missing[:, -1:]
        return is_missing.all(axis=1 if is_apart else (1, 2), keepdims=True)


def _in_order(quantiles: np.ndarray) -> np.ndarray:
    """The quantiles, sorted where they cross. Sorting is slow, and seldom needed."""
    is_crossed = (quantiles[..., 1:] < quantiles[..., :-1]).any(axis=-1)
    quantiles[is_crossed] = np.sort(quantiles[is_crossed], axis=-1)
    return quantiles
