"""The untrained network that suits a schema and its features."""

import numpy as np
import torch
from torch import nn

from stforecast.config.own_backbone import require_backbone
from stforecast.errors import InputError, listing
from stforecast.features.fitted import Features
from stforecast.features.recent import lags_of
from stforecast.features.schema import Schema
from stforecast.graphs.graph import Graph
from stforecast.models.backbones import BackboneFactory
from stforecast.models.batch import NodeArrays, Sizes
from stforecast.models.network import build_network
from stforecast.nn import ChebGraph


def sizes_of(schema: Schema, features: Features) -> Sizes:
    counts = (len(schema.nodes), len(schema.variables), len(schema.targets), features.calendar.channels)
    angles = tuple(np.flatnonzero(features.scaler.is_angle).tolist())
    lengths = (schema.history, schema.horizon, len(schema.quantiles), len(schema.future_inputs))
    calendar = features.calendar
    return Sizes(*counts, *lengths, angles, len(lags_of(schema, calendar)), calendar.slots, calendar.kinds)


def laplacian_of(graph: Graph) -> ChebGraph:
    edges, weights = torch.from_numpy(graph.edges), torch.from_numpy(graph.weights)
    return ChebGraph(edges, weights, len(graph.nodes), graph.lambda_max).float()


def new_network(schema: Schema, features: Features, backbone: BackboneFactory | None) -> nn.Module:
    require_backbone(schema.model.name, backbone)
    sizes, scaler, nodes = sizes_of(schema, features), features.scaler, features.nodes
    cells = torch.from_numpy(schema.grid.cells(schema.nodes)) if schema.grid else None
    extremes = scaler.scale(np.stack([nodes.moments.lowest, nodes.moments.highest], dtype=np.float32))
    drifts = nodes.usual.drifts[: sizes.targets] & ~scaler.is_angle[: sizes.targets]
    arrays = NodeArrays(nodes.statics, nodes.centre, nodes.scale, extremes, drifts, nodes.leaders, cells)
    laplacian = laplacian_of(nodes.graph)
    # Seeded on loading too, for a user's backbone that draws a constant which is not among its weights.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(schema.seed)
        network = build_network(schema.model, sizes, schema.quantiles, laplacian, backbone, arrays)
    if sparse := [name for name, part in network.state_dict().items() if part.layout != torch.strided]:
        raise InputError(f"{listing(sparse)} is sparse and cannot be saved. Register it with persistent=False.")
    return network
