"""The settings of one run, and the record of where each came from."""

import hashlib
from collections.abc import Iterator
from typing import Any

import msgspec

from cortexfs.config.experiment import Experiment, Resources, TaskOverrides, require_groups
from cortexfs.config.layers import Json, as_json, flatten, leaves, nest
from cortexfs.config.library import Library
from cortexfs.config.settings import Settings
from cortexfs.config.settings_file import EXPERIMENT, from_layers
from cortexfs.errors import ConflictError
from cortexfs.home.model import Model, to_json

_ABSENT = object()


class Snapshot(Model, frozen=True):
    task: dict[str, Any]
    """The effective value of every setting that an experiment's `overrides` can vary."""
    runtime: dict[str, Any]
    """The same for its `runtime`."""
    layers: dict[str, str]
    """For each of those settings, the layer that won: `default`, a file, `env:NAME` or `experiment`."""
    fingerprint: str
    """Equal for runs whose effective values are equal, wherever those came from."""
    experiment: Experiment | None = None


def settle(library: Library, experiment: Experiment | None = None) -> tuple[Settings, Snapshot]:
    """The settings for a run that starts now. Refuses an experiment whose `runtime` this process lacks."""
    layered = library.load_settings().require()
    if experiment:
        _check_runtime(experiment, _spelt_out(layered.settings))
        require_groups(experiment, {*layered.settings.mcp_servers, *Settings().tool_exposure.deferred})
        varied = [layered.layers.get(EXPERIMENT, {}), as_json(experiment.overrides)]
        layered = from_layers({**layered.layers, EXPERIMENT: flatten(varied)})
        for profile in (varied[1].get("modelRoles") or {}).values():
            library.profile(profile)
    effective = _spelt_out(layered.settings)
    task, runtime = _part(effective, _paths(TaskOverrides)), _part(effective, _paths(Resources))
    origins = {
        ".".join(path): next(
            (name for name, data in reversed(layered.layers.items()) if _sets(data, path)), "default"
        )
        for part in (task, runtime)
        for path, _ in leaves(part)
    }
    digest = hashlib.sha256(msgspec.json.encode([task, runtime], order="sorted")).hexdigest()
    return layered.settings, Snapshot(task, runtime, origins, digest, experiment)


def _check_runtime(experiment: Experiment, actual: Json) -> None:
    differences = [
        f"it needs {'.'.join(path)} to be {_shown(path, wanted)}, "
        f"and the server has {_shown(path, _at(actual, path))}"
        for path, wanted in leaves(as_json(experiment.runtime))
        if wanted != {} and wanted != _at(actual, path)
    ]
    if differences:
        raise ConflictError(
            f"The experiment does not fit the running server: {'; '.join(differences)}. All runs share these "
            "settings. Change the server's settings.json, stop the server, or use another Home."
        )


def _shown(path: tuple[str, ...], value: object) -> str:
    if value is _ABSENT:
        return "none"
    return "a value of its own" if "env" in path[2:] else to_json(value).decode()


def _paths(shape: type[TaskOverrides | Resources]) -> Iterator[tuple[str, ...]]:
    """The settings that a part of an experiment covers. Two groups are shared between the parts."""
    for field in msgspec.structs.fields(shape):
        if field.encode_name in ("execution", "cortex"):
            yield from ((field.encode_name, key) for key in field.type.__args__[0].__struct_encode_fields__)
        else:
            yield (field.encode_name,)


def _part(data: Json, paths: Iterator[tuple[str, ...]]) -> Json:
    return flatten([nest(path, _at(data, path)) for path in paths])


def _at(data: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        data = data.get(key, _ABSENT) if isinstance(data, dict) else _ABSENT
    return data


def _sets(layer: Json, path: tuple[str, ...]) -> bool:
    return _at(layer, path) is not _ABSENT


def _spelt_out(value: Any) -> Any:
    """As JSON, with the fields that are at their default too."""
    if isinstance(value, msgspec.Struct):
        value = dict(zip(value.__struct_encode_fields__, msgspec.structs.astuple(value), strict=True))
    if isinstance(value, dict):
        return {key: _spelt_out(item) for key, item in value.items()}
    return [_spelt_out(item) for item in value] if isinstance(value, tuple) else value
