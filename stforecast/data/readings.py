"""Assemble files of readings into a Panel."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from stforecast.config.durations import format_duration
from stforecast.config.settings import DataSettings, SplitSettings, stated_for
from stforecast.data.assembly import Assembled, Plan, check_density, cleaned, filled, placed, with_encodings
from stforecast.data.cf.runs import joined_runs
from stforecast.data.clock import DAY, Clock
from stforecast.data.descriptions import is_amount
from stforecast.data.detected import DetectedFormat
from stforecast.data.labels import label_nodes, label_variables
from stforecast.data.limits import DEFAULT_LIMITS, Limits
from stforecast.data.names import match_ids, match_name, require_names, same_unit
from stforecast.data.panel import Coordinates, Panel
from stforecast.data.parsers import Loaded, load_records
from stforecast.data.records import LEFT_EMPTY, UNNAMED, Labels, Records, in_memory
from stforecast.data.selection import Tail, in_region, wanted_records
from stforecast.data.sources import Source, opened
from stforecast.data.steps import Resampling
from stforecast.data.store.entries import Entry
from stforecast.data.store.ingestion import ingest
from stforecast.data.store.panel import StoredPanel
from stforecast.data.tabular.readings import WIDE
from stforecast.data.variables import Variable
from stforecast.errors import InputError, listing

log = logging.getLogger(__name__)


class Trained(NamedTuple):
    """What a saved model expects of fresh data."""

    clock: Clock
    descriptions: Mapping[str, Variable]
    noticed: Collection[str]  # the `gist` of each notice that training gave
    nodes: Sequence[str]


def read_panel(
    sources: Source | Sequence[Source],
    settings: DataSettings,
    trained: Trained | None = None,
    limits: Limits = DEFAULT_LIMITS,
    name: str | None = None,
    split: SplitSettings | None = None,
    tail: Tail | None = None,
) -> tuple[Panel, DetectedFormat]:
    """The readings of `sources`, which messages call `name`. The caller shows the panel's notices.

    Nodes and variables come out sorted, so the order of rows and columns never matters. Unless a model is
    `trained`, the variables are described from the training period of the `split`. Past `data.store_above` cells
    the panel is a StoredPanel or, if only a `tail` is needed, has nothing else.
    """
    split = None if trained else split or SplitSettings()
    again = partial(read_panel, sources, settings, trained, limits, name, split)
    entry = None if tail or limits != DEFAULT_LIMITS else Entry(sources, settings, [trained, split], again)
    if entry and (found := entry.open()):
        return _in_region(found[0], settings, trained), found[1]
    with opened(sources, name=name) as items:
        if entry:
            entry.note_versions()
        items = [item._replace(limits=limits) for item in items]
        loaded = load_records(items, settings, trained.nodes if trained else (), tail)
        records, axes, amounts, settings, detected = _labelled(loaded, settings, trained, limits)
        clock, known = (trained.clock, trained.noticed) if trained else (None, ())
        plan = Plan(axes, amounts, settings, split, clock, bool(known))
        assembled = None
        if entry and limits.is_large(sum(part.cells for part in records), settings.store_above):
            entry.note_versions(items)
            assembled = ingest(records, plan, entry)
        if not assembled:
            limits.check_cells(axes.source, sum(part.size for part in records))
            assembled = _in_memory(in_memory(records), plan, limits)
    panel, sentinels, resampling = assembled
    notices = tuple(notice for notice in panel.notices if gist(notice, panel.source) not in known)
    panel = _with_places(replace(panel, notices=notices), records)
    detected = replace(detected, stamps=resampling.stamps if resampling else settings.stamps, sentinels=sentinels)
    time_columns = next(part for part in records if part.nodes.names).time_columns
    _summarise(panel, detected, time_columns, resampling, bool(trained), bool(settings.targets))
    panel = entry.keep(panel, detected) if entry and isinstance(panel, StoredPanel) else panel
    return _in_region(panel, settings, trained), detected


def _in_region(panel: Panel, settings: DataSettings, trained: Trained | None) -> Panel:
    """Fresh data without the stations that the model lacks, unless they are known to lie in its region."""
    if not (trained and settings.region) or panel.grid:
        return panel
    is_kept = np.isin(np.arange(len(panel.nodes)), match_ids(trained.nodes, panel.nodes))
    if places := panel.coordinates:
        with suppress(InputError):
            is_kept |= in_region("", places.points[:, 0], places.points[:, 1], places.geographic, settings.region)
    return panel.of_nodes(np.flatnonzero(is_kept)) if 0 < is_kept.sum() < len(is_kept) else panel


def _labelled(
    loaded: Loaded, settings: DataSettings, trained: Trained | None, limits: Limits
) -> tuple[list[Records], Panel, list[str], DataSettings, DetectedFormat]:
    """The records with their names, a panel of no steps with those names, and what is known before any reading is."""
    notices, undated = _one_of_a_kind(loaded.notices), [own.sheet for own in loaded.refusals if own.sheet]
    learnt, records = trained.descriptions if trained else {}, loaded.records
    runs = (part for part in records if part.issued is not None and (part.issued != part.ticks).any())
    limits.check_cells(records[0].source, sum(part.size for part in runs))  # which are joined in memory
    records = joined_runs(records, [name for name, own in learnt.items() if own.accumulates is False])
    others = len({part.source for part in records}) - 1
    source = records[0].source + f" and {others} more" * bool(others)
    notices += _notes(source, records)
    named_nodes = all(part.nodes is not UNNAMED for part in records)
    records = label_variables(label_nodes(records), [*settings.targets, *settings.future])
    records, units = _spelled_alike(wanted_records(source, records, settings))
    nodes = tuple(sorted({name for part in records for name in part.nodes.names}))
    notices += _look_alikes(source, nodes)
    variables = tuple(sorted({name for part in records for name in part.variables.names}))
    future = require_names(source, "data.future", settings.future, variables, strict=not trained)
    if not nodes or len(future) == len(variables):
        raise InputError(f"{source}: it has only {listing(variables)}, which data.future lists. Add the readings.")
    settings = settings if trained else _with_names_checked(source, variables, settings)
    descriptions, amounts = _stated(variables, units, records, settings, learnt)
    first = next(part for part in records if part.nodes.names)
    clock = Clock(first.times[0], DAY)  # until the real one is found
    axes = Panel(
        np.empty(0), clock, nodes, variables, descriptions, source=source, future=future, notices=tuple(notices)
    )
    order = first.nodes.names if first.nodes.of_row is None and len(first.nodes.names) == len(nodes) else ()
    dayfirst = next((part.dayfirst for part in records if part.dayfirst is not None), None)
    detected = DetectedFormat(first.layout, named_nodes, order, dayfirst, "auto", {}, loaded.roles, undated)
    return records, axes, amounts, settings, detected


def _in_memory(records: list[Records], plan: Plan, limits: Limits) -> Assembled:
    axes, snapped = plan.snapped(records)
    check_density(axes, len(pd.unique(np.concatenate([pd.unique(some) for some in snapped.steps]))))
    limits.check_shape(axes.source, *axes.shape)
    axes = replace(axes, notices=(*axes.notices, *snapped.notices))
    parts = placed(records, snapped.steps, axes)
    panel, parts, sentinels = cleaned(axes, parts, plan.amounts, plan.settings, plan.split, plan.has_told)
    panel = filled(panel, parts, snapped.resampling)
    return Assembled(with_encodings(panel, plan.split) if plan.split else panel, sentinels, snapped.resampling)


def gist(notice: str, source: str) -> str:
    """A notice without its source and its counts, by which it is known again in fresh data."""
    return re.sub(r"(?<=[ (])[1-9][\d,]*(?= [a-z])", "#", notice.removeprefix(source))


def _with_names_checked(source: str, variables: Collection[str], settings: DataSettings) -> DataSettings:
    """The settings, with the variables of each kind spelled as the data has them."""
    for key, entries in (("data.units", settings.units), ("data.bounds", settings.bounds)):
        require_names(source, key, filter(None, (entry.rpartition("=")[0].strip() for entry in entries)), variables)
    kinds = {key: names for key in ("angles", "amounts", "totals") if (names := getattr(settings, key))}
    return settings.model_copy(
        update={key: require_names(source, f"data.{key}", kinds[key], variables) for key in kinds}
    )


def _stated(
    variables: Collection[str],
    units: Mapping[str, str],
    records: list[Records],
    settings: DataSettings,
    learnt: Mapping[str, Variable],
) -> tuple[dict[str, Variable], list[str]]:
    """What is known of the variables before their readings are looked at, and which of them are amounts."""
    descriptions, accumulates = {}, {part.variables.names[0]: part.was_accumulated for part in records}
    for name in variables:
        variable = learnt.get(match_name(name, list(learnt)) or "", Variable(accumulates=accumulates.get(name)))
        descriptions[name] = variable.model_copy(update={"unit": stated_for(settings.units, name) or units.get(name)})
    summed = {name for part in records if part.is_summed for name in part.variables.names}
    return descriptions, [name for name, own in descriptions.items() if is_amount(name, own.unit, summed, settings)]


def _one_of_a_kind(notices: list[str]) -> list[str]:
    """The first of the files' notices that differ only in names and numbers, with a count of the others."""
    kinds = defaultdict(list)
    for notice in notices:
        kinds[re.sub(r"'[^']*'|[\d,]", "", notice.rpartition(": ")[2])].append(notice)
    return [first + f" The like holds for {len(rest)} more." * bool(rest) for first, *rest in kinds.values()]


