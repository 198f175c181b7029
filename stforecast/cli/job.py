"""The options of `train`, which `compare` and `tune` take too."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Option

from stforecast.cli.options import Assignments, Config, DataOrSample, Edges, Nodes, Seed, Targets
from stforecast.config.model_names import DEFAULT_MODEL
from stforecast.config.own_backbone import Backbone, name_and_backbone

if TYPE_CHECKING:
    from stforecast.config.settings import Settings

_MODEL_HELP = f"One of 'stforecast models', or FILE.py:CLASS for a backbone of your own. Default: {DEFAULT_MODEL}."


@dataclass
class JobOptions:
    """The options that describe a training, as they were typed."""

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
        """The settings that these options give, and any backbone of the user's own."""
        from stforecast.config.overrides import SETTING_OF_FLAG, parse_assignments, resolve, settings_from_flags

        name, backbone = name_and_backbone(self.model)
        given = {flag: getattr(self, flag) for flag in SETTING_OF_FLAG}
        flags = settings_from_flags(**given | {"model": name, "data": self.data or None, "target": self.target or None})
        return resolve(self.config, flags, parse_assignments(self.assignments or [])), backbone
