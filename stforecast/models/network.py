"""Put an embedding, a backbone and a head together."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn

from stforecast.config.settings import ModelSettings
from stforecast.models.batch import Inputs, Sizes
from stforecast.models.embedding import Embedding
from stforecast.models.head import DirectHead
from stforecast.nn import GCRN, ChebGraph

HEAD_WIDTH = 128


class GCRNBackbone(nn.Module):
    def __init__(self, settings: ModelSettings, graph: ChebGraph, cell: str) -> None:
        super().__init__()
        self.graph = graph
        self.layer = GCRN(settings.hidden, settings.hidden, settings.cheb_terms, cell)

    def forward(self, patches: Tensor) -> Tensor:
        """[batch, patch, node, hidden] → [batch, node, hidden]."""
        _, state = self.layer(patches, self.graph)
        return state[0]


BACKBONES: dict[str, Callable[[ModelSettings, ChebGraph], nn.Module]] = {
    f"gcrn2-{cell}": partial(GCRNBackbone, cell=cell) for cell in ("gru", "lstm", "rnn")
}


class Network(nn.Module):
    def __init__(self, settings: ModelSettings, sizes: Sizes, graph: ChebGraph) -> None:
        super().__init__()
        self.embedding = Embedding(sizes, settings.hidden, settings.patches)
        self.backbone = BACKBONES[settings.name](settings, graph)
        self.head = DirectHead(sizes, settings.hidden + self.embedding.context_channels, HEAD_WIDTH, settings.dropout)

    def forward(self, inputs: Inputs) -> Tensor:
        """Scaled quantiles [batch, horizon, node, target, quantile], which may still cross."""
        patches, context, anchor = self.embedding(inputs)
        return self.head(self.backbone(patches), context, anchor)
