"""The rival `lightgbm`: one model for all nodes and leads, which corrects a linear forecast of the change."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import lightgbm
import numpy as np
import torch

from stforecast.errors import InputError
from stforecast.features.dataset import WindowDataset
from stforecast.features.folds import OutOfFoldWindows
from stforecast.features.leaders import choose_leaders
from stforecast.features.windows import Windows
from stforecast.models.batch import Batch
from stforecast.rivals.lags import Rows, rows_of
from stforecast.rivals.rival import Rival, as_readings, band_levels

_MOST_ROWS, _MOST_VALIDATION_ROWS = 200_000, 60_000
_CELLS_READ, _CELLS_AT_ONCE = 30_000_000, 1_000_000  # of windows, to draw those rows from
_FEWEST_ORIGINS = 256
_MOST_ROUNDS, _PATIENCE, _BAND_ROUNDS = 150, 20, 30
_LEAD_GROUPS, _REWEIGHTINGS, _RIDGE = 12, 6, 0.003
_MEDIAN_TREES = {"objective": "l1", "num_leaves": 63, "learning_rate": 0.1, "feature_fraction": 0.5}
_BAND_TREES = {"objective": "quantile", "num_leaves": 8, "learning_rate": 0.2}
_ALL_TREES = {"min_data_in_leaf": 100, "max_bin": 127, "deterministic": True, "force_col_wise": True, "verbosity": -1}


class Sample(NamedTuple):
    rows: Rows
    changes: np.ndarray  # [row]: what came, less the last reading, in the node's scale


class Linear(NamedTuple):
    """A median regression on the distances, for each group of leads. Trees are slow to learn a straight line."""

    groups: np.ndarray  # [lead]
    weights: np.ndarray  # [group, distance]

    @classmethod
    def fit(cls, sample: Sample, horizon: int) -> Self:
        groups = (np.sqrt(np.arange(horizon) / horizon) * _LEAD_GROUPS).astype(int)
        weights = np.zeros((_LEAD_GROUPS, sample.rows.distances), np.float32)
        distances, of_row = _distances(sample.rows), groups[sample.rows.leads]
        for group in np.unique(of_row):
            own = of_row == group
            weights[group] = _least_absolute(distances[own], sample.changes[own], sample.rows.scale[own])
        return cls(groups, weights)

    def predict(self, rows: Rows) -> np.ndarray:
        return (_distances(rows) @ self.weights.T)[np.arange(len(rows.leads)), self.groups[rows.leads]]


class Median(NamedTuple):
    linear: Linear
    trees: lightgbm.Booster

    @classmethod
    def fit(cls, sample: Sample, horizon: int, seed: int, rounds: int, validation: Sample | None = None) -> Self:
        """With a `validation` sample, the trees stop at the round that is best on it."""
        linear = Linear.fit(sample, horizon)

        def table(own: Sample) -> lightgbm.Dataset:
            start = linear.predict(own.rows)
            return lightgbm.Dataset(_with(own.rows, start), own.changes - start, weight=own.rows.scale)

        options: dict[str, Any] = {}
        if validation:
            options = {
                "valid_sets": [table(validation)],
                "callbacks": [lightgbm.early_stopping(_PATIENCE, False, False)],
            }
        return cls(linear, lightgbm.train(_parameters(_MEDIAN_TREES, seed), table(sample), rounds, **options))

    def predict(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The change of each row, and the table that the trees were given."""
        table = _with(rows, start := self.linear.predict(rows))
        return start + _predict(self.trees, table), table


def fit_lightgbm(dataset: WindowDataset, origins: np.ndarray, seed: int) -> Rival:
    """LightGBM, for the `origins` of the test period or, without one, of the validation period.

    The validation period chooses the number of trees. Like a network's closing steps, a second fit then learns it too.
    """
    dataset = dataset.with_node_state(leaders=choose_leaders(dataset))
    windows, splits, random = dataset.windows, dataset.splits, np.random.default_rng(seed)
    horizon, levels = windows.schema.horizon, band_levels(windows.schema)

    folds = OutOfFoldWindows(dataset, splits.train.stop)
    validation = _sample(windows, windows.batch, dataset.origins(splits.validation), _MOST_VALIDATION_ROWS, random)
    training = _sample(windows, folds.batch, folds.origins, _MOST_ROWS, random)
    median = Median.fit(training, horizon, seed, _MOST_ROUNDS, validation)
    margins = _fit_margins(median, training, validation, levels, seed)
    if splits.test:
        folds = OutOfFoldWindows(dataset, splits.validation.stop)
        training = _sample(windows, folds.batch, folds.origins, _MOST_ROWS, random)
        median = Median.fit(training, horizon, seed, median.trees.current_iteration())
        windows = windows.with_node_state(usual=folds.usual)

    def forecast(some: np.ndarray) -> np.ndarray:
        inputs, shape = windows.batch(some).inputs, (len(some), horizon, len(windows.schema.nodes))
        rows = rows_of(windows, some, inputs, np.arange(np.prod(shape)))
        changes, table = median.predict(rows)
        quantiles = np.repeat(changes[:, None], len(levels), axis=1)
        for level, trees in margins.items():
            quantiles[:, levels.index(level)] += (np.minimum if level < 0.5 else np.maximum)(_predict(trees, table), 0)
        scaled = rows.last[:, None] + rows.scale[:, None] * quantiles
        return as_readings(scaled.reshape(*shape, -1), levels, windows, some, inputs)

    return Rival(forecast, origins, levels)


