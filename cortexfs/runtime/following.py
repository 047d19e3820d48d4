"""A run's events as they happen, in batches, up to and including its result."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import closing
from typing import TYPE_CHECKING

from cortexfs.home.lock import is_locked
from cortexfs.home.paths import Home
from cortexfs.reports.events import RunEvents
from cortexfs.reports.lookup import find, plain, qualified
from cortexfs.reports.narration import Told
from cortexfs.threads.state import Threads

if TYPE_CHECKING:
    from cortexfs.runtime.runs import RunHandle

PAUSE_SECONDS = 0.05
"""Between batches. One is given even when it is empty, so that a display can show time passing."""

Batches = AsyncIterator[list[Told]]


async def follow_live(home: Home, handle: "RunHandle", after: int = 0) -> Batches:
    """In the owner. This also reports a run whose end could not be recorded."""
    ending = asyncio.ensure_future(handle.wait())
    try:
        with closing(RunEvents(home, handle.run_id, after, handle.tree)) as events:
            while events.result is None:
                if ending.done():
                    events.end(ending.result())
                yield events.read()
                await asyncio.wait([ending], timeout=PAUSE_SECONDS)
    finally:
        ending.cancel()


async def follow_record(home: Home, run_id: str, after: int = 0) -> Batches:
    """From the journal, in any process. An unknown run is an error here, before the first batch."""
    events = await asyncio.to_thread(RunEvents, home, run_id, after)

    async def batches() -> Batches:
        yield events.read()
        while events.result is None:
            await asyncio.sleep(PAUSE_SECONDS)
            yield events.read()

    return batches()


async def follow_thread(home: Home, id: str) -> Batches:
    """A thread's current run, and those that take it up after a wait, while the Home has an owner."""
    tree = find(home, id, Threads)
    thread, followed = tree.state(Threads)[plain(id)], None
    result: list[Told] = []
    while thread.run != followed or (
        thread.ending is None and result[0]["status"] == "waiting" and is_locked(home)
    ):
        if thread.run == followed:
            yield []
            await asyncio.sleep(PAUSE_SECONDS)
        else:
            followed = thread.run
            async for batch in await follow_record(home, qualified(followed, tree.key)):
                result = [event for event in batch if event["type"] == "result"]
                yield batch[: len(batch) - len(result)]
        tree.refresh()
    yield result
