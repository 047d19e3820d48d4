"""What a move into another Home cannot merge file by file: worktrees, links, and files in our own folders."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from cortexfs.archive import copying
from cortexfs.archive.changes import Change
from cortexfs.archive.moving.links import moved_link
from cortexfs.backlog.projects import projects
from cortexfs.errors import DamageError
from cortexfs.home.git import Git
from cortexfs.home.lock import identity
from cortexfs.home.paths import Home
from cortexfs.record.tree import JOURNAL
from cortexfs.workspaces.branches import worktree_list
from cortexfs.workspaces.checkout import Checkout
from cortexfs.workspaces.refs import Workspaces, Worktree, repository_root
from cortexfs.workspaces.worktrees import BRANCH

_TREES = ("data/sessions/", "data/operations/", "data/deleted/")
_IN_A_TREE = re.compile(r"journal\.jsonl|bodies\.bin|transcript\.md|\w+\.json|deleted-here|inherited/.*")
_OURS = re.compile(
    r"data/snapshots/(HEAD|config|info/attributes|objects/[0-9a-f]{2}/[0-9a-f]{38})|\.git/hooks/.*\.sample"
)


class Remains:
    """Each step can be redone, and verifies what it copies."""

    def __init__(self, home: Home, target: Home) -> None:
        self._home, self._target = home, target

    def worktrees(self) -> Iterator[Change]:
        """A worktree moves whole: half of one Home's and half of another's is work that nobody reviewed."""
        for theirs in sorted(self._home.worktrees.glob("[!.]*")):
            if not theirs.is_dir():
                continue
            name = str(theirs.relative_to(self._home.root))
            ours, content = self._target.root / name, self._content(theirs)
            if not ours.exists():
                self._copy_whole(theirs, ours, content)
                yield Change("added", name)
            elif (own := _content(ours)) == content:
                continue
            elif _last_change(theirs) > _last_change(ours):
                aside = self._aside(name, own)
                self._copy_whole(theirs, ours, content, displaced=aside)
                yield Change("advanced", name, f"The earlier one is kept as {aside}.")
            elif not (aside := self._aside(name, content)).exists():
                self._copy_whole(theirs, aside, content)
                yield Change("kept_twice", name, f"The source's is older, and is kept as {aside}.")

    def links(self, names: Iterable[str]) -> Iterator[Change]:
        for name in names:
            text, place = moved_link(self._home, self._target, name), self._target.root / name
            if not os.path.lexists(place):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(text)
                yield Change("added", name)
            elif os.path.realpath(place) != os.path.realpath(place.parent / text):
                yield from self._set_aside(name)

    def strays(self) -> Iterator[Change]:
        """Such as a cloud folder's conflict copy of a journal, or the repository's remotes."""
        root = str(self._home.root)
        records = {str(project.work_file.relative_to(root)) for project in projects(self._home)}
        folders = (*_TREES, "data/backlog/", "data/snapshots/", ".git/hooks/")
        names = [name for folder in folders for name in copying.walk(root, copying.is_draft, folder)]
        names += [name for name in (".git/config", ".git/info/exclude") if os.path.isfile(f"{root}/{name}")]
        names += [name for name in copying.walk(root, inside="tmp/threads/") if Path(root, name).is_symlink()]
        for name in names:
            if name.endswith("/") or name in records or self._is_merged(name):
                continue
            ours = self._target.root / name
            if not ours.is_file() or copying.digest(str(ours)) != self._digest(self._home.root / name):
                yield from self._set_aside(name)

    def _is_merged(self, name: str) -> bool:
        parts = name.split("/", 3)
        if name.startswith(_TREES) and len(parts) == 4:
            has_journal = copying.size_of(self._home.root.joinpath(*parts[:3], JOURNAL))
            return bool(has_journal and _IN_A_TREE.fullmatch(parts[3]))
        return bool(_OURS.fullmatch(name))

    def _set_aside(self, name: str) -> Iterator[Change]:
        theirs = self._home.root / name
        if not os.path.lexists(aside := self._aside(name, digest := self._digest(theirs))):
            self._copy(theirs, aside)
            yield Change("kept_twice", name, f"The source's is kept as {aside}.")
        if copying.digest(str(aside)) != digest:
            aside.unlink()
            raise unverified(str(aside), self._home)

    def _aside(self, name: str, digest: str) -> Path:
        """In `data/meta/`, which no merge takes along: any of it may be private."""
        return self._target.meta / "moved" / identity(self._home) / f"{name}.{digest[:8]}"

    def _copy_whole(self, theirs: Path, place: Path, content: str, displaced: Path | None = None) -> None:
        draft = self._target.worktrees / ".arriving"
        copying.remove(draft)
        for folder in (draft, place, displaced or place):
            folder.parent.mkdir(parents=True, exist_ok=True)
        copying.copy_folder(theirs, draft)
        for name in copying.walk(str(theirs)):
            (copying.copy_folder if name.endswith("/") else self._copy)(theirs / name, draft / name)
        copying.flush(draft)
        if _content(draft) != content:
            raise unverified(str(place), self._home)
        if displaced:
            copying.remove(displaced)  # Its name says that it holds the same.
            place.rename(displaced)
        draft.rename(place)

    def _copy(self, theirs: Path, place: Path) -> None:
        if theirs.is_symlink():
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(self._link(theirs))
        else:
            copying.copy_over(str(theirs), str(place))

    def _link(self, path: Path) -> str:
        return moved_link(self._home, self._target, str(path.relative_to(self._home.root)))

    def _digest(self, path: Path) -> str:
        """As it will be in the target."""
        return copying.link_digest(self._link(path)) if path.is_symlink() else copying.digest(str(path))

    def _content(self, worktree: Path) -> str:
        return _hash((name, self._digest(worktree / name)) for name in _files(worktree))


def attach_worktrees(home: Home, target: Home) -> None:
    """Tell each project where its worktrees went. Git prunes one that it cannot find, with its index."""
    workspaces = Workspaces(target)
    paths = (workspaces.find(binding.ref.origin) for binding in workspaces.known().values())
    for root in {root for path in paths if path and (root := repository_root(path))}:
        git = Git(root)
        for line in worktree_list(git):
            old = Path(line.removeprefix("worktree "))
            if old.parent == home.worktrees and (folder := target.worktrees / old.name).is_dir():
                Checkout(git, folder, Worktree(old.name, BRANCH.format(old.name), "HEAD", "")).attach()


def unverified(path: str, home: Home) -> DamageError:
    return DamageError(f"{path} does not match its original. {home.root} is intact; run the move again.")


def _files(worktree: Path) -> Iterator[str]:
    return (name for name in copying.walk(str(worktree), ".git".__eq__) if not name.endswith("/"))


def _content(worktree: Path) -> str:
    return _hash((name, copying.digest(f"{worktree}/{name}")) for name in _files(worktree))


def _hash(digests: Iterable[tuple[str, str]]) -> str:
    return hashlib.sha256(ascii(list(digests)).encode()).hexdigest()


def _last_change(worktree: Path) -> int:
    """Each use rewrites its `.git` file, and a deletion shows in the time of a folder."""
    return max(os.lstat(f"{worktree}/{name}").st_mtime_ns for name in ("", *copying.walk(str(worktree))))
