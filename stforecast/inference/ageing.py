"""A model's errors on fresh readings, and whether they have left what training promised."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from stforecast.data.clock import DAY
from stforecast.data.splits import origins_within
from stforecast.features.newcomers import is_new
from stforecast.features.windows import Windows
from stforecast.inference.baselines import mostly_zero
from stforecast.inference.calibration import Calibrator
from stforecast.inference.faults import Fault
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.scoreboard import Scoreboard

WEEKLY_COLUMNS = ("week", "node", "variable", "count", "mae", "bias")

_TERMS = ("weight", "absolute", "signed", "covered")
_OVER_VALIDATION, _OVER_BASELINE, _OVER_MISSES = 2, 1.25, 2.5  # the factors that raise an alarm
_DEVIATIONS = 3  # of the share of misses, which chance seldom passes
_HORIZONS, _DAYS, _STEPS = 3, 2, 14  # the least that a model is judged on
_FEWEST_ORIGINS = 8


class ErrorRecord:
    """The errors of forecasts of those `steps` that the model has not learnt."""

    def __init__(self, forecaster: Forecaster, windows: Windows, steps: range, faults: list[Fault]) -> None:
        self._windows, schema = windows, windows.schema
        self._origins = origins = _choose_origins(windows, steps)
        self.shortest = max(_HORIZONS * schema.horizon, _DAYS * DAY // schema.clock.step, _STEPS)
        days = windows.days[: steps.stop]
        self._mondays, weeks = np.unique(days - (days + 3) % 7, return_inverse=True)  # day 0 was a Thursday
        is_sound = np.ones((steps.stop, len(schema.nodes), len(schema.targets)), bool)
        is_sound[:, is_new(windows.features, schema)] = False  # of which training promised nothing
        for fault in faults:
            if fault.node is not None:  # forecasts rest on the fault for a while after it has ended
                until = fault.steps.stop + schema.history + schema.horizon
                is_sound[fault.steps.start : until, fault.node, fault.target] = False

        self._weekly = np.zeros((len(_TERMS), len(self._mondays), *is_sound.shape[1:]))
        self._sound: dict[tuple[str, str], np.ndarray] = {}  # each model's terms at sound sensors, [origin, target]
        board = Scoreboard(windows, forecaster.distribution)
        for forecast in forecaster.forecast(windows, origins) if len(origins) else ():
            by_model = board.add(forecast, windows.truth(forecast.steps))
            for totals, term in zip(self._weekly, _TERMS, strict=True):
                np.add.at(totals, weeks[forecast.steps], np.asarray(by_model["model"].get(term, 0), float))
            rows, counts = np.searchsorted(origins, forecast.origins), is_sound[forecast.steps]
            for name, terms in by_model.items():
                for term in terms.keys() & {*_TERMS}:
                    sums = self._sound.setdefault((name, term), np.zeros((len(origins), len(schema.targets))))
                    sums[rows] = (terms[term] * counts).sum(axis=(1, 2))
        self.scores: dict[str, Any] = board.summary()
        # For each origin, whether enough steps are forecast from it on.
        self._is_long = origins[-1:] + schema.horizon - origins >= self.shortest

    @property
    def is_enough(self) -> bool:
        """Whether the model can be judged."""
        return bool(self._is_long.any())

    def weekly(self) -> pd.DataFrame:
        """The scores of each week, node and target that has a scored reading."""
        schema, (week, node, target) = self._windows.schema, np.nonzero(self._weekly[0])
        count, *sums = self._weekly[:, week, node, target]
        mondays = pd.Index(np.datetime_as_string(self._mondays.astype("datetime64[D]")))
        labels = mondays[week], pd.Index(schema.nodes)[node], pd.Index(schema.targets)[target], count.astype(int)
        names = WEEKLY_COLUMNS + ("coverage",) * (len(schema.quantiles) > 1)
        return pd.DataFrame(dict(zip(names, (*labels, *(part / count for part in sums)), strict=False)))

    def faults(self, validation_mae: Mapping[str, float]) -> Iterator[Fault]:
        """The model's faults that last to the end. Broken and new sensors do not count against it."""
        schema = self._windows.schema
        for target, name in enumerate(schema.targets if self.is_enough else ()):
            own = {key: sums[::-1, target].cumsum()[::-1] for key, sums in self._sound.items()}  # from each origin on
            count, errors = own["model", "weight"], own["model", "absolute"]
            best = np.min([own[other, "absolute"] for other in self.scores[name] if other != "model"], axis=0)
            wording = "the MAE is {:.4g}, and the best baseline's {:.4g}"
            promises: list[tuple] = [("error", errors, best, _OVER_BASELINE, wording)]
            if name in validation_mae and not mostly_zero(self._windows)[target]:  # whose MAE follows the rainfall
                wording = "the MAE is {:.4g}, and was {:.4g} on validation"
                promises.insert(0, ("error", errors, validation_mae[name] * count, _OVER_VALIDATION, wording))
            if len(schema.quantiles) > 1:
                misses, due = count - own["model", "covered"], 1 - schema.quantiles[-1] + schema.quantiles[0]
                wording = "the band missed {:.0%} of the readings, and should miss {:.0%}"
                promises.append(("coverage", misses, due * count, self._over_misses(due), wording))
            kinds = set()
            for kind, found, promised, factor, wording in promises:
                excess = np.where(self._is_long, found - factor * promised, 0)
                if kind not in kinds and excess[first := excess.argmax()] > 0:
                    kinds.add(kind)
                    steps = slice(self._origins[first] + 1, self._origins[-1] + schema.horizon + 1)
                    evidence = wording.format(found[first] / count[first], promised[first] / count[first])
                    yield Fault(None, target, kind, steps, evidence)

    def _over_misses(self, due: float) -> np.ndarray:
        """The factor that raises an alarm, from each origin on. One turn of the weather makes all sensors miss."""
        horizons = 1 + (self._origins[-1] - self._origins) / self._windows.schema.horizon
        tries = np.minimum(horizons, np.arange(len(self._origins), 0, -1))
        return np.maximum(_OVER_MISSES, 1 + _DEVIATIONS * np.sqrt((1 - due) / (due * tries)))


def _choose_origins(windows: Windows, steps: range) -> np.ndarray:
    """Unless there are few, only the calibration origins, from which the bands have to forecast anyway."""
    schema = windows.schema
    origins = windows.with_input(origins_within(range(steps.stop), schema.history, schema.horizon))
    origins = origins[(origins + 1 >= steps.start) & ~windows.forecasts_any_of_first(origins, schema.seen_steps)]
    spaced = Calibrator(windows).spaced(origins)
    return spaced if len(spaced) >= _FEWEST_ORIGINS else origins
