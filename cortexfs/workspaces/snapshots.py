"""A workspace's files at one moment, as a Git tree in the Home's private object store.

The workspace need not be a repository. If it is, its index, branches and objects are left alone.
"""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cortexfs.errors import ConflictError
from cortexfs.home.files import make_folder
from cortexfs.home.git import PLAIN_DIFF, Git, GitError, nul_joined
from cortexfs.home.lock import short_lock
from cortexfs.home.paths import Home
from cortexfs.home.scratch import Scratch
from cortexfs.workspaces.listing import SnapshotError, covered_files
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces

LINK_MODE = "120000"
# Bytes go in and come out unchanged, whatever the workspace's own attributes ask for.
VERBATIM = "* -text -eol -filter -ident -working-tree-encoding\n"


class Entry(NamedTuple):
    mode: str
    blob: str


Files = dict[str, Entry]


class Snapshots:
    def __init__(self, home: Home, workspaces: Workspaces) -> None:
        self._home = home
        self._workspaces = workspaces
        self._store = Git(home.snapshots, {"GIT_DIR": str(home.snapshots)})

    async def take(self, ref: WorkspaceRef) -> str:
        """The snapshot's id, which is the same for the same files."""
        return await asyncio.to_thread(self._take, ref, self._workspaces.path(ref))

    async def changed(self, before: str, after: str) -> list[str]:
        """The paths that differ, relative to the workspace."""
        if before == after:
            return []
        arguments = ("diff-tree", "-r", "-z", "--name-only", before, after)
        await asyncio.to_thread(self.create_store)
        return await asyncio.to_thread(self._store.names, *arguments)

    async def diff(self, before: str, after: str) -> str:
        if before == after:
            return ""
        await asyncio.to_thread(self.create_store)
        patch = await asyncio.to_thread(self._store.raw, "diff-tree", "-p", "-M", *PLAIN_DIFF, before, after)
        return patch.decode(errors="replace")

    async def undo(self, ref: WorkspaceRef, spans: Sequence[tuple[str, str]]) -> list[str]:
        """Take back what changed within each (before, after) span, and name the files.

        Edits made outside the spans stay. If one overlaps with what is taken back, nothing changes.
        """
        return await asyncio.to_thread(self._undo, ref, self._workspaces.path(ref), spans)

    async def restore(self, snapshot: str, ref: WorkspaceRef) -> list[str]:
        """Make a fresh worktree's files those of the snapshot."""
        assert ref.worktree, "a restore would overwrite the user's own work"
        return await self.undo(ref, [(snapshot, await self.take(ref))])

    def _take(self, ref: WorkspaceRef, folder: Path) -> str:
        try:
            self.create_store()
            try:
                return self._write_tree(ref, folder)
            except GitError:
                # A file went away as it was read, or the cache names objects that have been pruned.
                self._cache(ref).unlink(missing_ok=True)
                return self._write_tree(ref, folder)
        except (GitError, OSError) as error:
            raise SnapshotError(f"No snapshot of {folder} could be taken: {error}") from error

    def _cache(self, ref: WorkspaceRef) -> Path:
        """The index of the last snapshot, which spares reading unchanged files again."""
        if ref.worktree:
            return self._home.worktrees / f"{ref.worktree.name}.index"
        return self._home.root / "tmp" / "snapshots" / f"{ref.id}.index"

    def _write_tree(self, ref: WorkspaceRef, folder: Path) -> str:
        names = covered_files(folder, self._home.snapshots, self._home.root)
        cache = self._cache(ref)
        make_folder(cache.parent)
        with tempfile.TemporaryDirectory(dir=cache.parent, prefix=".") as scratch:
            index = Path(scratch) / "index"
            git = Git.pinned(folder, self._home.snapshots).with_index(index)
            if cache.exists():
                shutil.copy2(cache, index)
                if gone := set(git.names("ls-files", "-z")).difference(names):
                    git("update-index", "--force-remove", "-z", "--stdin", stdin=nul_joined(gone))
            git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=nul_joined(names))
            tree = git("write-tree")
            if index.exists():
                index.replace(cache)
        return tree

    def create_store(self) -> None:
        store = self._home.snapshots
        attributes = store / "info" / "attributes"
        # A copy of the Home may have lost the empty `refs` folder, without which Git sees no repository.
        if attributes.exists() and (store / "refs").exists():
            return
        make_folder(store / "info")
        with short_lock(self._home, "snapshots"):
            for name in ("config.lock", "HEAD.lock"):  # Only an earlier, killed attempt can have left them.
                (store / name).unlink(missing_ok=True)
            Git(store)("init", "-q", "--bare", "--object-format=sha1")
            # One sync per snapshot, where the default is one per file.
            self._store("config", "core.fsyncMethod", "batch")
            attributes.write_text(VERBATIM)

    def _undo(self, ref: WorkspaceRef, folder: Path, spans: Sequence[tuple[str, str]]) -> list[str]:
        present = self._files(self._take(ref, folder))
        wanted = dict(present)
        for before, after in reversed(spans):
            self._take_back(wanted, self._files(before), self._files(after))
        # The ignore rules go back first: what they then cover is the user's, and only looked new.
        rules = {name for name in present.keys() | wanted.keys() if os.path.basename(name) == ".gitignore"}
        done = self._write_out(folder, present, wanted, rules)
        covered = set(covered_files(folder, self._home.snapshots, self._home.root)) if done else set(present)
        return sorted(done + self._write_out(folder, present, wanted, (covered | wanted.keys()) - rules))

    def _take_back(self, files: Files, before: Files, after: Files) -> None:
        overlapping = []
        for name in sorted(before.keys() | after.keys()):
            old, new, now = before.get(name), after.get(name), files.get(name)
            if old in (new, now):
                continue
            if now == new and old is None:
                del files[name]
            elif restored := (old if now == new else self._merge(now, new, old)):
                files[name] = restored
            else:
                overlapping.append(name)
        if overlapping:
            raise ConflictError(
                f"Nothing was undone: {', '.join(overlapping)} changed again since, in the same places. "
                "Put those later edits aside first."
            )

    def _merge(self, now: Entry | None, base: Entry | None, other: Entry | None) -> Entry | None:
        if not (now and base and other) or LINK_MODE in (now.mode, base.mode, other.mode):
            return None
        with Scratch() as scratch:
            paths = [scratch / name for name in ("now", "base", "other")]
            for path, entry in zip(paths, (now, base, other), strict=True):
                path.write_bytes(self._store.raw("cat-file", "blob", entry.blob))
            conflicts, merged = self._store.attempt("merge-file", "-p", *map(str, paths), answers=range(256))
        if conflicts:
            return None
        blob = self._store("hash-object", "-w", "--stdin", stdin=merged)
        return Entry(other.mode if now.mode == base.mode else now.mode, blob)

    def _write_out(self, folder: Path, present: Files, wanted: Files, names: set[str]) -> list[str]:
        differing = [name for name in names if present.get(name) != wanted.get(name)]
        removed = [name for name in differing if name not in wanted]
        for name in removed:
            _remove(folder, name)
        written = [name for name in differing if name in wanted and (name in present or _free(folder, name))]
        if written:
            rows = nul_joined(f"{wanted[name].mode} {wanted[name].blob}\t{name}" for name in written)
            with Git.pinned(folder, self._home.snapshots).scratch_index() as git:
                git("update-index", "-z", "--index-info", stdin=rows)
                git("checkout-index", "--all", "--force")
        return removed + written

    def _files(self, snapshot: str) -> Files:
        files = {}
        for row in self._store.names("ls-tree", "-r", "-z", snapshot):
            details, _, name = row.partition("\t")
            mode, _, blob = details.split()
            files[name] = Entry(mode, blob)
        return files


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink(missing_ok=True)
    for parent in Path(name).parents[:-1]:
        if any((folder / parent).iterdir()):
            break
        (folder / parent).rmdir()


def _free(folder: Path, name: str) -> bool:
    """Whether writing there overwrites nothing. What no snapshot covers could not be brought back."""
    parents = [folder / parent for parent in Path(name).parents[:-1]]
    in_the_way = any(path.is_symlink() or path.is_file() for path in parents)
    return not in_the_way and not os.path.lexists(folder / name)
