"""Cross-validation on MUTAG, which two papers share."""

from collections.abc import Callable

from pydantic import Field

from stforecast.papers.corpora.graph_sets import Molecules
from stforecast.papers.lab import Batch, Batches, Lab
from stforecast.papers.recipe import Result, Setup
from stforecast.training.task import Task

MEASURE = "Test accuracy in %, over folds"


class FoldsSetup(Setup):
    folds: int = Field(default=10, ge=3, le=100)


def cross_validate(
    name: str,
    build: Callable[[], Task],
    as_batch: Callable[[Molecules], Batch],
    data: Molecules,
    setup: FoldsSetup,
    lab: Lab,
    published: str,
) -> list[Result]:
    """The test accuracy on each fold, of the network and of always guessing the commonest class."""

    def accuracies(train: Molecules, validation: Molecules, test: Molecules) -> tuple[float, float]:
        batch = as_batch(train)
        task = lab.train(name.lower(), build, Batches(lambda _: batch, [as_batch(validation)]))
        majority = (test.classes == train.classes.mode().values).double().mean()
        return lab.score(task, [as_batch(test)], "accuracy"), 100 * float(majority)

    ours, majority = zip(*(accuracies(*fold) for fold in data.folds(setup.folds, setup.seed)), strict=True)
    return [Result(name, "accuracy", ours, published), Result("Majority class", "majority_accuracy", majority)]
