"""Turn marks into gaps and find the angles, before any average can hide the one or spoil the other."""

import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from stforecast.config.settings import ReadSettings
from stforecast.data.angles import looks_like_angle
from stforecast.data.names import match_name, require_names
from stforecast.data.records import Records
from stforecast.data.sentinels import implausible_markers, levels_of, listed_markers

log = logging.getLogger(__name__)


def clean(
    source: str,
    records: list[Records],
    variables: Collection[str],
    units: Mapping[str, str],
    settings: ReadSettings,
    learnt: Mapping[str, Sequence[float]] | None,
) -> tuple[dict[str, dict[float, int]], tuple[str, ...]]:
    """Change the records in place, and return each variable's count of unlisted marks, and the angles.

    `learnt` are a saved model's marks, as a fresh file may be too short to show its own.
    """
    sentinels, angles = {}, []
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
        if len(unfit) and (counts := _mask(source, holders, name, unfit, settings.mask_sentinels)):
            sentinels[name] = counts
    if settings.angles is not None:
        angles = list(require_names(source, "data.angles", settings.angles, variables, strict=learnt is None))
    return sentinels, tuple(angles)


def _mask(source: str, holders: list[Records], name: str, unfit: np.ndarray, is_wanted: bool) -> dict[float, int]:
    treat = Records.blank if is_wanted else Records.occurrences
    found = pd.Series(np.concatenate([treat(part, name, unfit) for part in holders])).value_counts()
    if len(found):
        counted = ", ".join(f"{marker:.7g} ({count:,} times)" for marker, count in found.head(4).items())
        fate = "so taken for gaps (data.mask_sentinels overrides this)" if is_wanted else "but kept"
        log.warning("%s: %r has %s, far from its other readings, %s.", source, name, counted, fate)
    return {float(f"{marker:.7g}"): int(count) for marker, count in found.items()}
