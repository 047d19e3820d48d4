"""The owner's loopback port, as agent programs need it: a private address for each of their sessions."""

from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
App = Callable[[Event, Receive, Send], Awaitable[None]]
"""An ASGI application."""


class Address(NamedTuple):
    url: str
    """With no trailing slash, such as `http://127.0.0.1:4096/mounts/3f9c`."""
    token: str
    """Opens this address and no other."""


class Port(Protocol):
    def mount(self, app: App) -> AbstractAsyncContextManager[Address]:
        """Serve `app` at a new address, under a new token, while the block runs.

        A request carries the token as `Authorization: Bearer` or `x-api-key`. The app sees only HTTP
        scopes, whose `path` and `raw_path` are what follows the address (`/` when nothing does).
        Bodies pass both ways with no buffering and no limit on size or time.
        """
        ...
