"""The page of a coming forecast."""

from collections.abc import Sequence

import numpy as np

from stforecast.data.names import match_ids
from stforecast.data.panel import Panel
from stforecast.errors import InputError, suggestion
from stforecast.graphs.graph import Graph
from stforecast.graphs.leaders import Leaders
from stforecast.inference.forecast import Forecast
from stforecast.inference.status import Status
from stforecast.reports.explorer import KEY, UNLISTED, WIDE, Explorer, Layer, Measure
from stforecast.reports.figures import Figure
from stforecast.reports.pages import Page
from stforecast.reports.tracks import MOST_VALUES, Tracks, band_and_median, by_worth, fitting_nodes, round_leads
from stforecast.reports.wording import (
    ahead,
    counted,
    counted_nodes,
    node_noun,
    printable,
    some_of,
    time_labels,
    time_span,
    unit_of,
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


def forecast_page(
    forecast: Forecast, panel: Panel, graph: Graph, leaders: Leaders | None, names: Sequence[str] = ()
) -> Page:
    """The forecast from one origin, after the latest readings. It opens on the first of the named nodes."""
    schema, clock, origin = forecast.schema, forecast.clock, int(forecast.origins[0])
    named = match_ids(names, schema.nodes).tolist() if names else []
    if -1 in named:
        name = names[named.index(-1)]
        raise InputError(f"--plot-node {name!r} is none of the model's nodes. {suggestion(name, schema.nodes)}")
    values, targets = band_and_median(forecast.values[0], schema.quantiles), range(len(schema.targets))
    by_lead = 4 + len(forecast.columns)  # measures
    most = np.clip(MOST_VALUES // (6 * by_lead * len(schema.nodes) * len(targets)), 2, _MOST_LEADS)
    leads = np.union1d(1, round_leads(schema.horizon, int(most)))
    layers = {index: _layer(forecast, values, leads, index) for index in targets}
    past = np.arange(max(origin + 1 - max(schema.history, 2 * schema.horizon), 0), origin + 1)
    spread = _spread(values[..., 0, 1], len(targets))
    examples = [node for layer in layers.values() for node in layer.examples.values()]
    wanted = by_worth(np.array([*named, *spread, *examples]), len(schema.nodes))
    nodes = fitting_nodes(wanted, len(targets), len(past) + 3 * schema.horizon, by_lead * len(leads))
    nodes = np.union1d(nodes, np.array(named, int))
    recent = panel.period(range(past[0], origin + 1))
    readings = np.stack([recent.series(target)[:, nodes] for target in schema.targets], axis=-1)
    explorer = Explorer(
        *(schema, clock, graph, leaders),
        Tracks(nodes, past, readings, forecast.steps, values[None][:, :, nodes]),
        layers,
        caption="",
        leads=leads.tolist(),
        origin=origin,
        left_out=[f"The map and the table have {len(leads)} of the {schema.horizon} leads."]
        * (len(leads) < schema.horizon),
    )
    (start,), noun = time_labels(schema, clock, [origin]), node_noun(schema)
    since = f" from {start}" * schema.reading.dated
    sections = [{"statuses": _statuses(forecast, index), "chances": _chances(forecast, index)} for index in targets]
    doubted = int(forecast.status[0].any(axis=(0, 2)).sum())
    caution = f"The status is not ok at {counted(doubted, noun)}." * bool(doubted)
    return Page(
        "forecast",
        "forecast.html",
        {index: f"Forecast of {printable(name)}{since}" for index, name in enumerate(schema.targets)},
        f"{counted_nodes(schema)} · {time_span(schema, clock, origin + 1, origin + schema.horizon)}"
        + f" · times are {clock.zone}" * bool(clock.zone),
        " ".join([*_chances(forecast, 0), caution]),
        explorer,
        {"sections": sections, "noun": noun, "levels": schema.quantiles, "learnt": schema.learnt_until},
        lambda: _rows(explorer, named, spread),
        node=named[0] if named else None,
        picture_title=f"Forecast{since}",
    )


def _layer(forecast: Forecast, values: np.ndarray, leads: np.ndarray, index: int) -> Layer:
    levels, (low, median, high) = forecast.schema.quantiles, np.moveaxis(values[leads - 1, :, index], -1, 0)
    measures, chances = [Measure("Forecast in {lead}", "level", median, KEY)], 0
    if len(levels) > 1:
        listed = UNLISTED if any(name.startswith("p_") for name in forecast.columns) else WIDE
        measures += [Measure("Band from", "level", low, listed), Measure("Band to", "level", high, listed)]
    for name, column in forecast.columns.items():
        if name.startswith("p_"):
            listed = KEY if not chances else WIDE if chances < _MOST_LISTED_CHANCES else UNLISTED
            measures.append(Measure(f"Chance {_event(name)}", "share", column[0, leads - 1, :, index], listed))
            chances += 1
        else:
            measures.append(Measure(name.capitalize(), "level", column[0, leads - 1, :, index], UNLISTED))
    measures.append(Measure("Status", "word", _words(forecast.status[0, leads - 1, :, index]), KEY))
    ranked = np.argsort(median[-1])[: max(np.count_nonzero(~np.isnan(median[-1])), 1)].tolist()
    return Layer(measures, {"Lowest": ranked[0], "Middle": ranked[len(ranked) // 2], "Highest": ranked[-1]})


def _words(status: np.ndarray) -> np.ndarray:
    return np.array([own.name for own in Status])[status]


def _event(column: str) -> str:
    return column.removeprefix("p_").replace("_", " ", 1)


def _statuses(forecast: Forecast, index: int) -> list[tuple[str, str, str, str]]:
    """Each status but ok that a node has at some lead: its word, its meaning, how many have it, and some of them."""
    schema, found = forecast.schema, []
    for status in np.setdiff1d(forecast.status[0, :, :, index], Status.ok).tolist():
        nodes = [schema.nodes[node] for node in np.flatnonzero((forecast.status[0, :, :, index] == status).any(axis=0))]
        word = Status(status).name
        found.append((word, _MEANINGS.get(word, ""), counted(len(nodes), node_noun(schema)), some_of(nodes)))
    return found


def _chances(forecast: Forecast, index: int) -> list[str]:
    """For each event, where and when it is likeliest."""
    schema, sentences = forecast.schema, []
    for name, column in forecast.columns.items():
        if not name.startswith("p_") or np.isnan(chances := column[0, :, :, index]).all():
            continue
        lead, node = divmod(int(np.nanargmax(chances)), len(schema.nodes))
        (time,) = time_labels(schema, forecast.clock, [forecast.steps[0, lead]])
        status, likely = Status(forecast.status[0, lead, node, index]), int((chances >= 0.5).any(axis=0).sum())
        where = printable(schema.nodes[node]) + f" (status {status.name})" * bool(status)
        highest = f"is highest at {where} in {ahead(schema, lead + 1)}, at {time}: {chances[lead, node]:.0%}."
        sentences.append(
            f"The chance of {printable(schema.targets[index])} {_event(name)}{unit_of(schema, schema.targets[index])} "
            + (highest if chances[lead, node] >= 0.005 else "is under 1% everywhere.")
            + f" It reaches one half at {counted(likely, node_noun(schema))}." * bool(likely)
        )
    return sentences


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
