"""Merge defaults, a YAML file, flags and `--set` into Settings, and write them back."""

import re
import reprlib
from collections.abc import Iterable, Mapping
from io import StringIO
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import SafeConstructor

from stforecast.config.paths import location, user_path
from stforecast.config.settings import DEFAULT_SAMPLE, NAMED_PREFIXES, ReadSettings, Settings
from stforecast.errors import InputError, suggestion

RUN_CONFIG = "config.yaml"
_KEYS = list(Settings().flat())
_PATH_KEYS = ("data.files", "data.nodes", "data.edges")
SETTING_OF_FLAG = {
    "data": "data.files",
    "nodes": "data.nodes",
    "edges": "data.edges",
    "target": "data.targets",
    "horizon": "forecast.horizon",
    "history": "forecast.history",
    "model": "model.name",
    "seed": "train.seed",
    "devices": "train.devices",
}
_LIST_KEYS = (
    *("data.slots", "data.missing", "data.time", "data.names", "data.future", "data.static"),
    *("data.units", "data.bounds", "data.amounts", "data.totals", "data.angles", "data.inputs"),
)
_MOST_CONFIG_BYTES = 4_000_000  # a run's own lists its files
_SAMPLE_JOB = {"data.targets": ["temperature"], "forecast.horizon": "3h"}


def resolve(config: Path | None, *overrides: Mapping[str, Any]) -> Settings:
    """The settings from a YAML file and overrides, of which later ones win. Their keys are dotted."""
    from_file = _read_yaml(config) if config else {}
    given = {key: value for layer in overrides for key, value in _checked_keys(layer, "").items()}
    merged = from_file | _with_absolute_paths(given, Path.cwd())
    if merged.get("data.files", []) in ([], DEFAULT_SAMPLE, [DEFAULT_SAMPLE]):
        merged = _SAMPLE_JOB | merged | {"data.files": DEFAULT_SAMPLE}
    return _validated(merged, dict.fromkeys(from_file.keys() - given.keys(), f"{config}: "))


def resolve_call(
    given: Mapping[str, Any], config: str | PathLike[str] | None, settings: Mapping[str, Any] | None
) -> tuple[Settings, dict[str, Any]]:
    """The settings of a Python call, and its files or tables in memory under their dotted keys."""
    given = {key: value for key, value in given.items() if value is not None}
    tables = {key: given[key] for key in _PATH_KEYS if key in given}
    flags = given | {key: _as_setting(table) for key, table in tables.items()}
    resolved = resolve(user_path(config) if config else None, flags, settings or {})
    return resolved, {key: table for key, table in tables.items() if key not in (settings or {})}


def _as_setting(source: Any) -> Any:
    """A source's path. A table in memory gets a placeholder, so that a rerun fails and does not use the sample."""
    if isinstance(source, list | tuple):
        return [_as_setting(item) for item in source] or "(no data)"
    return source if isinstance(source, str | PathLike) else "(a table given in Python)"


def config_to_resume(out: str | PathLike[str] | None) -> Path | None:
    """A run's own settings, for resuming it when no data is named."""
    config = user_path(out or "") / RUN_CONFIG
    return config if out and config.is_file() else None


def settings_from_flags(**flags: Any) -> dict[str, Any]:
    """The flags that were given, under their settings' dotted keys: horizon="1h" is {"forecast.horizon": "1h"}."""
    return {SETTING_OF_FLAG[flag]: value for flag, value in flags.items() if value is not None}


def with_overrides(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    return resolve(None, settings.flat(), overrides)


def amend_reading(reading: ReadSettings, overrides: Mapping[str, Any]) -> ReadSettings:
    """A saved model's settings for reading files, with overrides. No other setting can change after training."""
    current = {f"data.{key}": value for key, value in reading.model_dump().items()}
    for key in _checked_keys(overrides, ""):
        if key not in current:
            raise InputError(f"{key} is fixed by training. Only these can be set now: {', '.join(current)}.")
    return reading_of(_validated(current | dict(overrides), {}))


def reading_of(settings: Settings) -> ReadSettings:
    return ReadSettings(**settings.data.model_dump(include=set(ReadSettings.model_fields)))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """The `key=value` pairs as a dict. Values stay text for the settings to convert, but for `[a, b]` and `null`."""
    parsed: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment}: write it as key=value, like --set model.hidden=64.")
        if key in _LIST_KEYS and "," in value and not value.startswith("["):
            raise InputError(f'--set {assignment}: write a list in brackets, like --set "{key}=[{value}]".')
        try:
            parsed[key] = YAML(typ="base").load(value) if value.startswith("[") else None if value == "null" else value
        except YAMLError:
            raise InputError(f"--set {assignment}: write a list like [a, b], with quotes round odd names.") from None
    return parsed


