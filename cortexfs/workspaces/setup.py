"""A project's `setup` command, which makes a fresh worktree ready for work."""

from pathlib import Path

from msgspec.structs import replace

from cortexfs.config.library import Library
from cortexfs.errors import CortexError
from cortexfs.tools.base import Site
from cortexfs.tools.processes import Processes
from cortexfs.tools.safety.confinement import confinement_for
from cortexfs.tools.safety.sandbox import run_confined
from cortexfs.workspaces.worktrees import Setup

SETUP_SECONDS = 1800
SHOWN_CHARACTERS = 2000


def setup_step(library: Library, processes: Processes, project: Path) -> Setup | None:
    """For `Worktrees.create` and `ensure`. `project` is the user's checkout."""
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
