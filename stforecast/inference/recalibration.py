"""An updated model's calibration, in which the old one makes up for a short validation period."""

from dataclasses import replace

import numpy as np

from stforecast.data.clock import DAY
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.storage import SavedModel

_ENOUGH_HORIZONS, _ENOUGH_DAYS, _ENOUGH_SHARE = 30, 7, 0.1  # the last is of the record, as a first training has


def steadied(model: SavedModel, old: Forecaster, validation_steps: int) -> SavedModel:
    """The model with factors that lie between the `old` model's and its own, by how much its validation has shown.

    The blend, the kriging and the distribution cannot be mixed, and are those of whichever has the larger weight.
    """
    schema = model.schema
    enough = max(_ENOUGH_HORIZONS * schema.horizon, _ENOUGH_DAYS * DAY / schema.clock.step)
    weight = np.float32(min(validation_steps / min(enough, _ENOUGH_SHARE * schema.seen_steps), 1))
    factors = {
        name: (1 - weight) * getattr(old.calibration, name) + weight * getattr(model.calibration, name)
        for name in ("by_lead", "by_node", "by_time", "by_headroom", "bias_gain")
    }
    if (earlier := old.calibration.analogues) and (later := model.calibration.analogues):
        factors["analogues"] = later._replace(shares=(1 - weight) * earlier.shares + weight * later.shares)
    model = model._replace(calibration=replace(model.calibration, **factors))
    if weight >= 0.5:
        return model
    kriging = own if (own := old.calibration.kriging) and own.is_fitted.all() else model.calibration.kriging
    calibration = replace(model.calibration, blend=old.calibration.blend, kriging=kriging)
    distribution = old.distribution if old.distribution.copula else model.distribution  # format 1 has none
    return model._replace(calibration=calibration, distribution=distribution)
