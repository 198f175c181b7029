"""The simple estimates of a record's gaps, which the network corrects. They never see a hidden reading."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from scipy.sparse import csr_array
from torch import Tensor

from stforecast.imputation.conditional import conditional_means
from stforecast.imputation.gaps import interpolated, nearest_readings
from stforecast.imputation.peers import Peers, choose_peers
from stforecast.imputation.record import Record
from stforecast.imputation.regression import Lagged, carried, ridge

# What else a value could be. Each is an input, as its distance from the base in the series' scale.
RIVALS = ("neighbours", "interpolation", "alone", "regression", "gaussian", "usual", "last", "next", "before", "after")
_CLOSEST = 3  # peers whose values and residuals are inputs
INPUTS = len(RIVALS) + 2 * _CLOSEST + 8

_PEERS_AT_LAG = {0: 32, 1: 8, 2: 4, 4: 4, 8: 4}  # before and after; and as many as at the last, a day away
_ITERATIONS = (15, 15, 15, 15, 40)  # for each pass. The first is without peers
_SHORT_LAGS, _DAILY_LAGS = (1, 2, 3, 4, 6, 9, 12), (7, 14, 21)
_PRIOR_READINGS = 24
_VALUES_AT_ONCE = 4_000_000


class Estimates(NamedTuple):
    """What the network is given for the channels of the targets."""

    base: np.ndarray  # [channel, node, time], coded: the reading, or else the regression with its residual carried in
    known: np.ndarray  # [channel, node, time]
    scales: np.ndarray  # [channel, node]: the mean size of the regression's residuals
    inputs: np.ndarray  # [channel, time, node, INPUTS], in float16

    @property
    def peers_at_hand(self) -> np.ndarray:
        """Like `base`: the share of a series' peers that have a reading, by their likeness."""
        return self.inputs[..., len(RIVALS)].mT

    @property
    def neighbours(self) -> np.ndarray:
        """Like `base`: the graph's weighted mean of the neighbours, each measured from its own mean and spread."""
        return self.base + self.inputs[..., RIVALS.index("neighbours")].mT * self.scales[..., None]


def estimate(record: Record, coded: np.ndarray) -> Estimates:
    """The estimates from `coded` [channel, node, time], which is the record with any readings hidden."""
    channels, (_, nodes, steps) = record.target_channels, coded.shape
    count, known = channels * nodes, torch.from_numpy(~np.isnan(coded)).flatten(0, 1)
    values, means, spreads = _standardised(torch.from_numpy(coded), known.view(coded.shape))
    lines = torch.from_numpy(interpolated(values.where(known, torch.nan).numpy())).nan_to_num_()
    usual = _usual(values[:count], known[:count], record)
    neighbours = _neighbours(values[:count], known[:count], lines[:count], record.links)
    regression = _Regression(record, lines.clone(), known, usual)
    regression.run(None, _ITERATIONS[0])
    alone = regression.completed[:count].clone()
    shaped = (regression.completed.view(coded.shape), known.view(coded.shape))
    peers = choose_peers(*shaped, torch.from_numpy(~np.isnan(record.coded)), channels, record.links)
    regression.condition()
    gaussian = regression.completed[:count].clone()
    for iterations in _ITERATIONS[1:]:
        regression.run(peers, iterations)

    completed, residuals = regression.completed, (regression.completed[:count] - regression.fitted) * known[:count]
    scales = _shrunk(residuals.abs().sum(dim=1), known[:count].sum(dim=1), channels).clamp(min=1e-3)[:, None]
    base = completed[:count] * spreads[:count] + means[:count]
    inputs = torch.empty(channels, steps, nodes, INPUTS, dtype=torch.float16)
    day = min(record.calendar.slots if record.calendar.slots > 1 else 7, steps)
    for channel, rows in _groups(channels, nodes, steps * INPUTS):
        own, has, closest = completed[rows], known[rows], peers.series[rows, :_CLOSEST]
        last, following = (torch.from_numpy(part.astype(np.int64)) for part in nearest_readings(~has.numpy()))
        sides = [own.gather(1, part.clamp(0, steps - 1)) for part in (last, following)]
        days = Lagged(own, day)(torch.arange(len(own)), torch.tensor([[day], [-day]]))
        rivals = [part[rows] for part in (neighbours, lines, alone, regression.fitted, gaussian, usual)]
        parts = [(rival - own) / scales[rows] for rival in (*rivals, *sides, *days)]
        now, weights = torch.arange(steps), peers.likeness[rows, None] ** 5
        distances = [(now - last).where(last >= 0, steps), (following - now).where(following < steps, steps)]
        at_hand = (weights @ known[peers.series[rows]].float())[:, 0] / (weights.sum(dim=2) + 1e-9)
        parts += [at_hand, has.float(), *(part.log1p() / 2 for part in distances), own, base[rows]]
        parts += [_local_size(residuals[rows] / scales[rows], has), scales[rows].log().expand_as(own)]
        is_peer = (peers.likeness[rows, :_CLOSEST, None] > 0).float()
        theirs = residuals[closest % count] / scales[closest % count] * (closest < count)[..., None]
        for part in (completed[closest] - own[:, None], theirs):
            parts += torch.nn.functional.pad(part * is_peer, (0, 0, 0, _CLOSEST - closest.shape[1])).unbind(dim=1)
        at = slice(rows.start - channel * nodes, rows.stop - channel * nodes)
        inputs[channel, :, at] = torch.stack(parts).clamp_(-1e4, 1e4).permute(2, 1, 0)
    shape = (channels, nodes, steps)
    found = (base.view(shape), known[:count].view(shape), (scales * spreads[:count]).view(shape[:2]), inputs)
    return Estimates(*(part.numpy() for part in found))


