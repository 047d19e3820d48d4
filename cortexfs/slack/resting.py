"""Threads that wait between runs. One can end with no run to report it, also while no server is up."""

import asyncio
from collections.abc import Iterator

from msgspec.structs import replace

from cortexfs.errors import CortexError, NotFoundError
from cortexfs.home.paths import Home
from cortexfs.record.store import folder_of
from cortexfs.record.tree import JOURNAL
from cortexfs.reports.phrases import spend, verdict
from cortexfs.reports.threads import thread_status
from cortexfs.slack.channel import Post
from cortexfs.slack.memory import Memory, Rest, Topic, Watch
from cortexfs.slack.outbox import Outbox

LOOK_SECONDS = 1
WENT_ON = "went on"


class Resting:
    """Keeps their progress messages true. The caller saves after `began` and `ended`."""

    def __init__(self, home: Home, memory: Memory, outbox: Outbox) -> None:
        self._home, self._memory, self._outbox = home, memory, outbox
        self._watched = memory.state.watched
        self._sizes: dict[str, int | None] = {}
        """By thread: the size of its journal when it was last seen to wait."""

    def began(self, topic: Topic, run: str) -> None:
        if (earlier := self._watched.get(topic.thread)) and earlier.rest:
            self._close(earlier.rest, WENT_ON)
        self._watched[topic.thread] = Watch(topic.session, run)
        self._sizes.pop(topic.thread, None)

    def ended(self, run: str, rest: Rest | None) -> None:
        thread = next((id for id, watch in self._watched.items() if watch.run == run), None)
        if thread and rest:
            self._watched[thread] = replace(self._watched[thread], rest=rest)
        elif thread:
            del self._watched[thread]
        elif rest:
            self._close(rest, WENT_ON)  # Its next run began before this one was told to its end.

    async def watch(self) -> None:
        while True:
            for thread, watch in list(self._changed()):
                ending = await asyncio.to_thread(self._ending, thread)
                if ending and watch.rest and self._watched.get(thread) is watch:
                    self._tell(watch.rest, *ending)
                    del self._watched[thread], self._sizes[thread]
                    self._memory.save()
            await asyncio.sleep(LOOK_SECONDS)

    def _changed(self) -> Iterator[tuple[str, Watch]]:
        for thread, watch in self._watched.items():
            if watch.rest and (size := self._size(watch.session)) != self._sizes.get(thread, -1):
                self._sizes[thread] = size
                yield thread, watch

    def _size(self, session: str) -> int | None:
        try:
            return (folder_of(self._home, session) / JOURNAL).stat().st_size
        except OSError:
            return None  # Reading the thread gives the cause.

    def _ending(self, thread: str) -> tuple[str, str] | None:
        """How it ended and what else to say, unless it has not."""
        try:
            view = thread_status(self._home, thread, output_limit=0)
        except NotFoundError:
            return "deleted", "It is no longer in the Home."
        except CortexError as error:
            return "unreadable", str(error)
        if view.status in ("running", "waiting"):
            return None
        return verdict(view.status, view.stop_reason, view.approved), f"In all: {spend(view.accounting)}"

    def _tell(self, rest: Rest, state: str, detail: str) -> None:
        self._close(rest, state)
        self._outbox.add(Post(rest.anchor.channel, rest.anchor.message, f"{rest.title}: {state}\n\n{detail}"))

    def _close(self, rest: Rest, state: str) -> None:
        text = f"{rest.title}: {state} · {rest.spent}"
        self._outbox.add(Post(rest.anchor.channel, rest.anchor.message, text, rest.card, is_last=True))
