"""A workspace's files at one moment, as a Git tree in the Home's private object store.

The workspace need not be a repository. If it is, its index, branches and objects are left alone.
"""

import asyncio
import os
import re
import shutil
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cortexfs.errors import CortexError
from cortexfs.home.files import make_folder
from cortexfs.home.git import Git, GitError
from cortexfs.home.lock import short_lock
from cortexfs.home.paths import Home
from cortexfs.home.scratch import Scratch
from cortexfs.record.secrets import Secrets
from cortexfs.text import printable
from cortexfs.workspaces import patches, store
from cortexfs.workspaces.listing import (
    WHY_WITHHELD,
    SnapshotError,
    Statuses,
    covered_files,
    is_storable,
    refuse_too_large,
)
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces
from cortexfs.workspaces.survey import read_surveys, record_survey
from cortexfs.workspaces.undoing import Span, Undoing, Undone

_WITHHELD = re.compile(rf"(?m)^(index \S+|(new|deleted) file mode) {store.WITHHELD_MODE}$")


class Taken(NamedTuple):
    snapshot: str
    survey: str | None
    commit: str | None
    """Where the branch of a worktree stood, unless that was its base."""


class Patch(NamedTuple):
    text: str
    gaps: list[str]
    """A sentence for each change that the text does not show."""


