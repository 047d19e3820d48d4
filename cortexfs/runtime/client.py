"""Calling an operation: through the process that owns the Home, or in this one when there is none."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any, BinaryIO
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from cortexfs.endpoint.failure import Failure
from cortexfs.endpoint.route import Signature, Upload
from cortexfs.errors import ConflictError, CortexError
from cortexfs.home.lock import Owner, read_owner
from cortexfs.home.paths import Home
from cortexfs.runtime.operations import Operation, Request, Result

if TYPE_CHECKING:
    from cortexfs.connections import Exchange

STARTING_SECONDS = 10
SILENCE_SECONDS = 60
"""A stream carries a heartbeat, so one that is silent for this long is broken."""


class UnreachableError(CortexError):
    """The owner did not answer, or stopped in the middle of its answer."""


class Client(msgspec.Struct, frozen=True):
    url: str
    token: str

    @classmethod
    def of(cls, owner: Owner) -> "Client":
        assert owner.url, "`find_owner` gives an owner that has an address"
        return cls(owner.url, owner.token or "")

    @classmethod
    def attach(cls, home: Home, address: str) -> "Client":
        """The server at this address. The Home's token is sent to the Home's own server and no other."""
        try:
            parts = urlsplit(address)
        except ValueError:
            parts = urlsplit("")
        if parts.scheme != "http" or not parts.netloc:
            raise CortexError(f"--attach takes an address such as http://127.0.0.1:4096, not {address!r}.")
        url = f"http://{parts.netloc}"
        if token := parts.fragment.partition("token=")[2] or os.environ.get("CORTEX_TOKEN", "").strip():
            if not (token.isascii() and token.isprintable()):
                raise CortexError("The token holds characters that no token has. Copy it again.")
            return cls(url, token)
        owner = read_owner(home)
        if owner and owner.url == url.replace("//localhost:", "//127.0.0.1:"):
            return cls.of(owner)
        raise CortexError(
            f"No server of the Home {home.root} is at {url}. For another Home's server, give its --home, "
            "or set CORTEX_TOKEN to the token in its run/owner.json."
        )

    async def call(self, operation: Operation[Request, Result], request: Request) -> Result:
        async with self._exchange(operation.signature, request) as exchange:
            body = await exchange.read_all()
        try:
            result: Result = msgspec.json.decode(body, type=operation.signature.result)
        except msgspec.DecodeError as error:
            raise CortexError(f"{self.url} is not this version of cortexfs: {error}") from error
        return result

    async def stream(
        self, operation: Operation[Request, AsyncIterator[dict[str, Any]]], request: Request
    ) -> AsyncIterator[dict[str, Any]]:
        from cortexfs.providers.sse import EventSplitter

        splitter = EventSplitter()
        async with self._exchange(operation.signature, request) as exchange:
            while chunk := await exchange.read():
                for data in splitter.feed(chunk):
                    event = msgspec.json.decode(data)
                    if "seq" not in event:
                        raise msgspec.convert(event, Failure).to_error(500)
                    yield event

    @asynccontextmanager
    async def _exchange(self, signature: Signature, request: object) -> AsyncIterator["Exchange"]:
        from cortexfs.connections import Connections, ExchangeError

        async with AsyncExitStack() as stack:
            body: bytes | BinaryIO | None = None
            if isinstance(request, Upload):
                body = stack.enter_context(request.body.open("rb")) if request.body else None
                request = msgspec.structs.replace(request, body=None)
            path, fields = _place(signature.path, msgspec.to_builtins(request))
            if signature.has_body:
                body = msgspec.json.encode(fields)
            elif query := {name: value for name, value in fields.items() if value is not None}:
                path += f"?{urlencode(query, errors='replace')}"
            stack.push_async_callback((connections := Connections()).close)
            headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
            silence = SILENCE_SECONDS if signature.streamed else None
            exchange = connections.prepare(signature.method, self.url + path, headers, body, silence=silence)
            try:
                await stack.enter_context(exchange).send()
                if exchange.status != 200:
                    raise self._refusal(exchange.status, await exchange.read_all())
                yield exchange
            except ExchangeError as error:
                raise UnreachableError(f"The connection to {self.url} failed: {error}") from error

    def _refusal(self, status: int, body: bytes) -> CortexError:
        try:
            return msgspec.json.decode(body, type=Failure).to_error(status)
        except msgspec.DecodeError:
            return CortexError(f"{self.url} answered with status {status}. Its log may say why.")


def _place(path: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The path with its parameters filled in, and the fields that are left."""
    named = {name: str(value) for name, value in fields.items() if f"{{{name}}}" in path}
    for name, value in named.items():
        if value in ("", ".", "..") or "/" in value:
            raise CortexError(f"{value!r} is not a valid {name}.")
    filled = path.format_map({name: quote(value, errors="replace") for name, value in named.items()})
    return filled, {name: value for name, value in fields.items() if name not in named}


async def find_owner(home: Home) -> Owner | None:
    """The Home's owner. One that is still starting is given time to publish its address."""
    for _ in range(STARTING_SECONDS * 50):
        owner = read_owner(home)
        if owner is None or owner.url:
            return owner
        await asyncio.sleep(0.02)
    raise ConflictError(f"The Home {home.root} is held by process {owner and owner.pid}. Wait for it to end.")


async def perform(home: Home, operation: Operation[Request, Result], request: Request) -> Result:
    if operation.needs == "files":
        return await operation.on_files(home, request)
    owner = await find_owner(home)
    operation.check_owner(resident=bool(owner and owner.kind == "server"))
    if owner:
        return await Client.of(owner).call(operation, request)

    from cortexfs.runtime.runtime import Runtime

    async with Runtime.open(home) as runtime:
        return await operation.on_runtime(runtime, request)
