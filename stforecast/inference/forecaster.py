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
from stforecast.features.newcomers import is_unread, with_newcomers
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.graphs.graph import Graph
from stforecast.inference import storage
from stforecast.inference.analogues import way_to
from stforecast.inference.assembly import new_network, sizes_of
from stforecast.inference.blending import blend_shift
from stforecast.inference.calibration import Calibration
from stforecast.inference.deployment import Deployment
from stforecast.inference.description import describe
from stforecast.inference.distribution import Distribution
from stforecast.inference.extension import inherited
from stforecast.inference.forecast import Forecast
from stforecast.inference.headroom import apply_headroom
from stforecast.inference.origins import choose_origin
from stforecast.inference.paths import Paths
from stforecast.inference.places import Interpolator, with_places
from stforecast.inference.rolling import Forecasts, RollingBands, SumsCache
from stforecast.inference.stages import Stage, stages_of
from stforecast.inference.status import Status, status_of, unit_notices
from stforecast.inference.widening import widen_newcomers, widened
from stforecast.models.backbones import BackboneFactory
from stforecast.models.batch import Inputs

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from stforecast.reports.pages import Page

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
    run_folder: Path | None = None  # where `train` has returned it, like `metrics`, or `load` has opened a run
    metrics: Mapping[str, Any] = field(default_factory=dict)
    backbone: BackboneFactory | None = None  # the user's own, with which the network is built for more nodes
    sensors: "Forecaster | None" = None  # the model without its places, where `Deployment` has added some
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
        return cls(
            model.schema, model.features, model.calibration, model.distribution, network.eval(), backbone=backbone
        )

    @classmethod
    def load(cls, folder: Location, backbone: BackboneFactory | None = None) -> Self:
        return cls.of(storage.read(folder), backbone)

    @property
    def graph(self) -> Graph:
        return self.features.nodes.graph

    @property
    def parts(self) -> storage.SavedModel:
        return storage.SavedModel(
            self.schema, self.features, self.calibration, self.distribution, self.network.state_dict()
        )

    def forecast(self, windows: Windows, origins: np.ndarray) -> Iterator[Forecast]:
        """Forecast in float32, a few of the rising origins at a time, each from nothing later than itself."""
        schema, scaler, added = self.schema, self.features.scaler, self.schema.added_places
        sizes, places = sizes_of(schema, self.features), Interpolator(windows, self.calibration.kriging)
        size = (sizes.history + sizes.horizon) * sizes.variables * sizes.quantiles
        at_once = max(min(_NODE_WINDOWS_AT_ONCE, _VALUES_AT_ONCE // size) // sizes.nodes, 1)
        calibrated = (self.sensors or self)._calibrated(self.sensor_windows(windows), origins, at_once)
        for some, inputs, scaled, banded, status in calibrated:
            if added:
                inputs, more = with_places(inputs, added), [(0, 0), (0, 0), (0, added), (0, 0), (0, 0)]
                scaled, banded = np.pad(scaled, more), np.pad(banded, more)
                status = np.pad(status, more[:-1], constant_values=Status.place)
            values = scaler.restore(banded)
            places.fill(values, status)
            values = scaler.in_range(values, schema.quantiles.index(0.5), inputs.readings.numpy())
            decoded = windows.decoder.forecasts(values, some, inputs)
            yield Forecast(decoded, status, some, windows.panel.clock, schema, inputs, scaled, values)

    def sensor_windows(self, windows: Windows) -> Windows:
        """The windows without the places, which the network never sees."""
        if not (own := self.sensors):
            return windows
        return Windows(windows.panel.of_nodes(np.arange(len(own.schema.nodes))), own.schema, own.features)

    def predict(
        self,
        data: Source | Sequence[Source],
        at: object = None,
        settings: Mapping[str, Any] | None = None,
        *,
        nodes: Source | None = None,
        edges: Source | None = None,
        places: Source | None = None,
        **asked: Unpack[Asked],
    ) -> "xr.Dataset":
        """Forecast from the end of the readings in `data`, or from the last step at or before the time `at`.

        The other keywords, with `over`, `how`, `by`, `above`, `below`, `mean` and `samples`, are the command's options.
        """
        from stforecast.inference.cf_dataset import to_dataset  # the command line does without xarray

        question = Question.of(asked)
        return to_dataset(_latest(Deployment(self, settings, nodes, edges, places), data, at, question))

    def predict_frame(
        self,
        data: Source | Sequence[Source],
        at: object = None,
        settings: Mapping[str, Any] | None = None,
        *,
        nodes: Source | None = None,
        edges: Source | None = None,
        places: Source | None = None,
        **asked: Unpack[Asked],
    ) -> "pd.DataFrame":
        """The forecast of `predict` as the command's table, with ids and times of the types that `data` has.

        It therefore merges with `data`, and is a Polars frame if that is one.
        """
        from stforecast.inference.frames import typed_like  # loads Zarr

        question = Question.of(asked)
        table = _latest(Deployment(self, settings, nodes, edges, places), data, at, question).to_frame()
        reading = amend_reading(self.schema.reading, settings or {})
        return typed_like(table, data, [nodes] if question.by else [data, places], reading)

    def __repr__(self) -> str:
        return describe(self.schema, self.metrics, self.run_folder)

    def plot(self, data: Source | Sequence[Source] | None = None, at: object = None, **options: Any) -> "Page":
        """The page of the forecast from `data`, or without data the run's report. A notebook shows it.

        It takes the options of `predict`, and the `node` to open on.
        """
        from stforecast.workflows.plot import plot  # Altair is slow to load

        return plot(self, data, at, **options)

    def read(self, data: Source | Sequence[Source], settings: Mapping[str, Any] | None = None) -> Panel:
        """Fresh data of the model's own nodes, read as in training but for `settings` like {"data.timezone": "UTC"}."""
        panel = self.schema.checked(Deployment(self, settings).read_as_given(data))
        log_notices(panel.notices)
        return panel

    def forecast_at(
        self, panel: Panel, at: object = None, option: str = "--at", question: Question | None = None
    ) -> Forecast:
        """The forecast from one origin. Messages call the time `at` by the name `option`."""
        windows = Windows(panel, self.schema, self.features)
        origin, notices = choose_origin(windows, at, option)
        forecast = next(self.forecast(windows, origins := np.array([origin])))
        notices += unit_notices(windows, forecast.inputs)
        if question:
            paths = Paths(windows, self.distribution, question)
            forecast, notices = paths.answered(forecast), notices + paths.notices
        return replace(forecast, notices=(*notices, *self.sensor_windows(windows).silence_notices(origins)))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a self-contained model folder. Nothing that exists is overwritten."""
        storage.write(location(folder), self.parts)

    def with_newcomers(self, windows: Windows, stage: Stage) -> Self:
        """The model in which the stage's newcomers have a state, an embedding and leaders."""
        if not len(stage.newcomers):
            return self
        state, shares = with_newcomers(windows, stage.newcomers, stage.last)
        features, weights = replace(self.features, nodes=state), inherited(self.parts.weights, stage.newcomers, shares)
        staged = self.of(self.parts._replace(features=features, weights=weights), self.backbone)
        staged.network.to(next(self.network.parameters()).device)
        return staged

    def _calibrated(
        self, windows: Windows, origins: np.ndarray, at_once: int
    ) -> Iterator[tuple[np.ndarray, Inputs, np.ndarray, np.ndarray, np.ndarray]]:
        """Some of the origins, their inputs, the scaled quantiles before and after calibration, and the status."""

        def run(earlier: np.ndarray) -> Forecasts:
            return ((some, scaled) for _, some, _, scaled in self._run(windows, earlier, at_once))

        is_new = is_unread(windows).all(axis=1, keepdims=True)
        # A newcomer's forecasts rest on more readings than the cache's digests cover.
        bands = RollingBands(windows, self.calibration, run, {} if is_new.any() else self._cache)
        for staged, some, inputs, scaled in self._run(windows, origins, at_once):
            status, unaided = status_of(staged, some, inputs), self._unaided(inputs, bands.is_apart)
            banded = widened(bands.calibrated(some, scaled), status, staged, some, inputs, unaided)
            if (unread := is_unread(staged)).any() or is_new.any():
                is_silent = inputs.readings[..., : unread.shape[1]].isnan().all(dim=1, keepdim=True).numpy()
                status = np.where(unread & is_silent, np.int8(Status.place), status)
                status[(status < Status.doubtful) & is_new] = Status.new
            yield some, inputs, scaled, banded, status

    def _run(
        self, windows: Windows, origins: np.ndarray, at_once: int
    ) -> Iterator[tuple[Windows, np.ndarray, Inputs, np.ndarray]]:
        """The windows of a stage, some of its origins, their inputs, and the scaled quantiles before calibration."""
        for stage in stages_of(windows, origins):
            model = self.with_newcomers(windows, stage)
            staged = windows if model is self else windows.with_node_state(**vars(model.features.nodes))
            for start in range(0, len(stage.origins), at_once):
                some = stage.origins[start : start + at_once]
                inputs = staged.batch(some).inputs
                scaled = model._quantiles(staged, some, inputs)
                if model is not self:
                    widen_newcomers(scaled, stage.newcomers, staged, some, inputs)
                yield staged, some, inputs, scaled

    def _quantiles(self, windows: Windows, origins: np.ndarray, inputs: Inputs) -> np.ndarray:
        device = next(self.network.parameters()).device
        with torch.inference_mode(), torch.autocast(device.type, enabled=False):
            scaled = self.network(Inputs(*(part.to(device) for part in inputs))).quantiles.cpu().numpy()
        if not np.isfinite(scaled).all():
            raise ForecastError("The network's forecast is not finite. Look for absurd readings, or train again.")
        scaled = _in_order(scaled)
        apply_headroom(scaled, self.calibration.by_headroom, windows)
        blend, analogues = self.calibration.blend, self.calibration.used_analogues
        if blend.any() or analogues:
            median = scaled[..., self.schema.quantiles.index(0.5)]
            shift = blend_shift(blend, median, windows, origins, inputs)
            if analogues:  # they share what the baselines have left
                shift += (
                    analogues.shares[:, None] * (1 - blend.sum(axis=0)) * way_to(analogues, scaled, windows, origins)
                )
            scaled += (shift * (status_of(windows, origins, inputs) == Status.ok))[..., None]  # as on validation
        return scaled

    def _unaided(self, inputs: Inputs, is_apart: bool) -> np.ndarray:
        """Which targets lack readings in a way that the network has not learnt to do without.

        It has learnt outages at some nodes, but not a target that no node has. Unless it adapts, neither.
        """
        is_missing = np.isnan(inputs.readings.numpy()[..., : len(self.schema.targets)])
        if not self.schema.model.adapts:
            return is_missing[:, -1:]
        return is_missing.all(axis=1 if is_apart else (1, 2), keepdims=True)


def _latest(deployment: Deployment, data: Source | Sequence[Source], at: object, question: Question) -> Forecast:
    """The forecast from one origin, whose notices are logged."""
    forecaster, panel = deployment.read_for_one(data, at)
    log_notices(panel.notices)
    forecast = forecaster.forecast_at(panel, at, question=question)
    log_notices(forecast.notices)
    return forecast


def _in_order(quantiles: np.ndarray) -> np.ndarray:
    """The quantiles, sorted where they cross. Sorting is slow, and seldom needed."""
    is_crossed = (quantiles[..., 1:] < quantiles[..., :-1]).any(axis=-1)
    quantiles[is_crossed] = np.sort(quantiles[is_crossed], axis=-1)
    return quantiles
