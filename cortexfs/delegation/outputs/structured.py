"""The structured output contract: its schema, its result tool and its repair turns."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec

from cortexfs.config import patterns
from cortexfs.delegation.events import OutputContract, ResultSubmitted
from cortexfs.errors import CortexError
from cortexfs.tools.base import Tool, ToolContext, ToolResult

TOOL = "structured_task_result"
INSTRUCTION = (
    f"When you have finished, call `{TOOL}` once, with your result as `value`. Nothing else is passed on."
)
MAX_REPAIR_TURNS = 3
MAX_SCHEMA_BYTES = 256_000
MAX_SCHEMA_DEPTH = 64

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# What jsonschema raises on a malformed `$schema`, `$id` or pointer, none of which its own check covers.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError, RecursionError)


def check_contract(contract: OutputContract) -> None:
    if not 0 <= contract.max_repair_turns <= MAX_REPAIR_TURNS:
        raise CortexError(f"`maxRepairTurns` must be from 0 to {MAX_REPAIR_TURNS}.")
    if (contract.mode == "structured") != (contract.schema is not None):
        raise CortexError(
            "The output mode `structured` needs a JSON Schema object, and no other mode takes one."
        )
    if contract.schema is not None:
        try:
            _check_schema(contract.schema)
        except _MALFORMED as error:
            raise CortexError(
                f"The output schema is not valid: check its `$schema`, `$id` and `$ref` values ({error})."
            ) from error


def result_tool(delegation: str, schema: dict[str, Any]) -> Tool[dict[str, Any]]:
    async def submit(arguments: dict[str, Any], context: ToolContext) -> ToolResult:
        faults = _faults(schema, arguments["value"]) if "value" in arguments else "`value` is missing."
        submitted = ResultSubmitted(delegation, None if faults else arguments["value"], faults)
        # A wrong value ends the turn too, so that every further try counts as a repair turn.
        text = f"The value is not valid:\n{faults}" if faults else "The result is recorded. End your turn."
        return ToolResult(text, is_error=bool(faults), events=(submitted,), ends_turn=True)

    shown = {"type": "object", "properties": {"value": _rebased(schema)}, "required": ["value"]}
    return Tool(TOOL, "Hand in the result of your task.", dict, submit, read_only=True, given_schema=shown)


def complaint(submitted: ResultSubmitted | None) -> str:
    if submitted is None:
        return f"`{TOOL}` was not called."
    return f"The value given to `{TOOL}` does not match the schema:\n{submitted.faults}"


def _check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import SchemaError
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    if len(msgspec.json.encode(schema)) > MAX_SCHEMA_BYTES:
        raise CortexError(f"The output schema is larger than {MAX_SCHEMA_BYTES:,} bytes.")
    references = list(_references(schema))
    try:
        _dialect(schema).check_schema(schema)
    except SchemaError as error:
        raise CortexError(f"The output schema is not valid at {error.json_path}: {error.message}") from error
    resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
    for reference in references:
        if not reference.startswith("#"):
            raise CortexError(
                f"The output schema refers to {reference}. Only references within it are allowed."
            )
        try:
            target = resolver.lookup(reference).contents
        except Unresolvable as error:
            raise CortexError(
                f"The output schema refers to {reference}, which it does not define."
            ) from error
        if not isinstance(target, dict | bool):
            raise CortexError(f"The output schema refers to {reference}, which is no schema.")


def _references(node: object, depth: int = 0) -> Iterator[str]:
    if depth > MAX_SCHEMA_DEPTH:
        raise CortexError(f"The output schema is nested more than {MAX_SCHEMA_DEPTH} levels deep.")
    if isinstance(node, dict):
        yield from (node[key] for key in _REFERENCES if isinstance(node.get(key), str))
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _references(child, depth + 1)


def _rebased(node: Any) -> Any:
    """The schema as it reads under the tool's `value` argument."""
    if isinstance(node, list):
        return [_rebased(child) for child in node]
    if not isinstance(node, dict):
        return node
    rebased = {key: _rebased(child) for key, child in node.items()}
    if isinstance(reference := node.get("$ref"), str) and (reference == "#" or reference.startswith("#/")):
        rebased["$ref"] = f"#/properties/value{reference[1:]}"
    return rebased


def _dialect(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    return validators.validator_for(schema, default=Draft202012Validator)


def _faults(schema: dict[str, Any], value: object) -> str | None:
    from jsonschema import ValidationError, validators
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    def timed_pattern(validator: object, pattern: str, text: object, _: object) -> Iterator[ValidationError]:
        if flaw := patterns.flaw(pattern):
            yield ValidationError(f"the pattern cannot be used: {flaw}")
        elif isinstance(text, str) and not patterns.search(pattern, text, multiline=False):
            yield ValidationError(f"{text[:80]!r} does not match {pattern!r}")

    # An empty registry fetches nothing.
    extended: Any = validators.extend
    validator = extended(_dialect(schema), {"pattern": timed_pattern})(schema, registry=Registry())
    try:
        errors = list(islice(validator.iter_errors(value), 10))
    except (Unresolvable, *_MALFORMED) as error:
        return f"The schema cannot be applied: {error}"
    return "\n".join(f"- {error.json_path}: {error.message[:300]}" for error in errors) or None
