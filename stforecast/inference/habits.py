"""The habits of new and moved sensors, from their first readings, against which their later ones are judged."""

from dataclasses import replace

import numpy as np

from stforecast.data.clock import DAY
from stforecast.features.fitted import Features
from stforecast.features.newcomers import has_reading, is_new, with_newcomers
from stforecast.features.windows import Windows
from stforecast.inference.faults import shortest_fault

_FEWEST_DAYS, _FEWEST_STEPS = 2, 28  # that habits are fitted to, if the record has them


def with_habits(windows: Windows, trained: Features, steps: range) -> tuple[Windows, np.ndarray]:
    """The windows with a state for each newcomer, and the step since which each node is where it is.

    A newcomer is fitted to its readings before the judged `steps`, and to its first ones among those if that is too
    few. A fit to all of them would take a fault for a habit.
    """
    schema, panel, since = windows.schema, windows.panel, np.zeros(len(windows.schema.nodes), int)
    newcomers = np.flatnonzero(is_new(windows.features, schema) & has_reading(panel, schema))
    if len(newcomers):
        is_read = np.any([~np.isnan(panel.series(name)[:, newcomers]) for name in schema.targets], axis=0)
        since[newcomers] = is_read.argmax(axis=0)
        newcomers = newcomers[is_read.sum(axis=0) >= shortest_fault(windows)]  # a stray id never falls silent
        span = max(_FEWEST_DAYS * DAY // schema.clock.step, _FEWEST_STEPS)
        rounding = span // 4  # so that few fits serve many sensors
        lacking = (since[newcomers] + span - steps.start).clip(min=0)
        stops = np.minimum(steps.start - (-lacking // rounding) * rounding, steps.stop)
        for stop in np.unique(stops).tolist():
            windows = windows.with_node_state(**vars(with_newcomers(windows, newcomers[stops == stop], stop - 1)[0]))
    for node, step in schema.moved_at.items():
        since[schema.nodes.index(node)] = step - windows.first_step
    # A sensor that has moved is due when it was before, even if it has had no reading since.
    usual, known = windows.features.nodes.usual, trained.nodes.usual.counts
    counts = np.maximum(usual.counts, np.pad(known, ((0, 0), (0, len(since) - known.shape[1]), (0, 0))))
    return windows.with_node_state(usual=replace(usual, counts=counts)), since