class _Regression:
    """Regresses each target's series on its peers and the calendar, and carries the residual across its gaps.

    A peer's own gaps hold its estimates from the pass before. Large residuals count for less in the next pass.
    """

    def __init__(self, record: Record, completed: Tensor, known: Tensor, usual: Tensor) -> None:
        self.completed, self.fitted = completed, torch.zeros_like(usual)
        self._record, self._known, self._usual, self._weights = record, known, usual, known[: len(usual)].float()
        day, steps, calendar = record.calendar.slots, completed.shape[1], record.calendar
        cycles = (day - 1, day, day + 1, 2 * day, 7 * day) if day > 1 else _DAILY_LAGS
        self._own_lags = torch.tensor(sorted({lag for lag in (*_SHORT_LAGS, *cycles) if lag == 1 or lag < steps / 3}))
        self._peers_at = {day: _PEERS_AT_LAG[8]} | _PEERS_AT_LAG
        # No waves of the day: from them and the usual value, which lacks a reading, that reading could be worked out.
        terms = [np.ones((steps, 1), np.float32), calendar.season_terms(record.times)]
        self._terms = torch.from_numpy(np.hstack(terms).T.copy())

    def run(self, peers: Peers | None, iterations: int) -> None:
        """One pass, which renews `fitted` and the gaps in `completed`."""
        lagged = Lagged(self.completed, max(self._peers_at))
        pairs = [(rank, own) for lag, most in self._peers_at.items() for own in {lag, -lag} for rank in range(most)]
        ranks, lags = torch.tensor([pair for pair in pairs if not peers or pair[0] < peers.series.shape[1]]).T
        channels, nodes, steps = self._record.target_channels, len(self._record.nodes), self.fitted.shape[1]
        strengths: dict[tuple[int, str], float] = {}
        for channel, rows in _groups(channels, nodes, steps * len(pairs)):
            own, has = self.completed[rows], self._known[rows]
            design = [self._usual[rows, None], self._terms.expand(len(own), -1, -1)]
            penalties = torch.ones(len(own), 1 + len(self._terms))
            if peers:
                likeness = peers.likeness[rows]
                design.append(lagged(peers.series[rows][:, ranks], lags))
                unlike = ((likeness[:, :1] + 0.01) / (likeness[:, ranks] + 0.01)) ** 5 * (1 + 2 * (lags != 0))
                penalties = torch.cat([penalties, unlike.where(likeness[:, ranks] > 0, 1e30)], dim=1)
            matrix, key = torch.cat(design, dim=1), (channel, "peers")
            weights, strengths[key] = ridge(matrix, own, self._weights[rows], penalties, strengths.get(key))
            self.fitted[rows] = (weights[:, None] @ matrix)[:, 0]
        for channel, rows in _groups(channels, nodes, steps * len(self._own_lags)):
            has, residuals, key = self._known[rows], self.completed[rows] - self.fitted[rows], (channel, "own")
            residuals, strengths[key] = carried(residuals, has, self._own_lags, iterations, strengths.get(key))
            self.completed[rows] = self.completed[rows].where(has, self.fitted[rows] + residuals)
            if peers:
                typical = (residuals.abs() * has).sum(dim=1, keepdim=True) / has.sum(dim=1, keepdim=True).clamp(min=1)
                self._weights[rows] = has / (residuals.abs() / (typical + 1e-9)).clamp(min=1)

    def condition(self) -> None:
        """After the pass without peers, bring in the readings of the same time."""
        nodes, links = len(self._record.nodes), self._record.links
        for first in range(0, len(self.fitted), nodes) if links.nnz else ():
            rows = slice(first, first + nodes)
            own, has, fitted = self.completed[rows], self._known[rows], self.fitted[rows]
            self.completed[rows] = own.where(has, fitted + conditional_means(own - fitted, has, links))


