"""A child's own worktree: made before its first turn, and removed after its last if it holds nothing."""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from cortexfs.delegation.events import WorktreeRequest, WorktreeSettled
from cortexfs.delegation.outputs.results import worktree_fate
from cortexfs.delegation.state import Delegation
from cortexfs.errors import CortexError
from cortexfs.record.events import Event
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import RunNoticed, SessionMoved
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Sessions
from cortexfs.tools.base import Site
from cortexfs.tools.processes import Processes
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces
from cortexfs.workspaces.setup import Preparer
from cortexfs.workspaces.worktrees import Worktrees


class _Owned(NamedTuple):
    ref: WorkspaceRef
    branch: str


class Isolation:
    def __init__(self, workspaces: Workspaces, worktrees: Worktrees, processes: Processes) -> None:
        self._workspaces = workspaces
        self._worktrees = worktrees
        self._processes = processes

    async def enter(self, run: Run, record: Delegation, request: WorktreeRequest | None, site: Site) -> Site:
        """The site at which the child works. One that is in a worktree already stays there."""
        session = record.created.session
        ref = run.tree.state(Sessions).sessions[session].workspace
        if request and request.create and not (ref and ref.worktree):
            if ref is None:
                raise CortexError("A worktree needs a workspace, and this session has none.")
            name = request.name or record.created.description
            await self._make(run, session, await self._worktrees.plan(ref, name, request.base_ref))
        elif owned := _own_worktree(run.tree, record):
            await self._restore(run, record, owned, request or WorktreeRequest())
        if (owned := _own_worktree(run.tree, record)) is None:
            return site
        folder, project = (self._workspaces.path(each) for each in (owned.ref, owned.ref.origin))
        # Snapshots follow the parent's workspace, which this child does not touch.
        return replace(site, workspace=folder, project=project, before_write=None)

    async def _restore(self, run: Run, record: Delegation, owned: _Owned, request: WorktreeRequest) -> None:
        """Since the child's last delegation, its folder may have been removed or left half set up."""
        ref, branch = owned
        if self._has_folder(ref) or await asyncio.to_thread(self._has_branch, owned):
            for note in await self._preparer(run).recover(ref):
                run.notice("warning", f"{record.id}: {note}")
            return
        # Made again under its name, it would start at the old base, without the work that was merged since.
        run.notice("warning", f"{record.id}: The branch {branch} is gone, so a new worktree is made.")
        name = request.name or record.created.description
        planned = await self._worktrees.plan(ref.origin, name, request.base_ref)
        await self._make(run, record.created.session, planned)

    def _has_folder(self, ref: WorkspaceRef) -> bool:
        top = replace(ref, worktree=ref.worktree and replace(ref.worktree, subfolder=""))
        return self._workspaces.find(top) is not None

    def _has_branch(self, owned: _Owned) -> bool:
        return self._worktrees.repository(owned.ref).commit_of(f"refs/heads/{owned.branch}") is not None

    async def _make(self, run: Run, session: str, planned: WorkspaceRef) -> None:
        """It is recorded first, so that a kill during its setup leaves none that nothing knows of."""
        run.tree.commit(SessionMoved(session, planned))
        try:
            await run.tree.sync()
            await self._preparer(run).make(planned)
        except BaseException:
            run.tree.commit(SessionMoved(session, planned.origin))
            raise

    def _preparer(self, run: Run) -> Preparer:
        library = run.config.current
        return Preparer(self._worktrees, self._workspaces, library, self._processes)

    async def leave(self, tree: Tree, record: Delegation) -> list[Event]:
        if (owned := _own_worktree(tree, record)) is None:
            return []
        ref, branch = owned
        if (kept := await self._put_away(ref, record)) is None:
            return [WorktreeSettled(record.id, branch), SessionMoved(record.created.session, ref.origin)]
        settled = WorktreeSettled(record.id, branch, kept)
        return [settled, RunNoticed(record.run, "info", f"{record.id}: {worktree_fate(settled)}")]

    async def _put_away(self, ref: WorkspaceRef, record: Delegation) -> str | None:
        """Remove the worktree, or say why it is kept."""
        if not self._has_folder(ref):
            return "its folder has been deleted, and whatever was not committed is lost."
        if (kept := await self._worktrees.remove_if_clean(ref)) is None:
            return None
        # The parent cannot reach the folder, so the work is of use to it only on the branch.
        try:
            await self._worktrees.commit(ref, f"{record.created.description}\n\nDelegation: {record.id}")
        except CortexError as error:
            return f"{kept}. That could not be committed: {error}"
        return f"{kept}. All of that is now committed on the branch."


def has_worktree(tree: Tree, record: Delegation) -> bool:
    return _own_worktree(tree, record) is not None


def abandoned(tree: Tree, record: Delegation) -> list[Event]:
    """After a crash: say where the work is, so that the result names it."""
    owned = _own_worktree(tree, record)
    return (
        [WorktreeSettled(record.id, owned.branch, "it may hold work that is not committed.")] if owned else []
    )


def _own_worktree(tree: Tree, record: Delegation) -> _Owned | None:
    """Not one that it shares with its parent, nor a step's, which is its thread's."""
    sessions = tree.state(Sessions).sessions
    ref = sessions[record.created.session].workspace
    if ref is None or ref.worktree is None or ref == sessions[record.created.parent].workspace:
        return None
    return None if record.terms(tree).role == "primary" else _Owned(ref, ref.worktree.branch)
