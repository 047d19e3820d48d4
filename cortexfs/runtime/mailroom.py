"""Markdown files that people drop into `data/inbox/<session>/` become mail."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path

from cortexfs.errors import CortexError
from cortexfs.home.files import make_folder
from cortexfs.home.paths import Home

MAX_BYTES = 10 << 20
_QUIET_SECONDS = 0.2
"""A file is read once it has not changed for this long."""

Deliver = Callable[[str, str, str], None]
"""Takes the session, the text and a delivery key, and returns once the mail is durable."""


class Mailroom:
    def __init__(self, home: Home, deliver: Deliver) -> None:
        self._inbox = home.inbox
        self._deliver = deliver
        self._refused: set[tuple[Path, int]] = set()

    async def watch(self) -> None:
        from cortexfs.config.watching import hints

        make_folder(self._inbox)
        async with aclosing(hints(self._inbox)) as changes:
            async for _ in changes:
                await self._look(after=0.05)  # A file in a folder that was only just made may raise no event.

    async def poll(self) -> None:
        """For a one-shot command, which would spend more on loading a watcher than on looking."""
        while True:
            await self._look(after=0.3)

    async def _look(self, after: float) -> None:
        await asyncio.sleep(after)
        if found := self._find("*"):
            await asyncio.sleep(_QUIET_SECONDS)
            self._collect(found)

    def collect_for(self, session: str) -> None:
        """Take what waits for this session now, so that the run which is starting there sees it."""
        self._collect(self._find(session))

    def _find(self, folders: str) -> list[tuple[Path, int]]:
        files = [(file, _modified(file)) for file in self._inbox.glob(f"{folders}/[!.#]*.md")]
        return sorted((each for each in files if each not in self._refused), key=lambda each: each[1])

    def _collect(self, found: list[tuple[Path, int]]) -> None:
        for file, modified in found:
            try:
                if _modified(file) == modified and file.stat().st_size:
                    self._take(file, modified)
            except (CortexError, OSError, UnicodeDecodeError) as error:
                self._refused.add((file, modified))
                logging.getLogger(__name__).warning("%s was not delivered: %s", file, error)

    def _take(self, file: Path, modified: int) -> None:
        """The file goes only once its text is durable. The key keeps a crash in between from doubling it."""
        if file.stat().st_size > MAX_BYTES:
            raise CortexError(f"it is larger than {MAX_BYTES >> 20} MiB")
        text = file.read_text(encoding="utf-8-sig")
        key = hashlib.sha256(f"{file.name}:{modified}:{text}".encode()).hexdigest()[:16]
        self._deliver(file.parent.name, text, f"file:{key}")
        if _modified(file) == modified:
            file.unlink()


def _modified(file: Path) -> int:
    return file.stat().st_mtime_ns if file.exists() else 0