def _groups(channels: int, nodes: int, values_each: int) -> Iterator[tuple[int, slice]]:
    """Each channel's series, a few at a time."""
    size = max(_VALUES_AT_ONCE // values_each, 4)
    for channel in range(channels):
        for first in range(0, nodes, size):
            yield channel, slice(channel * nodes + first, channel * nodes + min(first + size, nodes))


def _standardised(coded: Tensor, known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The series [series, time] at a mean of 0 and a variance of about 1, with 0 in gaps; and the means and spreads."""
    means = coded.nanmean(dim=2, keepdim=True).nan_to_num_()
    apart = (coded - means).nan_to_num_().flatten(0, 1)
    spreads = _shrunk(apart.square().sum(dim=1), known.sum(dim=2).flatten(), len(coded)).sqrt().clamp(min=1e-6)
    return apart.div_(spreads[:, None]), means.flatten(0, 1), spreads[:, None]


def _shrunk(sums: Tensor, counts: Tensor, channels: int) -> Tensor:
    """Each series' mean, drawn to the median of its channel's where it has few readings."""
    typical = (sums / counts).view(channels, -1).nanmedian(dim=1).values.nan_to_num()
    return (sums + _PRIOR_READINGS * typical.repeat_interleave(len(sums) // channels)) / (counts + _PRIOR_READINGS)


def _usual(values: Tensor, known: Tensor, record: Record) -> Tensor:
    """The mean at about each step's time of day, on the other days of its kind."""
    calendar, mean = record.calendar, torch.zeros_like(values)
    width, slots = 2 * (calendar.slots // 96) + 1, torch.from_numpy(calendar.slots_of(record.times))
    own = torch.from_numpy(uniform_filter1d(torch.stack([values, known.float()]).numpy(), width, mode="constant"))
    for level in (slots % calendar.slots, slots)[calendar.slots == 1 : 1 + (calendar.kinds > 1)]:
        sums = own.new_zeros(*own.shape[:2], calendar.slots * calendar.kinds).index_add_(2, level, own)
        others = sums[..., level].sub_(own)
        mean = (others[0] + mean / 2) / (others[1] + 1 / 2)
    return mean


def _neighbours(values: Tensor, known: Tensor, fallback: Tensor, links: csr_array) -> Tensor:
    """The weighted mean of the neighbours that have a reading."""
    nodes = links.shape[0]
    sums, weights = (
        torch.cat([torch.from_numpy(links @ channel.numpy()) for channel in part.split(nodes)])
        for part in (values, known.float())
    )
    return (sums / weights).where(weights > 0, fallback)


def _local_size(residuals: Tensor, known: Tensor) -> Tensor:
    """The log of the residuals' mean size at the nearest readings."""
    sums, counts = uniform_filter1d(torch.stack([residuals.abs(), known.float()]).numpy(), 13, mode="constant")
    sizes = interpolated(np.where(known.numpy(), sums / counts.clip(min=1e-6), np.nan))
    return torch.from_numpy(sizes).nan_to_num_(1).clamp_(min=0).add_(0.05).log_()
