"""HTTP requests over a pool of connections. Each is sent at most once, and no redirect is followed.

The client is libcurl: importing aiohttp would add half to the time of a short command.
"""

import asyncio
import os
import re
import ssl
from collections.abc import Mapping
from typing import BinaryIO, Self

import pycurl

CONNECT_SECONDS = 30

_IDLE_SECONDS = 15
"""A connection that has been idle for longer may have been dropped on the way, without notice."""
_UNREAD_BYTES = 1 << 20
_NOT_ADDED = ("Content-Type:", "Expect:")
"""libcurl would call any body a form, and wait a second for leave to send a large one."""
_LOGIN = r"(?<=').*@"
"""In an address that libcurl quotes, such as a proxy's."""


class ExchangeError(Exception):
    """No whole response arrived. The message says why."""


class Connections:
    def __init__(self) -> None:
        self._pool = pycurl.AsyncCurlMulti()
        trusted = ssl.get_default_verify_paths()
        certificates = {
            **dict.fromkeys((pycurl.CAINFO, pycurl.PROXY_CAINFO), trusted.cafile),
            **dict.fromkeys((pycurl.CAPATH, pycurl.PROXY_CAPATH), trusted.capath),
        }
        self._options: dict[int, object] = {
            **{option: path for option, path in certificates.items() if path},
            pycurl.HTTP_VERSION: pycurl.CURL_HTTP_VERSION_1_1,
            pycurl.CONNECTTIMEOUT: CONNECT_SECONDS,
            pycurl.MAXAGE_CONN: _IDLE_SECONDS,
            pycurl.USERAGENT: "cortexfs",
            pycurl.ACCEPT_ENCODING: "",  # Any that it can decode.
            pycurl.NOSIGNAL: True,
        }

    def prepare(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        body: bytes | BinaryIO | None = None,
        *,
        proxy: str = "",
        silence: float | None = None,
    ) -> "Exchange":
        """No connection is touched yet. The exchange fails if nothing arrives for `silence` seconds."""
        options = self._options | {
            pycurl.URL: os.fsencode(url),
            pycurl.PROXY: os.fsencode(proxy),
            pycurl.NOBODY: method == "HEAD",
            pycurl.CUSTOMREQUEST: method,
            pycurl.HTTPHEADER: [*map(": ".join, headers.items()), *_NOT_ADDED],
        }
        if isinstance(body, bytes):
            options[pycurl.POSTFIELDS] = body
        elif body:
            options |= {pycurl.POST: True, pycurl.READDATA: body}
        return Exchange(self._pool, options, silence)

    async def close(self) -> None:
        await self._pool.aclose()


class Exchange:
    """One request and its response. Leaving its `with` block ends it, however far it has come."""

    def __init__(
        self, pool: pycurl.AsyncCurlMulti, options: Mapping[int, object], silence: float | None
    ) -> None:
        self.sent = False
        """Whether any of the request can have reached the server."""
        self.status = 0
        self.headers: dict[str, str] = {}
        """Their names are in lower case."""
        self._pool, self._silence = pool, silence
        self._transfer: asyncio.Future[pycurl.Curl] | None = None
        self._news = asyncio.Event()
        self._head: list[str] = []
        self._unread = bytearray()
        self._paused = False
        self._curl = curl = pycurl.Curl()
        for option, value in options.items():
            curl.setopt(option, value)
        curl.setopt(pycurl.PREREQFUNCTION, self._connected)
        curl.setopt(pycurl.HEADERFUNCTION, self._take_header)
        curl.setopt(pycurl.WRITEFUNCTION, self._take_content)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._transfer and not self._transfer.done():
            self._pool.remove_handle(self._curl)
        self._curl.close()

    async def send(self) -> None:
        """Returns once the status and the headers are in."""
        self._transfer = self._pool.add_handle(self._curl)
        self._transfer.add_done_callback(self._ended)
        while not self.status:
            if not await self._wait():
                raise ExchangeError("the connection broke (the response ended within its headers)")

    @property
    def finished(self) -> bool:
        """Whether there is nothing more to wait for or to read."""
        return not self._unread and self._transfer is not None and self._transfer.done()

    async def read(self) -> bytes:
        """All that has arrived since the last call, which is nothing only at the end."""
        while not self._unread and await self._wait():
            pass
        data, self._unread = bytes(self._unread), bytearray()
        if self._paused and not self.finished:
            self._paused = False
            self._curl.unpause()
        return data

    async def read_all(self) -> bytes:
        content = bytearray()
        while chunk := await self.read():
            content += chunk
        return bytes(content)

    async def _wait(self) -> bool:
        """False once the whole response is in."""
        assert self._transfer, "`send` comes first"
        try:
            if self._transfer.cancelled():
                raise ExchangeError("the connection was closed here")
            if self._transfer.done():
                self._transfer.result()
                return False
            self._news.clear()
            async with asyncio.timeout(self._silence):
                return await self._news.wait()
        except TimeoutError:
            raise ExchangeError(f"nothing arrived for {self._silence:g} seconds") from None
        except pycurl.error as error:
            raise ExchangeError(self._explain(*error.args)) from None

    def _explain(self, code: int, detail: str) -> str:
        if code == pycurl.E_ABORTED_BY_CALLBACK:
            return "the connection broke before any answer"
        cause = re.sub(_LOGIN, "", detail) or pycurl.easy_strerror(code)
        return f"the connection broke ({cause})" if self.sent else f"cannot connect ({cause})"

    def _connected(self, *_: object) -> int:
        """libcurl silently repeats a request whose reused connection breaks, and it could be billed twice."""
        again, self.sent = self.sent, True
        return pycurl.PREREQFUNC_ABORT if again else pycurl.PREREQFUNC_OK

    def _take_header(self, line: bytes) -> None:
        if self.status or not self.sent:
            return  # A trailer, or a proxy's answer.
        if not line.isspace():
            self._head.append(line.decode("latin-1"))
        elif self._head:
            (first, *fields), self._head = self._head, []
            if (status := int(first.split()[1][:3])) >= 200:
                pairs = (field.partition(":") for field in fields)
                self.status, self.headers = status, {name.lower(): value.strip() for name, _, value in pairs}
            self._arrived()

    def _take_content(self, data: bytes) -> int | None:
        if not self._unread:
            self._arrived()
        elif len(self._unread) > _UNREAD_BYTES:
            self._paused = True
            return pycurl.WRITEFUNC_PAUSE
        self._unread += data
        return None

    def _arrived(self) -> None:
        # Not at once: if the response ends here, the reader then finds it finished, and wakes only once.
        asyncio.get_running_loop().call_soon(self._news.set)

    def _ended(self, transfer: asyncio.Future[pycurl.Curl]) -> None:
        if not transfer.cancelled():
            transfer.exception()  # Or asyncio logs it, when the reader has left with all that it wanted.
        self._news.set()
