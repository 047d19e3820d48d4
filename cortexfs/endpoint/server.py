"""The HTTP server behind the port, and the checks that every request passes first."""

import hmac
import logging
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import uvicorn

from cortexfs.backends.port import App, Event, Receive, Send
from cortexfs.endpoint.failure import Failure
from cortexfs.endpoint.route import Route
from cortexfs.home.model import to_json

if TYPE_CHECKING:
    from cortexfs.endpoint.port import OwnerPort

# Any port number: a tunnel may forward this one from another.
_LOOPBACK = re.compile(rb"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)
_MOUNTED = re.compile(r"/mounts/(\w+)(/.*)?", re.DOTALL)
_NO_TOKEN = "Send the token from the Home's run/owner.json as `Authorization: Bearer TOKEN`."


class Guard:
    def __init__(self, port: "OwnerPort", routes: Callable[[], list[Route]]) -> None:
        self._port = port
        self._routes = routes

    @cached_property
    def _api(self) -> App:
        from cortexfs.endpoint.api import application

        return application(self._routes(), self._port)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        headers, path = dict(scope["headers"]), scope["path"]
        host = headers.get(b"host", b"")
        if not _LOOPBACK.fullmatch(host):
            await _refuse(send, 403, "The Host header must name the loopback address.")
        elif headers.get(b"origin") not in (None, b"http://" + host):
            await _refuse(send, 403, "Requests from another site's pages are refused.")
        elif "\0" in path or ".." in path.split("/"):
            await _refuse(send, 400, "A path cannot hold `..` or a null character.")
        elif mounted := _MOUNTED.fullmatch(path):
            app, token = self._port.mounts.get(mounted[1], (None, ""))
            if app is None or not _carries(headers, token):
                await _refuse(send, 401, "This address is closed, or the token is not its own.")
            else:
                raw_path = scope["raw_path"][mounted.end(1) :] or b"/"
                await app({**scope, "path": mounted[2] or "/", "raw_path": raw_path}, receive, send)
        elif self._is_page(path) or _carries(headers, self._port.token):
            await self._api(scope, receive, send)
        else:
            await _refuse(send, 401, _NO_TOKEN)

    def _is_page(self, path: str) -> bool:
        """The web page's own files hold no data, and a browser asks for them before it has the token."""
        return self._port.pages is not None and (path == "/" or path.startswith("/page/"))


def _carries(headers: dict[bytes, bytes], token: str) -> bool:
    scheme, _, bearer = headers.get(b"authorization", b"").partition(b" ")
    offered = (bearer if scheme.lower() == b"bearer" else b"", headers.get(b"x-api-key", b""))
    return any(hmac.compare_digest(each, token.encode()) for each in offered)


async def _refuse(send: Send, status: int, message: str) -> None:
    body = to_json(Failure.saying(message))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


class _Server(uvicorn.Server):
    """Uvicorn as a guest: the owner handles signals, and nothing ticks while the port is idle."""

    def __init__(self, config: uvicorn.Config, port: "OwnerPort") -> None:
        super().__init__(config)
        self._port = port

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self._port.closing.wait()


async def serve_until_closed(
    port: "OwnerPort", listener: socket.socket, routes: Callable[[], list[Route]]
) -> None:
    config = uvicorn.Config(
        Guard(port, routes),
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_keep_alive=120,
        timeout_graceful_shutdown=3,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_news)
    await _Server(config, port).serve([listener])


def _is_news(record: logging.LogRecord) -> bool:
    """The recorder breaks off its response when the provider does, and reports that itself."""
    return record.msg != "ASGI callable returned without completing response."
