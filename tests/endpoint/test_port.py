"""The owner's port with a few routes of the test's own, over real connections."""

import asyncio
import json
from collections.abc import AsyncIterator
from decimal import Decimal
from typing import Any

import aiohttp
import pytest
from yarl import URL

from cortexfs.endpoint.api import MAX_BODY_BYTES
from cortexfs.endpoint.port import OwnerPort
from cortexfs.endpoint.route import Route
from cortexfs.errors import ConflictError, CortexError, Exit, NeedsPersonError, NotFoundError
from cortexfs.home.model import Model
from cortexfs.runtime.client import Client, UnreachableError
from cortexfs.runtime.operations import direct


class Order(Model, frozen=True):
    id: str
    max_cost: Decimal | None = None
    all: bool = False


class Count(Model, frozen=True):
    after: int = 0
    forever: bool = False


@direct("POST", "/v1/orders/{id}")
async def place(home, request: Order) -> Order:
    failures = {"missing": NotFoundError, "taken": ConflictError, "asks": NeedsPersonError, "bug": KeyError}
    if request.id in failures:
        raise failures[request.id](f"It is {request.id}.")
    return request


@direct("GET", "/v1/orders/{id}")
def look(home, request: Order) -> Order:
    return request


@direct("GET", "/v1/count")
async def count(home, request: Count) -> AsyncIterator[dict[str, Any]]:
    async def events():
        for seq in range(request.after + 1, 4):
            yield {"seq": seq, "text": "two\nlines"}
        if request.forever:
            await asyncio.Event().wait()

    return events()


@pytest.fixture
async def port():
    port = OwnerPort()
    table = [
        Route(op.signature, lambda given, op=op: op.on_files(None, given)) for op in (place, look, count)
    ]
    port.serve(lambda: table)
    yield port
    await port.close()


@pytest.fixture
def client(port):
    return Client(port.url, port.token)


async def fetch(port, path="/v1/orders/a", method="GET", data=None, **headers):
    sent = {"Authorization": f"Bearer {port.token}", **headers}
    sent = {name.replace("_", "-"): value for name, value in sent.items() if value is not None}
    async with aiohttp.request(
        method, URL(port.url + path, encoded=True), headers=sent, data=data
    ) as response:
        return response.status, await response.text()


@pytest.mark.parametrize("operation", [place, look])
async def test_a_request_arrives_as_it_was_sent(client, operation):
    order = Order("größe 100%?#", Decimal("0.10"), all=True)
    assert await client.call(operation, order) == order


async def test_a_bug_is_answered_like_any_other_error(client):
    with pytest.raises(CortexError, match="a bug in cortexfs"):
        await client.call(place, Order("bug"))


async def test_errors_keep_their_kind_and_exit_code(client):
    with pytest.raises(NotFoundError, match="It is missing"):
        await client.call(place, Order("missing"))
    with pytest.raises(ConflictError):
        await client.call(place, Order("taken"))
    with pytest.raises(CortexError) as raised:
        await client.call(place, Order("asks"))
    assert (raised.value.exit_code, raised.value.reason) == (Exit.NEEDS_PERSON, "needs_person")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": None}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": "Bearer wröng"}, 401),
        ({"Origin": "http://example.com"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "example.com"}, 403),
        ({"Host": "localhost.example.com"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
    ],
)
async def test_token_host_and_origin(port, headers, status):
    assert (await fetch(port, **headers))[0] == status


@pytest.mark.parametrize("path", ["/v1/orders/../../home.json", "/v1/orders/%2e%2e", "/v1/orders/a%00"])
async def test_a_path_cannot_climb(port, path):
    assert (await fetch(port, path))[0] == 400


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"{", "not a JSON object"),
        (b"[]", "not a JSON object"),
        (b'{"id": "\xff"}', "not a JSON object"),
        (b'{"all": ' + b"[" * 100_000, "not a JSON object"),
        (b'{"maxcost": 1}', "Unknown field 'maxcost'"),
        (b'{"all": "yes"}', "$.all"),
    ],
    ids=range(6),
)
async def test_a_bad_body_is_named(port, body, cause):
    status, text = await fetch(port, method="POST", data=body)
    assert status == 400
    assert cause in json.loads(text)["error"]["message"]


async def test_an_oversized_body_is_refused_before_it_is_read(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", URL(port.url).port)
    head = f"POST /v1/orders/a HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {port.token}\r\n"
    writer.write(f"{head}Content-Length: {MAX_BODY_BYTES + 1}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    writer.close()
    await writer.wait_closed()


async def test_an_oversized_body_of_unstated_length_is_refused(port):
    async def chunks():
        for _ in range(9):
            yield b" " * 2**20

    assert (await fetch(port, method="POST", data=chunks()))[0] == 413


async def test_a_stream_resumes_after_the_last_event_seen(port, client):
    assert [event["seq"] async for event in client.stream(count, Count(after=1))] == [2, 3]
    _, text = await fetch(port, "/v1/count", Last_Event_ID="2")
    assert text == 'id: 3\ndata: {"seq":3,"text":"two\\nlines"}\n\n'


async def test_closing_ends_open_streams_and_frees_the_port(port, client):
    events = client.stream(count, Count(after=2, forever=True))
    assert (await anext(events))["seq"] == 3
    await port.close()
    assert [event async for event in events] == []
    with pytest.raises(UnreachableError):
        await client.call(look, Order("a"))


async def test_a_mount_has_its_own_token_and_sees_the_rest_of_the_path(port):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": scope["raw_path"]})

    async with port.mount(app) as address:
        path = address.url.removeprefix(port.url)
        assert await fetch(port, f"{path}/v1/a%20b", x_api_key=address.token) == (200, "/v1/a%20b")
        assert await fetch(port, path, Authorization=f"Bearer {address.token}") == (200, "/")
        assert (await fetch(port, path))[0] == 401
        assert (await fetch(port, Authorization=f"Bearer {address.token}"))[0] == 401
    assert (await fetch(port, path, x_api_key=address.token))[0] == 401


async def test_a_port_in_use_names_the_way_out(port):
    with pytest.raises(ConflictError, match="--port 0"):
        OwnerPort(URL(port.url).port)


async def test_the_document_describes_parameters_and_money(port):
    operations = json.loads((await fetch(port, "/v1/openapi.json"))[1])["paths"]["/v1/orders/{id}"]
    assert [(each["name"], each["in"]) for each in operations["get"]["parameters"]] == [
        ("id", "path"),
        ("maxCost", "query"),
        ("all", "query"),
    ]
    body = operations["post"]["requestBody"]["content"]["application/json"]["schema"]
    assert {"type": "number"} in body["properties"]["maxCost"]["anyOf"]
