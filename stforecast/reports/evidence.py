"""What a report needs beyond the scores. It is gathered while they are, and kept so that the data is not needed."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from stforecast.atomic import atomic_write
from stforecast.config.settings import Settings
from stforecast.data.clock import DAY
from stforecast.data.panel import Flag
from stforecast.errors import InputError
from stforecast.features.dataset import WindowDataset
from stforecast.features.schema import Schema
from stforecast.graphs.graph import Graph
from stforecast.graphs.leaders import Leaders
from stforecast.inference.forecast import Forecast

_MOST_POINTS = 400
_MOST_KEPT_CELLS = 5_000_000
_PRESENCE_BINS = (240, 120)  # of time, and of nodes


class Evidence(NamedTuple):
    """Details of the test period or, without one, of the validation period. Steps are on the schema's clock."""

    split_stops: np.ndarray  # [train, validation, test]
    origins: np.ndarray
    origin_error: np.ndarray  # [origin, target]: absolute errors, summed
    origin_weight: np.ndarray  # [origin, target]: readings, which on a grid count by their cell's area
    node_count: np.ndarray  # [node, target]
    node_mae: np.ndarray  # [node, target], NaN where nothing was scored
    baselines: np.ndarray  # [target]: the name of the strongest
    node_baseline: np.ndarray  # [node, target]: its MAE
    node_coverage: np.ndarray
    shown_nodes: np.ndarray  # [best / typical / worst, target]
    shown_steps: np.ndarray  # [point]: the times of some late forecasts at the longest lead
    shown_forecast: np.ndarray  # [point, best / typical / worst, target, quantile]
    shown_truth: np.ndarray  # [point, best / typical / worst, target]
    field: np.ndarray  # [truth / median, node, target] at the last of the shown steps
    observed: np.ndarray  # [node, variable]: readings in the whole data
    frozen: np.ndarray  # [node, variable]
    presence: np.ndarray  # [time bin, node bin, target]: the share of readings that are there and not frozen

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
            if "node_persistence" in arrays:  # format 1
                arrays["node_baseline"] = errors = arrays["node_persistence"]
                arrays["baselines"] = np.full(errors.shape[1], "persistence")
            evidence, digests = cls(*(arrays[name] for name in cls._fields)), arrays["companions"]
        except Exception:  # NumPy and zipfile have many kinds of error for a damaged file
            raise InputError(f"{path}: the file is missing or damaged. {mend}") from None
        for companion, digest in zip(companions, digests, strict=True):
            if not companion.is_file() or _digest(companion) != digest:
                raise InputError(f"{companion}: the file is missing, or is not the one that {path.name} had. {mend}")
        return evidence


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


class Diagnostics:
    """Gathers the Evidence while the headline period is scored, so that no forecast has to be made twice."""

    def __init__(self, dataset: WindowDataset) -> None:
        self._dataset, schema = dataset, dataset.windows.schema
        self.period = dataset.splits.test or dataset.splits.validation
        self._origins = dataset.origins(self.period)
        self._areas = schema.grid.areas(schema.nodes) if schema.grid else np.ones(len(schema.nodes))
        self._by_node: dict[str, np.ndarray] = defaultdict(lambda: np.zeros((len(schema.nodes), len(schema.targets))))
        self._by_origin: dict[str, list[np.ndarray]] = defaultdict(list)
        # Which sensors to show is known only at the end, so a few origins are kept for all of them.
        span = max(4 * DAY // schema.clock.step, 10 * schema.horizon, 100)
        late = self._origins[self._origins > self._origins[-1] - span]
        cells = len(schema.nodes) * len(schema.targets) * len(schema.quantiles)
        points = int(np.clip(_MOST_KEPT_CELLS // cells, 10, _MOST_POINTS))
        self._shown = late[::-1][:: -(-len(late) // points)][::-1]
        self._kept: list[np.ndarray] = []

    def add(self, forecast: Forecast, terms: Mapping[str, Mapping[str, np.ndarray]]) -> None:
        """Take in a forecast. `terms` are what `Scores.add` made of each reading, for the model and each baseline."""
        own = terms["model"]
        for name in own.keys() & {"absolute", "weight", "covered"}:
            over_leads = own[name].sum(axis=1)
            self._by_node[name] += over_leads.sum(axis=0)
            self._by_origin[name].append(self._areas @ over_leads)
        for name in terms.keys() - {"model"}:
            self._by_node[name] += terms[name]["absolute"].sum(axis=(0, 1))
        self._kept.append(forecast.values[np.isin(forecast.origins, self._shown), -1])

    def evidence(self, baselines: Sequence[str]) -> Evidence:
        """The evidence, with the errors of each target's strongest baseline, which `baselines` names."""
        windows, count = self._dataset.windows, self._by_node["weight"]
        schema, panel = windows.schema, windows.panel
        with np.errstate(invalid="ignore"):
            mae, coverage = (self._by_node[name] / count for name in ("absolute", "covered"))
            baseline = np.column_stack([self._by_node[name][:, at] for at, name in enumerate(baselines)]) / count
        steps, kept, targets = self._shown + schema.horizon, np.concatenate(self._kept), np.arange(len(schema.targets))
        truth = windows.decoder.readings(windows.truth(steps), steps)
        nodes = np.column_stack([_best_typical_worst(mae[:, index], truth[:, :, index]) for index in targets])
        observed = panel.counts()
        scored = np.concatenate([~np.isnan(block) for block in panel.of_variables(schema.targets).blocks(Flag.FROZEN)])
        return Evidence(
            split_stops=np.array([period.stop for period in self._dataset.splits]),
            origins=self._origins,
            origin_error=np.concatenate(self._by_origin["absolute"]),
            origin_weight=np.concatenate(self._by_origin["weight"]),
            node_count=count.astype(int),
            node_mae=mae,
            baselines=np.array(baselines),
            node_baseline=baseline,
            node_coverage=coverage,
            shown_nodes=nodes,
            shown_steps=steps,
            shown_forecast=kept[:, nodes, targets],
            shown_truth=truth[:, nodes, targets],
            field=np.stack([truth[-1], kept[-1, :, :, schema.quantiles.index(0.5)]]),
            observed=observed,
            frozen=observed - panel.counts(without=Flag.FROZEN),
            presence=_binned(scored),
        )


def _best_typical_worst(mae: np.ndarray, shown_truth: np.ndarray) -> np.ndarray:
    """The best, the median and the worst of the nodes that have enough readings to draw."""
    readings = (~np.isnan(shown_truth)).sum(axis=0)
    fit = np.flatnonzero(readings >= readings.max() / 2)
    ranked = fit[np.argsort(mae[fit], kind="stable")]
    return ranked[[0, len(ranked) // 2, -1]]


def _binned(flags: np.ndarray) -> np.ndarray:
    shares = flags
    for axis, most in enumerate(_PRESENCE_BINS):
        parts = np.array_split(shares, min(most, shares.shape[axis]), axis)
        shares = np.stack([part.mean(axis, dtype=np.float32) for part in parts], axis)
    return shares
