"""How the MLflow UI shows our experiment: its columns, its charts, and the colours of a parent's members."""

import colorsys
import json
import time
from collections.abc import Iterator
from itertools import count

VIEW = "scores"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
COLOUR_TAG = "mlflow.runColor"
_SCORES = ("test/mae", "test/skill_vs_best", "test/coverage", "validation/mae", "tune/loss")
_COSTS = ("cost/parameters", "cost/seconds")
_GOLDEN_ANGLE = 0.381966  # of a turn: each next hue falls in the widest gap


def experiment_tags() -> dict[str, str]:
    """The experiment's kind, and a view with the main scores as columns. The UI's own default shows none."""
    name = "attributes.`Run Name`"
    columns = ["tags.`outcome`", *(f"metrics.`{own}`" for own in (*_SCORES, *_COSTS)), "attributes.`Dataset`"]
    state = {
        "selectedColumns": columns,
        "columnOrder": ["0", name, "runDateAndNestInfo", *columns],  # the first holds the tick boxes
        "columnWidths": {name: 420, "tags.`outcome`": 100, "metrics.`cost/parameters`": 130},
        "chartsSearchFilter": "^(test/(mae|mae_by_lead|skill_vs_best|coverage)|(train|val|tune)/loss)$",
        "runsHiddenMode": "SHOW_ALL",  # charts would have only the first ten
    }
    view = {"name": "Scores", "createdAt": int(time.time() * 1000), "state": json.dumps(state)}
    return {VIEW_TAG: json.dumps(view), "mlflow.experimentKind": "custom_model_development"}


def colours() -> Iterator[str]:
    """Colours that differ as much as their number allows. The UI's own are a hash of the run's id, and often clash."""
    for number in count():
        parts = colorsys.hls_to_rgb((0.58 + number * _GOLDEN_ANGLE) % 1, (0.45, 0.32, 0.62)[number // 5 % 3], 0.75)
        yield "#" + "".join(f"{round(255 * part):02x}" for part in parts)
