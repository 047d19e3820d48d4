"""The HTTP client against servers that answer byte by byte as each test says."""

import asyncio
import base64
import gzip
import re
import ssl
from contextlib import AsyncExitStack

import pytest
import trustme

from cortexfs.config.profiles import Profile
from cortexfs.connections import Connections, ExchangeError
from cortexfs.providers.address import address_of
from cortexfs.providers.transport import Http
from tests.support.environments import free_port

HANG_UP = object()


def response(content, *headers):
    return b"\r\n".join([b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(content), *headers, b"", content])


class Server:
    """Each request gets the next answer: bytes to write, then perhaps `HANG_UP` or a TLS context."""

    def __init__(self, answers):
        self.answers = [list(each) if isinstance(each, tuple) else [each] for each in answers]
        self.requests = []
        self.writers = []

    async def serve(self, reader, writer):
        self.writers.append(writer)
        while not writer.is_closing() and (line := await reader.readline()):
            head = line + await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"Content-Length: (\d+)", head)
            self.requests.append(head + await reader.readexactly(int(length[1]) if length else 0))
            for step in self.answers.pop(0):
                if step is HANG_UP:
                    writer.close()
                elif isinstance(step, ssl.SSLContext):
                    await writer.start_tls(step)
                else:
                    writer.write(step)


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    async def serve(*answers, tls=None):
        server = Server(answers)
        listener = await stack.enter_async_context(
            await asyncio.start_server(server.serve, "127.0.0.1", ssl=tls)
        )
        stack.push_async_callback(asyncio.sleep, 0)
        stack.callback(lambda: [writer.transport.abort() for writer in server.writers])
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        return server

    return serve


@pytest.fixture
def opened(stack):
    def opened(kind=Connections):
        stack.push_async_callback((client := kind()).close)
        return client

    return opened


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


def tls_for(authority, host):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    return context


async def fetch(client, url, body=b"{}", method="POST"):
    with client.prepare(method, url, {}, body) as exchange:
        await exchange.send()
        return await exchange.read_all()


async def test_a_request_whose_reused_connection_breaks_is_not_sent_again(serve, opened):
    server, client = await serve(response(b"one"), HANG_UP, response(b"billed twice")), opened()
    assert await fetch(client, server.url) == b"one"

    exchange = client.prepare("POST", server.url, {}, b"{}")
    with exchange, pytest.raises(ExchangeError, match="broke before any answer"):
        await exchange.send()

    assert (exchange.sent, len(server.requests)) == (True, 2)


async def test_a_connection_is_used_again_unless_the_server_has_closed_it(serve, opened):
    server, client = await serve(response(b"1"), (response(b"2"), HANG_UP), response(b"3")), opened()

    assert [await fetch(client, server.url) for _ in range(3)] == [b"1", b"2", b"3"]
    assert len(server.writers) == 2


async def test_the_final_response_counts_and_its_content_is_decoded(serve, opened):
    interim = b"HTTP/1.1 103 Early: Hints\r\nLink: </a>\r\n\r\n"
    final = response(gzip.compress(b"plain"), b"Content-Encoding: gzip").replace(b"OK", b"Fine: very")
    server = await serve(interim + final)

    with opened().prepare("GET", server.url, {}) as exchange:
        await exchange.send()
        assert (exchange.status, await exchange.read_all()) == (200, b"plain")
    assert list(exchange.headers) == ["content-length", "content-encoding"]


@pytest.mark.parametrize("cut", [b"HTTP/1.1 200 OK\r\nServer: a\r\n", response(b"whole")[:-1], b"Hello\r\n"])
async def test_less_than_a_whole_response_is_an_error(serve, opened, cut):
    server = await serve((cut, HANG_UP))

    with pytest.raises(ExchangeError, match="the connection broke"):
        await fetch(opened(), server.url)


async def test_a_slow_reader_gets_a_large_response_whole_and_in_bounded_pieces(serve, opened):
    content = bytes(range(256)) * (1 << 16)
    server, pieces = await serve(response(content)), []

    with opened().prepare("POST", server.url, {}, content) as exchange:
        await exchange.send()
        while piece := await exchange.read():
            pieces.append(piece)
            await asyncio.sleep(0.02)

    assert b"".join(pieces) == content
    assert max(map(len, pieces)) < 2 << 20
    assert server.requests[0].endswith(content)
    assert b"Expect" not in server.requests[0][:1000]


