"""The page of a coming forecast."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from stforecast.config.question import Question
from stforecast.data.names import as_label, match_ids
from stforecast.errors import InputError, listing, suggestion
from stforecast.features.schema import Schema
from stforecast.features.windows import Windows
from stforecast.graphs.graph import Graph
from stforecast.inference.forecast import Forecast
from stforecast.inference.paths import Paths
from stforecast.inference.status import Status
from stforecast.reports.explorer import KEY, UNLISTED, WIDE, Explorer, Layer, Measure, place_examples
from stforecast.reports.figures import Figure
from stforecast.reports.headlines import LEAST_CHANCE, Headline, chances_of, headlines, quantity
from stforecast.reports.pages import Page
from stforecast.reports.tracks import MOST_VALUES, Tracks, band_and_median, by_worth, fitting_nodes, round_leads
from stforecast.reports.wording import (
    added_places,
    ahead,
    counted_nodes,
    node_noun,
    printable,
    some_nodes,
    time_labels,
    time_span,
)

_MEANINGS = {
    "stale": "the latest reading is older than the origin",
    "absent": "there is no recent reading, so the forecast rests on neighbours and usual values",
    "unseen_time": "training had no reading at such a time",
    "out_of_range": "the readings lie outside those that the model has learnt",
    "doubtful": "the latest reading may be a mark for a gap",
    "constant": "the sensor repeats one value, and may be stuck",
    "new": "the model has not learnt this sensor, or not where it is now",
    "place": "there is no sensor here, so the forecast rests on those around it",
}
_MOST_LEADS, _MOST_LISTED_CHANCES = 96, 2
_MOST_TARGETS, _PANELS, _COLUMNS = 6, 12, 3  # of a picture
_MEAN = "Expected value"
_FEWEST_PAST = 6  # windows before the origin
_CAPTIONS = {"sum": "sum", "mean": "mean", "max": "highest", "min": "lowest"}


def forecast_page(
    forecast: Forecast, windows: Windows, paths: Paths | None, names: Sequence[str], notices: Sequence[str]
) -> Page:
    """The forecast from one origin, after the latest readings. `paths` gave its windows or groups, if it has any."""
    question, state = paths.question if paths else Question(), windows.features.nodes
    if question.by:
        forecast = replace(forecast, schema=forecast.schema.model_copy(update={"names": {}, "added_places": 0}))
    schema, clock, origin, count = forecast.schema, forecast.clock, int(forecast.origins[0]), len(forecast.leads)
    named, noun = _named(names, schema), "group" if question.by else node_noun(schema)
    values, targets = band_and_median(forecast.values[0], schema.quantiles), range(len(schema.targets))
    said = [headlines(forecast, question, index, noun) for index in targets]
    openings = [_opening(forecast, index, said[index], named) for index in targets]

    by_lead = 4 + len(forecast.columns)  # measures
    most = np.clip(MOST_VALUES // (6 * by_lead * len(schema.nodes) * len(targets)), 2, _MOST_LEADS)
    spoken = [line.lead for lines in said for line in lines[:_MOST_LISTED_CHANCES] if line.node is not None]
    kept = np.unique([0, *round_leads(count, int(most)) - 1, *spoken, *(lead for _, lead in openings)])
    layers = {index: _layer(forecast, question, values, kept, index, openings[index]) for index in targets}

    past, readings = _past(forecast, windows, paths)
    spread = _spread(values[..., 0, 1], len(targets))
    examples = [line.node for lines in said for line in lines if line.node is not None]
    for layer in layers.values():
        examples += [*layer.examples.values(), *(node for own in layer.examples_by_lead.values() for node in own[::-1])]
    wanted = by_worth(np.array([*named, *spread, *examples]), len(schema.nodes))
    nodes = fitting_nodes(wanted, len(targets), len(past) + 3 * count, by_lead * len(kept))
    nodes = np.union1d(nodes, [*named, *(node for node, _ in openings)])
    labels, events = [own.label for own in layers[0].measures], list(chances_of(forecast, 0))
    ranked_by = labels.index(
        f"Chance {events[0]}" if events else _MEAN if question.how else labels[0]
    )  # as the headline
    graph, leaders = (Graph.without_edges(schema.nodes), None) if question.by else (state.graph, state.leaders)
    taken = f", the {_CAPTIONS[question.how]} of each {ahead(schema, forecast.span)}" if question.how else ""
    explorer = Explorer(
        *(schema, clock, graph, leaders),
        Tracks(nodes, past, readings[:, nodes], forecast.steps, values[None][:, :, nodes]),
        layers,
        caption=", summed over the group" * bool(question.by) + taken,
        leads=forecast.leads[kept].tolist(),
        origin=origin,
        mapped=ranked_by,
        order=ranked_by,
        is_rising=question.how == "min" and not events,
        left_out=[f"The map and the table have {len(kept)} of the {count} leads."] * (len(kept) < count),
        window=forecast.span,
        is_grouped=bool(question.by),
    )

    (start,) = time_labels(schema, clock, [origin])
    since, notices = f" from {start}" * schema.reading.dated, [printable(own, 600) for own in notices]
    sections = [{"statuses": _statuses(forecast, index, noun), "headlines": said[index]} for index in targets]
    doubted = forecast.status[0].any(axis=(0, 2))
    caution = [f"The status is not ok at {counted_nodes(schema, doubted, noun)}."] * bool(doubted.any())
    return Page(
        "forecast",
        "forecast.html",
        {index: f"Forecast of {quantity(forecast, question, index)}{since}" for index in targets},
        f"{counted_nodes(schema, noun=noun)} · {time_span(schema, clock, origin + 1, forecast.steps[0, -1])}"
        + f" · times are {clock.zone}" * bool(clock.zone),
        " ".join([*(line.text for line in said[0]), *caution]),
        explorer,
        {
            "sections": sections,
            "noun": noun,
            "notices": notices,
            "question": question,
            "has_chances": bool(events),
            "kept": kept.tolist(),
        },
        lambda: _rows(explorer, named or list(added_places(schema)[: len(spread)]), spread),
        caveats=notices,
        picture_title=f"Forecast{since}",
    )


def _named(names: Sequence[str], schema: Schema) -> list[int]:
    """The nodes with these ids, or else with these names."""
    found = match_ids(names, schema.nodes).tolist() if names else []
    for at in np.flatnonzero(np.less(found, 0)).tolist():
        name = as_label(names[at]).casefold()
        bearers = [node for node in schema.nodes if schema.names.get(node, "").casefold() == name and name]
        if not bearers:
            choices = [*schema.nodes, *schema.names.values()]
            raise InputError(f"--plot-node {names[at]!r} is none of the forecast's nodes. {suggestion(name, choices)}")
        if len(bearers) > 1:
            raise InputError(f"--plot-node {names[at]!r} is the name of {listing(bearers)}. Give one of these ids.")
        found[at] = schema.nodes.index(bearers[0])
    return found


def _opening(forecast: Forecast, index: int, said: Sequence[Headline], named: Sequence[int]) -> tuple[int, int]:
    """The node and the lead to open on: a named node, a place or any node, as far as a headline speaks of one."""
    last, places = len(forecast.leads) - 1, added_places(forecast.schema)
    if named:
        chances = next(iter(chances_of(forecast, index).values()), np.zeros((1, named[0] + 1)))[:, named[0]]
        return named[0], int(chances.argmax()) if chances.max() >= LEAST_CHANCE else last
    for line in said:
        if line.node is not None and (line.node in places or not places):
            return line.node, line.lead
    medians = forecast.values[0, -1, :, index, forecast.schema.quantiles.index(0.5)]
    return places[0] if places else _ranked(medians[None])["Middle"][0], last


def _past(forecast: Forecast, windows: Windows, paths: Paths | None) -> tuple[np.ndarray, np.ndarray]:
    """The latest steps and their readings [step, node, target], taken together as the forecast is."""
    schema, stop, span = windows.schema, int(forecast.origins[0]) + 1, forecast.span
    start = stop - span * min(max(max(schema.history, 2 * schema.horizon) // span, _FEWEST_PAST), stop // span)
    readings = windows.decoder.observed(np.arange(start, stop))
    return np.arange(start + span - 1, stop, span), paths.aggregated(readings[None])[0] if paths else readings


def _layer(
    forecast: Forecast, question: Question, values: np.ndarray, kept: np.ndarray, index: int, opening: tuple[int, int]
) -> Layer:
    """A target's measures at the `kept` positions among the leads."""
    low, median, high = np.moveaxis(values[kept, :, index], -1, 0)
    measures = [Measure("Forecast for {lead}" if forecast.span > 1 else "Forecast in {lead}", "level", median, KEY)]
    chances = chances_of(forecast, index)
    if len(forecast.schema.quantiles) > 1:
        listed = UNLISTED if chances else WIDE
        measures += [Measure("Band from", "level", low, listed), Measure("Band to", "level", high, listed)]
    if "mean" in forecast.columns:
        listed = WIDE if question.how else UNLISTED
        measures.append(Measure(_MEAN, "level", forecast.columns["mean"][0, kept, :, index], listed))
    for at, (event, own) in enumerate(chances.items()):
        listed = KEY if not at else WIDE if at < _MOST_LISTED_CHANCES else UNLISTED
        measures.append(Measure(f"Chance {event}", "share", own[kept], listed))
    words = np.array([own.name for own in Status])[forecast.status[0, kept, :, index]]
    measures.append(Measure("Status", "word", words, KEY))
    node, lead = opening
    return Layer(measures, place_examples(forecast.schema), (), _ranked(median), (node, kept.tolist().index(lead)))


