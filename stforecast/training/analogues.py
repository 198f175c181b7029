"""Fitting the analogue forecast to the training period. It takes a second or two, so it needs no trainer."""

import numpy as np
import torch

from stforecast.data.store.panel import SAMPLED_CELLS
from stforecast.features.analogues import EarlierDays
from stforecast.features.dataset import WindowDataset
from stforecast.inference.analogues import suits_analogues
from stforecast.models.analogues import Analogues, analogue_forecast

_MOST_STEPS, _RATE = 200, 0.03
_ORIGINS, _FEWEST_ORIGINS, _NODES, _LEADS = 16, 4, 24, 24  # in a batch. Several targets share the first
_FIRST_DAYS = 8  # have too few before them to choose from
_HOLIDAY_CHANCE, _NEAR_CHANCE, _FARTHEST_HOLIDAY = 0.6, 0.7, 14
_SHORT_CHANCE = 0.15


def fit_analogues(dataset: WindowDataset, steps: int) -> Analogues | None:
    """The Analogues after at most these steps, with no share yet. None for a record that is too short or very large."""
    windows, stop, schema = dataset.windows, dataset.splits.train.stop, dataset.windows.schema
    origins, slots = dataset.origins(dataset.splits.train), windows.features.calendar.slots
    origins = origins[origins >= min(_FIRST_DAYS * slots, stop // 3)]
    is_small = stop * np.prod(windows.panel.shape[1:]) <= SAMPLED_CELLS
    if not (windows.lags and is_small and suits_analogues(windows).any() and len(origins)):
        return None
    earlier, random = EarlierDays(windows), np.random.default_rng(schema.seed)
    values = np.moveaxis(earlier.values(np.arange(stop)), -1, 0)
    is_off = windows.features.calendar.are_days_off(windows.slots)
    start = Analogues.untrained(len(values), schema.horizon, random)
    hidden, output = (torch.tensor(part, requires_grad=True) for part in start[:2])
    optimizer = torch.optim.AdamW([hidden, output], _RATE, betas=(0.9, 0.95))
    # As in the network's loss, half is the plain error and half gives every node the same weight.
    weights = torch.from_numpy(1 + earlier.scales / earlier.scales.mean(axis=0)).T[:, None, None]
    steps, count = min(steps, _MOST_STEPS), max(_ORIGINS // len(values), _FEWEST_ORIGINS)
    for step in range(steps):
        nodes, leads = (
            random.permutation(n)[:most] for n, most in ((values.shape[2], _NODES), (schema.horizon, _LEADS))
        )
        own = earlier.steps(random.choice(origins, count), leads + 1)
        sources = _sources(own, dataset, is_off, random)
        drawn = values[:, sources[..., None], nodes]
        drawn[:, sources < 0] = np.nan
        days, truth = earlier.laid_out(own, drawn, nodes), torch.from_numpy(drawn[:, :, 0, earlier.steps_before :])
        is_scored = ~(truth.isnan() | days.after.isnan().all(dim=2))
        errors = (analogue_forecast(days, hidden, output) - truth.nan_to_num()).abs() * is_scored * weights[..., nodes]
        optimizer.param_groups[0]["lr"] = _RATE * min(2 * (1 - step / steps), 1)
        optimizer.zero_grad()
        (errors.sum() / is_scored.sum().clamp(min=1)).backward()
        optimizer.step()
    return start._replace(hidden=hidden.detach().numpy(), output=output.detach().numpy())


def _sources(steps: np.ndarray, dataset: WindowDataset, is_off: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The step whose readings each of the `steps` gets, or −1 for none.

    Fresh data may be short. And a record has few holidays, so most windows get a day off's readings on a working day.
    """
    windows, stop, origins = dataset.windows, dataset.splits.train.stop, steps[:, :1, :1]
    slots, shape = windows.features.calendar.slots, origins.shape
    is_unknown = (steps > origins) & (np.arange(steps.shape[1]) > 0)[:, None]
    is_short = random.random(shape) < _SHORT_CHANCE
    is_unknown |= (steps < 0) | is_short & (origins - steps > slots * random.integers(2, steps.shape[1], shape))
    if windows.features.calendar.kinds > 1:
        near = random.integers(-min(-(-windows.schema.horizon // slots), _FARTHEST_HOLIDAY), 2, shape)
        ago = np.where(random.random(shape) < _NEAR_CHANCE, near, random.integers(2, _FARTHEST_HOLIDAY + 1, shape))
        odd, model = (origins - ago * slots).clip(0, stop - 1), random.choice(np.flatnonzero(is_off[:stop]), shape)
        is_planted, days = (random.random(shape) < _HOLIDAY_CHANCE) & ~is_off[odd], windows.days[steps.clip(min=0)]
        is_unknown |= is_planted & (days == windows.days[model])  # or it would be a perfect analogue
        steps = steps + (is_planted & (days == windows.days[odd])) * (windows.days[model] - windows.days[odd]) * slots
    return np.where(is_unknown | (steps < 0) | (steps >= stop), -1, steps)