def _fit_margins(
    median: Median, training: Sample, validation: Sample, levels: tuple[float, ...], seed: int
) -> dict[float, lightgbm.Booster]:
    """Trees for the outer quantiles of the median's errors.

    A short validation period may have been calm, so training errors count too, once made as large as unseen ones.
    """
    some = slice(None, None, len(training.changes) // _MOST_VALIDATION_ROWS + 1)
    rows = training.rows.at(some)
    (learnt, learnt_table), (unseen, unseen_table) = median.predict(rows), median.predict(validation.rows)
    learnt, unseen = training.changes[some] - learnt, validation.changes - unseen
    learnt *= max(abs(unseen).mean() / (abs(learnt).mean() or 1), 1)
    errors = np.concatenate([learnt, unseen])
    table = lightgbm.Dataset(np.concatenate([learnt_table, unseen_table]), errors)
    trees = _BAND_TREES | {"min_data_in_leaf": max(len(errors) // 50, 500)}  # a tail takes many errors to show
    return {
        level: lightgbm.train(_parameters(trees | {"alpha": level}, seed), table, _BAND_ROUNDS)
        for level in levels
        if level != 0.5
    }


def _sample(
    windows: Windows,
    batch_of: Callable[[np.ndarray], Batch],
    origins: np.ndarray,
    most: int,
    random: np.random.Generator,
) -> Sample:
    """At most about so many rows that have a target. Neither time nor memory grows with the length of the data."""
    schema = windows.schema
    cells = len(schema.nodes) * (schema.history + schema.horizon)
    origins = np.sort(random.permutation(origins)[: max(_CELLS_READ // cells, _FEWEST_ORIGINS)])
    parts, changes, at_once = [], [], max(_CELLS_AT_ONCE // cells, 1)
    for some in np.split(origins, range(at_once, len(origins), at_once)):
        batch = batch_of(some)
        targets = batch.targets.numpy()[..., 0].ravel()
        known = np.flatnonzero(~np.isnan(targets))
        chosen = np.sort(random.choice(known, min(-(-most * len(some) // len(origins)), len(known)), replace=False))
        parts.append(rows := rows_of(windows, some, batch.inputs, chosen))
        changes.append(windows.features.scaler.shorter_way((targets[chosen] - rows.last)[:, None])[:, 0] / rows.scale)
    if not sum(map(len, changes)):
        raise InputError(f"lightgbm needs readings of {schema.targets[0]!r} in the training and validation periods.")
    features, distances, *others = zip(*parts, strict=True)
    return Sample(Rows(np.concatenate(features), distances[0], *map(np.concatenate, others)), np.concatenate(changes))


def _least_absolute(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The coefficients with the least weighted absolute error, by reweighted ridge regression."""
    features, pull = features.astype(float), weights
    floor = 0.05 * abs(targets).mean() + 1e-6
    for _ in range(_REWEIGHTINGS):
        gram = features.T @ (pull[:, None] * features)
        ridge = np.diag(_RIDGE * gram.diagonal() + 1e-9)
        coefficients = np.linalg.solve(gram + ridge, features.T @ (pull * targets))
        pull = weights / np.maximum(abs(targets - features @ coefficients), floor)
    return coefficients


def _distances(rows: Rows) -> np.ndarray:
    distances = rows.features[:, : rows.distances]
    return np.where(np.isnan(distances), 0, distances)


def _with(rows: Rows, start: np.ndarray) -> np.ndarray:
    return np.column_stack([rows.features, start])


def _parameters(own: dict[str, Any], seed: int) -> dict[str, Any]:
    return _ALL_TREES | own | {"seed": seed % 2**31, "num_threads": torch.get_num_threads()}


def _predict(trees: lightgbm.Booster, table: np.ndarray) -> np.ndarray:
    return np.asarray(trees.predict(table, num_threads=torch.get_num_threads()))
