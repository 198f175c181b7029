"""The PaddedPanel: a Panel in memory, with more nodes that have no readings and take no room."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from stforecast.data.panel import Flag, Panel
from stforecast.data.store.panel import as_kind
from stforecast.data.store.views import View


class _InMemory(NamedTuple):
    array: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def rows(self, steps: np.ndarray) -> np.ndarray:
        return np.asarray(self.array[steps])


@dataclass(frozen=True)
class PaddedPanel(Panel):
    """The empty nodes get their gaps only at the steps that are read."""

    values: View[_InMemory]  # type: ignore[assignment]
    flags: View[_InMemory] = field(kw_only=True)  # type: ignore[assignment]

    @classmethod
    def of(cls, panel: Panel, nodes: tuple[str, ...]) -> "PaddedPanel":
        """A flagged panel without `exact` readings, whose nodes are the first of these."""
        assert panel.flags is not None and not panel.exact
        positions = np.r_[: len(panel.nodes), np.full(len(nodes) - len(panel.nodes), -1)]
        values, flags = (View.of(_InMemory(own)).reindexed(positions) for own in (panel.values, panel.flags))
        return as_kind(cls, panel, values=values, flags=flags, doubts=None, nodes=nodes, coordinates=None, facts=None)

    def counts(self, without: Flag = Flag.NONE) -> np.ndarray:
        counts, is_real = np.zeros(self.shape[1:], int), self.values.nodes >= 0
        counts[is_real] = self.of_nodes(np.flatnonzero(is_real)).counts(without)
        return counts

    def has_readings(self, variables: Sequence[str] = (), without: Flag = Flag.NONE) -> np.ndarray:
        return self.of_nodes(np.flatnonzero(self.values.nodes >= 0)).has_readings(variables, without)

    def _indexed(self, index: Any, axis: int) -> Panel:
        values, flags = self.values.part(index, axis), self.flags.part(index, axis)
        if (values.nodes < 0).any():
            return replace(self, values=values, flags=flags)
        return as_kind(Panel, self, values=values[:], flags=flags[:])
