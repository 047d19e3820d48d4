"""What the user's permission rules say about one access. Pure."""

import glob
import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from msgspec.structs import replace

from cortexfs.config.definitions import PermissionRule
from cortexfs.tools.base import Access
from cortexfs.tools.safety.command_lines import possible_commands, simple_commands

STAR = "[*]"
UNSANDBOXED = "Unsandboxed"
"""The tool name under which a command's request to leave the sandbox is judged."""


def matches(pattern: str, text: str) -> bool:
    """`*` stands for any text and `[*]` for a star. `pytest *` also matches `pytest` alone."""
    return fnmatchcase(text, _as_glob(pattern)) or (pattern.endswith(" *") and matches(pattern[:-2], text))


@lru_cache(maxsize=1024)
def _as_glob(pattern: str) -> str:
    return STAR.join("*".join(map(glob.escape, part.split("*"))) for part in pattern.split(STAR))


def literal(text: str) -> str:
    return text.replace("*", STAR)


def ruling(
    rules: Iterable[PermissionRule], tool: str, access: Access, workspace: str | None
) -> PermissionRule | None:
    """A denial always wins. Between allowing and asking the more specific rule does, and on a tie, asking."""
    names = [name.lower() for name in _names(tool, access)]
    relevant = [rule for rule in rules if any(matches(rule.tool.lower(), name) for name in names)]
    if not relevant:
        return None
    broad, folders = _broad_readings(access, workspace), _folder_names(access, workspace)

    def objects(rule: PermissionRule) -> bool:
        # Only a bare name is looked for at any depth: `docs/*` says nothing about `src/docs`.
        texts = broad if "/" in rule.pattern.rstrip("/") else [*broad, *folders]
        return any(matches(p, text) for p in _broad_patterns(rule, access, workspace) for text in texts)

    objections = [rule for rule in relevant if rule.action != "allow" and objects(rule)]
    if denial := next((rule for rule in objections if rule.action == "deny"), None):
        return denial
    grants = [rule for rule in relevant if rule.action == "allow"]
    if access.unsandboxed:
        grants = [rule for rule in grants if rule.tool.lower() == UNSANDBOXED.lower()]
    grant = _grant(grants, access, workspace)
    return max([*objections, *([grant] if grant else [])], key=_specificity, default=None)


def rule_for(tool: str, access: Access, workspace: str | None) -> PermissionRule:
    """The narrowest rule that allows this access again."""
    pattern = literal(access.target.strip())
    if access.kind == "external":
        pattern = "*"
    elif access.kind == "network":
        pattern = literal(urlsplit(access.target).hostname or access.target)
    elif access.kind in ("read", "write"):
        pattern = literal(_strict_readings(access, workspace)[-1])
    return PermissionRule(UNSANDBOXED if access.unsandboxed else tool, "allow", pattern)


def _names(tool: str, access: Access) -> tuple[str, ...]:
    """A rule about `Read` holds for every tool that reads files, and one about `Write` or `Edit` for both."""
    if access.kind == "command":
        return (tool, "Bash", UNSANDBOXED) if access.unsandboxed else (tool, "Bash")
    return {"read": (tool, "Read"), "write": (tool, "Write", "Edit")}.get(access.kind, (tool,))


def _grant(grants: Sequence[PermissionRule], access: Access, workspace: str | None) -> PermissionRule | None:
    def best(texts: Sequence[str]) -> PermissionRule | None:
        fitting = [rule for rule in grants if any(_fits(rule, access, text) for text in texts)]
        return max(fitting, key=_specificity, default=None)

    if access.kind != "command":
        return best(_strict_readings(access, workspace))
    whole = [rule for rule in grants if rule.pattern in ("*", literal(access.target.strip()))]
    each = [best([command]) for command in simple_commands(access.target) or ()]
    if each and all(each):
        whole.append(min(filter(None, each), key=_specificity))
    return max(whole, key=_specificity, default=None)


def _fits(rule: PermissionRule, access: Access, text: str) -> bool:
    """A relative pattern such as `*.md` grants nothing outside the workspace, and a host's pattern no URL."""
    if rule.pattern == "*":
        return True
    if access.kind == "network" and ("://" in text) != ("://" in rule.pattern):
        return False
    is_path = access.kind in ("read", "write")
    return any(
        matches(pattern, text) and not (is_path and text.startswith("/") != pattern.startswith("/"))
        for pattern in _patterns(rule, access)
    )


def _patterns(rule: PermissionRule, access: Access) -> list[str]:
    if access.kind not in ("read", "write"):
        return [rule.pattern]
    pattern = os.path.expanduser(rule.pattern).removeprefix("./").rstrip("/") or "/"
    if pattern.startswith("/"):
        pattern = os.path.realpath(pattern)
    folder = pattern.rstrip("*").removesuffix("/") if pattern.endswith(("/*", "/**")) else pattern
    return [pattern, pattern.removeprefix("**/"), folder, f"{folder}/*"]


def _broad_patterns(rule: PermissionRule, access: Access, workspace: str | None) -> list[str]:
    """A pattern from the workspace may name a link, and then also stands for what that leads to."""
    patterns = _patterns(rule, access)
    if access.kind in ("read", "write") and workspace and not patterns[0].startswith(("/", "*")):
        patterns += _patterns(replace(rule, pattern=f"{workspace}/{patterns[0]}"), access)
    return patterns


def _strict_readings(access: Access, workspace: str | None) -> list[str]:
    target = access.target
    if access.kind == "network":
        return [target, urlsplit(target).hostname or target]
    if access.kind in ("read", "write") and workspace and target.startswith(f"{workspace}/"):
        return [target, target.removeprefix(f"{workspace}/")]
    return [target, target.partition(" ")[2]] if access.kind == "external" else [target]


def _broad_readings(access: Access, workspace: str | None) -> list[str]:
    if access.kind == "command":
        return possible_commands(access.target)
    readings = _strict_readings(access, workspace)
    return [*readings, os.path.basename(access.target)] if access.kind in ("read", "write") else readings


def _folder_names(access: Access, workspace: str | None) -> list[str]:
    """Those between the workspace and a path inside it."""
    if access.kind in ("read", "write") and workspace and access.target.startswith(f"{workspace}/"):
        return access.target.removeprefix(f"{workspace}/").split("/")[:-1]
    return []


def _specificity(rule: PermissionRule) -> tuple[int, int, bool]:
    return len(rule.pattern.replace("*", "")), len(rule.tool.replace("*", "")), rule.action == "ask"
