"""Laying one JSON object over another, as a `.local` file or an experiment does."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import msgspec

from cortexfs.config.documents import Document
from cortexfs.config.problems import FieldPath, Severity

Json = dict[str, Any]


def as_json(value: msgspec.Struct) -> Json:
    data: Json = msgspec.json.decode(msgspec.json.encode(value))
    return data


def overlay(below: Json, above: Json) -> Json:
    """Objects merge and other values are replaced. Permission rules add up, so that no `deny` gets lost."""
    merged = dict(below)
    for key, value in above.items():
        old = below.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            merged[key] = overlay(old, value)
        elif key == "permissions" and isinstance(old, list) and isinstance(value, list):
            merged[key] = old + value
        else:
            merged[key] = value
    return merged


def flatten(layers: Sequence[Json]) -> Json:
    return reduce(overlay, layers, {})


def nest(path: Sequence[str], value: object) -> Json:
    return {path[0]: nest(path[1:], value) if path[1:] else value}


def leaves(data: Json, prefix: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Every value that is not itself an object with content, with its path."""
    for key, value in data.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*prefix, key))
        else:
            yield (*prefix, key), value


def report(layers: Sequence[Document], path: FieldPath, message: str, severity: Severity = "error") -> None:
    """Report in the topmost file that has the field, or else comes nearest to having it."""
    prefixes = (path[:size] for size in range(len(path), -1, -1))
    next(layer for prefix in prefixes for layer in layers[::-1] if layer.has(prefix)).report(
        path, message, severity
    )
