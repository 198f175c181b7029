"""The frame round any training: its processes, its data, its folder and its MLflow run."""

import logging
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from torch import nn

from stforecast.config.settings import Settings
from stforecast.data.sensor_data import read_sources
from stforecast.errors import Stopped
from stforecast.features.dataset import WindowDataset
from stforecast.features.leaders import choose_leaders
from stforecast.features.preparation import prepare
from stforecast.imports import import_quickly
from stforecast.inference.assembly import laplacian_of, new_network, sizes_of
from stforecast.inference.forecaster import Forecaster
from stforecast.inference.storage import is_of_earlier_format
from stforecast.models.backbones import BackboneFactory
from stforecast.tracking.runs import tracked_run
from stforecast.training.checkpoints import Checkpoints, State
from stforecast.training.distributed.group import ProcessGroup
from stforecast.training.distributed.shared_memory import share
from stforecast.training.plan import with_choices
from stforecast.training.sampler import Samplers, WindowSampler
from stforecast.training.signals import Signals
from stforecast.training.task import ForecastTask, Task
from stforecast.workflows import run_folder
from stforecast.workflows.identity import digests_of
from stforecast.workflows.job import Job
from stforecast.workflows.run_record import read_metrics, record_terms, run_name

if TYPE_CHECKING:
    from stforecast.tracking.runs import Run

log = logging.getLogger(__name__)

_TRAINER = "stforecast.training.trainer"

Result = TypeVar("Result")
Preparer = Callable[[Job, bool], tuple[Samplers[WindowSampler], nn.Module]]  # takes `closing`, and gives a network


class Problem(NamedTuple):
    """What a job trains and on what, and how its run is known."""

    task: Task
    samplers: Samplers[Any]
    settings: Settings  # with what was left open filled in from the data, the batch size among it
    digests: Mapping[str, str]  # stand for all else that a resumed run must have in common with its start
    name: str  # in MLflow, as are the tags
    tags: Mapping[str, str]


class TrainingRun(NamedTuple):
    """A job that is ready to be fitted, with its settings filled in from the data."""

    job: Job
    task: Task
    samplers: Samplers[Any]
    folder: run_folder.RunFolder
    tracked: "Run"
    group: ProcessGroup
    signals: Signals

    @property
    def network(self) -> nn.Module:
        return self.task.network

    @property
    def dataset(self) -> WindowDataset:
        """The windows of a run that trains a Forecaster."""
        return self.samplers.validated.dataset

    def fit(
        self, on_validation: Callable[[dict[str, float]], None] = lambda scores: None, start: State | None = None
    ) -> State:
        """Train the network, which then has the final weights, and let the other processes go.

        A run without a checkpoint begins with the state `start`, which may hold weights to beat.
        """
        import_quickly(_TRAINER)
        from stforecast.training.trainer import fit

        def report(history: list[dict[str, float]]) -> None:
            self.tracked.log_curves(history)
            on_validation(history[-1])

        settings = self.job.settings.train
        checkpoints = Checkpoints(
            self.folder.path / run_folder.CHECKPOINTS, settings.checkpoint_minutes, self.folder.key, start
        )
        state = fit(self.task, self.samplers, settings, self.group, self.signals, checkpoints, report)
        self.group.close()
        return state


