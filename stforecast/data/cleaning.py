"""Turn marks into gaps and find the angles, before any average can hide the one or spoil the other."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from stforecast.config.settings import ReadSettings
from stforecast.data.angles import looks_like_angle
from stforecast.data.names import match_name, require_names
from stforecast.data.records import Records
from stforecast.data.sentinels import implausible_markers, levels_of, listed_markers


def clean(
    source: str,
    records: list[Records],
    variables: Collection[str],
    units: Mapping[str, str],
    settings: ReadSettings,
    learnt: Mapping[str, Sequence[float]] | None,
) -> tuple[dict[str, dict[float, int]], tuple[str, ...], list[str]]:
    """Change the records in place, and return each variable's count of unlisted marks, the angles, and notices.

    `learnt` are a saved model's marks, as a fresh file may be too short to show its own.
    """
    sentinels, angles, notices = {}, [], []
    treat = Records.blank if settings.mask_sentinels else Records.occurrences
    fate = "so taken for gaps (data.mask_sentinels overrides this)" if settings.mask_sentinels else "but kept"
    for name in variables:
        holders = [part for part in records if name in part.variables.names]
        listed = listed_markers(settings.missing, name)
        for part in holders:
            part.blank(name, listed)
        if learnt is not None:
            known = match_name(name, list(learnt))
            unfit = np.array(learnt[known] if known else [], np.float32)
        else:
            levels = levels_of(part.readings(name) for part in holders)
            unfit = np.intersect1d(implausible_markers(levels), levels.values)
            if looks_like_angle(name, units.get(name), np.setdiff1d(levels.values, unfit)):
                angles.append(name)
        if len(unfit) and len(found := pd.Series(np.concatenate([treat(part, name, unfit) for part in holders]))):
            sentinels[name] = {float(f"{mark:.7g}"): int(count) for mark, count in found.value_counts().items()}
            counted = ", ".join(f"{mark:.7g} ({count:,} times)" for mark, count in [*sentinels[name].items()][:4])
            notices.append(f"{source}: {name!r} has {counted}, far from its other readings, {fate}.")
    if settings.angles is not None:
        angles = list(require_names(source, "data.angles", settings.angles, variables, strict=learnt is None))
    return sentinels, tuple(angles), notices
