"""How long to train, on what batches, when to validate, and at what rate.

The validated steps choose the weights. The closing steps then start from those, and learn the validation period too.
"""

import math
from typing import NamedTuple, Self

from stforecast.config.settings import Settings, TrainSettings
from stforecast.features.dataset import Examples
from stforecast.training.checkpoints import State

_SMALLEST_BATCH, _LARGEST_BATCH, _BATCH_WINDOWS = 8, 24, 3_300  # a window is one node at one origin
_DEFAULT_STEPS, _FEWEST_DEFAULT_STEPS = 2000, 500
_DEFAULT_MOST_EPOCHS = 30
_STEPS_FOR_EACH_HORIZON = 6  # origins closer than a horizon share their targets, and teach little more than one
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 20
_WARM_UP_SHARE = 0.03


def batch_size_for(settings: TrainSettings, nodes: int) -> int:
    """Few nodes need more origins for a steady gradient."""
    return settings.batch_size or min(max(4 * round(_BATCH_WINDOWS / nodes / 4), _SMALLEST_BATCH), _LARGEST_BATCH)


def sized_for(settings: TrainSettings, nodes: int, origins: int, horizon: int) -> TrainSettings:
    """With the batch size and the length that suit a training period, unless they are set."""
    batch_size = batch_size_for(settings, nodes)
    by_size = max(_STEPS_FOR_EACH_HORIZON * origins // horizon, _FEWEST_DEFAULT_STEPS)
    default = min(_DEFAULT_STEPS, by_size, _DEFAULT_MOST_EPOCHS * math.ceil(origins / batch_size))
    steps = settings.steps if settings.steps or settings.epochs else default
    return settings.model_copy(update={"batch_size": batch_size, "steps": steps})


class Plan(NamedTuple):
    steps: int  # the most, in all
    validated: int
    interval: int
    settings: TrainSettings
    closes: bool  # or else it ends with the validated steps, which are the same either way

    @classmethod
    def of(cls, settings: TrainSettings, batches_an_epoch: int, closes: bool = False) -> Self:
        limits = [limit for limit in (settings.steps, (settings.epochs or 0) * batches_an_epoch) if limit]
        steps = min(limits, default=_DEFAULT_STEPS)
        validated = steps - int(steps * settings.closing_share)
        validations = min(settings.validations, math.ceil(validated / _FEWEST_STEPS_BETWEEN_VALIDATIONS))
        return cls(steps, validated, math.ceil(validated / validations), settings, closes)

    def next_pause(self, state: State) -> int:
        """The step of the next validation, or else the last of all."""
        if state.closing_from:
            return state.closing_from + self._closing_steps(state)
        return min((state.step // self.interval + 1) * self.interval, self.validated)

    def has_chosen(self, state: State) -> bool:
        patience = self.settings.patience + (not state.best_step)
        return state.step >= min(self.validated, state.best_step + patience * self.interval)

    def is_over(self, state: State) -> bool:
        return bool(state.closing_from) and state.step >= self.next_pause(state)

    def rate(self, state: State) -> float:
        peak, step = self.settings.learning_rate, state.step
        if state.closing_from:
            return peak * (1 - (step - state.closing_from) / self._closing_steps(state))
        if self.settings.schedule == "constant":
            return peak
        warmth = min((step + 1) / (_WARM_UP_SHARE * self.steps), 1)
        fall = (1 + math.cos(math.pi * step / self.validated)) / 2 if self.settings.schedule == "cosine" else 1
        return peak * warmth * fall

    def _closing_steps(self, state: State) -> int:
        """Fewer where the weights were at their best early, since they would then overfit."""
        return round(self.closes * (self.steps - self.validated) * math.sqrt(state.best_step / self.validated))


def with_choices(settings: Settings, examples: Examples) -> Settings:
    """With what was left open filled in from the data."""
    schema, origins = examples.windows.schema, len(examples.origins(examples.splits.train))
    forecast = settings.forecast.model_copy(update={"history": settings.forecast.history or str(schema.history)})
    train = sized_for(settings.train, len(schema.nodes), origins, schema.horizon)
    return settings.model_copy(update={"forecast": forecast, "model": schema.model, "train": train})
