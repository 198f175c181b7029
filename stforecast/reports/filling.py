"""The page of `fill`: what was filled, and how well that works."""

from typing import TYPE_CHECKING, Any

import numpy as np

from stforecast.data.panel import time_blocks
from stforecast.reports.explorer import KEY, Explorer, Layer, Measure
from stforecast.reports.pages import Page
from stforecast.reports.scored import band_finding
from stforecast.reports.tracks import Tracks, by_worth, fitting_nodes, fitting_steps
from stforecast.reports.wording import (
    counted_nodes,
    file_name,
    node_noun,
    number,
    printable,
    time_span,
    unit_of,
)

if TYPE_CHECKING:
    from stforecast.imputation.result import FillResult

_MOST_FILLED_KEPT = 50


def fill_page(result: "FillResult") -> Page:
    schema, clock, (length, count, targets) = result.schema, result.clock, result.values.shape
    filled, sensors = result.filled.sum(axis=0), count - schema.added_places
    empty = np.sum([np.isnan(result.values[block]).sum(axis=0) for block in time_blocks(result.values.shape)], axis=0)
    steps = _fullest(result.filled[:, :sensors].sum(axis=(1, 2)), fitting_steps(count, targets))
    in_view = result.filled[steps].sum(axis=0)
    layers = {
        index: _layer(filled[:, index], empty[:, index], in_view[:, index], length, sensors) for index in range(targets)
    }
    examples = [node for layer in layers.values() for node in layer.examples.values()]
    wanted = by_worth(np.append(examples, np.argsort(-in_view.sum(axis=1))[:_MOST_FILLED_KEPT]), count)
    nodes = fitting_nodes(wanted, targets, 4 * len(steps), 0)
    is_filled, low, values, high = (
        own[steps][:, nodes] for own in (result.filled, result.lower, result.values, result.upper)
    )
    estimates = np.where(is_filled[..., None], np.stack([low, values, high], axis=-1), np.nan)
    span = time_span(schema, clock, steps[0], steps[-1])
    explorer = Explorer(
        *(schema, clock, result.graph, None),
        Tracks(nodes, steps, np.where(is_filled, np.nan, values), steps[None], estimates[None]),
        layers,
        caption="",
        line="filled",
        left_out=[f"The series are of {span}, where most was filled."] * (len(steps) < length),
    )
    sections: list[dict[str, Any]] = []
    for index, name in enumerate(schema.targets):
        *_, overall = rows = result.scores[result.scores.variable == name].to_dict("records")
        unit, total, left = unit_of(schema, name), int(filled[:, index].sum()), int(empty[:, index].sum())
        text = f"{total:,} of the {length * count:,} values are filled ({total / (length * count):.1%})."
        text += f" {left:,} could not be filled." * bool(left)
        text += f" On hidden readings, the mean error was {number(overall['mae'])}{unit}." * bool(overall["hidden"])
        band = band_finding(schema, {"count": overall["hidden"], "coverage": overall["coverage"]})
        sections.append({"verdict": text, "band": band, "rows": rows, "unit": unit})
    return Page(
        "fill",
        "fill.html",
        {index: f"The gaps in {printable(name)}, filled" for index, name in enumerate(schema.targets)},
        f"{counted_nodes(schema)} in {file_name(result.source)} · " + time_span(schema, clock, 0, length - 1),
        sections[0]["verdict"],
        explorer,
        {"sections": sections, "noun": node_noun(schema), "methods": list(result.scores.filter(regex="^mae_"))},
        lambda: [[own] for own in explorer.figures(0)],
    )


def _fullest(filled: np.ndarray, length: int) -> np.ndarray:
    """The steps in a row, of at most this length, in which the most was filled. Of equals, the latest."""
    length, totals = min(length, len(filled)), np.append(0, filled.cumsum())
    start = len(filled) - length - int((totals[length:] - totals[:-length])[::-1].argmax())
    return np.arange(start, start + length)


def _layer(filled: np.ndarray, empty: np.ndarray, in_view: np.ndarray, length: int, sensors: int) -> Layer:
    ranked = np.argsort(-in_view[:sensors], kind="stable")[: max(np.count_nonzero(in_view[:sensors]), 1)].tolist()
    measures = [
        Measure("Share filled", "share", filled / length, KEY),
        Measure("Values filled", "count", filled, KEY),
        Measure("Left empty", "count", empty),
    ]
    return Layer(measures, {"Most gaps": ranked[0], "Typical": ranked[len(ranked) // 2]})
