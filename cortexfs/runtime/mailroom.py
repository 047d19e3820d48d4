"""Markdown files that people drop into `data/inbox/<session>/` become mail."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path

from cortexfs.errors import CortexError
from cortexfs.home.paths import Home

MAX_BYTES = 10 << 20
_QUIET_SECONDS = 0.2
"""A file is read once it has not changed for this long."""

Deliver = Callable[[str, str, str], Awaitable[None]]
"""Takes the session, the text and a delivery key, and returns once the mail is durable."""


async def watch(home: Home, deliver: Deliver, *, resident: bool) -> None:
    if not resident:
        await asyncio.sleep(0.3)  # Most commands are over by now, and never pay for a watcher.
    home.inbox.mkdir(parents=True, exist_ok=True)
    refused: set[str] = set()
    from cortexfs.config.watching import hints, is_ignored

    async with aclosing(hints(home.inbox)) as changes:
        async for _ in changes:
            await asyncio.sleep(0.05)  # A file in a folder that was only just made may raise no event.
            if seen := {
                file: _modified(file) for file in home.inbox.glob("*/*.md") if not is_ignored(file.name)
            }:
                await asyncio.sleep(_QUIET_SECONDS)
            for file in sorted(seen, key=seen.__getitem__):
                if _modified(file) == seen[file]:
                    await _collect(file, deliver, refused)


async def _collect(file: Path, deliver: Deliver, refused: set[str]) -> None:
    """The file goes only once its text is durable. The key keeps a crash in between from doubling it."""
    version = f"{file}:{_modified(file)}"
    try:
        if version in refused or not (size := file.stat().st_size):
            return
        if size > MAX_BYTES:
            raise CortexError(f"it is larger than {MAX_BYTES >> 20} MiB")
        text = file.read_text(encoding="utf-8-sig")
        key = hashlib.sha256(f"{file.name}:{_modified(file)}:{text}".encode()).hexdigest()[:16]
        await deliver(file.parent.name, text, f"file:{key}")
        if version == f"{file}:{_modified(file)}":
            file.unlink()
    except (CortexError, OSError, UnicodeDecodeError) as error:
        refused.add(version)
        logging.getLogger(__name__).warning("%s was not delivered: %s", file, error)


def _modified(file: Path) -> int:
    return file.stat().st_mtime_ns if file.exists() else 0
