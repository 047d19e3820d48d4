"""The way to providers over HTTP, and one attempt at a call."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from functools import lru_cache
from urllib.parse import urlsplit

from cortexfs.connections import Connections, Exchange, ExchangeError
from cortexfs.providers.address import Address, with_encoded_login
from cortexfs.providers.attempt import MAX_RESPONSE_BYTES, Attempt, Outcome

SILENCE_SECONDS = 600
"""Reasoning models can be quiet for minutes."""

_LINGER_SECONDS = 1


class Http:
    def __init__(self, silence: float = SILENCE_SECONDS) -> None:
        self._silence = silence
        self._connections = Connections()
        self._proxy = lru_cache(_proxy_for)

    def prepare(self, method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> Exchange:
        return self._connections.prepare(
            method, url, headers, body, proxy=self._proxy(url), silence=self._silence
        )

    async def post(
        self, address: Address, body: bytes, attempt: Attempt, hear: Callable[[str], None]
    ) -> Outcome:
        # The disk is at work on the attempt's record while the request is prepared.
        with self.prepare("POST", address.url, address.headers, body) as exchange:
            await attempt.depart()
            try:
                await exchange.send()
                attempt.respond(exchange.status, exchange.headers)
                await _read(exchange, attempt, hear)
            except ExchangeError as error:
                return attempt.finish(str(error), sent=exchange.sent)
        return attempt.finish()

    async def close(self) -> None:
        await self._connections.close()


def _proxy_for(url: str) -> str:
    """The environment's proxy for this URL, if any."""
    parts = urlsplit(url)
    if (host := parts.hostname or "") in ("localhost", "127.0.0.1", "::1"):
        return ""
    from urllib.request import getproxies, proxy_bypass

    if proxy_bypass(host) or not (proxy := getproxies().get(parts.scheme)):
        return ""
    scheme, slashes, authority = proxy.rpartition("://")
    return scheme + slashes + with_encoded_login(authority)


async def _read(exchange: Exchange, attempt: Attempt, hear: Callable[[str], None]) -> None:
    while not attempt.settled and (chunk := await exchange.read()):
        if text := attempt.feed(chunk):
            hear(text)
    if not exchange.finished:
        # Reading to the end keeps the connection for the next call, but some servers never end a stream.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                while attempt.received <= MAX_RESPONSE_BYTES and (chunk := await exchange.read()):
                    attempt.feed(chunk)
