"""Every way in which JSON departs from its schema, in plain words.

The typed conversion stops at the first mistake and does not name map keys, so its failures come here.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators

from cortexfs.config.problems import FieldPath, closest, field_hint, suggestion
from cortexfs.config.schemas import schema_of

_WORDS = {
    "string": "text in quotes",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "array": "a list, […]",
    "object": "an object, {…}",
}


# JSON Schema takes 3.0 for an integer, which the typed conversion does not.
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    type_checker=Draft202012Validator.TYPE_CHECKER.redefine("integer", lambda _, value: type(value) is int),
)


def explain(data: object, shape: type) -> list[tuple[FieldPath, str]]:
    errors = islice(_Validator(schema_of(shape)).iter_errors(data), 100)
    return list(dict.fromkeys(finding for error in errors for finding in _describe(error)))


def _describe(error: ValidationError) -> Iterator[tuple[FieldPath, str]]:
    path = tuple(error.absolute_path)
    rule: Any = error.validator_value
    given: Any = error.instance
    match error.validator:
        case "anyOf":
            yield from _describe_choice(error)
        case "type":
            yield path, _expected([rule])
        case "required":
            for name in (name for name in rule if name not in given):
                typo = closest(name, given, 0.8)
                yield (
                    (*path, name),
                    "this field is required" + (f'; is "{typo}" a misspelling?' if typo else ""),
                )
        case "additionalProperties":
            known = [name for name in error.schema["properties"] if name != "$schema"]  # type: ignore[index]
            for name in (name for name in given if name not in known):
                yield (
                    (*path, name),
                    f"unknown field{field_hint(name, known) or '; the fields here are ' + ', '.join(known)}",
                )
        case "enum":
            yield path, f'"{str(given)[:60]}" is not allowed{suggestion(str(given), map(str, rule))}'
        case "minimum" | "exclusiveMinimum" | "maximum":
            bound = {"minimum": "at least", "exclusiveMinimum": "more than", "maximum": "at most"}
            yield path, f"must be {bound[str(error.validator)]} {rule}"
        case "minLength" | "minItems":
            yield path, "must not be empty"
        case _:
            yield path, error.message[:200]


def _describe_choice(error: ValidationError) -> Iterator[tuple[FieldPath, str]]:
    """Speak of the alternative whose JSON type was used, if there is one."""
    wrong_type = [inner for inner in error.context if inner.validator == "type" and not inner.path]
    ruled_out = {inner.schema_path[0] for inner in wrong_type}
    relevant = [inner for inner in error.context if inner.schema_path[0] not in ruled_out]
    if not relevant:
        yield tuple(error.absolute_path), _expected(inner.validator_value for inner in wrong_type)
    for inner in relevant:
        yield from _describe(inner)


def _expected(types: Iterable[object]) -> str:
    return "must be " + " or ".join(_WORDS[name] for name in map(str, types) if name in _WORDS)
