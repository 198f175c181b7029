"""A model with rows for nodes that it was not trained on, in its features, its calibration and its weights."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stforecast.data.frozen import FrozenRule
from stforecast.data.moments import Moments
from stforecast.features.survey import Changes
from stforecast.geometry import cartesian, nearest
from stforecast.graphs.leaders import Leaders
from stforecast.inference.storage import SavedModel
from stforecast.models.exchange import PACE

_EMBEDDING = "embedding.nodes.embedding"
_LEADERS, _PRIOR, _SHIFTS = (f"embedding.nodes.exchange.{name}" for name in ("leaders", "prior", "shifts"))
_UNHEARD = -30.0  # a leader's logit


def extended(model: SavedModel, changes: Changes) -> SavedModel:
    """The model of the changed network. Its added and moved nodes are as if they had never had a reading."""
    schema, state, known = changes.schema, model.features.nodes, len(model.schema.nodes)
    blank = np.r_[changes.moved, known : len(schema.nodes)].astype(int)
    sources = np.arange(len(schema.nodes)).clip(max=known - 1)

    def rows(array: np.ndarray, fill: Any, axis: int = 0) -> np.ndarray:
        longer = array.take(sources, axis)
        longer[(*[slice(None)] * axis, blank)] = fill
        return longer

    def typical(array: np.ndarray, axis: int = 0) -> np.ndarray:
        """The middle one of the known nodes' values, which for a rule is one that some node has."""
        return rows(array, np.sort(array, axis).take([known // 2], axis), axis)

    statics = [encoder.encode(changes.facts.iloc[blank]) for encoder in state.encoders]
    by_node = {name: vars(state.usual)[name] for name in ("table", "seasons")}
    usual = {name: rows(own, own.mean(axis=-2, keepdims=True), own.ndim - 2) for name, own in by_node.items()}
    state = replace(
        state,
        moments=Moments(*map(rows, state.moments, (0, 0, 0, np.nan, np.nan))),
        centre=rows(state.centre, state.centre.mean(axis=0)),
        scale=typical(state.scale),
        frozen=FrozenRule(*map(typical, state.frozen)),
        usual=replace(state.usual, **usual, counts=rows(state.usual.counts, 0, 1)),
        statics=rows(state.statics, np.hstack(statics) if statics else 0),
        graph=changes.graph,
        leaders=Leaders(rows(state.leaders.nodes, blank[:, None]), rows(state.leaders.strengths, 0)),
    )
    own = model.calibration
    calibration = replace(
        own, by_node=rows(own.by_node, 1), blend=rows(own.blend, own.blend.min(axis=1, keepdims=True), 1)
    )

    distribution = model.distribution
    if copula := distribution.copula:  # errors go with those of the nearest sensor, or else with the network's
        loadings = copula.loadings.reshape(known, len(schema.targets), -1)
        longer, points = rows(loadings, loadings.mean(axis=0)), cartesian(schema.points, schema.is_in_degrees)
        placed = np.flatnonzero(~np.isnan(points[:, 0]))
        if len(near := np.setdiff1d(placed, blank)) and len(some := np.intersect1d(placed, blank)):
            longer[some] = loadings[near[nearest(points[near], points[some], 1)[:, 0]]]
        distribution = distribution._replace(copula=copula._replace(loadings=longer.reshape(-1, loadings.shape[-1])))

    fills = {_EMBEDDING: (0, 1), _LEADERS: (blank[:, None], 0), _PRIOR: (0, 0), _SHIFTS: (0, 1)}
    weights = dict(model.weights)
    for name in fills.keys() & weights.keys():
        weights[name] = torch.from_numpy(rows(weights[name].numpy(force=True), *fills[name]))
    if _PRIOR in weights:  # where a leader was, it is no longer
        is_gone = torch.isin(weights[_LEADERS], torch.from_numpy(changes.moved))
        weights[_PRIOR].masked_fill_(is_gone[:, None], _UNHEARD)
    return SavedModel(schema, replace(model.features, nodes=state), calibration, distribution, weights)


def inherited(weights: Mapping[str, Tensor], newcomers: np.ndarray, shares: np.ndarray) -> dict[str, Tensor]:
    """The weights, in which newcomers have the embedding and the leaders of the nodes with `shares` in them."""
    weights = {name: weight.cpu().clone() for name, weight in weights.items()}
    parts = torch.from_numpy(shares).float()
    if _EMBEDDING in weights:
        weights[_EMBEDDING][:, newcomers] = parts @ weights[_EMBEDDING]
    if _LEADERS in weights:
        leaders = weights[_LEADERS].clone()
        attention = weights[_PRIOR].add(weights[_SHIFTS], alpha=PACE).softmax(dim=-1).mean(dim=0)
        for node, own in zip(newcomers, parts, strict=True):
            peers = own.nonzero()[:, 0]
            heard = (own[peers, None, None] * attention[peers]).transpose(0, 1).flatten(1)
            by_node = heard.new_zeros(len(heard), len(own)).index_add_(1, leaders[peers].flatten(), heard)
            chosen = by_node.sum(dim=0).topk(leaders.shape[1]).indices
            weights[_LEADERS][node], weights[_SHIFTS][:, node] = chosen, 0
            weights[_PRIOR][node] = by_node[:, chosen].log().clamp(min=_UNHEARD)
    return weights
