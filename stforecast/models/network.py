"""The networks: an embedding, a backbone, and a head or a decoder."""

from collections.abc import Sequence

from torch import Tensor, nn

from stforecast.config.settings import ModelSettings
from stforecast.errors import InputError
from stforecast.models.backbones import BACKBONES, BackboneFactory
from stforecast.models.baselines import BASELINES, BaselineNetwork
from stforecast.models.batch import Inputs, NodeArrays, Prediction, Sizes
from stforecast.models.decoder import RecurrentDecoder
from stforecast.models.embedding import PlainEmbedding, RichEmbedding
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
    if (members := settings.members or 1) > 1:
        alone = settings.model_copy(update={"members": 1})
        return Ensemble(build_network(alone, sizes, quantiles, graph, custom, arrays) for _ in range(members))
    backbone = custom or BACKBONES[settings.name]
    embedding = RichEmbedding(sizes, settings, arrays) if settings.embedding == "rich" else PlainEmbedding(sizes)
    spec = BackboneSpec(embedding.steps, embedding.channels, graph, settings, arrays.cells)
    if settings.decoder == "direct":
        return DirectNetwork(embedding, backbone(spec), sizes, settings)
    encoder = backbone(spec)
    recurrence = backbone(spec._replace(steps=1, in_channels=sizes.targets + embedding.ahead_channels))
    assert isinstance(encoder, RecurrentBackbone) and isinstance(recurrence, RecurrentBackbone)
    return EncoderDecoder(
        embedding, encoder, RecurrentDecoder(recurrence, sizes, settings.hidden, quantiles.index(0.5))
    )


class Ensemble(nn.ModuleList):
    """Networks that each learn on their own, and whose forecasts are averaged."""

    def forward(self, inputs: Inputs, teacher: Tensor | None = None) -> Prediction:
        quantiles, penalties, _ = zip(*(member(inputs, teacher) for member in self), strict=True)
        if self.training:
            return Prediction(quantiles[0], sum(penalties) / len(self), quantiles[1:])
        return Prediction(sum(quantiles[1:], quantiles[0]) / len(self))


class DirectNetwork(nn.Module):
    def __init__(self, embedding: Embedding, backbone: nn.Module, sizes: Sizes, settings: ModelSettings) -> None:
        super().__init__()
        self.embedding, self.backbone, self.hidden = embedding, backbone, settings.hidden
        self.head = DirectHead(sizes, settings, embedding.context_channels, embedding.residuals, embedding.heads)

    def forward(self, inputs: Inputs, teacher: Tensor | None = None) -> Prediction:
        embedded = self.embedding(inputs)
        result = self.backbone(embedded.patches)
        state, penalty = result if isinstance(result, tuple) else (result, 0.0)
        expected = (*embedded.last.shape[:2], self.hidden)
        is_penalty = isinstance(penalty, int | float) or getattr(penalty, "shape", None) == ()
        if getattr(state, "shape", None) != expected or not is_penalty:
            got = [list(part.shape) if isinstance(part, Tensor) else type(part).__name__ for part in (state, penalty)]
            raise InputError(
                f"A backbone must return [batch, node, hidden] = {list(expected)}, alone or with a scalar penalty. "
                f"This one gave {got if isinstance(result, tuple) else got[0]}."
            )
        return Prediction(self.head(state, embedded, self.embedding.exchange), penalty)


class EncoderDecoder(nn.Module):
    def __init__(self, embedding: Embedding, backbone: RecurrentBackbone, decoder: RecurrentDecoder) -> None:
        super().__init__()
        self.embedding, self.backbone, self.decoder = embedding, backbone, decoder

    def forward(self, inputs: Inputs, teacher: Tensor | None = None) -> Prediction:
        embedded = self.embedding(inputs)
        _, state = self.backbone.run(embedded.patches, None)
        anchor, scale = (part.permute(2, 1, 0)[:, None] for part in (embedded.anchor, embedded.scale))
        teacher = None if teacher is None else self.embedding.angles.shorter_way(teacher - anchor) / scale
        changes = self.decoder(state, embedded.last, self.embedding.ahead(inputs, embedded), teacher)
        return Prediction(anchor[..., None] + changes * scale[..., None])
