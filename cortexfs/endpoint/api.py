"""The routes as a web application: requests are decoded and checked, results encoded or streamed."""

import asyncio
import errno
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from starlette import routing
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response, StreamingResponse

from cortexfs.backends.port import App
from cortexfs.endpoint.failure import Failure, status_of
from cortexfs.endpoint.openapi import document
from cortexfs.endpoint.route import Download, Route, Signature, refuse_unknown
from cortexfs.errors import CortexError
from cortexfs.home.model import to_json

if TYPE_CHECKING:
    from cortexfs.endpoint.port import OwnerPort

MAX_BODY_BYTES = 8 * 2**20
HEARTBEAT_SECONDS = 15
LAST_WORDS_SECONDS = 0.5
"""How long a stream may take over its next event once the port is closing."""

_BAD_NAME = (errno.ENAMETOOLONG, errno.ELOOP)
_DATA_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_PAGE_HEADERS = {
    "cache-control": "no-cache",
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def application(routes: list[Route], port: "OwnerPort") -> App:
    # A fixed word goes before a parameter that would match it too.
    ordered = sorted(routes, key=lambda route: route.signature.path.count("{"))
    table = [
        routing.Route(route.signature.path, partial(_answer, route, port), methods=[route.signature.method])
        for route in ordered
    ]
    signatures = [route.signature for route in routes]
    table.append(routing.Route("/v1/openapi.json", lambda _: _json(document(signatures))))
    if port.pages:
        table += _page_routes(port.pages)
    handlers = {HTTPException: _refused, CortexError: _refused, Exception: _failed}
    return Starlette(routes=table, exception_handlers=handlers)


def _page_routes(folder: Path) -> list[routing.Route]:
    def route(path: str, file: Path) -> routing.Route:
        return routing.Route(path, lambda _: FileResponse(file, headers=_PAGE_HEADERS))

    return [
        route("/", folder / "index.html"),
        *(route(f"/page/{file.name}", file) for file in folder.iterdir()),
    ]


def _json(value: object, status: int = 200) -> Response:
    return Response(to_json(value), status, _DATA_HEADERS, "application/json")


def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, CortexError):
        return _json(Failure.of(error), status_of(error))
    assert isinstance(error, HTTPException)
    return _json(
        Failure.saying(f"{request.method} {request.scope['path']}: {error.detail}"), error.status_code
    )


def _failed(request: Request, error: Exception) -> Response:
    """Starlette raises the error again afterwards, which puts it in the log."""
    return _json(Failure.saying("This is a bug in cortexfs. The server's log has the details."), 500)


async def _answer(route: Route, port: "OwnerPort", request: Request) -> Response:
    try:
        result = await route.handle(await _decode(route.signature, request))
    except OSError as error:
        raise HTTPException(400 if error.errno in _BAD_NAME else 500, str(error)) from error
    except ClientDisconnect as error:
        raise HTTPException(400, "the body was cut short.") from error
    if isinstance(result, Download):
        headers = _DATA_HEADERS | {"content-disposition": f'attachment; filename="{result.name}"'}
        return StreamingResponse(result.chunks, 200, headers, result.media_type)
    if route.signature.streamed is None:
        return _json(result)
    return StreamingResponse(_frames(result, port.closing), 200, _DATA_HEADERS, "text/event-stream")


async def _decode(signature: Signature, request: Request) -> Any:
    given: dict[str, object] = dict(request.query_params)
    if signature.has_body:
        if given:
            raise CortexError("This route takes its fields in a JSON body, not in the query.")
        given = await _body(request)
    if signature.streamed is not None and "last-event-id" in request.headers:
        given["after"] = request.headers["last-event-id"]
    # A misspelt `maxCost` must not start a run without a cap.
    known = [name for name in signature.request.__struct_encode_fields__ if name != "body"]
    if unknown := [name for name in given if name not in known]:
        raise CortexError(f"Unknown field {unknown[0]!r}. This route takes: {', '.join(known) or 'none'}.")
    if signature.uploads:
        given["body"] = request.stream()
    try:
        decoded = msgspec.convert(given | request.path_params, signature.request, strict=signature.has_body)
    except msgspec.ValidationError as error:
        raise CortexError(f"The request is not valid: {error}") from error
    refuse_unknown(given, decoded)
    return decoded


async def _body(request: Request) -> dict[str, object]:
    too_large = HTTPException(413, f"a body can hold at most {MAX_BODY_BYTES // 2**20} MiB.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise too_large
        return msgspec.json.decode(body or b"{}", type=dict[str, object])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, ClientDisconnect) as error:
        raise CortexError(f"The body is not a JSON object: {error}") from error


async def _frames(events: AsyncIterator[dict[str, Any]], closing: asyncio.Event) -> AsyncIterator[bytes]:
    closed = asyncio.ensure_future(closing.wait())
    coming = asyncio.ensure_future(anext(events, None))
    try:
        while True:
            await asyncio.wait([coming, closed], timeout=HEARTBEAT_SECONDS, return_when="FIRST_COMPLETED")
            if closed.done() and not (await asyncio.wait([coming], timeout=LAST_WORDS_SECONDS))[0]:
                return
            if not coming.done():
                yield b": still here\n\n"
            elif (event := coming.result()) is None:
                return
            else:
                yield b"id: %d\ndata: %b\n\n" % (event["seq"], to_json(event))
                coming = asyncio.ensure_future(anext(events, None))
    except CortexError as error:
        yield b"event: error\ndata: %b\n\n" % to_json(Failure.of(error))
    finally:
        closed.cancel()
        coming.cancel()
