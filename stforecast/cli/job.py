"""The options of `train`, which `compare` and `tune` take too."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from stforecast.cli.options import Assignments, Config, DataOrSample, Edges, Nodes, Seed, Targets
from stforecast.config.model_names import DEFAULT_MODEL
from stforecast.config.own_backbone import Backbone, name_and_backbone

if TYPE_CHECKING:
    from stforecast.config.settings import Settings

_MODEL_HELP = f"One of 'stforecast models', or FILE.py:CLASS for a backbone of your own. Default: {DEFAULT_MODEL}."


@dataclass
class JobOptions:
    data: DataOrSample = None
    config: Config = None
    nodes: Nodes = None
    edges: Edges = None
    target: Targets = None
    horizon: Annotated[str | None, Option(help="How far ahead: 90min, 1h, 2d or a number of steps.")] = None
    history: Annotated[str | None, Option(help="How far back the model looks.")] = None
    model: Annotated[str | None, Option(help=_MODEL_HELP)] = None
    seed: Seed = None
    devices: Annotated[int | None, Option(help="How many GPUs, or else CPU processes, share each batch.")] = None
    assignments: Assignments = None

    def resolve(self) -> tuple["Settings", Backbone | None]:
        from stforecast.config.overrides import parse_assignments, resolve, settings_from_flags

        name, backbone = name_and_backbone(self.model)
        flags = settings_from_flags(
            data=self.data or None,
            nodes=self.nodes,
            edges=self.edges,
            target=self.target or None,
            horizon=self.horizon,
            history=self.history,
            model=name,
            seed=self.seed,
            devices=self.devices,
        )
        return resolve(self.config, flags, parse_assignments(self.assignments or [])), backbone


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads options from a signature. In this one, the fields of JobOptions replace the first parameter."""
    shared = inspect.signature(JobOptions).parameters
    _, *own = inspect.signature(command).parameters.values()
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]

    @wraps(command)
    def spread(**given: Any) -> None:
        command(JobOptions(**{name: given.pop(name) for name in shared}), **given)

    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return spread
