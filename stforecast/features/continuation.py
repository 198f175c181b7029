"""From a model's features and newer readings to a dataset that an update trains on."""

import logging
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from stforecast.config.durations import format_duration
from stforecast.config.settings import SplitSettings
from stforecast.data.frozen import FrozenRule
from stforecast.data.moments import Moments
from stforecast.data.panel import Flag, Panel
from stforecast.data.splits import Splits, split_steps
from stforecast.errors import InputError
from stforecast.features.calendar import Calendar
from stforecast.features.dataset import WindowDataset
from stforecast.features.fitted import Features
from stforecast.features.merging import EarlierUsual, MergedStatistics, with_seasons_of
from stforecast.features.scaling import StoredTargets
from stforecast.features.schema import Schema
from stforecast.features.slots import SlotStatistics
from stforecast.features.stored_slots import StoredStatistics
from stforecast.features.usual import UsualValues
from stforecast.features.windows import Windows

log = logging.getLogger(__name__)

_VALIDATION_HORIZONS = 2  # at least
_SEASON_READINGS = 20_000_000  # at most
_FAR_RANGES = 3  # beyond the extremes. A new season is nearer
_WHOLE_RECORD = 0.9  # of the learnt steps


class Periods(NamedTuple):
    """An update's readings and their splits. Training starts with whatever is at hand of the learnt steps."""

    panel: Panel  # aligned and flagged
    first: int  # where it starts, on the model's clock
    learnt: int  # how many of its steps the old model has learnt
    splits: Splits

    @classmethod
    def of(cls, panel: Panel, schema: Schema, frozen: FrozenRule, settings: SplitSettings) -> Self:
        panel, first = _trimmed(panel, schema)
        learnt = max(schema.seen_steps - first, 0)
        splits = _split(panel, schema, learnt, settings)
        _report_gap(panel, schema, first)
        return cls(frozen.flagged(panel, [period.start for period in splits]), first, learnt, splits)

    @property
    def fresh(self) -> range:
        """The steps that the update learns and the old model has not."""
        return range(self.learnt, self.splits.validation.stop)

    @property
    def replayed_share(self) -> float:
        """The share of the old model's steps that is at hand."""
        return self.learnt / (self.first + self.learnt)

    def schema_after(self, schema: Schema) -> Schema:
        """The schema of a model that has seen these periods. Where the times are made up, it knows their checksums."""
        digests, seen = "", self.panel.period(range(self.fresh.stop))
        if not schema.reading.dated:
            digits = len(schema.seen_digests) // schema.seen_steps
            digests = schema.seen_digests[: self.first * digits] + schema.digests_of(seen)
        changed = {"seen_steps": self.first + len(seen), "seen_digests": digests, "trained_nodes": None, "unlisted": ()}
        return schema.model_copy(update=changed | {"digested_nodes": schema.digested_nodes or schema.trained_nodes})


class Continuation(NamedTuple):
    """The dataset of an update, whose features have taken in its training period."""

    dataset: WindowDataset
    periods: Periods
    moments: Moments  # with the validation period's too, for the new model to keep
    fresh_share: float  # of all the targets' readings that the new model will have learnt


def continued(
    periods: Periods, schema: Schema, features: Features, admitted: np.ndarray, most_scored: int | None
) -> Continuation:
    """`schema` is the new model's. The usual values of the `admitted` nodes hold their training readings already."""
    (panel, first, learnt, splits), stop, targets = periods, periods.fresh.stop, len(schema.targets)
    windows, is_whole = Windows(panel, schema, features), periods.replayed_share >= _WHOLE_RECORD
    windows.first_step = first  # which checksums cannot tell, if some readings are held back
    usual, earlier = _merged_usual(windows, learnt, splits.train.stop, admitted)
    nodes = features.nodes.merged(panel.period(splits.train), learnt, is_whole, features.scaler, schema.model.adaptive)
    windows.features = Features(features.scaler, _calendar(windows, stop), replace(nodes, usual=usual))
    dataset = WindowDataset.of(windows, splits, most_scored)._replace(earlier=earlier)
    dataset.require_origins()
    moments = features.nodes.moments_with(panel.period(range(stop)), learnt, is_whole)
    fresh, held_out = (panel.period(own).counts()[:, :targets].sum() for own in (periods.fresh, splits.validation))
    return Continuation(dataset, periods, moments, float(fresh / (usual.counts[..., :targets].sum() + held_out)))


def require_same_scale(periods: Periods, schema: Schema, learnt: Moments) -> None:
    """Refuse fresh readings that are far from all that the model has `learnt`, as they are in another unit."""
    fresh, whole = periods.panel.period(periods.fresh).moments(Flag.FROZEN), learnt.pooled()
    margins = _FAR_RANGES * (whole.highest - whole.lowest)
    is_far = (fresh.mean < whole.lowest - margins) | (fresh.mean > whole.highest + margins)
    is_judged = (fresh.counts > 0) & (learnt.highest > learnt.lowest)
    for index in np.flatnonzero((is_far & is_judged).sum(axis=0) > is_judged.sum(axis=0) / 2):
        if schema.descriptions[name := schema.variables[index]].offsets is None:  # such a level may well drift
            raise InputError(
                f"{periods.panel.source}: the new readings of {name!r} are about "
                f"{np.median(fresh.mean[is_judged[:, index], index]):.4g}, and the model has learnt "
                f"{whole.lowest[index]:.4g} to {whole.highest[index]:.4g}. Convert them to its unit or, if they are "
                "right, train from the start."
            )