@pytest.mark.parametrize("given", [{}, {"content-type": "audio/wav"}])
async def test_a_body_has_only_the_type_that_it_is_given(serve, opened, given):
    server = await serve(response(b""))

    with opened().prepare("POST", server.url, given, b"RIFF") as exchange:
        await exchange.send()

    assert re.findall(r"(?i)content-type:\s*(\S*)", server.requests[0].decode()) == list(given.values())


async def test_closing_the_pool_breaks_an_exchange_that_is_under_way(serve, opened):
    server, client = await serve(response(b"whole")[:-1]), opened()

    with client.prepare("GET", server.url, {}) as exchange:
        await exchange.send()
        await client.close()
        with pytest.raises(ExchangeError, match="closed here"):
            await exchange.read_all()


async def test_no_content_is_awaited_for_a_head_request(serve, opened):
    server = await serve(response(b"12345")[:-5])

    assert await fetch(opened(), server.url, None, "HEAD") == b""


async def test_nothing_is_sent_to_a_server_that_is_not_trusted(
    serve, opened, authority, tmp_path, monkeypatch
):
    server = await serve(response(b"private"), tls=tls_for(authority, "127.0.0.1"))
    impostor = await serve(tls=tls_for(authority, "model.invalid"))
    doubting = opened()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    trusting = opened()

    for client, url in ((doubting, server.url), (trusting, impostor.url)):
        with pytest.raises(ExchangeError, match=r"cannot connect \(.*certificate"):
            await fetch(client, url)
    assert server.requests == impostor.requests == []
    assert await fetch(trusting, server.url) == b"private"


async def test_calls_go_through_the_proxy_except_to_loopback(serve, opened, authority, tmp_path, monkeypatch):
    tunnel = (b"HTTP/1.1 200 Connected\r\nVia: proxy\r\n\r\n", tls_for(authority, "model.invalid"))
    proxy, near = await serve(tunnel, response(b"far")), await serve(response(b"near"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    for name in ("HTTPS_PROXY", "http_proxy"):
        monkeypatch.setenv(name, proxy.url)
    http = opened(Http)

    with http.prepare("POST", "https://model.invalid/v1", {}, b"{}") as exchange:
        await exchange.send()
        assert (await exchange.read_all(), exchange.headers) == (b"far", {"content-length": "3"})
    assert proxy.requests[0].startswith(b"CONNECT model.invalid:443 ")
    assert await fetch(http, near.url) == b"near"


async def test_a_proxy_may_use_tls_and_any_password(serve, opened, authority, tmp_path, monkeypatch):
    proxy = await serve(response(b"far"), tls=tls_for(authority, "127.0.0.1"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:p@s [s/@"))

    assert await fetch(opened(Http), "http://model.invalid/v1") == b"far"
    assert b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p@s [s/") in proxy.requests[0]


@pytest.mark.parametrize("port", ["not-a-port", None])
@pytest.mark.parametrize("login", ["http://me:hunter2", "me:hunter2", "http://me:a hunter2"])
async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(opened, monkeypatch, login, port):
    monkeypatch.setenv("HTTPS_PROXY", f"{login}@127.0.0.1:{port or free_port()}")

    with pytest.raises(ExchangeError, match=r"cannot connect \(.*127\.0\.0\.1") as raised:
        await fetch(opened(Http), "https://model.invalid/v1")
    assert "hunter2" not in str(raised.value)


async def test_an_address_may_be_typed_as_in_a_browser(serve, opened):
    server = await serve(response(b"ok"))
    typed = server.url.replace("//", "//me:p@ss@") + "/my modèl%2F1?team=a b"

    assert await fetch(opened(), address_of(Profile("p", "api", "openai-chat", base_url=typed)).url) == b"ok"
    assert server.requests[0].startswith(b"POST /my%20mod%C3%A8l%2F1/chat/completions?team=a%20b ")
    assert b"Basic bWU6cEBzcw==" in server.requests[0]
