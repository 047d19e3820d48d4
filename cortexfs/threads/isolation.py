"""A thread's own worktree."""

from cortexfs.errors import CortexError
from cortexfs.sessions.events import SessionMoved
from cortexfs.sessions.run import Run
from cortexfs.threads.job import Services
from cortexfs.workspaces.refs import WorkspaceRef
from cortexfs.workspaces.setup import setup_step
from cortexfs.workspaces.worktrees import Setup, Worktrees


async def enter_worktree(
    services: Services, run: Run, workspace: WorkspaceRef | None, name: str, base: str = "HEAD"
) -> WorkspaceRef:
    """Move the run's root session, and so every step, into a new worktree."""
    if workspace is None:
        raise CortexError("A worktree needs a workspace, and this thread has none.")
    worktrees = Worktrees(services.home, services.workspaces)
    made = await worktrees.create(workspace, name, base, *_supplies(services, run, workspace))
    run.tree.commit(SessionMoved(run.root, made))
    return made


async def require_workspace(services: Services, run: Run, workspace: WorkspaceRef | None) -> None:
    """Raise if a recorded workspace is gone. A worktree is first made usable again, as after a move."""
    if workspace and workspace.worktree:
        await Worktrees(services.home, services.workspaces).ensure(
            workspace, *_supplies(services, run, workspace)
        )
    if workspace:
        services.workspaces.path(workspace)


def _supplies(services: Services, run: Run, workspace: WorkspaceRef) -> tuple[tuple[str, ...], Setup | None]:
    library, project = run.config.current, services.workspaces.path(workspace.origin)
    return library.workspace_settings(project).copy, setup_step(library, services.processes, project)
