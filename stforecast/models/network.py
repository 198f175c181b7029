"""The networks: an embedding, a backbone, and a head or a decoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from stforecast.config.settings import ModelSettings
from stforecast.models.backbones import BACKBONES, BackboneFactory
from stforecast.models.baselines import BASELINES, BaselineNetwork
from stforecast.models.batch import Inputs, NodeArrays, Prediction, Sizes
from stforecast.models.decoder import RecurrentDecoder
from stforecast.models.embedding import PlainEmbedding, RichEmbedding
from stforecast.models.ensemble import Backbones, by_member
from stforecast.models.head import DirectHead
from stforecast.models.recurrent import RecurrentBackbone
from stforecast.models.spec import BackboneSpec
from stforecast.nn import ChebGraph

Embedding = RichEmbedding | PlainEmbedding


def build_network(
    settings: ModelSettings,
    sizes: Sizes,
    quantiles: Sequence[float],
    graph: ChebGraph,
    custom: BackboneFactory | None,
    arrays: NodeArrays,
) -> nn.Module:
    """A network that maps `Inputs`, and in training perhaps a teacher's targets, to a `Prediction`."""
    if settings.name in BASELINES:
        return BaselineNetwork(settings.name, sizes, quantiles)
    backbone, members = custom or BACKBONES[settings.name], range(settings.members or 1)
    embedding: Embedding = PlainEmbedding(sizes, len(members))
    if settings.embedding == "rich":
        embedding = RichEmbedding(sizes, settings, arrays, is_linked=bool(len(graph.edge_weight)))
    spec = BackboneSpec(embedding.steps, embedding.channels, graph, settings, arrays.cells)
    backbones = Backbones([backbone(spec) for _ in members], settings.hidden)
    if settings.decoder == "direct":
        return DirectNetwork(embedding, backbones, sizes, settings)
    spec = spec._replace(steps=1, in_channels=sizes.targets + embedding.ahead_channels)
    decoders = []
    for _ in members:
        recurrence = backbone(spec)
        assert isinstance(recurrence, RecurrentBackbone)
        decoders.append(RecurrentDecoder(recurrence, sizes, settings.hidden, quantiles.index(0.5)))
    return EncoderDecoder(embedding, backbones, decoders)


class DirectNetwork(nn.Module):
    def __init__(self, embedding: Embedding, backbones: Backbones, sizes: Sizes, settings: ModelSettings) -> None:
        super().__init__()
        self.embedding, self.backbones = embedding, backbones
        self.head = DirectHead(sizes, settings, embedding.context_channels, embedding.residuals, embedding.heads)

    def forward(self, inputs: Inputs, teacher: Tensor | None = None) -> Prediction:
        embedded = self.embedding(inputs)
        state, penalty = self.backbones(embedded.patches)
        return Prediction(self.head(state, embedded), penalty, embedded.weights)


class EncoderDecoder(nn.Module):
    def __init__(self, embedding: Embedding, backbones: Backbones, decoders: Sequence[RecurrentDecoder]) -> None:
        super().__init__()
        self.embedding, self.backbones, self.decoders = embedding, backbones, nn.ModuleList(decoders)

    def forward(self, inputs: Inputs, teacher: Tensor | None = None) -> Prediction:
        embedded = self.embedding(inputs)
        anchor, scale, last = (part.permute(1, 2, 0) for part in (embedded.anchor, embedded.scale, embedded.last))
        anchor, scale, ahead = anchor[:, None], scale[:, None], self.embedding.ahead(inputs, embedded)
        teacher = None if teacher is None else self.embedding.angles.shorter_way(teacher - anchor) / scale
        changes = []
        for backbone, decoder, x in zip(self.backbones, self.decoders, by_member(embedded.patches), strict=True):
            assert isinstance(backbone, RecurrentBackbone)
            changes.append(decoder(backbone.run(x, None)[1], last, ahead, teacher))
        return Prediction(anchor[..., None] + torch.stack(changes) * scale[..., None], weights=embedded.weights)
