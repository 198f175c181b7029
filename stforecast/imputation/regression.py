"""Many small linear models at once: ridge regression, and an autoregression that carries a series across its gaps."""

from collections.abc import Callable

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import pad

from stforecast.imputation.gaps import interpolated

_STRENGTHS = tuple(0.3 * 4.0**power for power in range(7))
_FOLDS, _SERIES_COMPARED = 4, 12
_MOST_STEPS_FITTED = 10_000
_AFTER_A_GAP = 0.01  # the weight of such a reading: a sensor that reports every other step has no others
_JITTER = 1e-3
_PENALTY_OF_LATER_LAGS = 0.5


class Lagged:
    """Series [series, time] that can be read some steps earlier or later. Beyond their ends they stay level."""

    def __init__(self, series: Tensor, reach: int) -> None:
        self._reach = reach
        self._shifts = pad(series[None], (reach, reach), mode="replicate")[0].unfold(1, series.shape[1], 1)

    def __call__(self, rows: Tensor, lags: Tensor) -> Tensor:
        """[..., time], for `rows` and `lags` that broadcast."""
        return self._shifts[rows, self._reach - lags]


def ridge(
    design: Tensor, targets: Tensor, weights: Tensor, penalties: Tensor, strength: float | None = None
) -> tuple[Tensor, float]:
    """The coefficients [series, predictor] for a design [series, predictor, time], and the penalties' strength.

    Unless it is given, the strength is the one that does best on stretches of time that are left out.
    """
    stride = targets.shape[1] // _MOST_STEPS_FITTED | 1
    stride += 2 * (stride % 3 == 0)  # which would always miss the same hours
    rows = torch.cat([design[..., ::stride], targets[:, None, ::stride]], dim=1).mul_(weights[:, None, ::stride].sqrt())
    if strength is None:
        some = slice(None, None, len(rows) // _SERIES_COMPARED + 1)
        folds = torch.stack([part @ part.mT for part in rows[some].tensor_split(_FOLDS, dim=2)]).double()

        def error(strength: float) -> float:
            errors = pad(_solved(folds.sum(dim=0) - folds, strength * penalties[some]), (0, 1), value=-1)[..., None]
            return float((errors.mT @ folds @ errors).sum(dim=0).clamp(min=0).sqrt().sum())

        strength = min(_STRENGTHS, key=error)
    return _solved((rows @ rows.mT).double(), strength * penalties).float(), strength


def _solved(grams: Tensor, penalties: Tensor) -> Tensor:
    """From the products of the predictors, with the target last."""
    return torch.linalg.solve(grams[..., :-1, :-1] + torch.diag_embed(penalties + _JITTER), grams[..., :-1, -1])


def carried(
    series: Tensor, known: Tensor, lags: Tensor, iterations: int, strength: float | None = None
) -> tuple[Tensor, float]:
    """The series [series, time] with their gaps filled by an autoregression, and its ridge's strength."""
    series = torch.from_numpy(interpolated(series.where(known, torch.nan).numpy())).nan_to_num_()
    past = Lagged(series, int(lags.max()))(torch.arange(len(series))[:, None], lags)
    penalties = _PENALTY_OF_LATER_LAGS * (lags > 1) * series.square().mean(dim=1, keepdim=True)
    weights, strength = ridge(past, series, known * torch.where(known.roll(1, 1), 1, _AFTER_A_GAP), penalties, strength)
    return smoothed(series, known, lags, weights, iterations), strength


def smoothed(series: Tensor, known: Tensor, lags: Tensor, weights: Tensor, iterations: int) -> Tensor:
    """The series with the unknown values that minimise Σ (x_t − Σ_k w_k x_{t−lag_k})², by conjugate gradients.

    That is their mean under a Gaussian autoregression, given the readings on both sides. The filter is applied by
    FFT, on a circle whose added steps are unknown too.
    """
    steps = series.shape[1]
    length = next_fast_len(steps + int(lags.max()) + 1, real=True)
    taps = series.new_zeros(len(series), length)
    taps[:, 0], taps[:, lags] = 1, -weights
    precision, free = torch.fft.rfft(taps).abs().square(), pad((~known).float(), (0, length - steps), value=1)

    def times_precision(x: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(x).mul_(precision), length).mul_(free)

    x = pad(series, (0, length - steps))
    return x.sub_(conjugate_gradients(times_precision, times_precision(x), iterations))[:, :steps]


def conjugate_gradients(times_matrix: Callable[[Tensor], Tensor], sides: Tensor, iterations: int) -> Tensor:
    """For each row of `sides`, nearly the x that a positive definite matrix of its own turns into it."""

    def dot(x: Tensor, y: Tensor) -> Tensor:
        return torch.linalg.vecdot(x, y)[:, None].clamp(min=1e-12)

    x, residual, direction, size = torch.zeros_like(sides), sides.clone(), torch.zeros_like(sides), torch.ones(())
    for _ in range(iterations):
        size, earlier = dot(residual, residual), size
        product = times_matrix(direction.mul_(size / earlier).add_(residual))
        rate = size / dot(direction, product)
        x.addcmul_(rate, direction)
        residual.addcmul_(rate, product, value=-1)
    return x
