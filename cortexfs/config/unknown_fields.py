"""What becomes of a field that its type does not have: a warning, unless ignoring it would do harm."""

import re
from collections.abc import Container
from typing import Literal

from msgspec import Struct

from cortexfs.config.definitions import PermissionRule
from cortexfs.config.problems import Severity, closest, field_hint

Unknown = Literal["warn", "refuse_typos"]

_GUARDS = {
    "command": 'a transition\'s "condition", or in a hook',
    "marker": 'a transition\'s "condition"',
    "transitions": "a shell, or in a template that names none",
    "maxTotalCostUsd": "a template, at its top level",
    "permissions": "an agent's own file, at its top level",
    "tools": 'an agent, at its top level, or in its entry in a template\'s "agents"',
}
"""Losing one of these would drop a review, a check, a cap or a restriction. Each with where it belongs."""
_OTHER_NAMES = {"tools": r"(?i)allowed.?tools", "maxTotalCostUsd": r"(?i)max.?(total.?)?(cost|budget).*"}


def judge_unknown(key: str, written: Container[str], owner: Struct, unknown: Unknown) -> tuple[str, Severity]:
    """`written` has the keys of the object that became `owner`."""
    known = owner.__struct_encode_fields__
    hint = field_hint(key, known)
    if isinstance(owner, PermissionRule) and owner.action == "allow" and "pattern" not in written:
        return f'unknown field, and without a "pattern" this rule would allow every use{hint}', "error"
    if hint and unknown == "refuse_typos":
        return f"unknown field{hint}", "error"
    if key in _GUARDS and unknown == "warn":
        return f"would have no effect here; it belongs in {_GUARDS[key]}", "error"
    if meant := _guard_meant(key, [name for name in _GUARDS if name in known and name not in written]):
        return f'unknown field; did you mean "{meant}"?', "error"
    return f"unknown field, ignored{hint}", "warning"


def _guard_meant(key: str, lacking: list[str]) -> str | None:
    renamed = (name for name, other in _OTHER_NAMES.items() if name in lacking and re.fullmatch(other, key))
    return next(renamed, None) or closest(key, lacking, 0.8)
