"""What a network is given. All values are scaled, and targets are the first variables."""

from typing import NamedTuple

from torch import Tensor


class Sizes(NamedTuple):
    nodes: int
    variables: int
    targets: int
    calendar: int
    history: int
    horizon: int
    quantiles: int


class Inputs(NamedTuple):
    """Everything that is known at the origin, and nothing else."""

    readings: Tensor  # [batch, history, node, variable]; NaN is missing
    usual: Tensor  # [batch, history + horizon, node, target]: the seasonal profile
    calendar: Tensor  # [batch, history + horizon, feature]


class Batch(NamedTuple):
    inputs: Inputs
    targets: Tensor  # [batch, horizon, node, target]; NaN is not scored
