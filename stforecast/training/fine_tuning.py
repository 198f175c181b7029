"""Fine-tuning: how long and how fast a trained network learns newer readings, and what it has to beat."""

import math

import numpy as np
import torch

from stforecast.config.settings import TrainSettings
from stforecast.features.continuation import Continuation
from stforecast.training.checkpoints import State
from stforecast.training.plan import sized_for
from stforecast.training.sampler import Sampler
from stforecast.training.task import Task

_MOST_SHARE, _FEWEST_STEPS = 0.2, 30  # the first is of the steps of a training from the start
_RATE_WITH_OLD, _RATE_WITHOUT_OLD = 0.8, 0.2  # of that training's learning rate
_CYCLES = 7  # days or horizons. Fewer fresh ones would be learnt by heart, and get a lower rate
_VALIDATIONS, _CLOSING_SHARE = 2, 0.5
_WIDEST_MARGIN, _TELLING_HORIZONS = 0.12, 10


def fine_tuning(settings: TrainSettings, continuation: Continuation) -> TrainSettings:
    """The settings, with those that the user has not set chosen for an update.

    Old readings at hand keep the network from forgetting. Without them only small steps and no decay do.
    """
    windows, replayed = continuation.dataset.windows, continuation.periods.replayed_share
    schema, fresh = windows.schema, continuation.periods.fresh
    whole = sized_for(settings, len(schema.nodes), schema.seen_steps, schema.horizon)
    share = min(continuation.fresh_share, _MOST_SHARE)
    cycles = windows.has_readings[fresh.start : fresh.stop].sum() / max(schema.horizon, windows.features.calendar.slots)
    with_old = max(_RATE_WITH_OLD * math.sqrt(share / _MOST_SHARE), _RATE_WITHOUT_OLD)
    pace = np.interp(replayed, (0, 1), (_RATE_WITHOUT_OLD, with_old)) * min(cycles / _CYCLES, 1)
    chosen = {
        "steps": whole.steps and max(round(share * whole.steps), _FEWEST_STEPS),
        "learning_rate": float(f"{pace * whole.learning_rate:.2g}"),
        "weight_decay": round(replayed * whole.weight_decay, 3),
        "validations": _VALIDATIONS,
        "closing_share": _CLOSING_SHARE,
    }
    return whole.model_copy(update={key: chosen[key] for key in chosen.keys() - settings.model_fields_set})


@torch.no_grad()
def state_to_beat(task: Task, sampler: Sampler, horizons: float) -> State:
    """The state in which the task's own weights are the best so far, by their loss on the validation batches.

    On a validation period of few `horizons` luck decides, so there they have to be better by a margin.
    """
    sums = [[float(part) for part in task.eval().step(own).totals["loss"]] for own in sampler.validation(slice(None))]
    (total, count), margin = np.sum(sums, axis=0), _WIDEST_MARGIN * max(1 - horizons / _TELLING_HORIZONS, 0)
    weights = {name: part.clone() for name, part in task.state_dict().items()}
    return State(best_loss=float(total / count * (1 + margin)), best_weights=weights)
