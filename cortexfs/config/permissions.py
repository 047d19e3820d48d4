"""Mistakes in permission rules. A rule that can never match would leave open what it was meant to close."""

from collections.abc import Iterator, Sequence

from cortexfs.config.definitions import PermissionRule
from cortexfs.config.problems import FieldPath, Severity, closest
from cortexfs.config.tool_names import CLAUDE_ONLY_TOOLS, TOOLS

_NAMES = (*TOOLS, *CLAUDE_ONLY_TOOLS, "Unsandboxed", "Agent")


def rule_mistakes(
    at: FieldPath, rules: Sequence[PermissionRule]
) -> Iterator[tuple[FieldPath, str, Severity]]:
    for index, rule in enumerate(rules):
        tool, bracket, pattern = rule.tool.removesuffix(")").partition("(")
        if bracket:
            meant = f'"tool": "{tool}", "pattern": "{pattern.replace(":*", " *")}"'
            yield (*at, index, "tool"), f"must name the tool alone; write {meant}", "error"
        elif any(separator in tool for separator in ",| "):
            yield (*at, index, "tool"), "must name one tool; give each a rule of its own", "error"
        elif likely := _misspelt(tool):
            # Only a warning, since a plugin may supply a tool of that name.
            yield (*at, index, "tool"), f'"{tool}" is no built-in tool; did you mean "{likely}"?', "warning"
        elif tool.lower() == "bash" and rule.action != "allow" and rule.pattern.endswith(":*"):
            advice = f'for any arguments, write "{rule.pattern.removesuffix(":*")} *"'
            yield (*at, index, "pattern"), f"matches only a command with that colon; {advice}", "warning"


def _misspelt(tool: str) -> str | None:
    if "*" in tool or tool.lower() in map(str.lower, _NAMES):
        return None
    return closest(tool, _NAMES, 0.75)
