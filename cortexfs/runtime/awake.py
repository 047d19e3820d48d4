"""Keeping the machine awake while work runs."""

import asyncio
import logging
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from cortexfs.errors import CortexError
from cortexfs.tools.processes import Processes

PATIENCE_SECONDS = 20
"""Work that ends sooner is not worth a process."""
_OWNER = "keep-awake"

log = logging.getLogger(__name__)


def system_inhibitor() -> Sequence[str]:
    """A command that holds off sleep until its stdin closes, as it does if we die. Empty if there is none."""
    if sys.platform == "darwin":
        return ("caffeinate", "-i", "cat")
    if Path("/run/systemd/system").is_dir() and shutil.which("systemd-inhibit"):
        return ("systemd-inhibit", "--what=sleep", "--who=cortexfs", "--why=Agents are at work", "cat")
    return ()


class KeepAwake:
    def __init__(
        self, processes: Processes, inhibitor: Sequence[str] = (), patience: float = PATIENCE_SECONDS
    ) -> None:
        self._processes = processes
        self._inhibitor = inhibitor
        self._patience = patience
        self._holding: asyncio.Task[None] | None = None

    def set_busy(self, busy: bool) -> None:
        if busy and self._holding is None:
            self._holding = asyncio.create_task(self._hold())
        elif not busy and self._holding:
            self._holding.cancel()
            self._holding = None

    async def _hold(self) -> None:
        await asyncio.sleep(self._patience)
        if not (inhibitor := self._inhibitor or system_inhibitor()):
            return
        try:
            child = await self._processes.start(inhibitor, owner=_OWNER, cwd=Path("/"))
        except CortexError as error:
            log.warning("The machine may go to sleep while agents work: %s", error)
            return
        try:
            await child.wait()
            log.warning("The machine may go to sleep while agents work: %s was refused.", inhibitor[0])
        finally:
            await child.stop()
