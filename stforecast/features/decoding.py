"""From what a network forecasts back to readings: totals from increments, and levels from what is left of offsets."""

import numpy as np

from stforecast.data.panel import Panel
from stforecast.data.variables import latest
from stforecast.features.schema import Schema
from stforecast.models.batch import Inputs

_MOST_MEMORY = 0.98


class Decoder:
    """For the targets of an aligned panel. Where none is encoded, it changes nothing."""

    def __init__(self, panel: Panel, schema: Schema) -> None:
        self._panel, self._schema = panel, schema
        self._encoded = {index: name for index, name in enumerate(schema.targets) if name in panel.exact}
        totals = [name for name in panel.of_kind("total") if name in schema.targets]
        self._latest = {name: latest(panel.exact[name]) for name in totals}
        self.has_totals = bool(totals)

    def forecasts(self, values: np.ndarray, origins: np.ndarray, inputs: Inputs | None = None) -> np.ndarray:
        """The forecasts [origin, lead, node, target, quantile] as readings. A total never read has none.

        The `inputs` tell how far errors add up. A baseline, which has no band, needs none.
        """
        decoded = values.astype(float) if self._encoded else values
        for index, name in self._encoded.items():
            own = decoded[:, :, :, index]
            if name in self._latest:
                last, age = (part[origins][:, None, :, None] for part in self._latest[name])
                each = own.mean(axis=1, keepdims=True)  # stands in for each step since the last reading
                if inputs is None:
                    sums = own.cumsum(axis=1) + age * each
                else:
                    levels = self._schema.quantiles
                    each[..., levels.index(0.5)] = _means(each, levels)
                    sums = np.sort(_sums(own, levels, _memory(inputs, index)) + age * each)
                own[:] = last + np.maximum.accumulate(sums.clip(min=0), axis=1)
            else:
                variable = self._panel.descriptions[name]
                own += variable.offsets_of(self._panel.exact[name], self._panel.nodes)[:, None]
                np.clip(own, variable.floor, variable.ceiling, out=own)
        return decoded

    def ordered(self, values: np.ndarray, encoded: np.ndarray, decoded: np.ndarray) -> np.ndarray:
        """Each step's equally likely `values` as readings, moved and stretched as its quantiles were."""
        if not self._encoded:
            return values
        middle = [self._schema.quantiles.index(0.5)]
        before, after = (part[..., -1:] - part[..., :1] for part in (encoded, decoded))
        stretch = np.divide(after, before, np.ones_like(after), where=before > 0)
        return decoded[..., middle] + stretch * (values - encoded[..., middle])

    def readings(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The targets [..., node, target] of these steps as they were read, with the gaps that `values` has."""
        decoded = values.astype(float) if self._encoded else values
        for index, name in self._encoded.items():
            decoded[..., index] = np.where(np.isnan(values[..., index]), np.nan, self._panel.exact[name][steps])
        return decoded

    def observed(self, steps: np.ndarray) -> np.ndarray:
        """The targets [..., node, target] of these steps as they were read, frozen or not."""
        values = self._panel.read(steps)[..., : len(self._schema.targets)]
        values[..., list(self._encoded)] = 0  # an increment may be unknown where its total is not
        return self.readings(values, steps)

    def scorable(self, truth: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The `readings` of the steps [origin, lead], less a total's after a reset, which no forecast was for."""
        decoded = self.readings(truth, steps)
        for index, name in self._encoded.items():
            if name in self._latest:
                is_break = ~np.isnan(self._panel.exact[name][steps]) & np.isnan(self._panel.read(steps)[..., index])
                decoded[..., index][np.logical_or.accumulate(is_break, axis=1)] = np.nan
        return decoded


def _memory(inputs: Inputs, target: int) -> np.ndarray:
    """The correlation [origin, node] between one step's departure from the usual value and the next's."""
    readings = inputs.readings.numpy()[..., target]
    residuals = readings - inputs.usual.numpy()[:, : readings.shape[1], 0, :, target]
    earlier, later = residuals[:, :-1], residuals[:, 1:]
    products = np.nansum(earlier * later, axis=1)
    squares = np.nansum((earlier**2 + later**2) / 2, axis=1)
    return np.divide(products, squares, np.ones_like(products), where=squares > 0).clip(0, _MOST_MEMORY)


def _means(quantiles: np.ndarray, levels: tuple[float, ...]) -> np.ndarray:
    """Pearson and Tukey's mean from the median and the outer quantiles, which it takes to be near 5 and 95 %."""
    medians, is_even = quantiles[..., levels.index(0.5)], abs(levels[0] + levels[-1] - 1) < 1e-6
    return medians + 0.185 * is_even * (quantiles[..., 0] + quantiles[..., -1] - 2 * medians)


def _sums(quantiles: np.ndarray, levels: tuple[float, ...], memory: np.ndarray) -> np.ndarray:
    """The quantiles [origin, lead, node, quantile] of the sums up to each lead.

    Errors k leads apart are taken to correlate by memory ** k. The less they do, the more of them cancel: the
    band is narrower than the sum of the bands, and the median nearer to the sum of the means.
    """
    means, widths = _means(quantiles, levels), quantiles[..., -1] - quantiles[..., 0]
    carried = np.zeros_like(widths)
    for lead in range(1, widths.shape[1]):
        carried[:, lead] = memory * (carried[:, lead - 1] + widths[:, lead - 1])
    variances, most = (widths * (widths + 2 * carried)).cumsum(axis=1), widths.cumsum(axis=1) ** 2
    left = np.divide(variances, most, np.ones_like(most), where=most > 0)[..., None]
    left = np.where(np.array(levels) == 0.5, left, np.sqrt(left))
    return means.cumsum(axis=1)[..., None] + left * (quantiles - means[..., None]).cumsum(axis=1)