def _ranked(medians: np.ndarray) -> dict[str, list[int]]:
    """For each lead of the medians [lead, node], the nodes with the lowest, the middle and the highest."""
    order, counts = np.argsort(medians), (~np.isnan(medians)).sum(axis=1).clip(min=1)
    ranks = {"Lowest": 0 * counts, "Middle": counts // 2, "Highest": counts - 1}
    return {label: order[np.arange(len(order)), own].tolist() for label, own in ranks.items()}


def _statuses(forecast: Forecast, index: int, noun: str) -> list[tuple[str, str, str, str]]:
    """Each status but ok that a node has at some lead: its word, its meaning, how many have it, and some of them."""
    schema, found = forecast.schema, []
    for status in np.setdiff1d(forecast.status[0, :, :, index], Status.ok).tolist():
        word, has = Status(status).name, (forecast.status[0, :, :, index] == status).any(axis=0)
        some = some_nodes(schema, np.flatnonzero(has))
        found.append((word, _MEANINGS.get(word, ""), counted_nodes(schema, has, noun), some))
    return found


def _spread(medians: np.ndarray, targets: int) -> list[int]:
    """The nodes for a picture, from the lowest forecast to the highest."""
    by_level = np.argsort(medians.mean(axis=0))
    count = min(max(_PANELS // min(targets, _MOST_TARGETS) // _COLUMNS, 1) * _COLUMNS, len(by_level))
    return by_level[np.linspace(0, len(by_level) - 1, count).round().astype(int)].tolist()


def _rows(explorer: Explorer, named: list[int], spread: list[int]) -> list[list[Figure]]:
    """The named nodes. With none, a grid's fields at three leads, or else the `spread` of nodes."""
    targets, nodes = list(explorer.layers)[:_MOST_TARGETS], named or spread
    if explorer.schema.grid and explorer.ground and not named:
        leads = np.unique(np.linspace(0, len(explorer.leads) - 1, _COLUMNS).round().astype(int)).tolist()
        return [[explorer.map_figure(index, 0, lead)._replace(height=230) for lead in leads] for index in targets]

    def series(index: int, node: int) -> Figure:
        figure, status = explorer.series_figure(index, node), explorer.layers[index].measures[-1].values[:, node]
        doubts = ", ".join(sorted({*status.tolist()} - {"ok"}))
        return figure._replace(title=figure.title + f", {doubts}" * bool(doubts))

    parts = [nodes[start : start + _COLUMNS] for start in range(0, len(nodes), _COLUMNS)]
    return [[series(index, node) for node in part] for index in targets for part in parts]
