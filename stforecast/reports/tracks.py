"""The series that a page can draw, and how many of them fit in one."""

from typing import NamedTuple, Self

import numpy as np

MOST_VALUES = 2_800_000  # of two bytes each, which are 7.5 MB of a page's text
MOST_STEPS = 4032  # in one chart
_FEWEST_ORIGINS, _FEWEST_STEPS = 48, 300
_FIGURES_OF_A_TARGET = 50_000  # take as much room as so many values
_LEAD_COUNTS = (12, 6, 4, 2)


class Tracks(NamedTuple):
    """The readings and forecasts of some nodes, for a time."""

    nodes: np.ndarray  # [kept]: positions among all nodes
    steps: np.ndarray  # [step], rising
    readings: np.ndarray  # [step, kept, target]
    forecast_steps: np.ndarray  # [lead, point], rising along the points
    forecasts: np.ndarray  # [lead, point, kept, target, low / median / high]

    def with_breaks(self) -> Self:
        """The same with a point of NaN after each gap in time, so that no line bridges one."""
        gaps, later = _gaps(self.steps), _gaps(self.forecast_steps[0])
        return self._replace(
            steps=np.insert(self.steps, gaps, self.steps[gaps - 1] + 1),
            readings=np.insert(self.readings, gaps, np.nan, axis=0),
            forecast_steps=np.insert(self.forecast_steps, later, self.forecast_steps[:, later - 1] + 1, axis=1),
            forecasts=np.insert(self.forecasts, later, np.nan, axis=1),
        )


def _gaps(steps: np.ndarray) -> np.ndarray:
    strides = np.diff(steps)
    return np.flatnonzero(strides > 2 * np.median(strides)) + 1 if len(strides) else strides


def band_and_median(values: np.ndarray, quantiles: tuple[float, ...]) -> np.ndarray:
    """The lowest quantile, the median and the highest of [..., quantile]."""
    return values[..., [0, quantiles.index(0.5), -1]]


def round_leads(horizon: int, most: int) -> np.ndarray:
    """About `most` evenly spaced leads that end at the horizon."""
    least = -(-horizon // most)
    stride = next((step for step in range(least, 2 * least) if horizon % step == 0), least)
    return np.arange(horizon, 0, -stride)[::-1]


def plan_tracks(origins: np.ndarray, horizon: int, nodes: int, targets: int, is_grid: bool) -> tuple[np.ndarray, int]:
    """The leads to keep, and of how many of the `origins`, which are in the order of their worth.

    Leads go first, down to three. Then origins go, down to 48, and then all leads but the last. A grid is looked at
    lead by lead, so its origins go first.
    """
    spans = abs(origins - origins[0]) + horizon
    spans = spans[: max(np.count_nonzero(spans <= MOST_STEPS), 1)]
    fewest = min(_FEWEST_ORIGINS, len(spans))
    for count in _LEAD_COUNTS:
        leads = np.union1d(1, round_leads(horizon, count))
        sizes = spans + 3 * len(leads) * np.arange(1, len(spans) + 1) + per_series(2 * len(leads))
        if (fitting := np.count_nonzero(nodes * targets * sizes <= _room(targets))) >= (
            fewest if is_grid else len(spans)
        ):
            break
    return (leads, int(fitting)) if fitting >= fewest else (leads[-1:], fewest)


def _room(targets: int) -> int:
    return max(MOST_VALUES - targets * _FIGURES_OF_A_TARGET, MOST_VALUES // 2)


def per_series(by_lead: int) -> int:
    """The values that a node and target cost a page beside their track, with so many measures that go by lead."""
    return 2 * by_lead + 24


def fitting_steps(nodes: int, targets: int) -> int:
    """How many steps to keep of each series, where each step has a reading and one forecast."""
    return int(np.clip((_room(targets) // (nodes * targets) - per_series(0)) // 4, _FEWEST_STEPS, MOST_STEPS))


def fitting_nodes(by_worth: np.ndarray, targets: int, track: int, by_lead: int) -> np.ndarray:
    """Those of all nodes whose tracks of this length fit, rising. `by_worth` has the most wanted first."""
    room = max(_room(targets) - len(by_worth) * targets * per_series(by_lead), MOST_VALUES // 8)
    return np.sort(by_worth[: max(room // (targets * track), 1)])


def by_worth(wanted: np.ndarray, count: int) -> np.ndarray:
    """All nodes: first the `wanted`, and then the others in an order of which any start is spread over them all."""
    order = np.append(wanted, np.argsort(np.arange(count) * 0.618_033_988_75 % 1)).astype(int)
    return order[np.sort(np.unique(order, return_index=True)[1])]
