"""Noticing edits. File events are only hints: what changed is decided by comparing scans."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cortexfs.home.paths import Home

LOG = logging.getLogger(__name__)

QUIET_SECONDS = 0.3
_LONGEST_DELAY = 3.0
"""A program that never stops writing here must not hold every reload back."""
_STEP_MS = 20
_RESCAN_MS = 10_000
_BRIEF_SECONDS, _BRIEF_STEP_SECONDS = 3.0, 0.05
_POLL_SECONDS = 1.0
_WATCHED = ("config", "prompts", "plugins")
_IGNORED_FOLDERS = ("__pycache__", "node_modules")
_IGNORED_ENDINGS = ("~", ".swp", ".swo", ".swx", ".tmp", ".bak", ".orig", "___jb_tmp___", "___jb_old___")


@dataclass(frozen=True)
class Scan:
    files: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """What `stat` says of each file, by its path in the Home."""
    folders: set[tuple[str, int]] = field(default_factory=set)
    """The real folders that hold them, with inodes: a folder that was replaced needs a new watch."""

    def changed_since(self, earlier: "Scan") -> set[str]:
        return {path for path, _ in self.files.items() ^ earlier.files.items()}


def is_ignored(name: str) -> bool:
    """Swap, lock and backup files of editors, and what tools leave behind."""
    hidden = name.startswith((".", "#")) and name not in (".claude-plugin", ".mcp.json")
    return hidden or name.endswith(_IGNORED_ENDINGS) or name in _IGNORED_FOLDERS


def scan(home: Home) -> Scan:
    found = Scan(folders={(str(home.root), 0)})
    pending: list[tuple[str, str, tuple[str, ...]]] = [
        (name, os.path.realpath(home.root / name), ()) for name in _WATCHED
    ]
    while pending:
        folder, real, above = pending.pop()
        if real in above:
            continue
        for entry, status in _entries(real, found):
            if entry.is_dir():
                inner = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                pending.append((f"{folder}/{entry.name}", inner, (*above, real)))
            else:
                signature = (status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
                found.files[f"{folder}/{entry.name}"] = signature
    return found


def _entries(folder: str, found: Scan) -> Iterator[tuple[os.DirEntry[str], os.stat_result]]:
    """What vanishes or cannot be listed counts as absent. Loading it is what reports the cause."""
    try:
        with os.scandir(folder) as listing:
            entries = [entry for entry in listing if not is_ignored(entry.name)]
        found.folders.add((folder, os.stat(folder).st_ino))
    except OSError:
        return
    for entry in entries:
        try:
            if entry.is_symlink() and os.path.isdir(target := os.path.dirname(os.path.realpath(entry.path))):
                found.folders.add((target, os.stat(target).st_ino))
            yield entry, entry.stat()
        except OSError:
            LOG.debug("Skipped %s", entry.path, exc_info=True)


class Watcher:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._hint = asyncio.Event()
        self._hinted_at = 0.0

    async def changes(self, last: Scan) -> AsyncGenerator[set[str], None]:
        """The files that changed, once they have been left alone for a moment."""
        while True:
            folders = last.folders
            listener = asyncio.create_task(self._listen(folders))
            try:
                while last.folders == folders:
                    now = await self._settled_scan()
                    changed, last = now.changed_since(last), now
                    if changed:
                        yield changed
            finally:
                listener.cancel()
                await asyncio.wait([listener])

    async def _settled_scan(self) -> Scan:
        await self._hint.wait()
        give_up = time.monotonic() + _LONGEST_DELAY
        while (rest := min(self._hinted_at + QUIET_SECONDS, give_up) - time.monotonic()) > 0:
            await asyncio.sleep(rest)
        self._hint.clear()
        return await asyncio.to_thread(scan, self._home)

    def _note_hint(self) -> None:
        self._hinted_at = time.monotonic() - _STEP_MS / 1000  # Events are handed over one step late.
        self._hint.set()

    async def _listen(self, folders: set[tuple[str, int]]) -> None:
        root = str(self._home.root)

        def matters(path: str) -> bool:
            return os.path.dirname(path) != root or os.path.basename(path) in _WATCHED

        async with aclosing(
            hints(*{path for path, _ in folders}, recursive=False, matters=matters, step_ms=_STEP_MS)
        ) as stream:
            async for _ in stream:
                self._note_hint()


async def poll_briefly(home: Home, start: Scan) -> None:
    """Return at the first change, or after a few seconds. A short command is spared the watcher."""
    give_up = time.monotonic() + _BRIEF_SECONDS
    while time.monotonic() < give_up:
        await asyncio.sleep(_BRIEF_STEP_SECONDS)
        if scan(home) != start:
            return


async def hints(
    *folders: str | Path, recursive: bool = True, matters: Callable[[str], bool] = bool, step_ms: int = 50
) -> AsyncGenerator[None, None]:
    """Yield when something in the folders may have changed: at once, after events, and now and then anyway.

    Events get lost, as in a folder that is brand new, so whoever listens must look for themselves.
    """
    hint, stop = asyncio.Event(), asyncio.Event()

    listener = asyncio.create_task(_relay_events(folders, recursive, matters, step_ms, hint, stop))
    try:
        while True:
            yield
            await hint.wait()
            hint.clear()
    finally:
        # Cancelling `awatch` would wait for its timeout, while the stop event ends it within one step.
        stop.set()
        await asyncio.shield(listener)


async def _relay_events(
    folders: Sequence[str | Path],
    recursive: bool,
    matters: Callable[[str], bool],
    step_ms: int,
    hint: asyncio.Event,
    stop: asyncio.Event,
) -> None:
    """Set `hint` on each event until `stop` is set. Where there are no events, set it every second."""
    from watchfiles import awatch

    try:
        async for _ in awatch(
            *folders,
            watch_filter=lambda _, path: matters(path),
            recursive=recursive,
            stop_event=stop,
            yield_on_timeout=True,
            step=step_ms,
            debounce=50,
            rust_timeout=_RESCAN_MS,
        ):
            hint.set()
    except FileNotFoundError:
        LOG.debug("A folder vanished before it was watched.")
    except (OSError, RuntimeError) as error:
        LOG.warning("Files cannot be watched (%s), so they are checked every second.", error)
    while not stop.is_set():
        hint.set()
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _POLL_SECONDS)
