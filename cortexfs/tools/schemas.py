"""JSON Schemas of argument types, in the plain form that every provider accepts."""

from functools import cache
from typing import Any

import msgspec

_OBVIOUS: dict[str, tuple[object, ...]] = {
    "default": (None, False, "", (), []),
    "minLength": (1,),
    "minimum": (0,),
    "required": ([],),
}
"""What a model assumes anyway, yet would be paid for in every request."""


@cache
def schema_of(arguments: type) -> dict[str, Any]:
    (root,), components = msgspec.json.schema_components([arguments], ref_template="{name}")
    for component in components.values():
        # These come from class names and docstrings, which are written for programmers.
        component.pop("title", None)
        component.pop("description", None)
    schema: dict[str, Any] = _inline(root, components)
    return schema


def _inline(node: Any, components: dict[str, Any]) -> Any:
    """Replace references by what they name, and "X or null" by X: an optional argument is left out."""
    if isinstance(node, list):
        return [_inline(item, components) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if _is_told(key, value)}
    if "$ref" in node:
        return _inline(components[node.pop("$ref")] | node, components)
    choices = [choice for choice in node.get("anyOf", ()) if choice != {"type": "null"}]
    if len(choices) == 1:
        del node["anyOf"]
        return _inline(choices[0] | node, components)
    if isinstance(values := node.get("enum"), list) and all(isinstance(value, str) for value in values):
        node["type"] = "string"
    return {key: _inline(value, components) for key, value in node.items()}


def _is_told(keyword: str, value: object) -> bool:
    """Arguments are checked against their type, so also for what the schema leaves out."""
    # llama.cpp spells a length out in a grammar, and some of its builds refuse the request past 2,000.
    return keyword != "maxLength" and value not in _OBVIOUS.get(keyword, ())
