"""Every model and the options that change its network, with a tiny graph to build them on."""

from importlib.util import find_spec
from pathlib import Path

import torch

from stforecast.config.model_names import MODELS
from stforecast.config.overrides import resolve
from stforecast.models.baselines import BASELINES

PAPER = Path(__file__).parents[1] / "configs" / "paper.yaml"
VARIANTS = {name: {"model.name": name} for name in MODELS if name != "conv-lstm"} | {
    "paper": {key: value for key, value in resolve(PAPER).flat().items() if key.startswith("model.")},
    "stacked decoder": {"model.decoder": "recurrent", "model.layers": 2},
    "ensemble": {"model.members": 2},
    "plain gcn": {"model.name": "gcn", "model.embedding": "plain"},
    "gcrn1 peepholes": {"model.name": "gcrn1-lstm", "model.peepholes": True},
    "flat gcrn1": {"model.name": "gcrn1-gru", "model.flatten": True, "model.decoder": "recurrent"},
}
if not find_spec("torch_geometric_temporal"):
    VARIANTS = {name: variant for name, variant in VARIANTS.items() if not name.startswith("pygt")}
NEURAL = [name for name in VARIANTS if name not in BASELINES]
ON_GRAPHS = [name for name in NEURAL if name not in ("fc-lstm", "flat gcrn1")]
QUANTILES = (0.1, 0.5, 0.9)
EDGES = torch.tensor([[0, 0, 1, 2, 3, 0, 0], [1, 2, 2, 3, 4, 4, 3]])
WEIGHTS = torch.tensor([0.5, 0.9, 0.3, 1.2, 0.7, 0.2, 0.6])