def _trimmed(panel: Panel, schema: Schema) -> tuple[Panel, int]:
    """The panel from the model's start to its last reading of a target, and where it starts on the model's clock."""
    first, stop = schema.first_step(panel), len(panel) - int(panel.has_readings(schema.targets)[::-1].argmax())
    if first + stop <= schema.seen_steps:
        learnt = f"up to {schema.learnt_until}" if schema.reading.dated else "all of these steps"
        raise InputError(
            f"{panel.source}: there is nothing new. The readings end at {panel.clock.label(stop - 1)}, and the model "
            f"has learnt {learnt}. Give later readings."
        )
    if first < 0:
        log.warning("%s: the %d steps before the model's first are not used.", panel.source, -first)
    # Encoded again, since a new sensor's offset is its first reading in the panel.
    return panel.period(range(max(-first, 0), stop)).encoded(), max(first, 0)


def _split(panel: Panel, schema: Schema, learnt: int, settings: SplitSettings) -> Splits:
    """The shares are of the fresh steps. Validation gets two horizons at least, and training one."""
    shares = split_steps(panel.has_readings(schema.targets)[learnt:], settings)
    horizon, stop = schema.horizon, learnt + shares.validation.stop
    start = min(learnt + shares.validation.start, stop - _VALIDATION_HORIZONS * horizon)
    if start < max(learnt, schema.history) + horizon:
        step, fresh = schema.clock.step, (1 + _VALIDATION_HORIZONS) * horizon
        raise InputError(
            f"{panel.source}: too few new readings. An update needs {fresh} steps ({format_duration(fresh * step)}) "
            f"that the model has not learnt, and {schema.history} before them. There are {stop - learnt} and {learnt}, "
            f"of which {stop - start} are held out to validate on. Go on with the old model until there are more."
        )
    return Splits(range(start), range(start, stop), range(stop, len(panel)))


def _report_gap(panel: Panel, schema: Schema, first: int) -> None:
    if (gap := first - schema.seen_steps) > schema.horizon:
        log.warning(
            "%s: the readings start %s after the model's last, of %s. Give those between too, if you can.",
            *(panel.source, format_duration((gap + 1) * schema.clock.step), schema.learnt_until),
        )


def _merged_usual(windows: Windows, learnt: int, stop: int, admitted: np.ndarray) -> tuple[UsualValues, EarlierUsual]:
    """The usual values of all steps up to `stop`, and what they owe to readings that are not at hand."""
    old, calendar = windows.features.nodes.usual, windows.features.calendar
    every, at_hand = np.arange(len(old.table)), _by_slot(windows, stop, old.seasons)
    table, sums = np.zeros_like(old.table), np.zeros_like(at_hand.sums())
    if learnt:
        had = _by_slot(windows, learnt, old.seasons)
        table[:], sums[:] = had.table(every), had.sums()
    if len(admitted):
        table[:, :, admitted], sums[:, :, admitted] = (
            at_hand.table(every)[:, :, admitted],
            at_hand.sums()[:, :, admitted],
        )
    earlier, usual = EarlierUsual.of(old, table, sums), old
    merged = MergedStatistics(earlier, at_hand)
    if calendar.seasons:
        count = min(stop - learnt, _SEASON_READINGS // old.counts[0].size + 1)
        steps = learnt + np.sort(np.random.default_rng(0).permutation(stop - learnt)[:count])
        scaler, terms = windows.features.scaler, windows.season_terms[steps]
        anomalies = scaler.unfold(scaler.scale(windows.truth(steps))) - merged.means()[windows.slots[steps]]
        anomalies -= np.tensordot(terms, old.seasons, 1)
        usual = with_seasons_of(old, anomalies, terms, calendar, windows.schema.clock.step, count / (stop - learnt))
        merged = MergedStatistics(earlier, _by_slot(windows, stop, usual.seasons))
    return replace(usual, table=merged.table(every), counts=merged.counts), earlier


def _by_slot(windows: Windows, stop: int, seasons: np.ndarray) -> SlotStatistics:
    """The statistics of the targets up to `stop`, less these `seasons`."""
    features, slots, terms = windows.features, windows.slots[:stop], windows.season_terms[:stop]
    values = features.scaler.encoded_targets(windows.panel.period(range(stop)), len(windows.schema.targets))
    if isinstance(values, StoredTargets):
        return StoredStatistics(values, slots, features.calendar, terms, seasons)
    if len(seasons):
        values -= np.tensordot(terms, seasons, 1)
    return SlotStatistics(values, slots, features.calendar)


def _calendar(windows: Windows, stop: int) -> Calendar:
    """The model's calendar, in which a weekday that has had readings by now is no longer idle."""
    calendar, read = windows.features.calendar, np.flatnonzero(windows.has_readings[:stop])
    *_, richest = Calendar.candidates(windows.schema.clock.step, windows.schema.seen_steps)
    cycles = {"times of day": richest.slots > calendar.slots, "seasons": richest.seasons > calendar.seasons}
    cycles["the latest days and weeks"] = richest.recent > calendar.recent
    if windows.schema.reading.dated and (gained := [name for name, is_gained in cycles.items() if is_gained]):
        log.info("By now, training from the start would take in more than this model can: %s.", ", ".join(gained))
    idle = np.setdiff1d(calendar.idle_weekdays, windows.schema.local_times(windows.panel.clock, read).day_of_week)
    return calendar.model_copy(update={"idle_weekdays": tuple(idle.tolist())})
