"""Places on the globe, for grids and graphs alike."""

import numpy as np

_MOST_PAIRS = 1_000_000


def on_unit_sphere(degrees: np.ndarray) -> np.ndarray:
    """[..., 2] of latitude and longitude → [..., 3]."""
    latitude, longitude = np.moveaxis(np.radians(degrees), -1, 0)
    return np.stack([np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)], -1)


def cartesian(points: np.ndarray, geographic: bool) -> np.ndarray:
    """Points between which straight lines are distances. On a sphere, the nearest by chord is the nearest by arc."""
    return on_unit_sphere(points) if geographic else points


def nearest(points: np.ndarray, places: np.ndarray, count: int) -> np.ndarray:
    """The positions [place, rank] of the `count` points, or all, that lie nearest to each place."""
    count = min(count, len(points))
    if len(points) * len(places) <= _MOST_PAIRS:
        return np.square(places[:, None] - points).sum(axis=-1).argsort(axis=1, kind="stable")[:, :count]

    from scipy.spatial import KDTree  # slow to load

    return np.asarray(KDTree(points).query(places, np.arange(1, count + 1))[1])


def spacing_of(points: np.ndarray) -> float:
    """The typical distance from a point to its four nearest others, or 0 where there are none."""
    points = np.unique(points[~np.isnan(points).any(axis=1)], axis=0)
    if len(points) < 2:
        return 0
    some = points[:: -(-len(points) // 256)]
    return float(np.median(np.linalg.norm(points[nearest(points, some, 5)[:, 1:]] - some[:, None], axis=-1)))
