"""A thread's own worktree."""

import asyncio

from cortexfs.config.library import Library
from cortexfs.errors import CortexError, RecordingError
from cortexfs.record.live import LiveTree
from cortexfs.sessions.events import CANCELLED, Outcome, SessionMoved
from cortexfs.sessions.run import Run
from cortexfs.threads.events import ThreadWarned
from cortexfs.threads.job import Services
from cortexfs.threads.recovery import cut_off
from cortexfs.threads.state import Thread
from cortexfs.threads.timeline import commit_at, last_snapshot
from cortexfs.workspaces.refs import WorkspaceRef
from cortexfs.workspaces.setup import Preparer, Saved
from cortexfs.workspaces.snapshots import Snapshots
from cortexfs.workspaces.worktrees import Worktrees


async def plan_worktree(services: Services, workspace: WorkspaceRef | None, name: str) -> WorkspaceRef:
    if workspace is None:
        raise CortexError("A worktree needs a workspace, and this thread has none.")
    return await _worktrees(services).plan(workspace, name)


async def make_worktree(services: Services, run: Run, thread: Thread, planned: WorkspaceRef) -> None:
    """For a thread that is recorded already, so that it can be watched, cancelled and resumed meanwhile."""
    try:
        await _preparer(services, run.config.current).make(planned)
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
    made = await _worktrees(services).plan(workspace, name, base)
    await _preparer(services, run.config.current).make(made)
    run.tree.commit(SessionMoved(run.root, made))
    return made


async def require_workspace(
    services: Services, library: Library, tree: LiveTree, thread: Thread
) -> list[ThreadWarned]:
    """Raise if a recorded workspace is gone. A worktree is first made usable again, as after a move."""
    workspace, notes = thread.created.workspace, []
    if workspace and workspace.worktree:
        saved = None
        if last := last_snapshot(tree, thread.id):
            snapshots = Snapshots(services.home, services.workspaces, tree.secrets)
            saved = Saved(snapshots, last, commit_at(tree, thread.id, last))
        notes = await _preparer(services, library).recover(workspace, saved)
    if workspace:
        services.workspaces.path(workspace)
    # One whose setup failed is gone too, but has held nothing.
    return [ThreadWarned(thread.id, note) for note in notes if thread.step_count]


def _worktrees(services: Services) -> Worktrees:
    return Worktrees(services.home, services.workspaces)


def _preparer(services: Services, library: Library) -> Preparer:
    return Preparer(_worktrees(services), services.workspaces, library, services.processes)
