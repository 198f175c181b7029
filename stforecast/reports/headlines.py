"""What the page of a coming forecast says first: where and when each event is likeliest, or a window most extreme."""

from typing import NamedTuple

import numpy as np

from stforecast.config.question import Question
from stforecast.features.schema import Schema
from stforecast.inference.forecast import Forecast
from stforecast.inference.paths import ALL
from stforecast.inference.status import Status
from stforecast.reports.wording import (
    added_places,
    ahead,
    counted_nodes,
    node_label,
    number,
    printable,
    time_labels,
    time_span,
    unit_of,
)

LEAST_CHANCE = 0.005  # less is shown as 0%

_WAYS = {"sum": "the sum of", "mean": "the mean of", "max": "the highest", "min": "the lowest"}


class Headline(NamedTuple):
    text: str
    node: int | None = None  # that it speaks of
    lead: int = -1  # a position among the forecast's leads


def event_of(column: str) -> str:
    return column.removeprefix("p_").replace("_", " ", 1)


def chances_of(forecast: Forecast, index: int) -> dict[str, np.ndarray]:
    """Each event's chances [lead, node] for a target."""
    return {event_of(name): own[0, :, :, index] for name, own in forecast.columns.items() if name.startswith("p_")}


def quantity(forecast: Forecast, question: Question, index: int) -> str:
    """What is forecast, like "speed" or "the lowest temperature over 3h"."""
    name = printable(forecast.schema.targets[index])
    if question.by:
        name += " of all sensors together" if question.by.casefold() == ALL else f" summed by {printable(question.by)}"
    return f"{_WAYS[question.how]} {name} over {ahead(forecast.schema, forecast.span)}" if question.how else name


def headlines(forecast: Forecast, question: Question, index: int, noun: str) -> list[Headline]:
    """A target's headlines. Places were asked for, so theirs come before those of the sensors."""
    schema, found = forecast.schema, []
    what, unit = quantity(forecast, question, index), unit_of(schema, schema.targets[index])
    for among, nodes in _parts(schema, noun).items():
        for event, chances in chances_of(forecast, index).items():
            if np.isnan(own := np.where(nodes, chances, np.nan)).all():
                continue
            lead, node = divmod(int(np.nanargmax(own)), len(nodes))
            start = _sentence(f"{among}the chance that {what} is {event}{unit}")
            if own[lead, node] < LEAST_CHANCE:
                found.append(Headline(f"{start} is under 1% {'everywhere' if len(nodes) > 1 else 'throughout'}."))
                continue
            chance = "over 99%" if own[lead, node] > 0.99 else f"{own[lead, node]:.0%}"
            text = _claim(start, "highest", chance, forecast, (lead, node, index), noun) + "."
            if (likely := (own >= 0.5).max(axis=0)).any() and nodes.sum() > 1:
                text += f" It reaches one half at {counted_nodes(schema, likely, noun)}."
            found.append(Headline(text, node, lead))
        if question.how and not question.events:
            found += _extreme(forecast, question, index, among, nodes, noun)
    return found


def _parts(schema: Schema, noun: str) -> dict[str, np.ndarray]:
    """Which nodes a headline is of, by the words that say so."""
    is_place = np.arange(len(schema.nodes)) >= added_places(schema).start
    return {"among the places, ": is_place, f"among the {noun}s, ": ~is_place} if is_place.any() else {"": ~is_place}


def _extreme(
    forecast: Forecast, question: Question, index: int, among: str, nodes: np.ndarray, noun: str
) -> list[Headline]:
    """The window with the highest mean, or the lowest for a minimum. The medians of rain may all be 0."""
    schema, means = forecast.schema, np.where(nodes, forecast.columns["mean"][0, :, :, index], np.nan)
    if np.isnan(means).all():
        return []
    extreme, sign = ("lowest", -1) if question.how == "min" else ("highest", 1)
    lead, node = divmod(int(np.nanargmax(sign * means)), len(nodes))
    values, levels = forecast.values[0, lead, node, index], schema.quantiles
    like = float(np.ptp(values) or abs(means[lead, node]))
    low, high, mean = (number(value, like) for value in (values[0], values[-1], means[lead, node]))
    start, unit = _sentence(f"{among}the expected value"), unit_of(schema, schema.targets[index])
    band = f", with a {levels[-1] - levels[0]:.0%} band of {low} to {high}" * (len(levels) > 1)
    return [Headline(_claim(start, extreme, mean + unit + band, forecast, (lead, node, index), noun) + ".", node, lead)]


def _claim(subject: str, extreme: str, value: str, forecast: Forecast, at: tuple[int, int, int], noun: str) -> str:
    """Words like "The chance is highest at A, in 2h, at 06:00: 40%", for this lead, node and target."""
    schema, (lead, node, _), status = forecast.schema, at, Status(forecast.status[0][at])
    label, step, is_place = node_label(schema, node), forecast.steps[0, lead], node in added_places(schema)
    label = f"{'place' if is_place else noun} {label}" if label[:1].isdigit() else label
    where, doubt = (
        f"at {label}, " * (len(schema.nodes) > 1),
        f" (status {status.name})" * (bool(status) and not is_place),
    )
    if forecast.span > 1:
        when = f"from {time_span(schema, forecast.clock, step - forecast.span + 1, step)}"
    else:
        when = f"in {ahead(schema, lead + 1)}, at {time_labels(schema, forecast.clock, [step])[0]}"
    if not where and len(forecast.leads) == 1:
        return f"{subject}, {when}{doubt}, is {value}"
    return f"{subject} is {extreme} {where}{when}{doubt}: {value}"


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]
