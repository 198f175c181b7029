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
    recent: int = 0  # the series of recent anomalies
    slots: int = 1  # in a day
    kinds: int = 1  # of day

    @property
    def odd_days(self) -> bool:
        """Whether a day's first readings can show it to be of another kind than the calendar says."""
        return self.slots > 1 and self.kinds > 1


class NodeArrays(NamedTuple):
    """What a network takes from the fitted features."""

    statics: np.ndarray  # [node, channel]
    centre: np.ndarray  # [node, variable]
    scale: np.ndarray  # [node, variable]
    extremes: np.ndarray  # [2, node, variable]: the lowest and the highest training readings, or NaN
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
    # These two are less the usual mean.
    recent: Tensor  # [batch, horizon, series, node, target]: the same time in the latest days, and weeks; or NaN
    other_kind: Tensor  # [batch, history + horizon, node, target]: the usual mean on the other kind of day
    days: Tensor  # [batch, history + horizon]: the number of each step's day


class Prediction(NamedTuple):
    members: Tensor  # [member, batch, horizon, node, target, quantile]; the quantiles may still cross
    penalty: Tensor | float = 0.0  # added to the loss
    weights: Tensor | float = 1.0  # of the errors in the loss, [target, batch, node]

    @property
    def quantiles(self) -> Tensor:
        """The members' mean."""
        return self.members.mean(dim=0)


class Batch(NamedTuple):
    """Some windows as tensors: what the network sees, and what it is scored against."""

    inputs: Inputs
    targets: Tensor  # [batch, horizon, node, target]; NaN is not scored
    teacher: Tensor | None = None  # the targets that a recurrent decoder is fed, and NaN for the others
