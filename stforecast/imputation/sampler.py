"""Rounds of hidden readings, and the batches that are cut from them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from stforecast.config.settings import TrainSettings
from stforecast.data.splits import any_between
from stforecast.errors import InputError
from stforecast.imputation.estimates import Estimates, estimate
from stforecast.imputation.network import FillBatch
from stforecast.imputation.record import Record

_SHORTEST_WINDOW, _LONGEST_WINDOW = 8, 24  # steps. Many nodes get a short one
_MARGIN = 1 / 8  # of a window at either side only leads up to the rest, when filling
_TRAINING_SHARE, _HELD_OUT_SHARE = 0.12, 0.06
_HELD_OUT_GENERIC = 0.1  # less than in training, so that the scores are those of the real gaps
_TRAINING_VALUES, _MOST_TRAINING_ROUNDS = 2_500_000, 12  # a small record is hidden in several ways
_MOST_VALUES_HIDDEN_TWICE = 10_000_000
_HELD_OUT_VALUES, _MOST_HELD_OUT_ROUNDS = 800_000, 4
_BATCH_VALUES, _FILLED_AT_ONCE, _VALIDATION_VALUES = 8_000, 60_000, 250_000
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 3, 250, 1500
_MOST_VALUES_SEEN = 20_000_000  # which holds the steps back on a large network


class Round(NamedTuple):
    """The record with some readings hidden."""

    hidden: np.ndarray  # [variable, node, time]
    estimates: Estimates
    targets: np.ndarray  # [channel, time, node], as in a batch; NaN for all but the hidden readings that count
    weights: np.ndarray


def hide(record: Record, hidden: np.ndarray, truth: np.ndarray) -> Round:
    """The round in which these readings are hidden. Only those in the coded `truth` are targets."""
    estimates = estimate(record, record.coded_without(hidden))
    base, scales = estimates.base, estimates.scales[..., None]
    targets = np.where(estimates.known, np.nan, (truth[: len(base)] - base) / scales)
    weights = np.empty_like(base)
    for variable, coding in enumerate(record.codings[: len(record.targets)]):
        own = record.channels_of(variable)
        costs = coding.slopes(base[own]) * scales[own]
        weights[own] = costs / costs.mean()
    return Round(hidden, estimates, targets.mT.copy(), weights.mT.copy())


class FillSampler:
    """Draws windows round hidden readings. Those of the held-out rounds are never a target in training."""

    def __init__(self, record: Record, settings: TrainSettings) -> None:
        _, nodes, steps = record.coded.shape
        values, rng = record.target_channels * nodes * steps, np.random.default_rng([settings.seed, 0])
        self._seed, self._length = (
            settings.seed,
            min(max(_BATCH_VALUES // nodes, _SHORTEST_WINDOW), _LONGEST_WINDOW, steps),
        )
        self._calendar = record.calendar.features(record.times)
        count = min(-(-_HELD_OUT_VALUES // values), _MOST_HELD_OUT_ROUNDS)
        masks = [record.gaps.drawn(_HELD_OUT_SHARE, rng, _HELD_OUT_GENERIC) for _ in range(count)]
        self.held_out = [hide(record, mask, record.coded) for mask in masks]
        rest = record.coded_without(np.any(masks, axis=0))
        count = min(-(-_TRAINING_VALUES // values), _MOST_TRAINING_ROUNDS)
        count = max(count, 1 + (values <= _MOST_VALUES_HIDDEN_TWICE))
        self._rounds = [hide(record, record.gaps.drawn(_TRAINING_SHARE, rng), rest) for _ in range(count)]
        self._windows, self._validation = self._with_targets(self._rounds), self._with_targets(self.held_out)
        if not (len(self._windows) and len(self._validation)):
            raise InputError(f"{record.panel.source}: the readings are too few to learn from. Give more data.")
        size = self._length * nodes
        apart = max(self._length, len(self._validation) * size // _VALIDATION_VALUES)
        self._validation = self._validation[::apart]
        self.batch_size = settings.batch_size or max(round(_BATCH_VALUES / size), 2, settings.devices)
        self.batches_an_epoch = -(-len(self._windows) // (self._length * self.batch_size))
        most = min(_EPOCHS * self.batches_an_epoch, _MOST_VALUES_SEEN // (self.batch_size * size))
        self.steps = int(np.clip(most, _FEWEST_STEPS, _MOST_STEPS))

    def to(self, device: torch.device) -> None:
        """The rounds stay in the host's memory."""

    def training(self, step: int, progress: float, rows: slice) -> FillBatch:
        drawn = np.random.default_rng([self._seed, step, 1]).choice(self._windows, self.batch_size)
        return self._batch(self._rounds, drawn[rows])

    def validation(self, rows: slice) -> Iterator[FillBatch]:
        own, size = self._validation[rows], 4 * self.batch_size
        return (self._batch(self.held_out, own[first : first + size]) for first in range(0, len(own), size))

    @torch.no_grad()
    def quantiles(self, network: nn.Module, estimates: Estimates) -> np.ndarray:
        """The network's band and median [3, channel, node, time], coded. At a reading all three are the reading."""
        (channels, nodes, steps), length, wanted = estimates.base.shape, self._length, ~estimates.known.mT
        device, margin = next(network.eval().parameters()).device, int(_MARGIN * length)
        stride = length - 2 * margin
        spans = np.argwhere(np.logical_or.reduceat(wanted.any(axis=2), np.arange(0, steps, stride), axis=1))
        found, size = np.zeros((3, channels, nodes, steps), np.float32), max(_FILLED_AT_ONCE // (length * nodes), 1)
        for start in range(0, len(spans), size):
            own, firsts = (spans[start : start + size] * [1, stride]).T[..., None]
            times = (firsts - margin).clip(0, steps - length) + np.arange(length)
            is_inside = (times >= firsts) & (times < firsts + stride)
            window, time, node = asked = np.array(np.nonzero(wanted[own, times] & is_inside[..., None]))
            parts = (estimates.inputs[own, times], self._calendar[times], own[:, 0], asked, np.empty(0), np.empty(0))
            batch = FillBatch(*(torch.tensor(part, device=device) for part in parts))
            found[:, own[window, 0], node, times[window, time]] = network(batch).cpu().numpy()
        found *= estimates.scales[..., None]
        return np.add(found, estimates.base, out=found)

    def _with_targets(self, rounds: list[Round]) -> np.ndarray:
        """The windows that have targets, [window, 3]: round, channel and first step."""
        has_targets = np.array([np.isfinite(own.targets).any(axis=2) for own in rounds])
        firsts = np.arange(has_targets.shape[2] - self._length + 1)
        return np.argwhere(np.apply_along_axis(any_between, 2, has_targets, firsts, firsts + self._length - 1))

    def _batch(self, rounds: list[Round], windows: np.ndarray) -> FillBatch:
        cuts = [(rounds[index], channel, slice(first, first + self._length)) for index, channel, first in windows]
        inputs = np.stack([own.estimates.inputs[channel, steps] for own, channel, steps in cuts])
        targets = np.stack([own.targets[channel, steps] for own, channel, steps in cuts])
        weights = np.stack([own.weights[channel, steps] for own, channel, steps in cuts])
        calendar, is_asked = np.stack([self._calendar[steps] for _, _, steps in cuts]), np.isfinite(targets)
        parts = (inputs, calendar, windows[:, 1], np.array(np.nonzero(is_asked)), targets[is_asked], weights[is_asked])
        return FillBatch(*map(torch.from_numpy, parts))
