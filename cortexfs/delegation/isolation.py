"""A child's own worktree: made before its first turn, and removed after its last if it holds nothing."""

import dataclasses

from cortexfs.delegation.events import WorktreeRequest, WorktreeSettled
from cortexfs.delegation.state import Delegation
from cortexfs.errors import CortexError
from cortexfs.record.events import Event
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import SessionMoved
from cortexfs.sessions.run import Run
from cortexfs.sessions.state import Sessions
from cortexfs.tools.base import Site
from cortexfs.tools.processes import Processes
from cortexfs.workspaces.refs import Workspaces
from cortexfs.workspaces.setup import setup_step
from cortexfs.workspaces.worktrees import Worktrees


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
            await run.tree.sync()
            library, project = run.config.current, self._workspaces.path(ref)
            ref = await self._worktrees.create(
                ref,
                request.name or record.created.description,
                request.base_ref,
                library.workspace_settings(project).copy,
                setup_step(library, self._processes, project),
            )
            run.tree.commit(SessionMoved(session, ref))
        if ref is None or not _owns_worktree(run.tree, record):
            return site
        folder = self._workspaces.path(ref)
        # Snapshots follow the parent's workspace, which this child does not touch.
        return dataclasses.replace(
            site, workspace=folder, project=self._workspaces.path(ref.origin), before_write=None
        )

    async def leave(self, tree: Tree, record: Delegation) -> list[Event]:
        session = record.created.session
        ref = tree.state(Sessions).sessions[session].workspace
        if ref is None or ref.worktree is None or not _owns_worktree(tree, record):
            return []
        kept = await self._worktrees.remove_if_clean(ref)
        if kept is None:
            return [WorktreeSettled(record.id, ref.worktree.branch), SessionMoved(session, ref.origin)]
        # The parent cannot reach the folder, so the work is of use to it only on the branch.
        try:
            await self._worktrees.commit(ref, f"{record.created.description}\n\nDelegation: {record.id}")
        except CortexError as error:
            kept = f"{kept}. That could not be committed: {error}"
        else:
            kept = f"{kept}. All of that is now committed on the branch."
        return [WorktreeSettled(record.id, ref.worktree.branch, kept)]


def abandoned(tree: Tree, record: Delegation) -> list[Event]:
    """After a crash: say where the work is, so that the result names it."""
    ref = tree.state(Sessions).sessions[record.created.session].workspace
    if ref is None or ref.worktree is None or not _owns_worktree(tree, record):
        return []
    return [WorktreeSettled(record.id, ref.worktree.branch, "it may hold work that is not committed.")]


def _owns_worktree(tree: Tree, record: Delegation) -> bool:
    sessions = tree.state(Sessions).sessions
    own = sessions[record.created.session].workspace
    if own is None or own.worktree is None or own == sessions[record.created.parent].workspace:
        return False
    return record.terms(tree).role != "primary"  # A step's worktree is its thread's.
