"""The origin of a single forecast."""

import numpy as np

from stforecast.config.durations import format_duration
from stforecast.data.clock import DAY
from stforecast.errors import InputError
from stforecast.features.windows import Windows


def choose_origin(windows: Windows, at: object, option: str) -> tuple[int, list[str]]:
    """The last step at or before the time `at`, or else the latest that the feeds share, and any notice about it.

    Messages call `at` by the name `option`.
    """
    panel, history, clock, notices = windows.panel, windows.schema.history, windows.panel.clock, []
    if at is not None:
        origin = int(np.floor(clock.locate(option, at) + 1e-9))
        if not 0 <= origin < len(panel):
            span = f"from {clock.label(0)} to {clock.label(len(panel) - 1)}"
            raise InputError(f"{option} {at}: {panel.source} runs {span}. It is the time to forecast from, not for.")
    elif (origin := _latest_shared(windows)) < windows.last_step:
        notices.append(
            f"{panel.source}: most targets' readings end at {clock.label(origin)}, so that is the origin, and others "
            f"up to {clock.label(windows.last_step)} are not used ({option} overrides this)."
        )
    if origin + 1 < history:
        raise InputError(
            f"{panel.source}: the model needs {history} steps ({format_duration(history * clock.step)}) "
            f"of history, but there are {origin + 1} up to {clock.label(origin)}. Include earlier readings."
        )
    if not len(windows.with_input(np.array([origin]))):
        raise InputError(
            f"{panel.source}: the {history} steps up to {clock.label(origin)} have no reading. Choose another time."
        )
    _require_future(windows, origin)
    return origin, notices


def _latest_shared(windows: Windows) -> int:
    """The last step that half of the live feeds of targets have reached.

    A feed is one node's readings of one target. It is live if it ends within a day, or a history, of the latest.
    """
    targets, history = windows.panel.of_variables(windows.schema.targets), windows.schema.history
    if not len(reported := np.flatnonzero(targets.has_readings())):
        return windows.last_step
    start = max(reported[-1] + 1 - max(history, DAY // targets.clock.step), 0)
    observed = ~np.isnan(targets.read(slice(start, reported[-1] + 1)))
    ages = np.sort(observed[::-1].argmax(axis=0)[observed.any(axis=0)])
    shared = reported[-1] - ages[(len(ages) - 1) // 2]
    return int(max(shared, min(history - 1, windows.last_step)))  # a file of one window has only one origin


def _require_future(windows: Windows, origin: int) -> None:
    panel, horizon = windows.panel, windows.schema.horizon
    for name in windows.schema.future_inputs:
        known = panel.has_readings([name])[origin + 1 :]
        if not known[:horizon].any() or not known[horizon - 1 :].any():
            raise InputError(
                f"{panel.source}: the model needs {name!r} for the times that it forecasts, "
                f"{panel.clock.label(origin + 1)} to {panel.clock.label(origin + horizon)}. Add rows for them, with "
                "the readings left empty."
            )
