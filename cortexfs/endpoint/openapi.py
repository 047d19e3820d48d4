"""The OpenAPI document, made from the same types that decode requests and encode results."""

import inspect
from collections.abc import Sequence
from typing import Any

import msgspec

from cortexfs.endpoint.failure import Failure
from cortexfs.endpoint.route import Download, Signature

Schema = dict[str, Any]

_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


def document(signatures: Sequence[Signature]) -> Schema:
    types = [
        kind
        for each in signatures
        for kind in (each.request, bytes if each.result is Download else each.streamed or each.result)
    ]
    (failure, *schemas), components = msgspec.json.schema_components(
        [Failure, *types],
        ref_template="#/components/schemas/{name}",
        schema_hook=lambda _: {"description": "Any JSON value."},
    )
    paths: Schema = {}
    for signature, request, result in zip(signatures, schemas[::2], schemas[1::2], strict=True):
        fields = components[request["$ref"].rpartition("/")[2]]
        media = "text/event-stream" if signature.streamed else "application/json"
        content = _FILE if signature.result is Download else {media: {"schema": result}}
        paths.setdefault(signature.path, {})[signature.method.lower()] = {
            "operationId": signature.name,
            "description": inspect.cleandoc(signature.description),
            **_inputs(signature, fields),
            "responses": {
                "200": {"description": "Done.", "content": content},
                "default": {"description": "Refused.", "content": {"application/json": {"schema": failure}}},
            },
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "cortexfs", "version": "1"},
        "security": [{"token": []}],
        "paths": dict(sorted(paths.items())),
        "components": {
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            "schemas": _with_money_as_numbers(components),
        },
    }


def _inputs(signature: Signature, fields: Schema) -> Schema:
    required = fields["required"]
    in_path = {name: kind for name, kind in fields["properties"].items() if f"{{{name}}}" in signature.path}
    rest = {name: kind for name, kind in fields["properties"].items() if name not in in_path}
    parameters = [{"name": name, "in": "path", "required": True, "schema": in_path[name]} for name in in_path]
    if signature.uploads:
        del rest["body"]
    if not signature.has_body:
        parameters += [
            {"name": name, "in": "query", "required": name in required, "schema": rest[name]} for name in rest
        ]
        return {"parameters": parameters} | ({"requestBody": {"content": _FILE}} if signature.uploads else {})
    body = {
        "type": "object",
        "properties": _with_money_as_numbers(rest),
        "required": [name for name in required if name in rest],
        "additionalProperties": False,
    }
    return {"parameters": parameters, "requestBody": {"content": {"application/json": {"schema": body}}}}


def _with_money_as_numbers(schema: Any) -> Any:
    """msgspec describes a Decimal as text, and `to_json` sends it as a number."""
    if isinstance(schema, list):
        return [_with_money_as_numbers(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    if schema.get("format") == "decimal":
        return {"type": "number"}
    return {key: _with_money_as_numbers(value) for key, value in schema.items()}
