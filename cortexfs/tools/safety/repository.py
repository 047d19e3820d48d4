"""Which parts of a Git repository a commit needs, and which would let an agent run code as the user.

This reads Git's files directly: it comes before every command, and must not run Git on an agent's say-so.
"""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

CONTROL_FILES = ("config", "config.worktree", "hooks", "commondir", "gitdir")
SHAPING = (*CONTROL_FILES, "head", "objects", "refs")
HOOKS_PATH = re.compile(r'^\s*hookspath\s*=\s*"?([^"\n]+?)"?\s*$', re.IGNORECASE | re.MULTILINE)


class Repository(msgspec.Struct, frozen=True):
    top: Path
    private: Path
    """Holds this checkout's index and HEAD."""
    common: Path
    """Holds objects, refs, hooks and config. It differs from `private` in a linked worktree."""

    @classmethod
    def around(cls, folder: Path) -> "Repository | None":
        for top in (folder, *folder.parents):
            dot_git = top / ".git"
            if dot_git.is_symlink():
                return None  # An agent could have made it, to open up another repository.
            if (dot_git / "HEAD").is_file():
                return cls(top, dot_git, dot_git)
            if dot_git.is_file():
                return cls._linked(top)
        return None

    @classmethod
    def _linked(cls, top: Path) -> "Repository | None":
        """A `.git` file can name any folder, so it counts only if that folder names it back."""
        private = (top / _text(top / ".git").removeprefix("gitdir: ")).resolve()
        if private.is_relative_to(top):
            return None
        if (private / _text(private / "gitdir")).resolve() == top / ".git":
            return cls(top, private, (private / _text(private / "commondir")).resolve())
        submodule = re.search(r"^\s*worktree = (.+)$", _text(private / "config"), re.MULTILINE)
        if submodule and (private / submodule[1]).resolve() == top:
            return cls(top, private, private)
        return None

    @property
    def branch(self) -> str | None:
        head = _text(self.private / "HEAD")
        return (
            head.removeprefix("ref: ") if head.startswith("ref: refs/heads/") and ".." not in head else None
        )

    def writable(self) -> list[Path]:
        if self.private == self.common:
            return [self.private]
        paths = [self.private, *filter(Path.is_dir, (self.common / "objects", self.common / "lfs"))]
        if branch := self.branch:
            # Git locks a ref by creating a file beside it.
            paths += [(self.common / branch).parent, (self.common / "logs" / branch).parent]
        return paths

    def protected(self) -> list[Path]:
        folders = [self.private, self.common, *_submodules(self.private)]
        paths = [folder / name for folder in folders for name in CONTROL_FILES]
        paths += [
            (self.top / Path(p).expanduser()).resolve()
            for p in HOOKS_PATH.findall(_text(self.common / "config"))
        ]
        paths.append(self.common / "worktrees")
        if self.private != self.top / ".git":
            paths.append(self.top / ".git")
        if self.private != self.common:
            paths.append(self.private / "HEAD")  # It says which branch is the agent's own.
        if self.private != self.common and (branch := self.branch):
            own = self.common / branch
            paths += [ref for ref in own.parent.glob("*") if ref != own and ref.suffix != ".lock"]
        return paths


def is_git_folder(has: Callable[[str], bool]) -> bool:
    """Git knows one by the names in it, whatever the folder itself is called."""
    return has("head") and (has("commondir") or (has("objects") and has("refs")))


def shapes_git_folder(path: str) -> bool:
    """Whether writing this file would change a Git folder, or complete one."""
    parts = path.split("/")
    for depth, part in enumerate(name.lower() for name in parts):
        folder = "/".join(parts[:depth])
        if part == ".git" or (part in SHAPING and is_git_folder(partial(_would_have, folder, part))):
            return True
    return False


def _would_have(folder: str, added: str, name: str) -> bool:
    return name == added or os.path.lexists(f"{folder}/{'HEAD' if name == 'head' else name}")


def _submodules(git_folder: Path) -> list[Path]:
    found: list[Path] = []
    pending = [git_folder / "modules"]
    while pending:
        folder = pending.pop()
        if (folder / "HEAD").is_file():
            found.append(folder)
            pending.append(folder / "modules")
        elif folder.is_dir() and not folder.is_symlink():
            pending.extend(folder.iterdir())
    return found


def _text(path: Path) -> str:
    return path.read_text(errors="replace").strip() if path.is_file() else ""