def to_yaml(settings: Settings) -> str:
    text = StringIO()
    YAML().dump(settings.model_dump(mode="json"), text)
    return text.getvalue()


def _read_yaml(path: Path) -> dict[str, Any]:
    """A config's settings under dotted keys, with paths taken from the file's own folder."""
    flat: dict[str, Any] = {}
    for section, values in _sections(path).items():
        if isinstance(values, dict):
            flat |= {f"{section}.{key}": value for key, value in values.items()}
        elif section not in Settings.model_fields:
            flat[str(section)] = values
        elif values is not None:
            example = next(key for key in _KEYS if key.startswith(f"{section}.")).partition(".")[2]
            raise InputError(
                f"{path}: {section!r} is a section, but it holds {reprlib.repr(values)}. "
                f"Put its settings on indented lines under it, like '{example}: VALUE' with a plain space."
            )
    for key, value in _checked_keys(flat, f"{path}: ").items():
        if not all(isinstance(item, str | None) for item in (value if isinstance(value, list) else [value])):
            raise InputError(f"{path}: {key} holds {reprlib.repr(value)}. Give it one value, or a list like [a, b].")
    return _with_absolute_paths(flat, path.parent)


class _AsTyped(SafeConstructor):
    """A YAML constructor that keeps values as text, as `--set` does, so that the id 007 is not 7."""

    yaml_constructors = SafeConstructor.yaml_constructors | {
        f"tag:yaml.org,2002:{kind}": SafeConstructor.construct_scalar for kind in ("int", "float", "bool", "timestamp")
    }


def _sections(path: Path) -> dict[Any, Any]:
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _AsTyped
    try:
        with path.open("rb") as file:
            text = file.read(_MOST_CONFIG_BYTES + 1)
        if len(text) > _MOST_CONFIG_BYTES:
            raise InputError(f"{path}: a config has at most {_MOST_CONFIG_BYTES:,} bytes. Give one of settings.")
        document = reader.load(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path given to --config.") from None
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place, reason = f", line {mark.line + 1}" if mark else "", getattr(error, "problem", None) or str(error)
        raise InputError(f"{path}{place}: not valid YAML ({reason.splitlines()[0][:200]}). Correct it.") from None
    if not text.strip():
        raise InputError(f"{path}: the file is empty. Put settings in it, or leave --config out.")
    if not isinstance(document, dict | None):
        raise InputError(f"{path}: expected sections of settings, like 'model:' with '  hidden: 64' under it.")
    return document or {}


def _checked_keys(layer: Mapping[str, Any], source: str) -> dict[str, Any]:
    for key in layer:
        if key not in _KEYS:
            in_other_section = [known for known in _KEYS if known.endswith("." + key.rpartition(".")[2])]
            hint = suggestion(in_other_section[0] if in_other_section else key, _KEYS)
            raise InputError(f"{source}{key!r} is not a setting. {hint}")
    return dict(layer)


def _with_absolute_paths(layer: dict[str, Any], base: Path) -> dict[str, Any]:
    def absolute(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [absolute(item) for item in value]
        if not isinstance(value, str | PathLike) or str(value).startswith(NAMED_PREFIXES):
            return value
        return str(location(value, base))

    return layer | {key: absolute(layer[key]) for key in _PATH_KEYS if key in layer}


def _validated(flat: Mapping[str, Any], sources: Mapping[str, str]) -> Settings:
    """Settings from dotted keys. `sources` has what precedes a key's error message, such as its file."""
    nested: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        section, name = key.split(".")
        nested.setdefault(section, {})[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        key, reason = first_fault(error)
        raise InputError(f"{sources.get(key, '')}{key}: {reason}") from None


def first_fault(error: ValidationError) -> tuple[str, str]:
    """The key of the first invalid setting, and what is wrong with it."""
    problem = error.errors()[0]
    if problem["type"] == "value_error":
        reason = str(problem["ctx"]["error"])
    elif problem["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
        reason = f"{problem['input']!r} is not one of its values. {suggestion(str(problem['input']), choices)}"
    elif problem["input"] is None:
        reason = "it is empty. Give it a value, or leave it out."
    else:
        reason = f"{problem['input']!r} will not do. {problem['msg']}."
    return ".".join(map(str, problem["loc"][:2])), reason
