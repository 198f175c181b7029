"""A first estimate from all sensors that have a reading at the time: the mean of a Gaussian, given those readings."""

from functools import partial

import torch
from scipy.sparse import csr_array
from torch import Tensor

from stforecast.imputation.gaps import nearest_readings
from stforecast.imputation.peers import neighbourhoods
from stforecast.imputation.regression import conjugate_gradients

_NUGGET = 0.05
_ITERATIONS = 20
_STEPS_AT_ONCE = 1024


def conditional_means(anomalies: Tensor, known: Tensor, links: csr_array) -> Tensor:
    """The anomalies [node, time] with new values in their gaps, which hold each node's estimates from its own past.

    Those give way to the conditional mean, the more the farther they are from a reading. Regression on peers starts
    from here, since by itself it takes many passes to reach into an outage of neighbours.
    """
    spreads = ((anomalies * known).square().sum(dim=1) / known.sum(dim=1).clamp(min=1)).sqrt()[:, None] + 1e-6
    scaled, result = anomalies / spreads, anomalies.clone()
    for own, near in neighbourhoods(links):
        correlations, rows = _correlations(scaled[near], known[near]), torch.searchsorted(near, own)
        for steps in (~known[own]).any(dim=0).nonzero()[:, 0].split(_STEPS_AT_ONCE):
            has = known[near[:, None], steps].T.float().contiguous()
            among_known = partial(_times_correlations, correlations, has)
            weights = conjugate_gradients(among_known, has * scaled[near[:, None], steps].T, _ITERATIONS)
            result[own[:, None], steps] = (weights @ correlations[:, rows]).T * spreads[own]
    return result.lerp_(anomalies, _memory(scaled, known))


def _times_correlations(correlations: Tensor, known: Tensor, x: Tensor) -> Tensor:
    return (x @ correlations).add_(x, alpha=_NUGGET).mul_(known)


def _correlations(scaled: Tensor, known: Tensor) -> Tensor:
    """Each pair's, over the steps that both have, and then made positive semi-definite."""
    x, has = scaled * known, known.float()
    squares, shared = x.square() @ has.T, has @ has.T
    values, vectors = torch.linalg.eigh(x @ x.T / ((squares * squares.T).sqrt() + 1e-6) * shared / (shared + 1))
    return vectors * values.clamp(min=0) @ vectors.T


def _memory(scaled: Tensor, known: Tensor) -> Tensor:
    """The share of each value's variance that the nearest reading of its node explains. For a reading it is 1."""
    steps = scaled.shape[1]
    sums, counts = (
        torch.fft.irfft(torch.fft.rfft(part, 2 * steps).abs().square().sum(dim=0))[:steps]
        for part in (scaled * known, known.float())
    )
    by_lag = (sums / counts.clamp(min=1)).where(counts > 0.5, 1).clamp(0, 1).cummin(0).values.square()
    by_lag = torch.cat([torch.ones(1), by_lag[1:], torch.zeros(1)])
    last, following, now = (
        *(torch.from_numpy(part.copy()) for part in nearest_readings(~known.numpy())),
        torch.arange(steps),
    )
    return by_lag[
        torch.minimum((now - last).where(last >= 0, steps), (following - now).where(following < steps, steps))
    ]
