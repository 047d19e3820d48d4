"""What becomes of one hand-edited file when two Homes meet. No I/O."""

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from cortexfs.archive.changes import Action

T = TypeVar("T")

INCOMING = re.compile(r"\.incoming-[0-9a-f]{8}$")
"""Ends the name of another Home's version, which is kept beside the live file."""

POWERS = frozenset(
    {
        *("hooks", "command", "mcpServers", "lsp", "formatter", "pluginDirs", "extraEnv", "extraOption"),
        *("permissions", "controlProfile", "sandbox", "workspaces", "baseUrl", "apiKeyEnv"),
    }
)
"""JSON keys that run a command, grant access, or say where a key is sent."""


@dataclass(frozen=True)
class Versions:
    """A file's content in the last common commit, here, and in the source. None where it is absent."""

    base: bytes | None
    ours: bytes | None
    theirs: bytes | None


@dataclass(frozen=True)
class Combined:
    """Both sides' edits in one. Where they contradict each other, ours stands and `conflicts` says what."""

    content: bytes | None
    conflicts: tuple[str, ...] = ()


@dataclass(frozen=True)
class Outcome:
    action: Action | None
    live: bytes | None
    beside: bytes | None = None
    conflicts: tuple[str, ...] = ()


def incoming_name(path: str, content: bytes) -> str:
    return f"{path}.incoming-{hashlib.sha256(content).hexdigest()[:8]}"


def three_way(base: T, ours: T, theirs: T) -> tuple[T, bool]:
    """The value that stands, and whether the other side contradicts it."""
    if ours == base:
        return theirs, False
    return ours, theirs not in (base, ours)


def decide(
    path: str, versions: Versions, combine: Callable[[Versions], Combined], *, trusted: bool
) -> Outcome:
    ours, theirs = versions.ours, versions.theirs
    live, both_changed = three_way(versions.base, ours, theirs)
    conflicts: tuple[str, ...] = ()
    if theirs is None:
        # A Home that never accepted a file, or has settled a conflict, has not deleted anything of ours.
        stays = both_changed or ours is None or INCOMING.search(path) or _powers(path, ours)
        return Outcome(None, ours) if stays else Outcome("removed", None)
    if both_changed:
        combined = Combined(theirs) if ours is None else combine(versions)
        live, conflicts = combined.content, combined.conflicts
    if not trusted and _powers(path, live) != _powers(path, ours):
        return Outcome("held", ours, theirs if conflicts else live)
    if conflicts:
        return Outcome("conflict", live, theirs, conflicts)
    if live == ours:
        return Outcome(None, ours)
    return Outcome("added" if ours is None else "merged" if both_changed else "advanced", live)


def parse_json(content: bytes) -> object:
    return msgspec.json.decode(content.decode("utf-8-sig"))


def _powers(path: str, content: bytes | None) -> object:
    """The part of a file that needs the user's consent. It is empty for a file that has none."""
    if content is None or INCOMING.search(path):
        return []
    if path.startswith("hooks/") or (path.startswith("plugins/") and not path.endswith(".md")):
        return [content]
    if path.startswith("plugins/"):
        # An agent program honours `hooks:` and `allowed-tools:` in a plugin's frontmatter.
        return [content] if re.search(rb"(?m)^(hooks|allowed-tools|permissionMode):", content) else []
    if not path.startswith("config/") or not path.endswith(".json"):
        return []
    try:
        return list(_power_values(parse_json(content), ()))
    except (ValueError, RecursionError):
        return [content]


def _power_values(value: object, where: tuple[object, ...]) -> Iterator[object]:
    if isinstance(value, list):
        for item in value:
            yield from _power_values(item, where)
    elif isinstance(value, dict):
        for key, item in sorted(value.items()):
            if key not in POWERS:
                yield from _power_values(item, (*where, key))
            elif item:
                yield where, key, item
