"""The Copula: how a model's errors go together, over leads and between series. A series is one node's one target."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

_MOST_FACTORS, _MOST_LEADS, _MOST_PIVOTS = 32, 96, 512
_PAIRS_AT_ONCE = 20_000_000
_SIMULATED_PAIRS = 20_000
_LEANING, _MOST_LEANING = 3, 0.6


class Copula(NamedTuple):
    """A Gaussian copula of factors. The first factor, which is the whole network's, has a memory of its own."""

    loadings: np.ndarray  # [series, factor]. What they leave of a variance of 1 is the series' own
    lead_roots: np.ndarray  # [first factor or the rest, lead, component]: square roots of correlations over leads

    @classmethod
    def fit(cls, shares: np.ndarray) -> Self:
        """The copula of errors that lie between two `shares` [2, origin, lead, series] of their distributions.

        The two differ where readings tie, as at no rain. NaN is skipped.
        """
        restored = _undoing_ties(shares)
        leads = np.linspace(0, shares.shape[2] - 1, min(shares.shape[2], _MOST_LEADS)).round().astype(int)
        scores = _normal_scores(*shares[:, :, leads])
        flat, series = scores.reshape(-1, scores.shape[-1]), scores.shape[-1]
        # Nyström's method: correlations with a few pivots stand for all, so that the cost is linear in the series.
        pivots = np.linspace(0, series - 1, min(series, _MOST_PIVOTS, max(_PAIRS_AT_ONCE // series, 2))).astype(int)
        correlations = restored(_correlations(flat, flat[:, pivots]))
        correlations[pivots, np.arange(len(pivots))] = 1
        variances, vectors = (part[..., ::-1] for part in np.linalg.eigh(correlations[pivots]))
        kept = min(_MOST_FACTORS, int((variances > 1e-3).sum()))
        noise = variances[kept:].clip(min=0).mean() if kept < len(pivots) else 0
        loadings = (
            correlations @ vectors[:, :kept] * (np.sqrt((variances[:kept] - noise).clip(min=0)) / variances[:kept])
        )
        loadings /= np.maximum(np.linalg.norm(loadings, axis=1, keepdims=True), 1)

        first = np.nan_to_num(scores[..., pivots]) @ vectors[:, :1]
        rest = scores[..., pivots] - first * vectors[:, 0] if series > 1 else scores
        roots = [
            _root(restored(_correlations(*[part.swapaxes(1, 2).reshape(-1, len(leads))] * 2))) for part in (first, rest)
        ]
        return cls(loadings.astype(np.float32), np.stack(roots).astype(np.float32))

    def leaning(self, horizons: float) -> Self:
        """With a stronger first factor, the fewer the separate `horizons` that it was fitted to.

        Those show little of how far all nodes may be off at once, which is what a band for their sum rests on.
        """
        stretched = self.loadings.copy()
        stretched[:, 0] *= 1 + min(_LEANING / horizons, _MOST_LEANING)
        variances = 1 + stretched[:, :1] ** 2 - self.loadings[:, :1] ** 2
        return self._replace(loadings=stretched / np.sqrt(variances))

    def ranks(self, count: int, horizon: int, seed: int) -> np.ndarray:
        """For `count` paths, each one's rank among them [lead, series, path]. Every rank is taken once."""
        random, (series, factors) = np.random.default_rng(seed), self.loadings.shape
        first, rest = (_stretched(root, horizon) for root in self.lead_roots)

        def draw(root: np.ndarray, many: int) -> np.ndarray:
            return root @ random.standard_normal((many, root.shape[1], count), np.float32)

        common = np.concatenate([draw(first, 1), draw(rest, factors - 1)]).reshape(factors, -1)
        own = np.sqrt((1 - np.square(self.loadings).sum(axis=1)).clip(min=0))
        ranks, length = np.empty((horizon, series, count), np.int32), max(_PAIRS_AT_ONCE // (horizon * count), 1)
        for some in (slice(start, start + length) for start in range(0, series, length)):
            scores = (self.loadings[some] @ common).reshape(-1, horizon, count)
            scores += own[some, None, None] * draw(rest, len(scores))
            np.put_along_axis(ranks[:, some], scores.swapaxes(0, 1).argsort(), np.arange(count), axis=-1)
        return ranks


def _normal_scores(below: np.ndarray, up_to: np.ndarray) -> np.ndarray:
    """The mean of a standard normal variable that lies between these two shares."""
    from scipy.special import ndtri  # a forecast does without scipy

    low, high = (np.exp(-np.square(ndtri(share.astype(float))) / 2) / np.sqrt(2 * np.pi) for share in (below, up_to))
    return ((low - high) / np.maximum(up_to - below, 1e-9)).astype(np.float32)


def _correlations(columns: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The correlation of each column with each other one, over the rows that both have.

    They are about 0 and not about the mean, since an error that lasts a whole period adds up like any other.
    """
    (a, in_a), (b, in_b) = ((np.nan_to_num(part), np.isfinite(part).astype(part.dtype)) for part in (columns, others))
    return a.T @ b / np.sqrt(np.maximum((np.square(a).T @ in_b) * (in_a.T @ np.square(b)), 1e-12))


def _undoing_ties(shares: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from the correlation of normal scores to the true one. Ties at the floor hide part of it."""
    from scipy.special import ndtr

    below, up_to = shares.reshape(2, -1)[:, ~np.isnan(shares[0]).ravel()]
    if not len(below) or np.mean(is_tied := (below == 0) & (up_to > 0.05)) < 0.05:
        return lambda correlations: correlations
    random, truths = np.random.default_rng(0), np.linspace(-1, 1, 21)
    # A tie's own limit is seen only where it happened, which is as likely as that limit is high.
    limits = random.choice(up_to[is_tied], _SIMULATED_PAIRS) * (
        random.random(_SIMULATED_PAIRS) < min(np.mean(is_tied / np.maximum(up_to, 0.05)), 1)
    )
    first, noise = random.standard_normal((2, _SIMULATED_PAIRS))

    def censored(scores: np.ndarray) -> np.ndarray:
        return np.where(ndtr(scores) < limits, _normal_scores(0 * limits, limits), scores)[:, None]

    seen = [
        _correlations(censored(first), censored(true * first + (1 - true**2) ** 0.5 * noise)).item() for true in truths
    ]
    return lambda correlations: np.interp(correlations, np.maximum.accumulate(seen), truths)


def _root(correlations: np.ndarray) -> np.ndarray:
    """A square root of the nearest proper correlation matrix."""
    np.fill_diagonal(correlations, 1)
    variances, vectors = np.linalg.eigh(correlations)
    return vectors * np.sqrt(variances.clip(min=0))


def _stretched(root: np.ndarray, horizon: int) -> np.ndarray:
    """The root at every lead, with rows of length 1."""
    known = np.linspace(0, horizon - 1, len(root))
    rows = np.column_stack([np.interp(np.arange(horizon), known, column) for column in root.T])
    return (rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-9)).astype(np.float32)
