"""What a network is given, and what it returns. All values are scaled, and targets are the first variables."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from stforecast.graphs.leaders import Leaders


class Sizes(NamedTuple):
    nodes: int
    variables: int
    targets: int
    calendar: int
    history: int
    horizon: int
    quantiles: int
    future: int = 0  # the last variables are known ahead
    angles: tuple[int, ...] = ()  # positions among the variables


class NodeArrays(NamedTuple):
    """What a network takes from the fitted features."""

    statics: np.ndarray  # [node, channel]
    scale: np.ndarray  # [node, variable]: how large the node's readings are, beside those of all nodes
    zeros: np.ndarray  # [variable]: a reading of 0, scaled
    drifts: np.ndarray  # [target]: whether its level wanders
    leaders: Leaders
    cells: Tensor | None = None  # as in a BackboneSpec


class Inputs(NamedTuple):
    """Everything that is known at the origin, and nothing else."""

    readings: Tensor  # [batch, history, node, variable]; NaN is missing
    usual: Tensor  # [batch, history + horizon, statistic, node, target]: the seasonal mean, median and range
    calendar: Tensor  # [batch, history + horizon, feature]
    last: Tensor  # [batch, node, target]: the latest reading, even if it is older than the history
    future: Tensor  # [batch, horizon, node, future]; NaN is missing


class Prediction(NamedTuple):
    quantiles: Tensor  # [batch, horizon, node, target, quantile]; they may still cross
    penalty: Tensor | float = 0.0  # added to the loss
    others: tuple[Tensor, ...] = ()  # in training, the quantiles of an ensemble's other members


class Batch(NamedTuple):
    inputs: Inputs
    targets: Tensor  # [batch, horizon, node, target]; NaN is not scored
    teacher: Tensor | None = None  # the targets that a recurrent decoder is fed, and NaN for the others