def _notes(source: str, records: list[Records]) -> list[str]:
    notes: dict[str, dict[str, None]] = defaultdict(dict)
    read = {name for part in records for name in part.variables.names}
    for part in records:
        for sentence, names in part.notes.items():
            # What one station's file lacks, another's may have.
            notes[sentence] |= dict.fromkeys(name for name in names if not (sentence == LEFT_EMPTY and name in read))
    return [f"{source}: {sentence.format(listing(found))}." for sentence, found in notes.items() if found]


def _look_alikes(source: str, nodes: Collection[str]) -> list[str]:
    ids = pd.Index(list(nodes), dtype="str")
    alike = ids[ids.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)]
    notice = f"{source}: {listing(alike)} differ only in letter case or the like, and are different nodes."
    return [notice] if len(alike) else []


def _spelled_alike(records: list[Records]) -> tuple[list[Records], dict[str, str]]:
    """Spell each variable as the first file does, and collect the units."""
    known: list[str] = []
    units: dict[str, str] = {}
    respelled = []
    for part in records:
        names = tuple(match_name(name, known) or name for name in part.variables.names)
        for own, name in zip(part.variables.names, names, strict=True):
            if (unit := part.units.get(own)) and not same_unit(units.setdefault(name, unit), unit):
                raise InputError(
                    f"{part.source}: {name!r} is in {unit}, but in {units[name]} in an earlier file. Convert one."
                )
        known += [name for name in names if name not in known]
        respelled.append(replace(part, variables=Labels(names, part.variables.of_row)))
    return respelled, units


