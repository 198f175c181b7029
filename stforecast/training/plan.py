"""The Plan: how long to train, on what batches, when to validate, and at what rate."""

import math
from typing import NamedTuple, Self

from stforecast.config.settings import Settings, TrainSettings
from stforecast.features.dataset import WindowDataset
from stforecast.training.checkpoints import State

_SMALLEST_BATCH, _LARGEST_BATCH, _BATCH_WINDOWS = 8, 24, 3_300  # the last is origins times nodes
_DEFAULT_STEPS, _FEWEST_DEFAULT_STEPS = 2000, 500
_DEFAULT_MOST_EPOCHS = 30
_STEPS_FOR_EACH_HORIZON = 6  # origins closer than a horizon share their targets, and teach little more than one
_FEWEST_STEPS_BETWEEN_VALIDATIONS = 20
_WARM_UP_SHARE = 0.03


def batch_size_for(settings: TrainSettings, nodes: int) -> int:
    """The origins in a batch. Few nodes need more origins for a steady gradient."""
    return settings.batch_size or min(max(4 * round(_BATCH_WINDOWS / nodes / 4), _SMALLEST_BATCH), _LARGEST_BATCH)


def sized_for(settings: TrainSettings, nodes: int, origins: int, horizon: int) -> TrainSettings:
    """The settings with the batch size and the length that suit a training period, unless they are set."""
    batch_size = batch_size_for(settings, nodes)
    by_size = max(_STEPS_FOR_EACH_HORIZON * origins // horizon, _FEWEST_DEFAULT_STEPS)
    default = min(_DEFAULT_STEPS, by_size, _DEFAULT_MOST_EPOCHS * math.ceil(origins / batch_size))
    steps = settings.steps if settings.steps or settings.epochs else default
    return settings.model_copy(update={"batch_size": batch_size, "steps": steps})


class Plan(NamedTuple):
    """How many steps a training takes, when it validates and stops, and its learning rates."""

    steps: int  # the most, in all
    validated: int  # the most steps before the closing ones
    interval: int  # between validations
    settings: TrainSettings

    @classmethod
    def of(cls, settings: TrainSettings, batches_an_epoch: int) -> Self:
        limits = [limit for limit in (settings.steps, (settings.epochs or 0) * batches_an_epoch) if limit]
        steps = min(limits, default=_DEFAULT_STEPS)
        validated = steps - int(steps * settings.closing_share)
        validations = min(settings.validations, math.ceil(validated / _FEWEST_STEPS_BETWEEN_VALIDATIONS))
        return cls(steps, validated, math.ceil(validated / validations), settings)

    def next_validation(self, state: State) -> int:
        return min((state.step // self.interval + 1) * self.interval, self.validated)

    def has_chosen(self, state: State) -> bool:
        """Whether the validated steps are over."""
        patience = self.settings.patience + (not state.best_step)
        return state.last_validation >= min(self.validated, state.best_step + patience * self.interval)

    def last_step(self, state: State) -> int:
        """The end of the closing steps. They are fewer after an early best step, since they would then overfit."""
        return state.last_validation + round(
            (self.steps - self.validated) * math.sqrt(state.best_step / self.validated)
        )

    def rate(self, state: State) -> float:
        peak, step = self.settings.learning_rate, state.step
        if self.has_chosen(state):
            return peak * (1 - (step - state.last_validation) / (self.last_step(state) - state.last_validation))
        if self.settings.schedule == "constant":
            return peak
        warmth = min((step + 1) / (_WARM_UP_SHARE * self.steps), 1)
        fall = (1 + math.cos(math.pi * step / self.validated)) / 2 if self.settings.schedule == "cosine" else 1
        return peak * warmth * fall


def with_choices(settings: Settings, dataset: WindowDataset) -> Settings:
    """The settings with what was left open filled in from the data."""
    schema, origins = dataset.windows.schema, len(dataset.origins(dataset.splits.train))
    forecast = settings.forecast.model_copy(update={"history": settings.forecast.history or str(schema.history)})
    train = sized_for(settings.train, len(schema.nodes), origins, schema.horizon)
    return settings.model_copy(update={"forecast": forecast, "model": schema.model, "train": train})
