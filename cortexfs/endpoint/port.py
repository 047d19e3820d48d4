"""The owner's loopback port. It is bound at once, but the web stack loads only when something connects."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from cortexfs.backends.port import Address, App
from cortexfs.errors import ConflictError

if TYPE_CHECKING:
    from cortexfs.endpoint.route import Route


class OwnerPort:
    def __init__(self, number: int = 0) -> None:
        """Bind the port; 0 picks a free one. Connections queue until `serve` is called."""
        self._socket = _bind(number)
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self.token = os.urandom(24).hex()
        self.pages: Path | None = None
        """The folder of the web page, when one is served."""
        self.mounts: dict[str, tuple[App, str]] = {}
        self.closing = asyncio.Event()
        self._serving: asyncio.Task[None] | None = None

    def serve(self, routes: Callable[[], list["Route"]]) -> None:
        """Answer requests from now on. `routes` is called when the API is first used."""
        loop = asyncio.get_running_loop()

        def start() -> None:
            loop.remove_reader(self._socket)
            from cortexfs.endpoint.server import serve_until_closed

            self._serving = loop.create_task(serve_until_closed(self, self._socket, routes))

        loop.add_reader(self._socket, start)

    @asynccontextmanager
    async def mount(self, app: App) -> AsyncIterator[Address]:
        name, token = os.urandom(8).hex(), os.urandom(24).hex()
        self.mounts[name] = (app, token)
        try:
            yield Address(f"{self.url}/mounts/{name}", token)
        finally:
            del self.mounts[name]

    async def close(self) -> None:
        """Stop listening, and let the requests under way finish."""
        self.closing.set()
        if self._serving:
            await self._serving
        self.release()

    def release(self) -> None:
        if self._socket.fileno() >= 0:
            asyncio.get_running_loop().remove_reader(self._socket)
            self._socket.close()


def _bind(number: int) -> socket.socket:
    # asyncio turns off Nagle's delay only for sockets that name their protocol.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind(("127.0.0.1", number))
        listener.listen(128)
    except OSError as error:
        listener.close()
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            raise ConflictError(
                f"Port {number} cannot be used: {error.strerror}. `--port 0` picks a free one."
            ) from error
        raise
    return listener
