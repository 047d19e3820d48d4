"""A hand-edited JSON file: parsed, checked against its type, and able to say on which line a field is."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

from cortexfs.config.problems import FieldPath, InvalidError, Problem, Severity, errors_in, field_name
from cortexfs.config.unknown_fields import Unknown, judge_unknown

T = TypeVar("T")

_SYNTAX_ADVICE = {
    "Expecting ',' delimiter": "a comma is missing before this, or a quote in the text lacks its backslash",
    "Expecting property name enclosed in double quotes": 'a key goes in straight double quotes, as in "name"',
    "Invalid control character at": "text cannot hold a line break or a tab; write \\n or \\t",
    "Invalid \\escape": "a backslash in text is written twice, \\\\",
}
MAX_DEPTH = 32
_MAX_FINDINGS = 50
_TOKEN = r'"(?:[^"\\]|\\.)*+"|[{}\[\]]|[^\s{}\[\],:"]+'


class Document:
    def __init__(self, file: str, text: str, problems: list[Problem]) -> None:
        """Findings that do not stop the reading are added to `problems`."""
        self.file = file
        self.text = text
        self.problems = problems
        self.data = self._parse()
        self.data.pop("$schema", None)
        self._lines: dict[FieldPath, int] | None = None

    def decode(self, shape: type[T], unknown: Unknown = "warn", *, extra: tuple[str, ...] = ()) -> T:
        """The typed content. `extra` names top-level fields that the caller reads by itself."""
        try:
            value = msgspec.convert(self.data, shape)
        except msgspec.ValidationError as error:
            from cortexfs.config.mismatches import explain

            found = explain(self.data, shape)[:_MAX_FINDINGS] or [((), str(error))]
            raise InvalidError(*(self.problem(path, message) for path, message in found)) from None
        data = {key: item for key, item in self.data.items() if key not in extra}
        problems = [
            p for p, _ in zip(self._inspect(data, value, (), unknown), range(_MAX_FINDINGS), strict=False)
        ]
        if errors := errors_in(problems):
            raise InvalidError(*errors)
        self.problems.extend(problems)
        return value

    def problem(self, path: FieldPath, message: str, severity: Severity = "error") -> Problem:
        lines = self._positions()
        nearest = next(path[:size] for size in range(len(path), -1, -1) if path[:size] in lines)
        return Problem(severity, self.file, message, lines[nearest], field_name(path) or None)

    def report(self, path: FieldPath, message: str, severity: Severity = "error") -> None:
        self.problems.append(self.problem(path, message, severity))

    def has(self, path: FieldPath) -> bool:
        return path in self._positions()

    def _positions(self) -> dict[FieldPath, int]:
        if self._lines is None:
            self._lines = dict(_fields(self.text))
        return self._lines

    def _parse(self) -> dict[str, Any]:
        try:
            data = json.loads(
                self.text, object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite
            )
            _check_depth(data, MAX_DEPTH)
            msgspec.json.encode(data)
        except json.JSONDecodeError as error:
            message = f"invalid JSON at column {error.colno}: {_syntax_hint(error)}"
            raise InvalidError(Problem("error", self.file, message, error.lineno)) from None
        except _RepeatedKeyError as error:
            raise InvalidError(self._repeated(error.args[0])) from None
        except RecursionError:
            raise InvalidError(Problem("error", self.file, f"nested more than {MAX_DEPTH} deep")) from None
        except ValueError as error:
            raise InvalidError(Problem("error", self.file, f"invalid JSON: {error}")) from None
        if not isinstance(data, dict):
            raise InvalidError(Problem("error", self.file, "the file must hold one JSON object, {…}", 1))
        return data

    def _repeated(self, key: str) -> Problem:
        seen: set[FieldPath] = set()
        for path, line in _fields(self.text):
            if path in seen:
                return Problem("error", self.file, "this key appears twice; keep one", line, field_name(path))
            seen.add(path)
        return Problem("error", self.file, f'the key "{key}" appears twice; keep one')

    def _inspect(self, raw: object, value: object, path: FieldPath, unknown: Unknown) -> Iterator[Problem]:
        """Walk the JSON beside its typed value, for what the conversion lets through."""
        if isinstance(value, msgspec.Struct) and isinstance(raw, dict):
            attributes = dict(zip(value.__struct_encode_fields__, value.__struct_fields__, strict=True))
            for key, item in raw.items():
                if key in attributes:
                    yield from self._inspect(item, getattr(value, attributes[key]), (*path, key), unknown)
                elif not key.startswith(("$comment", "_comment")):
                    yield self.problem((*path, key), *judge_unknown(key, raw, value, unknown))
        elif isinstance(value, dict) and isinstance(raw, dict):
            for key, item in raw.items():
                yield from self._inspect(item, value[key], (*path, key), unknown)
        elif isinstance(value, tuple) and isinstance(raw, list):
            for index, pair in enumerate(zip(raw, value, strict=True)):
                yield from self._inspect(*pair, (*path, index), unknown)
        elif isinstance(value, Decimal) and not (value.is_finite() and value >= 0):
            yield self.problem(path, "must be an amount of 0 or more")


class _RepeatedKeyError(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Comments go here, or one among named entries would be taken for a profile, a server or a header."""
    result = dict(pairs)
    if len(result) < len(pairs):
        raise _RepeatedKeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return {key: value for key, value in pairs if not key.startswith("//")}


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def _check_depth(value: object, room: int) -> None:
    if isinstance(value, dict | list):
        if room == 0:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, room - 1)


def _syntax_hint(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not before and not after:
        return "the file is empty"
    if not after:
        return "the file ends too early; close every { and ["
    if after.startswith(("//", "/*", "#")):
        return "JSON has no comments"
    if trailing := re.match(r",\s*([}\]])", after if after[0] == "," else before[-1:] + after):
        return f"remove the comma before {trailing[1]}"
    plain = error.msg[0].lower() + error.msg[1:].removesuffix(" at").removesuffix(" starting")
    return _SYNTAX_ADVICE.get(error.msg, plain)


def _fields(text: str) -> Iterator[tuple[FieldPath, int]]:
    """Each field of well-formed JSON, with the line on which it starts."""
    # Per open bracket: the last index, the current key, or None before a key.
    trail: list[str | int | None] = []
    line, seen = 1, 0
    for match in re.finditer(_TOKEN, text):
        token = match[0]
        line, seen = line + text.count("\n", seen, match.start()), match.start()
        if token in "}]":
            trail.pop()
        elif trail and trail[-1] is None:
            trail[-1] = json.loads(token)
            yield tuple(part for part in trail if part is not None), line
            continue
        else:
            if not trail:
                yield (), line
            elif isinstance(trail[-1], int):
                trail[-1] += 1
                yield tuple(part for part in trail if part is not None), line
            if token in "{[":
                trail.append(None if token == "{" else -1)
                continue
        if trail and isinstance(trail[-1], str):
            trail[-1] = None
