"""One pool of HTTP connections to providers. aiohttp is imported when the first request is made."""

import asyncio
import contextlib
import io
import threading
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cortexfs.providers.address import Address
from cortexfs.providers.attempt import MAX_RESPONSE_BYTES, Attempt, Outcome

if TYPE_CHECKING:
    import aiohttp

CONNECT_SECONDS = 30
SILENCE_SECONDS = 600
"""Reasoning models can be quiet for minutes."""

_LINGER_SECONDS = 1
_LARGE_BODY = 1 << 20


def preload() -> None:
    """Import aiohttp beside whatever else starts up. Half of that reads certificates, free of the GIL."""
    threading.Thread(target=import_module, args=["aiohttp"], name="preload").start()


class Http:
    def __init__(self, silence: float = SILENCE_SECONDS) -> None:
        self._silence = silence
        self._session: aiohttp.ClientSession | None = None
        self._proxies: dict[str, str | None] = {}

    @property
    def session(self) -> "aiohttp.ClientSession":
        if self._session is None:
            import aiohttp

            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=self._silence),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={"User-Agent": "cortexfs"},
            )
        return self._session

    def proxy(self, url: str) -> str | None:
        """The environment's proxy for this URL. aiohttp's own look-up would cost a thread hop per request."""
        if url not in self._proxies:
            from urllib.request import getproxies, proxy_bypass

            parts = urlsplit(url)
            host = parts.hostname or ""
            direct = host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host)
            self._proxies[url] = None if direct else getproxies().get(parts.scheme)
        return self._proxies[url]

    async def post(
        self, address: Address, body: bytes, attempt: Attempt, hear: Callable[[str], None]
    ) -> Outcome:
        """Make one attempt. A redirect is not followed, since the key and the prompt would go with it."""
        import aiohttp

        async def once_recorded(
            request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
        ) -> aiohttp.ClientResponse:
            """The disk is at work while aiohttp builds the request. No connection is touched before this."""
            await attempt.depart()
            return await send(request)

        try:
            async with self.session.post(
                address.url,
                data=body if len(body) < _LARGE_BODY else io.BytesIO(body),
                headers=address.headers,
                proxy=self.proxy(address.url),
                allow_redirects=False,
                middlewares=(once_recorded,),
            ) as response:
                attempt.respond(response.status, response.headers)
                await _read(response.content, attempt, hear)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            return attempt.finish(f"cannot connect ({error})", sent=False)
        except aiohttp.SocketTimeoutError:
            return attempt.finish(f"nothing arrived for {self._silence:g} seconds")
        except aiohttp.ClientError as error:
            return attempt.finish(f"the connection broke ({type(error).__name__})")
        return attempt.finish()

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None


async def _read(content: "aiohttp.StreamReader", attempt: Attempt, hear: Callable[[str], None]) -> None:
    while not attempt.settled and (chunk := await content.readany()):
        if text := attempt.feed(chunk):
            hear(text)
    if not content.at_eof():
        # Reading to the end keeps the connection for the next call, but some servers never end a stream.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while attempt.received <= MAX_RESPONSE_BYTES and (chunk := await content.readany()):
                    attempt.feed(chunk)
