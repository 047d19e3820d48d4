"""A loopback relay between a program and its provider. It holds the key, and records each attempt.

Bytes go on as they arrive. The program is given the relay's token in place of the key.
"""

import asyncio
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

import msgspec

from cortexfs.backends.port import Address, Event, Receive, Send
from cortexfs.backends.support import wire_of
from cortexfs.config.profiles import Profile
from cortexfs.connections import Exchange, ExchangeError
from cortexfs.errors import CortexError
from cortexfs.providers.address import address_of
from cortexfs.providers.attempt import Attempt, Call, Outcome
from cortexfs.providers.catalog import Catalog
from cortexfs.providers.transport import Http
from cortexfs.record.ids import new_id
from cortexfs.record.log import SessionLog

LARGEST_REQUEST = 128 << 20
LINGER_SECONDS = 0.5
"""A program may hang up once it has what it wants, while the usage, which comes last, is still on its way."""
_CHAT = {"/chat/completions": "openai-chat", "/responses": "openai-responses", "/messages": "anthropic"}
_PURPOSES = {
    "/embeddings": "embedding",
    "/rerank": "reranking",
    "/reranking": "reranking",
    "/audio/speech": "speech",
    "/audio/transcriptions": "transcription",
    "/audio/translations": "transcription",
    "/responses/compact": "compaction",
}
_FREE = ("/count_tokens", "/input_tokens")
_NOT_PASSED = frozenset(
    [
        "connection",
        "keep-alive",
        "transfer-encoding",
        "te",
        "upgrade",
        "expect",
        "host",
        "content-length",
        "accept-encoding",
        "proxy-authorization",
        "authorization",
        "x-api-key",
        "date",
        "server",
        "set-cookie",
        "location",
    ]
)
_FORM_MODEL = re.compile(rb'name="model"\r\n(?:.+\r\n)*\r\n([^\r]{1,200})\r\n')
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+:[\t -~]*", re.ASCII)
_REMEMBERED_FAILURES = 256


class Watcher(Protocol):
    def admit(self, call: Call) -> None:
        """Raise a `CortexError` to keep the call from being made."""

    def finished(self, call: Call, outcome: Outcome) -> None: ...

    def failed(self, error: CortexError) -> None:
        """A call was not admitted, or could not be recorded."""


class _Named(msgspec.Struct):
    model: str = ""


@dataclass(frozen=True)
class _Request:
    method: str
    path: str
    url: str
    headers: dict[str, str]
    body: bytes


def vendor_variables(address: Address) -> dict[str, str]:
    """What points the vendors' SDKs, and most programs, at a recorder."""
    return {
        "OPENAI_BASE_URL": f"{address.url}/v1",
        "OPENAI_API_KEY": address.token,
        "ANTHROPIC_BASE_URL": address.url,
        "ANTHROPIC_API_KEY": address.token,
    }


def direct_variables() -> dict[str, str]:
    """What keeps a program from going to our port through the user's proxy."""
    hosts = filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"])
    return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(hosts))


