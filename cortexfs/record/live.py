"""A tree that this process may write to."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Protocol

from cortexfs.errors import RecordingError
from cortexfs.home.files import replace_file
from cortexfs.record import bodies, lines
from cortexfs.record.appender import Appender
from cortexfs.record.bases import base_of
from cortexfs.record.events import Event, Reducer, Stamp, TailSetAside, Transaction
from cortexfs.record.folds import Folds
from cortexfs.record.secrets import Secrets
from cortexfs.record.tree import R, Tree

Listener = Callable[[Sequence[Event], Stamp], None]
Follower = Callable[[Sequence[Transaction]], None]

_SLOW_SYNC = 0.002
"""A sync that takes longer than this many seconds is worth moving off the event loop."""


class Keeper(Protocol):
    """What a live tree needs from the store that opened it."""

    secrets: Secrets
    failure: RecordingError | None

    def admit(self, tree: "LiveTree") -> None: ...

    def changed(self, tree: "LiveTree") -> None: ...

    def fail(self, error: RecordingError) -> RecordingError: ...


class LiveTree(Tree):
    def __init__(self, folder: Path, keeper: Keeper) -> None:
        super().__init__(folder)
        self.secrets = keeper.secrets
        self.bodies = bodies.BodyWriter(self._append_body, keeper.secrets, partial(base_of, self))
        self._keeper = keeper
        self._files: tuple[Appender, Appender] | None = None
        """The bodies and the journal, in the order they are synced. They open at the first write."""
        self._listeners: list[Listener] = []
        self._followers: list[Follower] = []
        self._deferred = Folds()
        self._unheard: list[Transaction] = []
        """The lines since the last `catch_up`."""
        self._syncing = asyncio.Lock()
        self._slow_disk = False
        self.writers = 0
        """How many sessions are taking a turn here. With several, a barrier waits a moment to be shared."""

    @property
    def written(self) -> bool:
        return self._files is not None

    def commit(self, *events: Event) -> Stamp:
        """Write one line, a transaction, and fold it in. It is durable after the next `sync`."""
        at = datetime.now(UTC)
        body = lines.encode_body(at, events)
        safe = self.secrets.mask_bytes(body)
        if safe is not body:
            # Live state must be what a later fold gives.
            events = tuple(lines.EventDecoder(map(type, events))(lines.parse_line(b"{" + safe)))
        try:
            journal = self._open()[1]
            line = lines.seal(self.head, safe)
            stamp = Stamp(journal.append(line), at)
        except OSError as error:
            raise self._fail(error) from error
        self.size, self.head = journal.size, lines.hash_of(line)
        self._folds.apply(events, stamp)
        is_news = not self._unheard
        if self._deferred.states or self._followers:
            self._unheard.append((events, stamp))
        if is_news:
            self._keeper.changed(self)
        for listener in self._listeners:
            listener(events, stamp)
        return stamp

    def expect_sync(self) -> None:
        """Set the disk to work for a barrier that comes soon, unless others may still add to it."""
        if self.writers <= 1:
            self._start_writing()

    async def sync(self) -> None:
        """The barrier before anything that the outside can see. Concurrent callers share one."""
        if self.writers > 1:
            await asyncio.sleep(0)
        async with self._syncing:
            if self._keeper.failure:
                raise self._keeper.failure
            if self._files is None or not (self._files[0].dirty or self._files[1].dirty):
                return
            self._start_writing()
            if self._unheard:
                # Unlike `call_soon`, this lets a request leave first: the wait for its reply is free time.
                asyncio.get_running_loop().call_later(0, self.catch_up)
            if self._slow_disk:
                await asyncio.to_thread(self.sync_now)
            else:
                self.sync_now()

    def sync_now(self) -> None:
        began = time.monotonic()
        try:
            for file in self._files or ():
                file.sync()
        except OSError as error:
            raise self._fail(error) from error
        self._slow_disk = time.monotonic() - began > _SLOW_SYNC

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Hear each line once it is folded in, and each announcement. Returns the way to unsubscribe."""
        self._listeners = [*self._listeners, listener]

        def unsubscribe() -> None:
            self._listeners = [other for other in self._listeners if other is not listener]

        return unsubscribe

    def follow(self, follower: Follower) -> Callable[[], None]:
        """Hear the lines from here on in batches, at each `catch_up`. Returns the way to hear the last."""
        self.catch_up()
        self._followers = [*self._followers, follower]

        def unfollow() -> None:
            self.catch_up()
            self._followers = [other for other in self._followers if other is not follower]

        return unfollow

    def defer(self, *reducers: type[Reducer]) -> None:
        """Fold these only at each `catch_up`. `state` still gives them current, but they do not stay so."""
        self.catch_up()
        self._deferred.add((each for each in reducers if each not in self._folds.states), self.scan)

    def load(self, *reducers: type[Reducer]) -> None:
        super().load(*(each for each in reducers if each not in self._deferred.states))

    def catch_up(self) -> None:
        """Give the latest lines to those that need not hear each at once. Every barrier leads to one."""
        unheard, self._unheard = self._unheard, []
        for events, stamp in unheard:
            self._deferred.apply(events, stamp)
        for follower in self._followers if unheard else ():
            follower(unheard)

    def announce(self, event: Event) -> None:
        """Tell listeners of something that is not recorded, such as a piece of streamed text."""
        for listener in self._listeners:
            listener((event,), Stamp(self.size, datetime.now(UTC)))

    def set_tail_aside(self) -> None:
        """Move a torn last line into a file of its own, and record that."""
        name, torn = f"journal.torn-{self.size}-{os.urandom(2).hex()}", self.torn
        try:
            self._keeper.admit(self)
            replace_file(self.folder / name, torn)
            os.truncate(self.journal, self.size)
        except OSError as error:
            raise self._fail(error) from error
        self.torn = b""
        self.commit(TailSetAside(name, len(torn)))

    def close(self) -> None:
        for file in self._files or ():
            file.close()
        self._files = None

    def _unfolded(self, reducer: type[R]) -> R:
        state: R | None = self._deferred.states.get(reducer)
        if state is None:
            return super()._unfolded(reducer)
        self.catch_up()
        return state

    def _start_writing(self) -> None:
        try:
            for file in self._files or ():
                file.start_writing()
        except OSError as error:
            raise self._fail(error) from error

    def _append_body(self, frame: bytes) -> int:
        try:
            return self._open()[0].append(frame)
        except OSError as error:
            raise self._fail(error) from error

    def _open(self) -> tuple[Appender, Appender]:
        if self._keeper.failure:
            raise self._keeper.failure
        if self._files is None:
            self._keeper.admit(self)
            self._files = (Appender(self.folder / bodies.FILE), Appender(self.journal))
        return self._files

    def _fail(self, error: OSError) -> RecordingError:
        return self._keeper.fail(
            RecordingError(
                f"Cannot write the record in {self.folder}: {error.strerror}. All work has stopped; what was "
                "recorded is intact. Mend the cause, then resume."
            )
        )
