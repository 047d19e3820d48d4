"""Notices changes that other processes make to the files that dispatch depends on."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from pathlib import Path

from cortexfs.config.watching import hints
from cortexfs.home.files import make_folder
from cortexfs.home.paths import Home

STEP_MS = 25
WATCHED = ("*/TASKS.yaml", "*/project.json", "*/manager/*/ledger.json")


async def edits(home: Home) -> AsyncGenerator[None, None]:
    make_folder(home.projects)
    seen = None
    async with aclosing(hints(home.projects, step_ms=STEP_MS)) as stream:
        async for _ in stream:
            if (versions := await asyncio.to_thread(_versions, home.projects)) != seen:
                seen = versions
                yield


def _versions(projects: Path) -> dict[Path, tuple[int, int, int]]:
    versions = {}
    for pattern in WATCHED:
        for path in projects.glob(pattern):
            with suppress(FileNotFoundError):  # An editor is replacing it, and another hint will follow.
                status = path.stat()
                versions[path] = (status.st_ino, status.st_mtime_ns, status.st_size)
    return versions
