"""The Forecaster: the trained product."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch

from stforecast.config.durations import format_duration
from stforecast.config.overrides import amend_reading
from stforecast.config.own_backbone import require_backbone
from stforecast.config.paths import user_path
from stforecast.data.panel import Panel
from stforecast.data.sources import Source
from stforecast.errors import ForecastError, InputError, listing, log_notices
from stforecast.features.schema import Schema
from stforecast.features.statistics import Statistics
from stforecast.features.windows import Windows
from stforecast.graphs.graph import Graph
from stforecast.graphs.leaders import Leaders
from stforecast.inference import storage
from stforecast.inference.bands import widened_to_usual
from stforecast.inference.calibration import Calibration, Forecasts, RollingBands
from stforecast.inference.forecast import Forecast
from stforecast.interop.signals import from_signal, has_times, is_signal
from stforecast.models.backbones import BackboneFactory
from stforecast.models.batch import Inputs, NodeFacts, Sizes
from stforecast.models.network import build_network
from stforecast.nn import ChebGraph

if TYPE_CHECKING:
    import xarray as xr

_NODE_WINDOWS_AT_ONCE, _VALUES_AT_ONCE = 4096, 1 << 22


class Forecaster:
    """Needs neither the training data nor pickle. Test scores, backtests and `predict` all go through `forecast`."""

    def __init__(
        self,
        schema: Schema,
        statistics: Statistics,
        graph: Graph,
        leaders: Leaders,
        lambda_max: float | None = None,
        backbone: BackboneFactory | None = None,
    ) -> None:
        """The network starts untrained."""
        require_backbone(schema.model.name, backbone)
        self.schema, self.statistics, self.graph, self.leaders = schema, statistics, graph, leaders
        self.calibration = Calibration.neutral(schema, schema.seen_steps)
        edges, weights = torch.from_numpy(graph.edges), torch.from_numpy(graph.weights)
        laplacian = ChebGraph(edges, weights, len(graph.nodes), lambda_max).float()
        self.lambda_max = laplacian.lambda_max
        counts = (len(schema.nodes), len(schema.variables), len(schema.targets), statistics.calendar.channels)
        angles = tuple(np.flatnonzero(statistics.scaler.is_angle).tolist())
        self.sizes = Sizes(
            *counts, schema.history, schema.horizon, len(schema.quantiles), len(schema.future_inputs), angles
        )
        cells = torch.from_numpy(schema.grid.cells(schema.nodes)) if schema.grid else None
        zeros = statistics.scaler.scale(np.zeros(len(schema.variables), np.float32))
        drifts = statistics.profile.drifts[: self.sizes.targets] & ~statistics.scaler.is_angle[: self.sizes.targets]
        facts = NodeFacts(statistics.statics, statistics.units, zeros, drifts, leaders, cells)
        # Seeded on loading too, for a user's backbone that draws a constant which is not among its weights.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(schema.seed)
            self.network = build_network(schema.model, self.sizes, schema.quantiles, laplacian, backbone, facts)
        if sparse := [name for name, part in self.network.state_dict().items() if part.layout != torch.strided]:
            raise InputError(f"{listing(sparse)} is sparse and cannot be saved. Register it with persistent=False.")
        self.run_folder: Path | None = None  # set by `train`, like `metrics`
        self.metrics: dict[str, Any] = {}

    def forecast(self, windows: Windows, origins: np.ndarray) -> Iterator[Forecast]:
        """Forecast in float32, a few origins at a time, each from nothing later than itself."""

        def run(probes: np.ndarray) -> Forecasts:
            return ((some, scaled) for some, _, scaled in self._run(windows, probes))

        # Without a graph no node may hear of another, not even of its errors.
        is_apart = len(self.graph.nodes) > 1 and not len(self.graph.weights)
        bands = RollingBands(windows, self.calibration, run, by_node=is_apart)
        scaler, median = self.statistics.scaler, self.schema.quantiles.index(0.5)
        for some, inputs, scaled in self._run(windows, origins):
            banded = self._widened_if_unheard(bands.stretched(some, scaled), inputs, is_apart)
            values = scaler.in_range(scaler.restore(banded), median, inputs.readings.numpy())
            yield Forecast(values, some, windows.panel.clock, self.schema, inputs, scaled)

    def predict(
        self, data: Source | Sequence[Source], at: object = None, settings: Mapping[str, Any] | None = None
    ) -> "xr.Dataset":
        """Forecast from the last reading in `data`, or from the last step at or before the time `at`."""
        from stforecast.inference.cf_dataset import to_dataset  # the command line does without xarray

        return to_dataset(self.forecast_at(self.read(data, settings), at))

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

    def forecast_at(self, panel: Panel, at: object = None) -> Forecast:
        windows, history, clock = Windows(panel, self.schema, self.statistics), self.schema.history, panel.clock
        if at is None:
            origin = windows.last_step
        else:
            origin = int(np.floor(clock.locate("--at", at) + 1e-9))
            if not 0 <= origin < len(panel):
                raise InputError(
                    f"--at {at}: {panel.source} runs from {clock.label(0)} to {clock.label(len(panel) - 1)}."
                )
        if origin + 1 < history:
            raise InputError(
                f"{panel.source}: the model needs {history} steps ({format_duration(history * clock.step)}) "
                f"of history, but there are {origin + 1} up to {clock.label(origin)}. Include earlier readings."
            )
        origins = windows.with_input(np.array([origin]))
        if not len(origins):
            raise InputError(
                f"{panel.source}: the {history} steps up to {clock.label(origin)} have no reading. Choose another time."
            )
        self._require_future(panel, origin)
        windows.report_silence(origins)
        return next(self.forecast(windows, origins))

    def save(self, folder: str | PathLike[str]) -> None:
        """Write a self-contained model folder. Nothing that exists is overwritten."""
        fitted = (self.statistics, self.graph, self.leaders, self.calibration, self.lambda_max)
        parts = storage.Parts(self.schema, *fitted, self.network.state_dict())
        storage.write(user_path(folder), parts)

    def is_saved_in(self, folder: Path) -> bool:
        """By its weights, since another processor may give the bands other last digits."""
        try:
            saved = storage.read(folder)
        except InputError:
            return False
        own = self.network.state_dict()
        is_alike = saved.schema.model_dump_json() == self.schema.model_dump_json()  # a grid's attributes may be NaN
        return is_alike and all(
            name in saved.weights and torch.equal(saved.weights[name].to(part), part) for name, part in own.items()
        )

    @classmethod
    def load(cls, folder: Path, backbone: BackboneFactory | None = None) -> Self:
        parts = storage.read(folder)
        forecaster = cls(parts.schema, parts.statistics, parts.graph, parts.leaders, parts.lambda_max, backbone)
        forecaster.calibration = parts.calibration
        try:
            forecaster.network.load_state_dict(parts.weights)
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise InputError(f"{folder}: the weights are of another backbone. Pass the one it had. {reason}") from None
        return forecaster

    def _run(self, windows: Windows, origins: np.ndarray) -> Iterator[tuple[np.ndarray, Inputs, np.ndarray]]:
        """Some of the origins, their inputs, and the network's scaled quantiles in order."""
        if self.network.training:
            self.network.eval()
        device = next(self.network.parameters()).device
        sizes = self.sizes
        values = (sizes.history + sizes.horizon) * sizes.variables * sizes.quantiles
        at_once = max(min(_NODE_WINDOWS_AT_ONCE, _VALUES_AT_ONCE // values) // sizes.nodes, 1)
        for start in range(0, len(origins), at_once):
            some = origins[start : start + at_once]
            inputs = windows.inputs(some)
            with torch.inference_mode(), torch.autocast(device.type, enabled=False):
                scaled = self.network(Inputs(*(part.to(device) for part in inputs))).quantiles.cpu().numpy()
            if not np.isfinite(scaled).all():
                raise ForecastError("The network's forecast is not finite. Look for absurd readings, or train again.")
            yield some, inputs, _in_order(scaled)

    def _widened_if_unheard(self, quantiles: np.ndarray, inputs: Inputs, is_apart: bool) -> np.ndarray:
        """The network has learnt to do without a node, but not without a target at every node that it hears."""
        targets, history = self.sizes.targets, self.sizes.history
        is_unheard = np.isnan(inputs.readings.numpy()[..., :targets]).all(axis=1 if is_apart else (1, 2), keepdims=True)
        if not is_unheard.any():
            return quantiles
        usual, is_angle = inputs.usual.numpy()[:, history:, 1:], self.statistics.scaler.is_angle[:targets]
        wide = widened_to_usual(quantiles, self.schema.quantiles, usual, is_angle)
        return np.where(is_unheard[..., None], wide, quantiles)

    def _require_future(self, panel: Panel, origin: int) -> None:
        end = origin + self.schema.horizon
        for name in self.schema.future_inputs:
            known = ~np.isnan(panel.values[origin + 1 :, :, panel.variables.index(name)]).all(axis=1)
            if not known[: end - origin].any() or not known[end - origin - 1 :].any():
                raise InputError(
                    f"{panel.source}: the model needs {name!r} for the times that it forecasts, "
                    f"{panel.clock.label(origin + 1)} to {panel.clock.label(end)}. Add rows for them, with the "
                    "readings left empty."
                )


def _in_order(quantiles: np.ndarray) -> np.ndarray:
    """Sorted along the last axis, which is slow, and seldom needed."""
    is_crossed = (quantiles[..., 1:] < quantiles[..., :-1]).any(axis=-1)
    quantiles[is_crossed] = np.sort(quantiles[is_crossed], axis=-1)
    return quantiles
