"""A thread's own worktree."""

import asyncio

from cortexfs.errors import CortexError, RecordingError
from cortexfs.sessions.events import CANCELLED, Outcome, SessionMoved
from cortexfs.sessions.run import Run
from cortexfs.threads.job import Services
from cortexfs.threads.recovery import cut_off
from cortexfs.threads.state import Thread
from cortexfs.workspaces.refs import WorkspaceRef
from cortexfs.workspaces.setup import setup_step
from cortexfs.workspaces.worktrees import Setup, Worktrees


async def plan_worktree(services: Services, workspace: WorkspaceRef | None, name: str) -> WorkspaceRef:
    if workspace is None:
        raise CortexError("A worktree needs a workspace, and this thread has none.")
    return await _worktrees(services).plan(workspace, name)


async def make_worktree(services: Services, run: Run, thread: Thread, planned: WorkspaceRef) -> None:
    """For a thread that is recorded already, so that it can be watched, cancelled and resumed meanwhile."""
    try:
        await _worktrees(services).make(planned, *_supplies(services, run, planned))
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
    made = await _worktrees(services).create(workspace, name, base, *_supplies(services, run, workspace))
    run.tree.commit(SessionMoved(run.root, made))
    return made


async def require_workspace(services: Services, run: Run, workspace: WorkspaceRef | None) -> None:
    """Raise if a recorded workspace is gone. A worktree is first made usable again, as after a move."""
    if workspace and workspace.worktree:
        await _worktrees(services).ensure(workspace, *_supplies(services, run, workspace))
    if workspace:
        services.workspaces.path(workspace)


def _worktrees(services: Services) -> Worktrees:
    return Worktrees(services.home, services.workspaces)


def _supplies(services: Services, run: Run, workspace: WorkspaceRef) -> tuple[tuple[str, ...], Setup | None]:
    library, project = run.config.current, services.workspaces.path(workspace.origin)
    return library.workspace_settings(project).copy, setup_step(library, services.processes, project)
