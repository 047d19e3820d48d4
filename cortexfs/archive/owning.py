"""Holding a Home for one command that runs no agents."""

from collections.abc import Iterator
from contextlib import contextmanager

from cortexfs.home.lock import HomeLock
from cortexfs.home.paths import Home


@contextmanager
def owning(home: Home) -> Iterator[None]:
    lock = HomeLock(home)
    lock.acquire("command")
    try:
        yield
    finally:
        lock.release()
