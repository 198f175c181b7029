"""Names and numbers as people read them."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from stforecast.config.durations import format_duration
from stforecast.config.settings import Settings
from stforecast.data.clock import Clock
from stforecast.features.schema import Schema

_CLEAR_BIAS, _CLEAR_SHORTFALL = 0.05, 0.1


def printable(name: str, longest: int = 60) -> str:
    """A user's name without control characters, which neither XML nor a terminal takes."""
    text = "".join(character if character.isprintable() else "\N{REPLACEMENT CHARACTER}" for character in name)
    return text if len(text) <= longest else text[: longest - 1] + "…"


def number(value: float, like: float | None = None, digits: int = 3) -> str:
    """A number with the decimals that give `like` so many significant digits, so that a column lines up."""
    return f"{value:,.{decimals_of(value if like is None else like, digits)}f}" if math.isfinite(value) else "–"


def decimals_of(like: float, digits: int = 3) -> int:
    return max(digits - 1 - math.floor(math.log10(abs(like))), 0) if 0 < abs(like) < math.inf else digits - 1


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def node_label(schema: Schema, node: int, longest: int = 60) -> str:
    """A node's id, after its name if it has one: `Brest (29075001)`."""
    own, name = printable(schema.nodes[node], longest), schema.names.get(schema.nodes[node])
    return f"{printable(name, longest)} ({own})" if name else own


def some_nodes(schema: Schema, nodes: np.ndarray, most: int = 5) -> str:
    return ", ".join(node_label(schema, node) for node in nodes[:most]) + ", …" * (len(nodes) > most)


def percent(share: float, signed: bool = False) -> str:
    return f"{share:{'+' if signed else ''}.1%}" if math.isfinite(share) else "–"


def beside_baseline(gain: float, baseline: str) -> str:
    """An error's skill in words, like "12.0% under that of the strongest baseline, persistence"."""
    if not math.isfinite(gain):
        return f"no lower than that of the strongest baseline, {baseline}, which has none"
    how = f"{abs(gain):.1%} {'under' if gain > 0 else 'OVER'}" if round(gain, 3) else "level with"
    return f"{how} that of the strongest baseline, {baseline}"


def data_name(settings: Settings) -> str:
    """The first data file's name, and how many more there are."""
    first, *others = settings.data.files
    return printable(Path(first).name.removeprefix("sample:")) + f" and {len(others)} more" * bool(others)


def file_name(source: str) -> str:
    """What messages call some data, without its folders, since a page is forwarded."""
    return printable(re.sub(r"^.*[/\\]", "", source).removeprefix("sample:"))


def unit_of(schema: Schema, variable: str) -> str:
    """A variable's unit with a leading space, or else nothing."""
    return f" {printable(schema.units[variable])}" if variable in schema.units else ""


def axis_label(schema: Schema, variable: str, what: str | None = None) -> str:
    unit = unit_of(schema, variable).strip()
    return (what or printable(variable, 30)) + f" ({unit})" * bool(unit)


def ahead(schema: Schema, lead: int) -> str:
    """A lead as a duration like 30min, or in steps where the data has no dates."""
    if not schema.reading.dated:
        return f"{lead} step{'s' * (lead > 1)}"
    return format_duration(lead * schema.clock.step)


def time_labels(schema: Schema, clock: Clock, steps: Sequence[int] | np.ndarray) -> list[str]:
    """The steps' times, as precise as the clock's step needs."""
    if not schema.reading.dated:
        return [f"step {step}" for step in steps]
    length = 10 if clock.step.days else 19 if clock.step.seconds % 60 else 16
    return [date.isoformat().replace("T", " ")[:length] for date in clock.dates(np.array(steps, int))]


def time_span(schema: Schema, clock: Clock, first: int, last: int) -> str:
    return " to ".join(time_labels(schema, clock, [first, last]))


def node_noun(schema: Schema) -> str:
    return "cell" if schema.grid else "sensor"


def added_places(schema: Schema) -> range:
    """The positions of the nodes that --places has added."""
    return range(len(schema.nodes) - schema.added_places, len(schema.nodes))


def counted_nodes(schema: Schema, which: np.ndarray | None = None, noun: str | None = None) -> str:
    """Words like "3 sensors and 1 place", for all nodes or those for `which` is true."""
    which, first = np.ones(len(schema.nodes), bool) if which is None else which, added_places(schema).start
    counts = {noun or node_noun(schema): int(which[:first].sum()), "place": int(which[first:].sum())}
    return " and ".join(counted(count, kind) for kind, count in counts.items() if count)


def beyond_the_mae(scores: Mapping[str, Any], quantiles: Sequence[float]) -> list[str]:
    """Sentences on what a model's MAE does not show: its totals, its chances, and hours in which its band fails."""
    sentences, level = [], scores.get("mean_reading", 0)
    if level > 0 and abs(scores["bias"]) > _CLEAR_BIAS * level and "p_above_0" in scores.get("events", ()):
        sentences.append(
            f"Most readings are 0, so the MAE says little. The medians add up to {1 + scores['bias'] / level:.0%} of "
            f"what was read, and the means (--mean) to {1 + scores['mean_bias'] / level:.0%}."
        )
    for name, event in scores.get("events", {}).items():
        sentence = (
            f"{name.removeprefix('p_').replace('_', ' ', 1).capitalize()}: {event['events']:,} of {event['count']:,}."
        )
        if 0 < event["events"] < event["count"]:
            sentence += (
                f" Its chance has a Brier skill of {percent(event['brier_skill'], signed=True)}; a chance of one half "
                f"or more gave {event['hits']:,} hits and {event['false_alarms']:,} false alarms."
            )
            sentence += f" The band held {event['coverage']:.0%} of them." * (len(quantiles) > 1)
        sentences.append(sentence)
    by_hour = [(share, hour) for hour, share in scores.get("coverage_by_hour", {}).items()]
    if by_hour and (worst := min(by_hour))[0] < scores["coverage"] - _CLEAR_SHORTFALL:
        sentences.append(f"In the hour from {worst[1]} the band held only {worst[0]:.0%}.")
    return sentences


def losing_leads(by_model: Mapping[str, Any]) -> list[int]:
    """The leads at which some baseline has a lower MAE than the model."""
    rules = zip(*(scores["mae_by_lead"] for name, scores in by_model.items() if name != "model"), strict=True)
    pairs = zip(by_model["model"]["mae_by_lead"], rules, strict=True)
    return [lead for lead, (own, others) in enumerate(pairs, 1) if own > min(others)]


def on_losing_leads(by_model: Mapping[str, Any], schema: Schema) -> list[str]:
    """A sentence that names those leads, if they are some and not all."""
    lost = losing_leads(by_model)
    named = ", ".join(ahead(schema, lead) for lead in lost[:4]) + " and more" * (len(lost) > 4)
    return [f"A simple rule does better at {len(lost)} of the {schema.horizon} leads: {named}."] * (
        0 < len(lost) < schema.horizon
    )
