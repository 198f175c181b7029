"""Names for the nodes and variables that only a file's name can tell."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, pairwise, takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from stforecast.data.names import match_name, measures_in, plain_name, words
from stforecast.data.records import UNNAMED, Labels, Records, numbered
from stforecast.errors import InputError

_PERIOD = re.compile(
    r"(?<![A-Za-z\d])(?:(?:19|20)\d\d(?:[-_.]?[01]\d(?:[-_.]?[0-3]\d)?|[-_]?Q[1-4])?"
    r"|jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:tember)?|oct(?:ober)?"
    r"|nov(?:ember)?|dec(?:ember)?|part[-_ ]?\d+)(?![A-Za-z\d])",
    re.IGNORECASE,
)
_MOST_VARIABLES = 100
_TIMES_COMPARED = 200
_ANY_VARIABLE = ("value", "values", "reading", "measurement")


def label_nodes(records: list[Records]) -> list[Records]:
    """The records with their nodes named. Files that share times are different stations, and others are one."""
    unnamed = [index for index, part in enumerate(records) if part.nodes is UNNAMED]
    names = dict(zip(unnamed, _names([records[index] for index in unnamed]), strict=True))
    return [replace(part, nodes=Labels((names[at],))) if at in names else part for at, part in enumerate(records)]


def label_variables(records: list[Records], wanted: Sequence[str]) -> list[Records]:
    """The records with their variables named, by the `wanted` names if they fit. Files that clash are one each."""
    unnamed = [index for index, part in enumerate(records) if part.variables is UNNAMED]
    vague = [at for at, part in enumerate(records) if plain_name(" ".join(part.variables.names)) in _ANY_VARIABLE]
    if any_clash([records[index] for index in vague]):
        unnamed += vague
    if not unnamed:
        return records
    full = _names([records[index] for index in unnamed])
    short = _without_common_words(list(dict.fromkeys(full)))
    taken = [name for at, part in enumerate(records) if at not in unnamed for name in part.variables.names]
    wanted = [name for name in wanted if not match_name(name, [*taken, *short.values()])]
    for name in wanted:
        owners = [label for label in short if f" {' '.join(words(name))} " in f" {' '.join(words(label))} "]
        if len(short) == len(wanted) == 1 and not (taken and match_name(full[0], taken)):
            owners = full[:1]
        if len(owners) == 1:
            short[owners[0]] = name
    names = {index: short[label] for index, label in zip(unnamed, full, strict=True)}
    return [
        replace(part, variables=Labels((names[at],)), units=dict(zip([names[at]], part.units.values(), strict=False)))
        if at in names
        else part
        for at, part in enumerate(records)
    ]


def are_stations(wide: list[Records]) -> bool:
    """Whether tables that pass for wide are a station each: they share their times, and only their names are ids."""
    columns = {name for part in wide for name in part.nodes.names}
    labels = list(dict.fromkeys(_PERIOD.sub("", part.label) for part in wide))
    if len(columns) == 1 and len({frozenset(measures_in([label])) for label in labels}) == 1:
        return any_clash(wide)  # the names tell no variables apart, so the one column is the variable
    if len(labels) < 2 or len(columns) > _MOST_VARIABLES or measures_in(labels):
        return False
    stems = {re.sub(r"\d", "", name) for name in columns}
    are_ids = all(re.search(r"\d{3}", name) for name in columns) or (len(stems) == 1 < len(columns) and all(stems))
    shared = set.intersection(*({*words(label)} for label in labels))
    differ_by_number = all(any(re.search(r"\d", word) for word in {*words(label)} - shared) for label in labels)
    return differ_by_number and not are_ids and any_clash(wide)


def _names(parts: list[Records]) -> list[str]:
    """The plainest names under which no two files of one name clash."""
    labels = [part.label for part in parts]
    periodless = [" ".join(_PERIOD.sub("", label).split()).strip("-_. ") for label in labels]
    if not any_clash(parts):
        is_one = len(set(periodless)) == 1 and periodless[0]
        return [periodless[0] if is_one else labels[0] if len(parts) == 1 else "value"] * len(parts)
    parents = [Path(part.source).absolute().parent.name for part in parts]  # the same from wherever it is named
    folders = [parent.rpartition("=")[2] for parent in parents]  # as in station=A
    in_folders = [f"{folder}_{label}" for folder, label in zip(folders, labels, strict=True)]
    choices = [[bare or label for bare, label in zip(periodless, labels, strict=True)], labels, folders, in_folders]
    is_partitioned = all("=" in parent for parent in parents)
    for names in [folders] * is_partitioned + choices:
        groups = defaultdict(list)
        for name, part in zip(names, parts, strict=True):
            groups[name].append(part)
        if all(names) and not any(map(any_clash, groups.values())):
            return names
    raise InputError(f"{parts[0].source} and others have the same names and times, but other readings. Rename them.")


def any_clash(parts: list[Records]) -> bool:
    """Whether two of the files have different readings for the same times and nodes."""
    spans = [(part.times.min(), part.times.max(), frozenset(part.nodes.names), part) for part in parts]
    if len({span[0].tz is None for span in spans}) > 1:
        return False  # refused when they are put on a clock
    spans.sort(key=lambda span: span[0])
    if all(earlier[1] < later[0] for earlier, later in pairwise(spans)):
        return False
    return any(
        one[1] >= other[0] and not one[2].isdisjoint(other[2]) and _clash(one[3], other[3])
        for one, other in combinations(spans, 2)
    )


def _clash(one: Records, other: Records) -> bool:
    """Whether two files tell different things of the same times and nodes. Exports that overlap agree."""
    if one.spill and other.spill and (one.source, one.label) == (other.source, other.label):
        return False  # they are pieces of one file
    fewest = min(part.spill.times if part.spill else part.times.nunique() for part in (one, other))
    first, last = max(one.ticks.min(), other.ticks.min()), min(one.ticks.max(), other.ticks.max())
    one, other = (part.between(first, last + 1) if part.spill else part for part in (one, other))
    shared = one.times.unique().intersection(other.times.unique())
    if len(shared) < fewest / 10:
        return False
    nodes = pd.Index(one.nodes.names).intersection(other.nodes.names)
    ours, theirs = (_sample(part, shared[:: len(shared) // _TIMES_COMPARED + 1], nodes) for part in (one, other))
    if one.nodes.of_row is not None and np.isnan(ours + theirs).all():  # a table's rows may be dealt to numbered files
        return re.sub(r"\d+", "", one.label) != re.sub(r"\d+", "", other.label)
    telling = np.abs(ours) + np.abs(theirs) > 0  # rain and snow agree on most days
    return bool(not telling.any() or (ours != theirs)[telling].mean() > 0.1)


def _sample(part: Records, times: pd.DatetimeIndex, nodes: pd.Index) -> np.ndarray:
    """The readings [time, node] at these times and nodes, summed over the variables."""
    steps = times.get_indexer(part.times)
    rows, places = steps >= 0, part.nodes.positions(numbered(nodes))
    values = part.values[rows]
    totals = np.where(np.isnan(values).all(axis=2), np.nan, np.nansum(values, axis=2))
    sample = np.full((len(times), len(nodes) + 1), np.nan, np.float32)
    sample[steps[rows, None], places if part.nodes.of_row is None else places[rows]] = totals
    return sample[:, :-1]


def _without_common_words(labels: list[str]) -> dict[str, str]:
    """Each label without the words that all share: `humidity` for `humidity_test` beside `pressure_test`."""
    pieces = [re.split(r"(?<=[-_. ])|(?=[-_. ])", label) for label in labels]
    from_each_end = (zip(*(piece[::way] for piece in pieces), strict=False) for way in (1, -1))
    start, end = (len(list(takewhile(lambda alike: len(set(alike)) == 1, columns))) for columns in from_each_end)
    short = ["".join(piece[start : len(piece) - end]).strip("-_. ") for piece in pieces]
    is_telling = all(re.search(r"[^\W\d]", name) for name in short) and len(set(short)) == len(short)
    return dict(zip(labels, short if is_telling else labels, strict=True))
