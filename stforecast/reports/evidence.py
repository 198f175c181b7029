"""What a report needs beyond the scores. It is gathered while they are, and kept so that the data is not needed."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from stforecast.atomic import atomic_write
from stforecast.config.settings import Settings
from stforecast.data.panel import Flag, Panel, time_blocks
from stforecast.errors import InputError
from stforecast.features.dataset import WindowDataset
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.graphs.graph import Graph
from stforecast.graphs.leaders import Leaders
from stforecast.inference.forecast import Forecast
from stforecast.reports.tracks import Tracks, band_and_median, by_worth, fitting_nodes, plan_tracks

UNKNOWN = -2  # a last reading that format 1 did not record
_PRESENCE_BINS = (120, 40)  # of time, and of nodes
_WORST_KEPT = 50


class Evidence(NamedTuple):
    """Details of a scored period: a run's test period, or else its validation period, or a backtest's."""

    split_stops: np.ndarray  # [train, validation, test]. All steps count from the start of the data
    origins: np.ndarray
    origin_error: np.ndarray  # [origin, target]: absolute errors, summed
    origin_weight: np.ndarray  # [origin, target]: readings, which on a grid count by their cell's area
    node_count: np.ndarray  # [node, target]
    node_mae: np.ndarray  # [node, target], NaN where nothing was scored
    baselines: np.ndarray  # [target]: the name of the strongest
    node_baseline: np.ndarray  # [node, target]: its MAE
    node_coverage: np.ndarray
    leads: np.ndarray  # those that the next two and the tracks have
    lead_mae: np.ndarray  # [lead, node, target]
    lead_field: np.ndarray  # [lead, node, target]: the medians for one step
    field_step: np.ndarray
    read_field: np.ndarray  # [node, target]: the readings at that step
    track_nodes: np.ndarray  # this and the next four are Tracks
    track_steps: np.ndarray
    track_readings: np.ndarray
    track_forecast_steps: np.ndarray
    track_forecasts: np.ndarray
    track_frozen: np.ndarray  # [step, kept, target]
    observed: np.ndarray  # [node, variable]: readings in the whole data
    frozen: np.ndarray  # [node, variable]
    last_read: np.ndarray  # [node, target]: the step of the last reading, or -1
    presence: np.ndarray  # [time bin, node bin, target]: the share of readings that are there and not frozen

    @property
    def tracks(self) -> Tracks:
        return Tracks(*(getattr(self, f"track_{name}") for name in Tracks._fields))

    def save(self, path: Path, companions: Sequence[Path]) -> None:
        """Write the arrays with digests of the run's other files, so that no report mixes two runs."""
        with atomic_write(path) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, companions=list(map(_digest, companions)), **self._asdict())

    @classmethod
    def load(cls, path: Path, companions: Sequence[Path]) -> Self:
        mend = "Copy the run again, or delete its folder and train it again."
        try:
            with np.load(path) as file:
                arrays = dict(file)
            if "shown_nodes" in arrays:
                arrays = _of_format_1(arrays) | arrays
            evidence, digests = cls(*(arrays[name] for name in cls._fields)), arrays["companions"]
        except Exception:  # NumPy and zipfile have many kinds of error for a damaged file
            raise InputError(f"{path}: the file is missing or damaged. {mend}") from None
        for companion, digest in zip(companions, digests, strict=True):
            if not companion.is_file() or _digest(companion) != digest:
                raise InputError(f"{companion}: the file is missing, or is not the one that {path.name} had. {mend}")
        return evidence


