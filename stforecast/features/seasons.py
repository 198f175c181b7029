"""The seasons: a ridge regression of each series' anomalies on the calendar's season terms, at its observed steps."""

import numpy as np

from stforecast.data.progress import one_blas_thread

_RIDGE = 0.002  # holds back a node that has seen only part of a year
_LONG = 100_000  # steps


def fit_seasons(anomalies: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The weights [term, node, target] for `anomalies` [time, node, target] and `terms` [time, term]."""
    return solve_seasons(*season_sums(anomalies, terms), len(terms)).reshape(-1, *anomalies.shape[1:])


def season_sums(anomalies: np.ndarray, terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Both sides of the normal equations, [series, term, term] and [series, term]. They add up over blocks of time."""
    flat, count = anomalies.reshape(len(anomalies), -1), terms.shape[1]
    if len(terms) > _LONG:  # whose products would take more memory than the readings
        with one_blas_thread():  # on a busy machine, several threads take fifty times as long
            grams = [(own := terms[~np.isnan(series)]).T @ own for series in flat.T]
        return np.stack(grams), np.nan_to_num(flat).T @ terms
    products = (terms[:, :, None] * terms[:, None]).reshape(len(terms), -1)
    return (~np.isnan(flat).T @ products).reshape(-1, count, count), np.nan_to_num(flat).T @ terms


def solve_seasons(grams: np.ndarray, moments: np.ndarray, steps: int) -> np.ndarray:
    """The weights [term, series] from the sums over so many steps."""
    ridge = _RIDGE * steps * np.eye(grams.shape[-1])
    return np.linalg.solve(grams + ridge, moments[..., None])[..., 0].T.astype(np.float32)
