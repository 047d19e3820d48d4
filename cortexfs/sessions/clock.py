"""A deadline that counts only active time, on a monotonic clock."""

import asyncio
from collections.abc import Callable


class Clock:
    """Runs unless everything that it times is waiting: for a person, a rate limit or a free slot."""

    def __init__(self, seconds: float, on_expiry: Callable[[], None], *, started: bool = True) -> None:
        self._loop = asyncio.get_running_loop()
        self._left = seconds
        self._on_expiry = on_expiry
        self._working = self._waiting = 0
        self._stopped = not started
        self._timer: asyncio.TimerHandle | None = None
        self.count()

    def count(self, *, working: int = 0, waiting: int = 0) -> None:
        """Add to the number of sessions that are working, and of those that are waiting."""
        self._working += working
        self._waiting += waiting
        running = not self._stopped and (self._working > 0 or self._waiting == 0)
        if running and self._timer is None:
            self._timer = self._loop.call_later(self._left, self._on_expiry)
        elif not running and self._timer is not None:
            self._left = max(0, self._timer.when() - self._loop.time())
            self._timer.cancel()
            self._timer = None

    def start(self) -> None:
        self._stopped = False
        self.count()

    def stop(self) -> None:
        self._stopped = True
        self.count()
