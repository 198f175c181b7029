import numpy as np
import pytest

from stforecast.features.kriging import Kriging, Weights
from stforecast.geometry import nearest, spacing_of

LEVELS = (0.05, 0.5, 0.95)


def field(points, reach, noise, steps=200, seed=0):
    """Draws [time, point] of a Gaussian field whose covariance is exp(−d / reach)."""
    random, distances = np.random.default_rng(seed), np.linalg.norm(points[:, None] - points, axis=-1)
    covariance = np.exp(-distances / reach) + noise * np.eye(len(points))
    return random.standard_normal((steps, len(points))) @ np.linalg.cholesky(covariance).T, covariance


@pytest.mark.parametrize(("reach", "noise"), [(0.6, 0.01), (0.2, 0.3), (2, 0.5)])
def test_it_comes_near_the_best_estimate_that_the_true_covariance_allows_and_its_band_holds(reach, noise):
    points = np.random.default_rng(1).random((100, 2))
    values, covariance = field(points, reach, noise)
    values[:, :60][np.random.default_rng(2).random((200, 60)) < 0.05] = np.nan
    kriging = Kriging.fit(values[:, :60, None], points[:60], np.array([False]))
    fresh, _ = field(points, reach, noise, seed=3)
    weights = kriging.weights(0, points[:60], points[60:])
    errors = abs(weights(fresh[:, :60]) - fresh[:, 60:])
    best = fresh[:, :60] @ np.linalg.solve(covariance[:60, :60], covariance[:60, 60:])
    assert errors.mean() < 1.05 * abs(best - fresh[:, 60:]).mean()
    assert (errors <= kriging.reach(0, weights, LEVELS)[:, -1]).mean() == pytest.approx(0.9, abs=0.035)
    assert kriging.mae[0, 0] == pytest.approx(errors.mean(), rel=0.15)


def test_between_355_and_5_degrees_lies_north():
    weights = Weights(np.array([[0, 1]]), np.array([[0.5, 0.5]]), np.ones(1), is_trimmed=False)
    assert weights(np.array([355.0, 5.0]), is_angle=True) == pytest.approx([0], abs=1e-9)


def test_trimming_leaves_out_a_lone_jam():
    weights = Weights(np.arange(10)[None], np.full((1, 10), 0.1), np.ones(1), is_trimmed=True)
    assert weights(np.array([60.0] * 9 + [5])) == pytest.approx([60])


def test_two_sensors_or_sensors_at_one_spot_give_no_kriging():
    values = np.random.default_rng(0).random((50, 4, 1))
    assert not Kriging.fit(values[:, :2], np.eye(2), np.array([False])).is_fitted.any()
    assert not Kriging.fit(values, np.ones((4, 2)), np.array([False])).is_fitted.any()


def test_the_tree_and_the_plain_search_find_the_same_neighbours():
    points = np.random.default_rng(0).random((1100, 3))
    assert np.array_equal(nearest(points, points, 5)[:10], nearest(points, points[:10], 5))
    assert spacing_of(np.indices((30, 30)).reshape(2, -1).T * 7.0) == 7
