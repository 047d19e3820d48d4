"""Worktrees give agents a checkout and a branch of their own, beside the user's."""

import asyncio
import logging
import os
import re
import shutil
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from cortexfs.errors import CortexError
from cortexfs.home.git import Git, GitError
from cortexfs.home.lock import short_lock
from cortexfs.home.paths import Home
from cortexfs.workspaces import branches
from cortexfs.workspaces.checkout import Checkout
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces, Worktree, repository_root

T = TypeVar("T")
Setup = Callable[[Path], Awaitable[None]]

# Each branch has a folder of refs to itself, which is all that a sandbox needs to let it move.
BRANCH = "cortex-work/{}/head"


class Worktrees:
    def __init__(self, home: Home, workspaces: Workspaces) -> None:
        self._home = home
        self._workspaces = workspaces
        # Git's list of worktrees is not safe against concurrent changes.
        self._turn = asyncio.Lock()

    async def plan(self, ref: WorkspaceRef, name: str, base: str = "HEAD") -> WorkspaceRef:
        """The reference that a new worktree will have. Nothing is written."""
        return replace(ref, worktree=await asyncio.to_thread(self._plan, ref, name, base))

    async def make(self, planned: WorkspaceRef, copy: Sequence[str] = (), setup: Setup | None = None) -> None:
        """Make a planned worktree, or leave nothing of it. `copy` names files of the user's to take along."""
        try:
            await self.ensure(planned, copy, setup)
        except BaseException:
            await asyncio.shield(self._clear_away(planned))
            raise

    async def ensure(self, ref: WorkspaceRef, copy: Sequence[str] = (), setup: Setup | None = None) -> None:
        """Make a recorded worktree usable: after a move, an unfinished setup, or the loss of its folder."""
        if not await self.exclusively(ref, Checkout.attach):
            return
        checkout = await asyncio.to_thread(self.open, ref)
        copied = await asyncio.to_thread(self._copy, ref, checkout, copy)
        if setup:
            await setup(self._workspaces.path(ref))
        await asyncio.to_thread(checkout.note_supplied, copied, set_up=setup is not None)

    async def remove_if_clean(self, ref: WorkspaceRef, merged_into: str | None = None) -> str | None:
        """Remove the worktree and its branch if that provably loses nothing; else say why it is kept."""

        def remove(checkout: Checkout) -> str | None:
            reason = checkout.why_keep(merged_into or checkout.worktree.base)
            if reason is None:
                checkout.remove()
            return reason

        try:
            return await self.exclusively(ref, remove)
        except CortexError as error:
            return str(error)

    async def discard(self, ref: WorkspaceRef) -> None:
        """Remove the worktree and its branch, with any work in them."""
        await self.exclusively(ref, Checkout.remove)

    async def commit(self, ref: WorkspaceRef, message: str) -> None:
        """Put the worktree's work on its branch."""
        await self.exclusively(ref, lambda checkout: checkout.commit(message))

    async def land(self, ref: WorkspaceRef, message: str) -> list[str]:
        """Commit the work, merge it into the user's checkout and clear up. Returns the changed files."""

        def merge(checkout: Checkout) -> list[str]:
            tip = checkout.commit(message)
            return branches.land(checkout.repository, tip, f"Merge branch '{checkout.worktree.branch}'")

        files = await self.exclusively(ref, merge)
        await self.remove_if_clean(ref, merged_into="HEAD")
        return files

    def repository(self, ref: WorkspaceRef) -> Git:
        """Git at the top of the user's checkout."""
        path = self._workspaces.path(ref.origin)
        root = repository_root(path)
        if root is None:
            raise CortexError(f"A worktree needs a Git repository, and {path} is not in one.")
        return Git(root)

    def open(self, ref: WorkspaceRef) -> Checkout:
        if ref.worktree is None:
            raise CortexError(f"This work was done in {ref.name} itself, not in a worktree.")
        return Checkout(self.repository(ref), self._home.worktrees / ref.worktree.name, ref.worktree)

    async def _clear_away(self, ref: WorkspaceRef) -> None:
        """A failure here must not take the place of the error or cancellation that led to it."""
        try:
            await self.discard(ref)
        except CortexError as error:
            logging.getLogger(__name__).warning("An unused worktree is left behind: %s", error)

    async def exclusively(self, ref: WorkspaceRef, job: Callable[[Checkout], T]) -> T:
        def locked() -> T:
            with short_lock(self._home, "worktrees"):
                self._clear_drafts()
                return job(self.open(ref))

        async with self._turn:
            try:
                return await asyncio.to_thread(locked)
            except OSError as error:
                raise CortexError(f"The worktree of {ref.name} cannot be used: {error}") from error

    def _clear_drafts(self) -> None:
        """A worktree is made in a hidden folder under the lock, so one that is there now is from a kill."""
        for draft in self._home.worktrees.glob(".*/"):
            shutil.rmtree(draft, ignore_errors=True)

    def _plan(self, ref: WorkspaceRef, name: str, base: str) -> Worktree:
        repository = self.repository(ref)
        commit = (self.open(ref).git if ref.worktree else repository).commit_of(base)
        if commit is None:
            advice = "Make a first commit there." if base == "HEAD" else "Name a branch, tag or commit."
            raise GitError(
                f"{base!r} is no commit in {repository.folder}, so no worktree can start. {advice}"
            )
        words = "-".join(re.findall(r"[a-z0-9]+", name.lower()))[:40].strip("-")
        unique = f"{words or 'work'}-{os.urandom(3).hex()}"
        subfolder = "/".join(self._workspaces.path(ref.origin).relative_to(repository.folder).parts)
        return Worktree(unique, BRANCH.format(unique), commit, subfolder)

    def _copy(self, ref: WorkspaceRef, checkout: Checkout, names: Sequence[str]) -> list[str]:
        source = self._workspaces.path(ref.origin)
        target = checkout.folder / checkout.worktree.subfolder
        try:
            target.mkdir(parents=True, exist_ok=True)
            for name in names:
                _copy_into(source, target, name)
        except OSError as error:
            raise CortexError(f"A file under `copy` could not be put into the worktree: {error}") from error
        return [str(Path(checkout.worktree.subfolder, name)) for name in names]


def _copy_into(source: Path, target: Path, name: str) -> None:
    if not (target / name).resolve().is_relative_to(target.resolve()):
        raise CortexError(f"`copy` in settings.json names {name!r}, which is outside the workspace.")
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    if (source / name).is_dir():
        _copy_folder(source / name, target / name)
    else:
        shutil.copy2(source / name, target / name)


def _copy_folder(source: Path, target: Path) -> None:
    def links_in_place(folder: str, names: list[str]) -> list[str]:
        """An earlier attempt may have made them. A link can be neither made again nor written through."""
        return [name for name in names if (target / Path(folder).relative_to(source) / name).is_symlink()]

    shutil.copytree(source, target, symlinks=True, ignore=links_in_place, dirs_exist_ok=True)
