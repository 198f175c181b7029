"""The admission of new and moved sensors to a model, which an update then trains like the others."""

import logging
from dataclasses import replace

import numpy as np

from stforecast.data.moments import Moments
from stforecast.data.panel import Flag, Panel
from stforecast.errors import listing
from stforecast.features.continuation import Periods
from stforecast.features.fitted import Features
from stforecast.features.newcomers import has_reading, is_new
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.stages import Stage
from stforecast.inference.storage import SavedModel

log = logging.getLogger(__name__)

_CYCLES = 2  # days or horizons of readings, without which a sensor stays new
_BORROWED_SHARE = 0.1  # of the longest record: what the usual values that a sensor has borrowed count for


def admit(extended: Forecaster, periods: Periods) -> tuple[SavedModel, Periods, np.ndarray]:
    """The model that an update starts from, its periods, and the nodes that it admits.

    `extended` is the trained model with rows for its newcomers. One whose record is too short is left out of the
    periods: it stays new, and so is fitted again at each forecast.
    """
    schema, panel = extended.schema, periods.panel
    new, stop = is_new(extended.features, schema), periods.splits.train.stop
    after = periods.schema_after(schema)
    if not new.any():
        return extended.parts._replace(schema=after), periods, np.arange(0)

    waiting = waiting_in(extended, periods)
    admitted = np.setdiff1d(np.flatnonzero(new & has_reading(panel, schema)), waiting)
    if len(admitted):
        log.info("The model takes in %s.", listing(schema.nodes[at] for at in admitted))
    if len(waiting):
        panel = panel.without_readings(range(len(panel)), waiting)
    model = extended.with_newcomers(Windows(panel, schema, extended.features), Stage(np.arange(0), admitted, stop - 1))
    features = _with_weight(model.features, admitted)
    start = model.parts._replace(schema=_with_offsets(after, panel, admitted), features=features)
    return start, periods._replace(panel=panel), admitted


def waiting_in(extended: Forecaster, periods: Periods) -> np.ndarray:
    """The newcomers that have readings, but too few before the validation period."""
    schema = extended.schema
    if not (new := is_new(extended.features, schema)).any():
        return np.arange(0)
    counts = periods.panel.period(periods.splits.train).counts(Flag.FROZEN)[:, : len(schema.targets)]
    return np.flatnonzero(new & (counts.max(axis=1) < fewest_readings(extended)) & has_reading(periods.panel, schema))


def fewest_readings(model: Forecaster) -> int:
    """The readings that a sensor needs to be admitted."""
    schema = model.schema
    return max(_CYCLES * max(schema.horizon, model.features.calendar.slots), schema.history + schema.horizon)


def _with_offsets(schema: Schema, panel: Panel, admitted: np.ndarray) -> Schema:
    """The schema with the offsets that these readings were encoded with, which later files would give otherwise."""
    descriptions = dict(schema.descriptions)
    for name, variable in schema.descriptions.items():
        if variable.offsets is not None:
            offsets = variable.offsets_of(panel.series(name), schema.nodes)
            own = {schema.nodes[at]: float(offsets[at]) for at in admitted if not np.isnan(offsets[at])}
            descriptions[name] = variable.model_copy(update={"offsets": variable.offsets | own})
    return schema.model_copy(update={"descriptions": descriptions})


def _with_weight(features: Features, admitted: np.ndarray) -> Features:
    """The features with sums behind the borrowed state, so that it gives way as the sensors' own readings add up."""
    nodes, scaler, counts = features.nodes, features.scaler, features.nodes.usual.counts.copy()
    counts[:, admitted] += (counts[:, admitted] > 0) * np.maximum(_BORROWED_SHARE * counts.max(axis=1)[:, None], 1)
    is_borrowed = np.isin(range(len(nodes.scale)), admitted)[:, None] & ~nodes.is_unread
    # The centre stands for the whole record, as the others' do, or its first days' weather would set it apart.
    many = int(nodes.usual.counts.sum(axis=0).max()) + 1
    sums = many, many * (nodes.centre * scaler.spread + scaler.mean), many * np.square(nodes.scale * scaler.spread)
    merged = (np.where(is_borrowed, *parts) for parts in zip(sums, nodes.moments, strict=False))
    moments = Moments(*merged, *nodes.moments[len(sums) :])
    return features.with_node_state(moments=moments, usual=replace(nodes.usual, counts=counts))
