"""Runs shell commands within a `Confinement`: under bubblewrap on Linux, under Seatbelt on macOS."""

import asyncio
import os
import shutil
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

import cortexfs
from cortexfs.errors import CortexError
from cortexfs.home.scratch import Scratch
from cortexfs.tools.processes import Child, Finished, Processes, probe
from cortexfs.tools.safety.confinement import Confinement
from cortexfs.tools.safety.sandbox_profiles import ISOLATION, SEATBELT, bubblewrap, seatbelt

if TYPE_CHECKING:
    from cortexfs.tools.safety.lookout import Lookout

MACOS = sys.platform == "darwin"
CACHES = (("UV_CACHE_DIR", "~/.cache/uv"), ("GOCACHE", "~/.cache/go-build"), ("npm_config_cache", "~/.npm"))
"""Programs that refuse to work when they cannot write their cache."""
GIT_SETTINGS = "'core.fsync=all' 'maintenance.auto=false' 'gc.auto=0'"
"""Synced commits are built on an agent's. Upkeep in the background would be killed with its command."""
UNSIGNED = "'commit.gpgSign=false' 'tag.gpgSign=false'"
"""The user's keys are hidden, so Git could not sign."""


def problem() -> str | None:
    """Why commands cannot be sandboxed on this machine, with the way out. None when they can."""
    program = SEATBELT if MACOS else shutil.which("bwrap")
    if program is None:
        return "bubblewrap is not installed. Install the package `bubblewrap`; until then each command asks."
    return _try(program)


@cache
def _try(program: str) -> str | None:
    options = (
        ["-p", "(version 1)(allow default)"] if MACOS else [*ISOLATION, "--unshare-net", "--proc", "/proc"]
    )
    if complaint := probe([program, *options, "true"]):
        return (
            f"{program} does not work here ({complaint}). Until it may confine processes, each command asks."
        )
    return None


def shell(line: str) -> list[str]:
    return [shutil.which("bash") or "/bin/sh", "-c", line]


class Prepared(NamedTuple):
    command: list[str]
    lookout: "Lookout | None" = None
    """Only in a sandbox."""

    async def finish(self) -> list[str]:
        """Call it once the command has ended. Returns a sentence on each thing that it left."""
        return await self.lookout.sweep() if self.lookout else []


class Sandbox:
    """What the commands of one owner share: their temporary files and their loopback network."""

    def __init__(self, processes: Processes, owner: str) -> None:
        from cortexfs.tools.safety.git_folders import GitFolders

        self._processes = processes
        self._owner = owner
        self._scratch = Scratch()
        self.scratch = self._scratch.path
        self.written: set[str] = set()
        """The paths that the owner's file tools were allowed to write."""
        self._git_folders = GitFolders()
        self._first_refs: dict[str, str] | None = None
        self._network: tuple[Child, str] | None = None

    @staticmethod
    def of(processes: Processes, owner: str) -> "Sandbox":
        return processes.resource(owner, Sandbox, lambda: Sandbox(processes, owner))

    async def prepare(self, confinement: Confinement, line: str, cwd: Path) -> Prepared:
        command = self._wrap(confinement, line, cwd)
        return Prepared(command, await asyncio.to_thread(self._lookout, confinement, line))

    def _lookout(self, confinement: Confinement, line: str) -> "Lookout":
        from cortexfs.tools.safety.committed import refs_of
        from cortexfs.tools.safety.lookout import Lookout

        if self._first_refs is None:
            self._first_refs = refs_of(confinement.repository)
        return Lookout(confinement, line, self._git_folders, self.written, self._first_refs)

    def _wrap(self, confinement: Confinement, line: str, cwd: Path) -> list[str]:
        variables = _variables(confinement, self.scratch)
        command = ["env", *(f"{name}={value}" for name, value in variables.items()), *shell(line)]
        confinement = replace(confinement, writable=(*confinement.writable, self.scratch))
        if not cwd.is_dir():
            raise CortexError(f"The workspace {cwd} does not exist.")
        _make_folders(confinement)
        if MACOS:
            return [*seatbelt(confinement), *command]
        enter: list[str] = []
        isolate = [] if confinement.network else ["--unshare-net"]
        if isolate and self._network and not self._network[0].ended.done():
            enter, isolate = ["nsenter", "-t", self._network[1], "-U", "-n", "--preserve-credentials"], []
        program = shutil.which("bwrap") or "bwrap"
        options = bubblewrap(confinement, self.scratch, _programs())
        return [*enter, program, *options, *isolate, "--chdir", str(cwd.resolve()), "--", *command]

    async def share_network(self) -> None:
        """Hold one network open for all later commands, so that they reach a server in the background."""
        if MACOS or self._network or not shutil.which("nsenter"):
            return
        # A --dev mount would nest a second user namespace, from which the network could not be joined.
        hold = [
            "bwrap",
            "--unshare-user",
            "--unshare-net",
            "--dev-bind",
            "/",
            "/",
            "sh",
            "-c",
            "echo $$; exec cat",
        ]
        holder = await self._processes.start(hold, owner=self._owner, cwd=self.scratch)
        pid = (await holder.stdout.readline()).decode().strip()
        if not pid:
            complaint = (await holder.stderr.read()).decode(errors="replace")
            raise CortexError(f"Cannot set up the sandbox's network: {complaint}")
        self._network = holder, pid

    async def close(self) -> None:
        await asyncio.to_thread(self._scratch.remove)


async def confined(
    confinement: Confinement | None, processes: Processes, line: str, *, owner: str, cwd: Path
) -> Prepared:
    """How to run a command that the user configured: in the sandbox where there is one, else plainly."""
    if confinement and problem() is None:
        return await Sandbox.of(processes, owner).prepare(confinement, line, cwd)
    return Prepared(shell(line))


async def run_confined(
    confinement: Confinement | None,
    processes: Processes,
    line: str,
    *,
    owner: str,
    cwd: Path,
    timeout: float | None,
    env: Mapping[str, str] | None = None,
) -> Finished:
    prepared = await confined(confinement, processes, line, owner=owner, cwd=cwd)
    try:
        return await processes.run(prepared.command, owner=owner, cwd=cwd, timeout=timeout, env=env)
    finally:
        await prepared.finish()


def _variables(confinement: Confinement, scratch: Path) -> dict[str, str]:
    caches = {
        name: str(scratch / name.lower())
        for name, usual in CACHES
        if confinement.level(os.path.realpath(os.path.expanduser(os.environ.get(name, usual)))) != "writable"
    }
    return {"TMPDIR": str(scratch), "GIT_CONFIG_PARAMETERS": f"{GIT_SETTINGS} {UNSIGNED}", **caches}


def _make_folders(confinement: Confinement) -> None:
    """Only what exists can be opened or closed to a command."""
    hooks = [path for path in confinement.protected if path.name == "hooks"]
    for folder in (*confinement.writable, *hooks):
        if not os.path.lexists(folder):
            folder.mkdir(parents=True, exist_ok=True)


def _programs() -> list[Path]:
    """Installations that commands need even when they lie in a folder which the sandbox replaces."""
    folders = [Path(folder) for folder in os.get_exec_path() if folder.startswith("/")]
    prefixes = [folder.parent for folder in folders if (folder.parent / "lib").is_dir()]
    ours = [Path.home(), Path(sys.prefix), Path(sys.base_prefix), Path(cortexfs.__file__).parent]
    return [*folders, *prefixes, *ours, Path("/etc/resolv.conf").resolve(), Path("/run/current-system")]