class Snapshots:
    def __init__(self, home: Home, workspaces: Workspaces, secrets: Secrets) -> None:
        self._home = home
        self._workspaces = workspaces
        self._secrets = secrets
        self._store = store.open_store(home)

    async def take(self, ref: WorkspaceRef, *, survey: bool = False) -> Taken:
        """The same files give the same id. A snapshot that undo may go back to needs a `survey`."""
        return await asyncio.to_thread(self._take, ref, self._workspaces.path(ref), survey)

    async def changed(self, before: str, after: str) -> list[str]:
        """The paths that differ, relative to the workspace, for people to read."""
        return list(await asyncio.to_thread(self._changed, before, after)) if before != after else []

    async def diff(self, spans: Sequence[Span], *, binary: bool = False) -> Patch:
        """What changed within each (before, after) span, with known secrets masked.

        With `binary` it holds the content of binary files, which `git apply` needs and no model can read.
        """
        return await asyncio.to_thread(self._diff, [span for span in spans if span[0] != span[1]], binary)

    async def undo(
        self, ref: WorkspaceRef, spans: Sequence[Span], aside: Path, surveys: Sequence[str] = ()
    ) -> Undone:
        """Take back what changed within each span. What that removes or replaces goes to the folder `aside`.

        Edits made outside the spans stay. If one overlaps with what is taken back, nothing changes.
        """
        return await asyncio.to_thread(self._undo, self._workspaces.path(ref), spans, aside, surveys)

    async def restore(self, snapshot: str, ref: WorkspaceRef, keep: Sequence[str] = ()) -> Undone:
        """Make a fresh worktree's files those of the snapshot, apart from those to `keep`."""
        assert ref.worktree, "a restore would overwrite the user's own work"
        present = (await self.take(ref)).snapshot
        wanted = await asyncio.to_thread(self._mixed, snapshot, present, set(keep)) if keep else snapshot
        with Scratch() as scratch:
            return await self.undo(ref, [(wanted, present)], scratch / "aside")

    def _mixed(self, snapshot: str, other: str, names: set[str]) -> str:
        """The snapshot, with these paths as they are in the other."""
        own, others = (store.files_of(self._store, each) for each in (snapshot, other))
        with self._store.scratch_index() as git:
            store.add_entries(git, {name: own[name] for name in own.keys() - names})
            store.add_entries(git, {name: others[name] for name in others.keys() & names})
            return git("write-tree")

    def _take(self, ref: WorkspaceRef, folder: Path, survey: bool) -> Taken:
        try:
            store.create_store(self._home)
            try:
                return self._write(ref, folder, survey)
            except (GitError, FileNotFoundError):
                # A file went away as it was read, or the cache names objects that have been pruned.
                self._cache(ref).unlink(missing_ok=True)
                return self._write(ref, folder, survey)
        except (GitError, OSError) as error:
            raise SnapshotError(printable(f"No snapshot of {folder} could be taken: {error}")) from error

    def _cache(self, ref: WorkspaceRef) -> Path:
        """The index of the last snapshot, which spares reading unchanged files again."""
        if ref.worktree:
            return self._home.worktrees / f"{ref.worktree.name}.index"
        return self._home.root / "tmp" / "snapshots" / f"{ref.id}.index"

    def _write(self, ref: WorkspaceRef, folder: Path, survey: bool) -> Taken:
        covered = covered_files(folder, self._home)
        refuse_too_large(folder, covered)
        cache = self._cache(ref)
        with Scratch() as scratch:
            index = scratch / "index"
            git = Git.pinned(folder, self._home.snapshots).with_index(index)
            rows = []
            if cache.exists():
                shutil.copy2(cache, index)
                rows = git.names("ls-files", "-z", "-t", "--cached", "--modified")
            cached = {row[2:] for row in rows}
            withheld = self._withheld(folder, covered, cached - {row[2:] for row in rows if row[0] == "C"})
            git.unstage(cached - covered.keys())
            git.stage(name for name in covered if name not in withheld)
            store.add_entries(git, withheld)
            tree = git("write-tree")
            if index.exists():
                self._keep(index, cache)
        commit = None
        if ref.worktree:  # Asked in the user's checkout, since an agent can rewrite the folder's `.git` file.
            tip = Git(self._workspaces.path(ref.origin)).commit_of(f"refs/heads/{ref.worktree.branch}")
            commit = None if tip == ref.worktree.base else tip
        return Taken(tree, record_survey(self._store, folder, covered) if survey else None, commit)

    def _keep(self, index: Path, cache: Path) -> None:
        """With its time, by which Git judges its entries. All drafts have one name, so none pile up."""
        make_folder(cache.parent)
        with short_lock(self._home, "snapshots"):
            os.replace(shutil.copy2(index, cache.with_name(".draft.index")), cache)

    def _withheld(self, folder: Path, covered: Statuses, stored: set[str]) -> store.Files:
        """The files whose content stays out of the store. Those that are `stored` are not read again."""
        return {
            name: store.withheld(status)
            for name, status in covered.items()
            if not is_storable(folder, name, status)
            or (
                name not in stored
                and stat.S_ISREG(status.st_mode)
                and self._holds_secret((folder / name).read_bytes())
            )
        }

    def _holds_secret(self, content: bytes) -> bool:
        return self._secrets.mask_bytes(content) is not content

    def _changed(self, before: str, after: str) -> dict[str, list[str]]:
        store.create_store(self._home)
        return patches.changes(self._store, before, after)

    def _diff(self, spans: Sequence[Span], binary: bool) -> Patch:
        parts, names = [], set[str]()
        for span in spans:
            names.update(name for name, sides in self._changed(*span).items() if store.WITHHELD_MODE in sides)
            text, secret = patches.between(self._store, *span, self._secrets, binary=binary)
            names.update(secret)
            parts.append(patches.without(text, _WITHHELD.search))
        gaps = [f"{name} changed, and is not shown: {WHY_WITHHELD}." for name in sorted(names)]
        return Patch("".join(parts), gaps)

    def _undo(self, folder: Path, spans: Sequence[Span], aside: Path, surveys: Sequence[str]) -> Undone:
        try:
            store.create_store(self._home)
            with Scratch() as scratch:
                undoing = Undoing(self._home, folder, read_surveys(self._store, surveys), scratch)
                return undoing.run(spans, aside)
        except (GitError, OSError) as error:
            kept = f"\nWhat it removed or replaced until then is in {aside}." * aside.exists()
            raise CortexError(printable(f"Restoring the files of {folder} stopped: {error}{kept}")) from error
