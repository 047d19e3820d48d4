"""Concurrency limits that can change while work is queued, and a session's hold on them."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from itertools import count
from typing import Literal

from cortexfs.sessions.clock import Clock

_RECONSIDER_SECONDS = 1.0
"""A limit can rise with no event to say so, as when memory recovers."""


class Slots:
    """Admits in order of arrival, up to `limit(running)` in all and `per_key` for each key."""

    def __init__(self, limit: Callable[[int], int], per_key: int | None = None) -> None:
        self._limit = limit
        self._per_key = per_key
        self._arrivals = count()
        self._timer: asyncio.TimerHandle | None = None
        self._queues: dict[str, deque[tuple[int, asyncio.Future[None]]]] = {}
        self.running: Counter[str] = Counter()

    def queued(self) -> Counter[str]:
        return +Counter(
            {key: sum(not turn.done() for _, turn in queue) for key, queue in self._queues.items()}
        )

    def try_take(self, key: str) -> bool:
        if self._queues:
            self.reconsider()
        if free := self._has_room() and self._has_room_for(key):
            self.running[key] += 1
        return free

    async def take(self, key: str) -> None:
        if self.try_take(key):
            return
        turn = asyncio.get_running_loop().create_future()
        self._queues.setdefault(key, deque()).append((next(self._arrivals), turn))
        self._poll()
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self.reconsider()
            else:
                self.give_back(key)
            raise

    def give_back(self, key: str) -> None:
        self.running[key] -= 1
        if not self.running[key]:
            del self.running[key]
        if self._queues:
            self.reconsider()

    def reconsider(self) -> None:
        """Admit whatever fits now."""
        while (key := self._next()) is not None and self._has_room():
            self.running[key] += 1
            self._queues[key].popleft()[1].set_result(None)

    def _next(self) -> str | None:
        for key, queue in list(self._queues.items()):
            while queue and queue[0][1].done():
                queue.popleft()
            if not queue:
                del self._queues[key]
        eligible = filter(self._has_room_for, self._queues)
        return min(eligible, key=lambda key: self._queues[key][0][0], default=None)

    def _has_room(self) -> bool:
        running = self.running.total()
        return running < self._limit(running)

    def _has_room_for(self, key: str) -> bool:
        return self._per_key is None or self.running[key] < self._per_key

    def _poll(self) -> None:
        if self._queues and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_RECONSIDER_SECONDS, self._tick)

    def _tick(self) -> None:
        self._timer = None
        self.reconsider()
        self._poll()


class Seat:
    """A session's slots. It gives them up whenever it waits, and its clocks stand still meanwhile."""

    def __init__(self, key: str, slots: Sequence[Slots], clock: Clock) -> None:
        self._key = key
        self._slots = slots
        self._clocks = [clock]
        self._held = 0
        self._waits = 0
        self._taking = asyncio.Lock()
        self._left = False
        self._mode: Literal["working", "waiting"] | None = None

    def try_take(self) -> bool:
        """Take every slot at once, or none."""
        while self._held < len(self._slots):
            if not self._slots[self._held].try_take(self._key):
                self._give_back()
                return False
            self._held += 1
        self._become("working")
        return True

    async def take(self) -> None:
        if self._mode == "working":
            return
        async with self._taking:
            self._become("waiting")
            while self._held < len(self._slots) and not (self._left or self._waits):
                slots = self._slots[self._held]
                await slots.take(self._key)
                if self._left:
                    slots.give_back(self._key)
                else:
                    self._held += 1
            if self._left or self._waits:
                self._give_back()
            else:
                self._become("working")

    @asynccontextmanager
    async def vacated(self) -> AsyncIterator[None]:
        """Wait without holding a slot. Several waits may overlap; the last to end takes the slots again."""
        self._waits += 1
        self._become("waiting")
        if not self._taking.locked():
            self._give_back()
        try:
            yield
        finally:
            self._waits -= 1
        if not self._waits:
            await self.take()

    def time_with(self, clock: Clock) -> None:
        """Let one more clock count the time that this seat, now taken, is worked in."""
        self._clocks.append(clock)
        clock.count(working=1)

    def leave(self) -> None:
        self._become(None)
        self._left = True
        self._give_back()

    def _give_back(self) -> None:
        while self._held:
            self._held -= 1
            self._slots[self._held].give_back(self._key)

    def _become(self, mode: Literal["working", "waiting"] | None) -> None:
        if not self._left:
            working = (mode == "working") - (self._mode == "working")
            waiting = (mode == "waiting") - (self._mode == "waiting")
            self._mode = mode
            for clock in self._clocks:
                clock.count(working=working, waiting=waiting)
