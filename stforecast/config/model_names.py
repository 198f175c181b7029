"""The models that can be named, apart from their code so that listing them is quick."""

import re
from typing import NamedTuple

DEFAULT_MODEL = "gcrn2-gru"
CUSTOM_PREFIX = "custom-"  # before the class name of a backbone of the user's own


def is_custom(name: str) -> bool:
    """Whether this is the name of a model with a backbone of the user's own."""
    return bool(re.fullmatch(rf"{CUSTOM_PREFIX}\w+", name))


class ModelKind(NamedTuple):
    about: str
    recurrent: bool = False  # so it can have the recurrent decoder


_RECURRENT_CELLS = {"gru": "a GRU", "lstm": "an LSTM", "rnn": "a vanilla"}
MODELS = {
    **{
        f"gcrn2-{cell}": ModelKind(f"GCRN Model 2: {name} cell over Chebyshev convolutions", recurrent=True)
        for cell, name in _RECURRENT_CELLS.items()
    },
    **{
        f"gcrn1-{cell}": ModelKind(f"GCRN Model 1: a Chebyshev convolution, then {name} cell", recurrent=True)
        for cell, name in _RECURRENT_CELLS.items()
    },
    "gcn": ModelKind("Two graph convolutions (Kipf and Welling)"),
    "dcnn": ModelKind("Diffusion-convolutional network (Atwood and Towsley)"),
    "scarselli": ModelKind("Scarselli's graph neural network, iterated to its fixed point"),
    "tree-lstm": ModelKind("Child-Sum Tree-LSTM over each node's strongest neighbours"),
    "tree-lstm-nary": ModelKind("N-ary Tree-LSTM over each node's strongest neighbours"),
    "fc-lstm": ModelKind("One LSTM over all nodes as one vector", recurrent=True),
    "conv-lstm": ModelKind("ConvLSTM (Shi et al.), for grids only", recurrent=True),
    "persistence": ModelKind("The last reading, with learnt bands"),
    "seasonal": ModelKind("The usual value for the time of day, with learnt bands"),
    "pygt-gconv-lstm": ModelKind("PyG Temporal's GConvLSTM", recurrent=True),
    "pygt-gconv-gru": ModelKind("PyG Temporal's GConvGRU", recurrent=True),
    "pygt-tgcn": ModelKind("PyG Temporal's TGCN", recurrent=True),
}
RIVALS = ("lightgbm", "chronos-2", "usual-median", "last-week", "zero")  # which only `compare` takes
