"""Loading a backbone of the user's own. Settings and models keep only its name: a call or a flag brings the code."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from stforecast.config.model_names import CUSTOM_PREFIX, is_custom
from stforecast.config.paths import user_path
from stforecast.errors import InputError, suggestion

Backbone = Callable[[Any], Any]  # from a BackboneSpec to a module


def name_and_backbone(model: str | Backbone | None) -> tuple[str | None, Backbone | None]:
    """A model's name and any backbone of the user's, from a name, a backbone's class or FILE.py:CLASS."""
    if model is None or (isinstance(model, str) and not re.search(r"\.py(:|$)", model)):
        return model, None
    backbone = load_backbone(model)
    return backbone_name(backbone), backbone


def backbone_name(backbone: Backbone) -> str:
    named = getattr(backbone, "func", backbone)  # of a functools.partial
    return CUSTOM_PREFIX + re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))


def require_backbone(name: str, backbone: Backbone | None) -> None:
    """Refuse a backbone that is not the model's own: one with the same shapes would silently forecast wrongly."""
    if is_custom(name) and not (backbone and backbone_name(backbone) == name):
        own = name.removeprefix(CUSTOM_PREFIX)
        raise InputError(
            f"The model {name} needs the class {own}, whose code is not saved. Add --backbone FILE.py:{own} to "
            f"forecast, or --model FILE.py:{own} to train. In Python, pass backbone={own} or model={own}."
        )
    if backbone and not is_custom(name):
        raise InputError(f"This model is a {name}, so it takes no backbone.")


def load_backbone(given: str | Backbone) -> Backbone:
    """The backbone's class or factory, imported if it is given as FILE.py:CLASS, and checked."""
    backbone = _imported(given) if isinstance(given, str) else given
    if not callable(backbone) or (hasattr(backbone, "state_dict") and not isinstance(backbone, type)):
        raise InputError(f"Give the backbone's class, not an instance of {type(backbone).__name__}.")
    try:
        inspect.signature(backbone).bind("spec")
    except TypeError as error:
        raise InputError(f"{given}: a backbone is built from one argument, a BackboneSpec ({error}).") from None
    return backbone


def _imported(place: str) -> Any:
    file, _, name = place.rpartition(":")
    path = user_path(file).absolute()
    if path.suffix != ".py" or not name.isidentifier():
        raise InputError(f"{place}: name a backbone's file and its class, like mine.py:MyBackbone.")
    if not path.is_file():
        raise InputError(f"{file}: there is no such file. Check the backbone's path.")
    if "." in path.stem:
        raise InputError(f"{file}: Python cannot import a name with a dot in it. Rename the file.")
    # Its own imports and the processes that we start find it there. Last, so that its neighbours hide no library.
    sys.path.append(str(path.parent))
    try:
        module = import_module(path.stem)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{file}, line {lines[-1]}" if lines else file
        raise InputError(f"{where}: importing it failed ({type(error).__name__}: {error}). Mend the file.") from error
    if Path(getattr(module, "__file__", None) or "").resolve() != path.resolve():
        raise InputError(f"{file}: Python has another module called {path.stem!r}. Rename the file.")
    if not hasattr(module, name):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__]
        raise InputError(f"{file} defines no {name!r}. {suggestion(name, own) if own else 'Name the file that does.'}")
    return getattr(module, name)
