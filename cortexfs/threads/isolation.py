"""A thread's own worktree."""

import asyncio

from cortexfs.config.library import Library
from cortexfs.errors import CortexError, RecordingError
from cortexfs.record.live import LiveTree
from cortexfs.sessions.events import CANCELLED, Outcome, SessionMoved
from cortexfs.sessions.run import Run
from cortexfs.text import shorten
from cortexfs.threads.events import ThreadWarned
from cortexfs.threads.job import Services
from cortexfs.threads.recovery import cut_off
from cortexfs.threads.state import Thread
from cortexfs.threads.timeline import last_snapshot
from cortexfs.workspaces.refs import WorkspaceRef
from cortexfs.workspaces.setup import setup_step
from cortexfs.workspaces.snapshots import Snapshots
from cortexfs.workspaces.worktrees import Setup, Worktrees

_FROM_SNAPSHOT = (
    "The worktree was gone, and is restored from the thread's last snapshot. "
    "That lacks ignored files, and the edits of a step that was killed."
)
_FROM_BRANCH = (
    "The worktree was gone, and is made again from its branch. These differ from the last snapshot: "
)


async def plan_worktree(services: Services, workspace: WorkspaceRef | None, name: str) -> WorkspaceRef:
    if workspace is None:
        raise CortexError("A worktree needs a workspace, and this thread has none.")
    return await _worktrees(services).plan(workspace, name)


async def make_worktree(services: Services, run: Run, thread: Thread, planned: WorkspaceRef) -> None:
    """For a thread that is recorded already, so that it can be watched, cancelled and resumed meanwhile."""
    try:
        await _worktrees(services).make(planned, *_supplies(services, run.config.current, planned))
    except asyncio.CancelledError:
        run.tree.commit(cut_off(thread, run.stop or CANCELLED))
        raise
    except RecordingError:
        raise
    except CortexError as error:
        run.tree.commit(cut_off(thread, Outcome.of_error(error)))
        raise


async def enter_worktree(
    services: Services, run: Run, workspace: WorkspaceRef, name: str, base: str
) -> WorkspaceRef:
    """Move the run's root session, and so every step, into a new worktree."""
    supplies = _supplies(services, run.config.current, workspace)
    made = await _worktrees(services).create(workspace, name, base, *supplies)
    run.tree.commit(SessionMoved(run.root, made))
    return made


async def require_workspace(
    services: Services, library: Library, tree: LiveTree, thread: Thread
) -> list[ThreadWarned]:
    """Raise if a recorded workspace is gone. A worktree is first made usable again, as after a move."""
    workspace, notes = thread.created.workspace, []
    if workspace and workspace.worktree:
        is_new = await _worktrees(services).ensure(workspace, *_supplies(services, library, workspace))
        if is_new and (last := last_snapshot(tree, thread.id)):
            notes = await _bring_back(services, tree, workspace, last)
    if workspace:
        services.workspaces.path(workspace)
    return [ThreadWarned(thread.id, note) for note in notes]


async def _bring_back(
    services: Services, tree: LiveTree, workspace: WorkspaceRef, snapshot: str
) -> list[str]:
    """In a worktree that was made again, the next step would otherwise judge files without the work."""
    snapshots = Snapshots(services.home, services.workspaces, tree.secrets)
    if await _worktrees(services).has_commits(workspace):
        # Its commits may be the user's, and later than the snapshot.
        names = await snapshots.changed(snapshot, (await snapshots.take(workspace)).snapshot)
        return [_FROM_BRANCH + shorten(", ".join(names), 1000)] if names else []
    try:
        return [_FROM_SNAPSHOT, *(await snapshots.restore(snapshot, workspace)).gaps]
    except BaseException:
        await asyncio.shield(_worktrees(services).discard(workspace))  # The next attempt must restore too.
        raise


def _worktrees(services: Services) -> Worktrees:
    return Worktrees(services.home, services.workspaces)


def _supplies(
    services: Services, library: Library, workspace: WorkspaceRef
) -> tuple[tuple[str, ...], Setup | None]:
    project = services.workspaces.path(workspace.origin)
    return library.workspace_settings(project).copy, setup_step(library, services.processes, project)
