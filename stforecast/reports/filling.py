"""The page of `fill`: what was filled, and how well that works."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stforecast.data.panel import time_blocks
from stforecast.features.schema import Schema
from stforecast.reports.explorer import KEY, Explorer, Layer, Measure, place_examples
from stforecast.reports.pages import Page
from stforecast.reports.scored import Finding
from stforecast.reports.tracks import Tracks, by_worth, fitting_nodes, fitting_steps
from stforecast.reports.wording import (
    added_places,
    counted_nodes,
    file_name,
    node_noun,
    number,
    percent,
    printable,
    time_span,
    unit_of,
)

if TYPE_CHECKING:
    from stforecast.imputation.result import FillResult

_MOST_FILLED_KEPT = 50
_FEW_GAPS = 20  # readings in one gap err together
_CLEAR_SHORTFALL, _MUCH = 0.05, 0.1  # of the band's share, and of the filled values


def fill_page(result: "FillResult") -> Page:
    schema, clock, (length, count, targets) = result.schema, result.clock, result.values.shape
    filled, sensors = result.filled.sum(axis=0), added_places(schema).start
    empty = np.sum([np.isnan(result.values[block]).sum(axis=0) for block in time_blocks(result.values.shape)], axis=0)
    steps = _fullest(result.filled[:, :sensors].sum(axis=(1, 2)), fitting_steps(count, targets))
    in_view = result.filled[steps].sum(axis=0)
    layers = {
        index: _layer(schema, filled[:, index], empty[:, index], in_view[:, index], length) for index in range(targets)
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
        band = band_evidence(schema.quantiles[-1] - schema.quantiles[0], rows, total)
        sections.append(
            {"verdict": text, "band": band, "rows": rows, "unit": unit, "lengths": [*map(_steps, rows[:-1])]}
        )
    return Page(
        "fill",
        "fill.html",
        {index: f"The gaps in {printable(name)}, filled" for index, name in enumerate(schema.targets)},
        f"{counted_nodes(schema)} in {file_name(result.source)} · " + time_span(schema, clock, 0, length - 1),
        sections[0]["verdict"],
        explorer,
        {
            "sections": sections,
            "noun": node_noun(schema),
            "methods": list(result.scores.filter(regex="^mae_")),
            "notices": result.notices,
        },
        lambda: [[own] for own in explorer.figures(0)],
        caveats=[sections[0]["band"].text],
    )


def band_evidence(promised: float, rows: Sequence[Mapping[str, Any]], total: int) -> Finding:
    """What is known of the band of `total` filled values. Never "good", as it is fitted to what scores it."""
    *by_length, overall = rows
    if not overall["hidden"]:
        return Finding("No reading could be hidden, so nothing is known of the errors or the band.", "fair")
    used = [row for row in by_length if row["filled"]]
    narrow = [row for row in used if row["coverage"] < promised - _CLEAR_SHORTFALL]
    untried = total - sum(row["filled"] for row in used if row["hidden_gaps"] >= _FEW_GAPS)
    doubts = [f"In gaps of {_steps(row)} it holds only {row['coverage']:.0%}." for row in narrow]
    if untried > _MUCH * total:
        places = " or where there is no sensor" * (total > overall["filled"])
        doubts.append(
            f"It is little tried for {untried / total:.0%} of the filled values, which lie in gaps of a length that "
            f"was hidden under {_FEW_GAPS} times{places}."
        )
    held = (
        f"The {promised:.0%} band holds {percent(overall['coverage'])} of the hidden readings. It was fitted to them, "
        "so that is no independent test."
    )
    return Finding(" ".join([held, *doubts]), "fair" if doubts else "")


def _steps(row: Mapping[str, Any]) -> str:
    return "1 step" if row["gap"] == "1" else f"{row['gap'].replace('-', ' to ')} steps"


def _fullest(filled: np.ndarray, length: int) -> np.ndarray:
    """The steps in a row, of at most this length, in which the most was filled. Of equals, the latest."""
    length, totals = min(length, len(filled)), np.append(0, filled.cumsum())
    start = len(filled) - length - int((totals[length:] - totals[:-length])[::-1].argmax())
    return np.arange(start, start + length)


def _layer(schema: Schema, filled: np.ndarray, empty: np.ndarray, in_view: np.ndarray, length: int) -> Layer:
    sensors = (places := added_places(schema)).start
    ranked = np.argsort(-in_view[:sensors], kind="stable")[: max(np.count_nonzero(in_view[:sensors]), 1)].tolist()
    measures = [
        Measure("Share filled", "share", filled / length, KEY),
        Measure("Values filled", "count", filled, KEY),
        Measure("Left empty", "count", empty),
    ]
    examples = {"Most gaps": ranked[0], "Typical": ranked[len(ranked) // 2]} | place_examples(schema)
    return Layer(measures, examples, opening=(places[0] if places else ranked[0], 0))
