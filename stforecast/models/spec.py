"""What a backbone is built from."""

from typing import NamedTuple

from stforecast.config.settings import ModelSettings
from stforecast.nn import ChebGraph


class BackboneSpec(NamedTuple):
    steps: int
    in_channels: int
    graph: ChebGraph  # with `num_nodes`, and a symmetric `edge_index` and `edge_weight`
    settings: ModelSettings

    @property
    def hidden(self) -> int:
        return self.settings.hidden
