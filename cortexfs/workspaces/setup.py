"""Making a worktree ready for work: the project's `copy` and `setup`, and the work of a lost folder."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cortexfs.config.library import Library
from cortexfs.errors import CortexError
from cortexfs.text import shorten
from cortexfs.tools.base import Site
from cortexfs.tools.processes import Processes
from cortexfs.tools.safety.confinement import confinement_for
from cortexfs.tools.safety.sandbox import run_confined
from cortexfs.workspaces.checkout import Checkout
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces
from cortexfs.workspaces.snapshots import Snapshots
from cortexfs.workspaces.worktrees import Setup, Worktrees

SETUP_SECONDS = 1800
SHOWN_CHARACTERS = 2000

_FROM_BRANCH = "The worktree was gone, and is made again with only what its branch holds."
_FROM_SNAPSHOT = (
    "The worktree was gone, and is restored from the thread's last snapshot. "
    "That lacks ignored files, and the edits of a step that was killed."
)
_COMMITTED_SINCE = "These are as the branch's later commits have them, not as in the last snapshot: "


class Saved(NamedTuple):
    """The last that is known of a worktree's files."""

    snapshots: Snapshots
    snapshot: str
    commit: str | None
    """Where the branch stood then, unless that was its base."""


class Preparer:
    def __init__(
        self,
        worktrees: Worktrees,
        workspaces: Workspaces,
        library: Library,
        processes: Processes,
    ) -> None:
        self._worktrees = worktrees
        self._workspaces = workspaces
        self._library = library
        self._processes = processes

    async def make(self, planned: WorkspaceRef) -> None:
        await self._worktrees.make(planned, *self._supplies(planned))

    async def recover(self, ref: WorkspaceRef, saved: Saved | None = None) -> list[str]:
        """Make a recorded worktree usable. If its folder was lost, gives sentences on what it now holds."""
        lost = await self._worktrees.exclusively(ref, Checkout.note_loss)
        await self._worktrees.ensure(ref, *self._supplies(ref))
        if not lost:
            return []
        notes = await self._bring_back(ref, saved) if saved else [_FROM_BRANCH]
        await self._worktrees.exclusively(ref, Checkout.note_restored)
        return notes

    async def _bring_back(self, ref: WorkspaceRef, saved: Saved) -> list[str]:
        """Commits since the snapshot may be the user's, or merge other work, so their files stay."""
        snapshots, snapshot, commit = saved
        later = await self._worktrees.exclusively(ref, lambda checkout: checkout.committed_since(commit))
        notes = [_FROM_SNAPSHOT, *(await snapshots.restore(snapshot, ref, later)).gaps]
        if later and (names := await snapshots.changed(snapshot, (await snapshots.take(ref)).snapshot)):
            notes.append(_COMMITTED_SINCE + shorten(", ".join(names), 1000))
        return notes

    def _supplies(self, ref: WorkspaceRef) -> tuple[tuple[str, ...], Setup | None]:
        project = self._workspaces.path(ref.origin)
        setup = _setup_step(self._library, self._processes, project)
        return self._library.workspace_settings(project).copy, setup


def _setup_step(library: Library, processes: Processes, project: Path) -> Setup | None:
    """The project's `setup` command. `project` is the user's checkout."""
    settings = library.workspace_settings(project)
    if not (command := settings.setup):
        return None

    async def setup(folder: Path) -> None:
        # The command is the user's, but the files that it runs may be an agent's, so it is confined.
        # It has the network, since installing dependencies is what it is for.
        site = Site(library.source.home, folder, project=project)
        confinement = confinement_for(site, library.settings, settings)
        owner = f"setup:{folder}"
        try:
            finished = await run_confined(
                confinement and replace(confinement, network=True),
                processes,
                command,
                owner=owner,
                cwd=folder,
                timeout=SETUP_SECONDS,
            )
        finally:
            await processes.end(owner)
        if finished.timed_out or finished.code:
            how = f"took over {SETUP_SECONDS} s" if finished.timed_out else f"exited with {finished.code}"
            output = (finished.stdout + finished.stderr)[-SHOWN_CHARACTERS:]
            raise CortexError(f"The worktree's setup command `{command}` {how}.\n{output}".rstrip())

    return setup