def run_problem(
    job: Job,
    pose: Callable[[], Problem],
    work: Callable[[TrainingRun], Result],
    finished: Callable[[Path], Result | None] = lambda folder: None,
) -> Result:
    """What `work` makes of the run of a problem, or what `finished` finds in the run's folder.

    Under torchrun or srun only rank 0 poses the problem and returns: the others exit after the training.
    """
    with Signals() as signals, ProcessGroup.start(job.settings.train) as group:
        if not group.is_rank_zero:
            from stforecast.training.trainer import follow

            follow(group, signals)
            raise SystemExit(0)
        run_folder.refuse_if_taken(job.out, job.resume)
        with signals.at_once():
            task, samplers, settings, digests, name, tags = pose()
        group.ranks.require_rows(samplers.validated.batch_size)
        # Lightning takes seconds to load, which neither a fault in the data nor a finished run should wait for.
        if group.ranks.size > 1:
            import_quickly(_TRAINER)  # while the others do
        samplers, job = share(group, samplers), job._replace(settings=settings)
        with (
            torch.random.fork_rng(devices=[group.device] if group.device.type == "cuda" else []),
            run_folder.claim(job.out, settings, digests, job.resume, job.fills) as folder,
        ):
            if (result := finished(folder.path)) is not None:
                group.broadcast(None)  # in place of the task that `follow` waits for
                return result
            name, tags = job.prefix + name, {**tags, "run_folder": str(folder.path)}
            try:
                with tracked_run(folder.key, folder.is_new, name, tags, job.parent, _is_cold_start()) as tracked:
                    result = work(TrainingRun(job, task, samplers, folder, tracked, group, signals))
            except Stopped as stop:
                stop.folder = folder.path
                raise
            if tracked.is_complete:
                run_folder.mark_done(folder.path)
            return result


def run_job(
    job: Job,
    work: Callable[[TrainingRun], Forecaster],
    closing: bool,
    preparer: Preparer | None = None,
    tags: Mapping[str, str] | None = None,
    digests: Mapping[str, str] | None = None,
) -> Forecaster:
    """What `work` makes of a run that trains a Forecaster, or the saved model if that run is finished already.

    `closing` asks for closing steps. A `preparer` gives the samplers and the network to start from, in place of new
    ones. `tags` go to MLflow, and `digests` stand for what it depends on besides the data and the settings.
    """

    def pose() -> Problem:
        samplers, network = (preparer or _prepare)(job, closing)
        dataset = samplers.validated.dataset
        settings = with_choices(job.settings, dataset)
        schema, features = dataset.windows.schema, dataset.windows.features
        sizes, spread = sizes_of(schema, features), float(features.scaler.spread[0])
        task = ForecastTask(network, sizes, schema.quantiles, spread, settings.train.median_weight)
        known_by = {**digests_of(dataset), **(digests or {})}
        return Problem(task, samplers, settings, known_by, run_name(settings, schema), tags or {})

    def recorded(run: TrainingRun) -> Forecaster:
        record_terms(run.tracked, run.job.settings.flat(), run.job.settings, run.dataset)
        return work(run)

    return run_problem(job, pose, recorded, lambda folder: finished_model(folder, job.backbone))


def _is_cold_start() -> bool:
    """Whether Lightning and MLflow have both yet to load, and there is a core for each."""
    return torch.get_num_threads() > 1 and not sys.modules.keys() & {"pytorch_lightning", "mlflow"}


def _prepare(job: Job, closing: bool) -> tuple[Samplers[WindowSampler], nn.Module]:
    """The samplers and the untrained network."""
    dataset = prepare(read_sources(job.settings, job.tables), job.settings)
    graph = dataset.windows.features.nodes.graph
    graph = replace(graph, lambda_max=laplacian_of(graph).lambda_max)
    dataset = dataset.with_node_state(graph=graph, leaders=choose_leaders(dataset))
    network = new_network(dataset.windows.schema, dataset.windows.features, job.backbone)
    closer = WindowSampler(dataset, job.settings, closing=True) if closing else None
    return Samplers(WindowSampler(dataset, job.settings), closer), network


def finished_model(folder: Path, backbone: BackboneFactory | None) -> Forecaster | None:
    # A model of an earlier format is final, since this version would train another one.
    if not (run_folder.is_done(folder) or is_of_earlier_format(folder / run_folder.MODEL)):
        return None
    forecaster = Forecaster.load(folder / run_folder.MODEL, backbone)
    metrics = read_metrics(folder)
    log.info("The run has resumed at step %d, which was its last.", metrics["steps"])
    return replace(forecaster, run_folder=folder, metrics=metrics)
