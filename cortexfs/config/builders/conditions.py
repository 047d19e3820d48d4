"""From a transition's `condition`, as written, to the typed condition."""

import re
from collections.abc import Callable
from typing import Any

from msgspec import to_builtins
from msgspec.structs import asdict

from cortexfs.config import patterns
from cortexfs.config.builders.formats import ConditionFile
from cortexfs.config.definitions import (
    Always,
    Approval,
    Condition,
    Convergence,
    OutputContains,
    OutputNotContains,
)
from cortexfs.config.problems import FieldPath, Severity

Report = Callable[[FieldPath, str, Severity], None]

_TYPES: dict[str, type[Condition]] = {
    "always": Always,
    "convergence": Convergence,
    "command": Convergence,
    "output_contains": OutputContains,
    "output_not_contains": OutputNotContains,
    "approval": Approval,
}
_WORD = r"[^\W\d]{2,}(?:[ -][^\W\d]{2,})*!?"
"""Between brackets, this is a marker rather than a choice of letters or a range."""


def build_condition(written: ConditionFile, at: FieldPath, report: Report, *, goes_back: bool) -> Condition:
    kind = _TYPES[written.type]
    for key in to_builtins(written):
        if key != "type" and key not in kind.__struct_encode_fields__:
            # A gate that is silently dropped would let through what it was meant to stop.
            severity: Severity = "error" if key in ("command", "marker", "pattern") else "warning"
            report((*at, key), f'a condition of type "{written.type}" does not use this field', severity)
    given = asdict(written)
    values: dict[str, Any] = {name: given[name] for name in kind.__struct_fields__ if given[name] is not None}
    if kind is Convergence:
        values.setdefault("on_marker", "stop" if goes_back else "advance")
        if written.marker is not None:
            values["marker"] = written.marker.strip()
    if mistake := _mistake(written):
        report((*at, mistake[0]), mistake[1], "error")
        return Always()
    if doubt := _doubt(written):
        report((*at, doubt[0]), doubt[1], "warning")
    return kind(**values)


def _mistake(written: ConditionFile) -> tuple[str, str] | None:
    if written.command is not None and not written.command.strip():
        return "command", "must not be blank"
    if written.marker is not None and len(written.marker.strip().splitlines()) != 1:
        return "marker", "must be one line of text"
    if written.type == "command" and written.command is None:
        return "command", "this field is required"
    if written.type == "convergence" and written.marker is None and written.command is None:
        return "marker", "a convergence condition needs a marker, a command or both"
    if written.type in ("output_contains", "output_not_contains"):
        if written.pattern is None:
            return "pattern", "this field is required"
        if flaw := _pattern_mistake(written.pattern):
            return "pattern", flaw
    return None


def _pattern_mistake(pattern: str) -> str | None:
    """Most of these compile, and then match nearly every reply or none."""
    if "\b" in pattern:
        return r"JSON reads \b as a backspace; for a word boundary, write \\b"
    for choice in pattern.removeprefix("(?i)").split("|"):
        word = re.fullmatch(rf"(\^?)\[({_WORD})\]\$?", choice)
        is_one_letter = word and len(set(word[2].lower())) == 1
        if word and (len(word[2]) > 3 or not word[1]) and not is_one_letter:
            return _letters_of(word[2])
    if re.fullmatch(r"/.+/(g?i[gms]*|gm?|m)|/(\^|\\[^.]).+/", pattern):
        return 'leave out the slashes; "(?i)" at its start ignores case'
    flaw = patterns.flaw(pattern)
    return flaw and f"not a usable regular expression: {flaw}"


def _doubt(written: ConditionFile) -> tuple[str, str] | None:
    if written.marker and "\\[" in written.marker:
        return "marker", "a marker is plain text, so the agent would have to write these backslashes too"
    if written.pattern:
        for word in re.findall(rf"(?<!\\)\[({_WORD})\](?![*+{{])", written.pattern):
            if len(word) > 3 and word.isupper():
                return "pattern", _letters_of(word)
    return None


def _letters_of(word: str) -> str:
    return rf'[{word}] matches any one of these letters; for the word, write "\\[{word}\\]"'