class Recorder:
    """An ASGI application. Its paths start with `/v1`, whichever vendor's habit the profile follows."""

    def __init__(
        self, log: SessionLog, profile: Profile, http: Http, catalog: Catalog, watcher: Watcher
    ) -> None:
        self._log, self._profile, self._watcher = log, profile, watcher
        self._http, self._catalog = http, catalog
        address = address_of(msgspec.structs.replace(profile, api=wire_of(profile)))
        self._key = address.key
        parts = urlsplit(address.url)
        suffix = next(suffix for suffix, api in _CHAT.items() if api == wire_of(profile))
        self._base = parts._replace(path=parts.path.removesuffix(suffix))
        self._shown = address.shown.removesuffix(suffix)
        self._retriable: dict[int, str] = {}
        """The call of each request that failed, by the hash of its body."""
        self._relays: set[asyncio.Task[None]] = set()

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        try:
            request = self._read(scope, await _body(receive))
        except CortexError as error:
            await _refuse(send, 400, str(error))
            return
        relay = asyncio.create_task(self._relay(request, send))
        self._relays.add(relay)
        hung_up = asyncio.ensure_future(receive())
        either: list[asyncio.Future[Any]] = [relay, hung_up]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        finally:
            hung_up.cancel()
            await _end({relay})
            self._relays.discard(relay)
        if not relay.cancelled():
            relay.result()

    async def close(self) -> None:
        """End the calls under way. What had arrived of each is recorded."""
        await _end(set(self._relays))

    def _read(self, scope: Event, body: bytes) -> _Request:
        path = scope["raw_path"].decode("latin-1").removeprefix("/v1")
        if not path.startswith("/") or ".." in unquote(path).split("/"):
            raise CortexError("The recorder serves the provider's paths under /v1.")
        given = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        headers = _passed(given) | {"accept-encoding": "identity"}
        if self._key and "x-api-key" in given:
            headers["x-api-key"] = self._key
        elif self._key:
            headers["authorization"] = f"Bearer {self._key}"
        query = "&".join(filter(None, [self._base.query, scope["query_string"].decode("latin-1")]))
        url = self._base._replace(path=self._base.path + path, query=query).geturl()
        return _Request(scope["method"], path, url, headers, body)

    async def _relay(self, request: _Request, send: Send) -> None:
        if request.method != "POST" or request.path.endswith(_FREE):
            await self._forward(request, self._log.tree.secrets.mask_bytes(request.body), send, None)
            return
        try:
            await self._record(request, send)
        except CortexError as error:
            self._watcher.failed(error)

    async def _record(self, request: _Request, send: Send) -> None:
        tree = self._log.tree
        call = self._call(request)
        try:
            self._watcher.admit(call)
            attempt = Attempt(self._log, call, request.body)
        except CortexError as error:
            self._watcher.failed(error)
            await _refuse(send, 400, str(error))
            return
        outcome = None
        try:
            await attempt.depart()
            outcome = await self._forward(request, tree.secrets.mask_bytes(request.body), send, attempt)
        finally:
            outcome = outcome or attempt.finish("the program hung up", sent=attempt.departed, cancelled=True)
            tree.commit(outcome.event)
            if outcome.fault and len(self._retriable) < _REMEMBERED_FAILURES:
                self._retriable[hash(request.body)] = call.id
            self._watcher.finished(call, outcome)

    def _call(self, request: _Request) -> Call:
        api = _ending(request.path, _CHAT)
        purpose = "chat" if api else _ending(request.path, _PURPOSES) or "other"
        model = _model(request.body) or self._profile.model or ""
        id = self._retriable.pop(hash(request.body), None) or new_id("call")
        rates = self._catalog.rates(self._profile, model)
        return Call(id, self._profile.name, model, api or purpose, rates, self._shown + request.path, purpose)

    async def _forward(
        self, request: _Request, body: bytes, send: Send, attempt: Attempt | None
    ) -> Outcome | None:
        content = None if request.method in ("GET", "HEAD") else body
        with self._http.prepare(request.method, request.url, request.headers, content) as exchange:
            try:
                await exchange.send()
                await self._pass_on(exchange, send, attempt)
            except ExchangeError as error:
                # A response that has begun is left unfinished, so that the program sees it break too.
                if not exchange.status:
                    await _refuse(send, 502, f"{self._shown}: {error}")
                return attempt.finish(str(error), sent=exchange.sent) if attempt else None
        return attempt.finish() if attempt else None

    async def _pass_on(self, exchange: Exchange, send: Send, attempt: Attempt | None) -> None:
        headers = _passed(exchange.headers)
        headers.pop("content-encoding", None)
        feed: Callable[[bytes], object] = attempt.feed if attempt else len
        if attempt:
            attempt.respond(exchange.status, exchange.headers)
        await _start(send, exchange.status, headers)
        ending = b""
        if exchange.status < 400:
            while chunk := await exchange.read():
                feed(chunk)
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        else:
            feed(ending := await exchange.read_all())
        # A provider may quote the key that it refuses.
        await send({"type": "http.response.body", "body": self._log.tree.secrets.mask_bytes(ending)})


async def _end(relays: set[asyncio.Task[None]]) -> None:
    if running := {relay for relay in relays if not relay.done()}:
        try:
            await asyncio.wait(running, timeout=LINGER_SECONDS)
        finally:
            for relay in running:
                relay.cancel()
        await asyncio.wait(running)


async def _body(receive: Receive) -> bytes:
    body = bytearray()
    while (event := await receive())["type"] == "http.request":
        body += event.get("body", b"")
        if len(body) > LARGEST_REQUEST:
            raise CortexError(f"The request is larger than {LARGEST_REQUEST >> 20} MiB.")
        if not event.get("more_body"):
            return bytes(body)
    raise CortexError("The request was cut off.")


def _ending(path: str, table: Mapping[str, str]) -> str | None:
    return next((value for suffix, value in table.items() if path.endswith(suffix)), None)


def _model(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Named).model
    except (ValueError, RecursionError):
        field = _FORM_MODEL.search(body)  # Audio is uploaded as a form.
        return field[1].decode(errors="replace") if field else ""


def _passed(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in headers.items()
        if name not in _NOT_PASSED and _HEADER.fullmatch(f"{name}:{value}")
    }


async def _start(send: Send, status: int, headers: Mapping[str, str]) -> None:
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": status, "headers": encoded})


async def _refuse(send: Send, status: int, message: str) -> None:
    """An error in the shape that both vendors' clients read."""
    kind = "api_error" if status >= 500 else "invalid_request_error"
    body = msgspec.json.encode({"type": "error", "error": {"type": kind, "message": f"cortexfs: {message}"}})
    await _start(send, status, {"content-type": "application/json"})
    await send({"type": "http.response.body", "body": body})
