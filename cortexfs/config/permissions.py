"""Mistakes in permission rules. A rule that can never match would leave open what it was meant to close."""

from collections.abc import Iterator, Sequence

from cortexfs.config.definitions import PermissionRule
from cortexfs.config.problems import FieldPath


def rule_mistakes(at: FieldPath, rules: Sequence[PermissionRule]) -> Iterator[tuple[FieldPath, str]]:
    for index, rule in enumerate(rules):
        tool, bracket, pattern = rule.tool.removesuffix(")").partition("(")
        if bracket:
            meant = f'"tool": "{tool}", "pattern": "{pattern.replace(":*", " *")}"'
            yield (*at, index, "tool"), f"must name the tool alone; write {meant}"
        elif any(separator in tool for separator in ",| "):
            yield (*at, index, "tool"), "must name one tool; give each a rule of its own"