def _of_format_1(old: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """What format 1 kept otherwise: three nodes of each target at the longest lead, and no baseline but persistence."""
    shown, steps, forecasts, mae = old["shown_nodes"], old["shown_steps"], old["shown_forecast"], old["node_mae"]
    nodes, targets, quantiles = np.unique(shown), np.arange(mae.shape[1]), forecasts.shape[-1]
    readings = np.full((len(steps), len(nodes), len(targets)), np.nan)
    kept = np.full((1, *readings.shape, quantiles), np.nan)
    readings[:, np.searchsorted(nodes, shown), targets] = old["shown_truth"]
    kept[0][:, np.searchsorted(nodes, shown), targets] = forecasts
    # The field is the median at the last of these steps, which tells which quantile that is.
    misses = np.nansum(abs(forecasts[-1] - old["field"][1, shown, targets][..., None]), axis=(0, 1))
    return {
        "baselines": np.full(len(targets), "persistence"),
        "node_baseline": old.get("node_persistence"),
        "leads": steps[-1:] - old["origins"][-1:],
        "lead_mae": np.full((1, *mae.shape), np.nan),
        "lead_field": old["field"][1:],
        "field_step": steps[-1],
        "read_field": old["field"][0],
        "track_nodes": nodes,
        "track_steps": steps,
        "track_readings": readings,
        "track_forecast_steps": steps[None],
        "track_forecasts": kept[..., [0, _median_among(misses), -1]],
        "track_frozen": np.zeros(readings.shape, bool),
        "last_read": np.full(mae.shape, UNKNOWN),
    }


def _median_among(misses: np.ndarray) -> int:
    """The quantile that is nearest to the median. Of equal ones, as in dry weather, the most central."""
    return int(np.lexsort([abs(np.arange(len(misses)) - (len(misses) - 1) / 2), misses])[0])


def _digest(path: Path) -> str:
    """A digest of a text, whatever comments and line endings it has been given since."""
    lines = (line.partition(b"#")[0].rstrip() for line in path.read_bytes().splitlines())
    return hashlib.sha256(b"".join(lines)).hexdigest()


class RunRecord(NamedTuple):
    settings: Settings
    schema: Schema
    graph: Graph
    metrics: Mapping[str, Any]
    evidence: Evidence
    leaders: Leaders | None = None

    @property
    def split(self) -> str:
        return "test" if "test" in self.metrics["splits"] else "validation"

    @property
    def scores(self) -> Mapping[str, Any]:
        """The scores of the "model" and of each baseline, for the first target."""
        return self.metrics["splits"][self.split][self.metrics["target"]]


class Gatherer:
    """Gathers the Evidence while forecasts are scored, so that none has to be made twice.

    Its memory grows with the nodes and with the origins, but not with their product.
    """

    def __init__(self, windows: Windows, origins: np.ndarray, stops: Sequence[int], keep_first: bool = False) -> None:
        """The tracks are of the last of the `origins`, or of the first."""
        self._windows, self._origins, self._stops, schema = windows, origins, stops, windows.schema
        self._areas = schema.grid.areas(schema.nodes) if schema.grid else np.ones(len(schema.nodes))
        self._by_node: dict[str, np.ndarray] = {}
        self._by_origin = np.zeros((2, len(origins), len(schema.targets)))  # errors, and weights
        wanted = origins if keep_first else origins[::-1]
        self._leads, count = plan_tracks(
            wanted, schema.horizon, len(schema.nodes), len(schema.targets), bool(schema.grid)
        )
        self._shown = np.sort(wanted[:count])
        self._kept: list[np.ndarray] = []
        self._by_lead = np.zeros((2, len(self._leads), len(schema.nodes), len(schema.targets)))
        # The last step that every kept lead may have a forecast for.
        self._field_step, self._field = self._shown[-1] + self._leads[0], np.full_like(self._by_lead[0], np.nan)

    def add(self, forecast: Forecast, terms: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        """Take in a forecast. `terms` are what `Scores.add` made of each reading, for the model and each baseline."""
        own, leads, rows = terms["model"], self._leads - 1, np.searchsorted(self._origins, forecast.origins)
        summed = {name: own[name] for name in own.keys() & {"absolute", "weight", "covered"}}
        for name, term in (summed | {name: terms[name]["absolute"] for name in terms.keys() - {"model"}}).items():
            self._by_node[name] = self._by_node.get(name, 0) + term.sum(axis=(0, 1), dtype=float)
        for index, name in enumerate(("absolute", "weight")):
            self._by_origin[index, rows] = self._areas @ own[name].sum(axis=1)
            self._by_lead[index] += own[name].sum(axis=0)[leads]
        values, quantiles = forecast.values, forecast.schema.quantiles
        self._kept.append(band_and_median(values[np.isin(forecast.origins, self._shown)][:, leads], quantiles))
        row, lead = np.nonzero(forecast.steps[:, leads] == self._field_step)
        self._field[lead] = values[row, leads[lead], ..., quantiles.index(0.5)]

    def evidence(self, baselines: Sequence[str]) -> Evidence:
        """The evidence, with the errors of each target's strongest baseline, which `baselines` names."""
        windows, count, leads, shown = self._windows, self._by_node["weight"], self._leads, self._shown
        with np.errstate(invalid="ignore"):
            mae, coverage = (self._by_node.get(name, np.nan) / count for name in ("absolute", "covered"))
            baseline = np.column_stack([self._by_node[name][:, at] for at, name in enumerate(baselines)]) / count
            lead_mae = np.divide(*self._by_lead)
        steps = np.arange(shown[0] + leads[0], shown[-1] + leads[-1] + 1)
        examples = [node for errors in mae.T for node in best_typical_worst(errors).values()]
        wanted = by_worth(np.append(examples, np.argsort(-mae[:, 0])[:_WORST_KEPT]), len(mae))
        nodes = fitting_nodes(wanted, mae.shape[1], len(steps) + 3 * len(leads) * len(shown), 2 * len(leads))
        readings, is_frozen = read_tracks(windows, steps, nodes)
        return Evidence(
            np.array(self._stops),
            self._origins,
            *self._by_origin,
            node_count=count.astype(int),
            node_mae=mae,
            baselines=np.array(baselines),
            node_baseline=baseline,
            node_coverage=coverage,
            leads=leads,
            lead_mae=lead_mae,
            lead_field=self._field,
            field_step=self._field_step,
            read_field=windows.decoder.observed(np.array([self._field_step]))[0],
            track_nodes=nodes,
            track_steps=steps,
            track_readings=readings,
            track_forecast_steps=shown + leads[:, None],
            track_forecasts=np.concatenate([part[:, :, nodes] for part in self._kept]).swapaxes(0, 1),
            track_frozen=is_frozen,
            **_survey(windows.panel, mae.shape[1], windows.schema.added_places),
        )  # type: ignore[misc]


class Diagnostics(Gatherer):
    """The Gatherer of a run's headline period."""

    def __init__(self, dataset: WindowDataset) -> None:
        self.period = dataset.splits.test or dataset.splits.validation
        super().__init__(dataset.windows, dataset.origins(self.period), [period.stop for period in dataset.splits])


def best_typical_worst(mae: np.ndarray) -> dict[str, int]:
    """The nodes with the lowest, the median and the highest error, of those that have one."""
    ranked = np.argsort(mae, kind="stable")[: np.count_nonzero(~np.isnan(mae))].tolist()
    return {"Best": ranked[0], "Typical": ranked[len(ranked) // 2], "Worst": ranked[-1]} if ranked else {}


def read_tracks(windows: Windows, steps: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The targets' readings [step, node, target], and which of them are frozen."""
    readings, is_frozen, panel, targets = [], [], windows.panel, len(windows.schema.targets)
    for block in time_blocks((len(steps), *panel.shape[1:])):
        readings.append(windows.decoder.observed(some := steps[block])[:, nodes])
        is_frozen.append((np.isnan(windows.truth(some)) & ~np.isnan(panel.read(some)[..., :targets]))[:, nodes])
    return np.concatenate(readings), np.concatenate(is_frozen)


def _survey(panel: Panel, targets: int, places: int = 0) -> dict[str, np.ndarray]:
    """The Evidence's account of the whole data. The last nodes are `places`, which miss no reading."""
    some, nodes = panel.spread_steps(), len(panel.nodes) - places
    steps, observed, sound = len(some), panel.counts(), panel.counts(without=Flag.FROZEN)
    last = panel.last_steps()[:, :targets]
    time_bins, node_bins = min(steps, _PRESENCE_BINS[0]), min(nodes, _PRESENCE_BINS[1])
    starts, there = np.arange(node_bins) * nodes // node_bins, np.zeros((time_bins, node_bins, targets))
    bins = np.arange(steps) * time_bins // steps
    for block in time_blocks((steps, *panel.shape[1:])):
        is_sound = ~np.isnan(panel.read(some[block], Flag.FROZEN))
        np.add.at(there, bins[block], np.add.reduceat(is_sound[:, :nodes, :targets], starts, axis=1, dtype=np.int32))
    sizes = np.outer(np.bincount(bins), np.diff(starts, append=nodes))[..., None]
    return {"observed": observed, "frozen": observed - sound, "last_read": last, "presence": there / sizes}