def _with_places(panel: Panel, records: list[Records]) -> Panel:
    """The panel with its coordinates, facts and grid. For each node, the first file that gives them counts."""

    def by_node(tables: list[tuple[Records, pd.DataFrame]]) -> pd.DataFrame:
        rows = pd.concat(table.set_axis(part.nodes.names) for part, table in tables)
        return rows.groupby(level=0).first().reindex(panel.nodes).reset_index(drop=True)

    alike = list(
        {(part.nodes.names, part.facts is None, part.coordinates is None): part for part in records[::-1]}.values()
    )[::-1]
    placed = [(part, part.coordinates) for part in alike if part.coordinates and part.nodes.names]
    if placed:
        geographic = placed[0][1].geographic
        points = by_node([(part, pd.DataFrame(own.points)) for part, own in placed if own.geographic == geographic])
        panel = replace(panel, coordinates=Coordinates(points.to_numpy(float), geographic))
    if facts := [(part, part.facts) for part in alike if part.facts is not None and part.nodes.names]:
        panel = replace(panel, facts=by_node(facts))
    gridded = next((part for part in records if part.grid), None)
    if gridded and len(set(gridded.nodes.names)) != len(panel.nodes):
        other = next(part for part in records if not set(part.nodes.names) <= set(gridded.nodes.names))
        raise InputError(f"{gridded.source} and {other.source}: they are not on one grid. Regrid one of them.")
    levels = {name: level for part in records for name, level in part.levels.items()}
    return replace(panel, grid=gridded.grid if gridded else None, levels=levels)


def _summarise(
    panel: Panel,
    detected: DetectedFormat,
    time_columns: Sequence[str],
    resampling: Resampling | None,
    is_fresh: bool,
    has_targets: bool,
) -> None:
    if not log.isEnabledFor(logging.INFO):
        return
    clock, nodes = panel.clock, f"{len(panel.nodes)} node" + "s" * (len(panel.nodes) > 1)
    is_unnamed = detected.layout == WIDE and len(panel.variables) == 1 and not has_targets
    remarks = [
        f"Variables: {listing(panel.variables)}{' (--target gives it another name)' * is_unnamed}.",
        *[f"Times are from {listing(time_columns)}."] * bool(time_columns),
        *[f"Dates are read {'day' if detected.dayfirst else 'month'} first."] * (detected.dayfirst is not None),
        *[f"Local time is that of {clock.zone} (data.timezone overrides this)."] * ("/" in (clock.zone or "")),
    ]
    kinds = {"angle": "Angles", "total": "Running totals"} | ({"amount": "Summed, not averaged"} if resampling else {})
    for kind, title in kinds.items():
        if (names := panel.of_kind(kind)) and not is_fresh:
            remarks.append(f"{title}: {listing(names)} (data.{kind}s overrides this).")
    if resampling and not is_fresh:
        meaning = "instants" if resampling.stamps == "instant" else f"the {resampling.stamps} of their interval"
        remarks.append(f"Resampled, with stamps taken for {meaning} (data.stamps overrides this).")
    missing = 1 - panel.counts().sum() / panel.values.size
    log.info(
        "%s: %s. %s, %d steps of %s from %s to %s, %.1f%% missing. %s",
        *(panel.source, detected.layout, nodes, len(panel), format_duration(clock.step)),
        *(clock.label(0), clock.label(len(panel) - 1), 100 * missing, " ".join(remarks)),
    )
