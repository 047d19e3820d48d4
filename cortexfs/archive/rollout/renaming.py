"""Turning another Home's events into this Home's: new ids, and no hold on anything that is here.

Only fields change. What people, models and tools wrote stays as it is, with the ids that it mentions.
"""

import hashlib
import re
from collections.abc import Container
from typing import Any

import msgspec

from cortexfs.home.paths import Home
from cortexfs.record.ids import new_root_id, root_of
from cortexfs.sessions.imported import IMPORTED
from cortexfs.threads.artifact import artifact_path
from cortexfs.workspaces.refs import WorkspaceRef, Worktree

Fields = dict[str, Any]

_ID = re.compile(r"(?:ses|run|ctx|ask|thr|att)_[0-9a-f]+")
_COMMIT = re.compile("[0-9a-f]{40,64}")
_VERBATIM = frozenset(("text", "message", "output", "answer", "arguments", "value", "title", "summary"))


class Renaming:
    def __init__(self, home: Home, old_root: str, threads: Container[str], here: WorkspaceRef) -> None:
        self.root = new_root_id()
        self._home, self._old_root, self._threads, self._here = home, old_root, threads, here

    def id(self, old: str) -> str:
        """The same new id for the same old one. Those of other trees, such as a fork's source, stay."""
        if root_of(old) == self._old_root:
            return f"{old[:4]}{self.root[4:]}{old[16:]}"
        if old.startswith("att_") or old in self._threads:
            return old[:4] + self._digest(old)[: 16 if old.startswith("att_") else 8]
        return old

    def event(self, raw: msgspec.Raw) -> msgspec.Raw:
        old = msgspec.json.decode(raw, type=Fields)
        if old["type"] == "value.kept":
            return raw  # Its bytes are what its hash covers.
        new: Fields = {"type": old["type"]} | self._fields(old)
        self._detach(old, new)
        return msgspec.Raw(msgspec.json.encode(new))

    def _fields(self, fields: Fields) -> Fields:
        return {name: self._value(name, value) for name, value in fields.items()}

    def _value(self, name: str, value: Any) -> Any:
        if name in _VERBATIM and not (name == "message" and isinstance(value, dict)):
            return value
        match value:
            case dict():
                return self._fields(value)
            case list():
                return [self._value(name, each) for each in value]
            case str() if name == "key" or _ID.fullmatch(value):
                return _ID.sub(lambda found: self.id(found[0]), value)
        return value

    def _detach(self, old: Fields, new: Fields) -> None:
        """Cut the ties to folders, branches, tasks, chat channels and agent programs' own sessions."""
        new.pop("replyTo", None)
        if new.get("workspace"):
            new["workspace"] = self._workspace(msgspec.convert(old["workspace"], WorkspaceRef))
        if new.get("artifactPath"):
            new["artifactPath"] = artifact_path(self._home, new["thread"])
        match old["type"]:
            case "attempt.started":
                new["source"] = old.get("source") or old["id"] or "unnamed"
            case "run.started":
                new["owner"] = IMPORTED
                new["options"].pop("replyTo", None)
            case "thread.created":
                new["metadata"] = {"trigger": "import"}
            case "program.linked":
                new["place"] = IMPORTED

    def _workspace(self, old: WorkspaceRef) -> WorkspaceRef:
        """A worktree gets a name that nothing here has, so it reads as removed."""
        if old.worktree is None:
            return self._here
        name = f"imported-{self._digest(old.worktree.name)[:12]}"
        base = old.worktree.base if _COMMIT.fullmatch(old.worktree.base) else "HEAD"
        return msgspec.structs.replace(self._here, worktree=Worktree(name, f"cortex/{name}", base))

    def _digest(self, old: str) -> str:
        return hashlib.sha256(f"{self.root} {old}".encode()).hexdigest()
