"""A scripted model server on loopback. It runs in threads, so it serves subprocesses too.

def test_something(model_server):
    model_server.script(Call("Read", {"file_path": "a.txt"}), "Done.")
    profile = model_server.profile("anthropic")
    ...
    assert "hello" in model_server.requests[1].tool_results[0]
"""

import contextlib
import json
import socket
import threading
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.model_streams import FORMATS, Call, Reply, Usage, error_body, stream

__all__ = ["Call", "ModelServer", "Reply", "Request", "Usage", "model_server"]

ROUTES = {"/chat/completions": "openai-chat", "/messages": "anthropic", "/responses": "openai-responses"}


def _text(content):
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if "text" in block)
    return content or ""


@dataclass
class Request:
    """One request as it arrived, with views that read the same in all three formats."""

    path: str
    headers: dict[str, str]
    """With lower-case names."""
    raw: bytes = field(repr=False)
    reply: Reply | None = None

    @property
    def api(self):
        path = self.path.partition("?")[0]
        return next((api for suffix, api in ROUTES.items() if path.endswith(suffix)), None)

    @cached_property
    def json(self):
        return json.loads(self.raw)

    @property
    def model(self):
        return self.json["model"]

    @cached_property
    def turns(self):
        """`(role, text)` pairs, where the role is system, user, assistant or tool."""
        turns = [("system", _text(self.json.get("system") or self.json.get("instructions")))]
        items = self.json.get("messages") or self.json.get("input") or []
        for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
            content = item.get("content")
            blocks = content if isinstance(content, list) else []
            turns += [("tool", _text(b.get("content"))) for b in blocks if b.get("type") == "tool_result"]
            if item.get("type") == "function_call_output":
                turns.append(("tool", _text(item["output"])))
            elif "role" in item:
                turns.append((item["role"].replace("developer", "system"), _text(content)))
        return [(role, text) for role, text in turns if text or role == "tool"]

    def texts(self, role):
        return [text for speaker, text in self.turns if speaker == role]

    @property
    def system(self):
        return "\n".join(self.texts("system"))

    @property
    def prompt(self):
        """The latest user message."""
        return self.texts("user")[-1]

    @property
    def text(self):
        """All that the model was shown, tool definitions and calls aside."""
        return "\n".join(text for _, text in self.turns)

    @property
    def tool_results(self):
        return self.texts("tool")

    @property
    def after_tool(self):
        """Whether the conversation ends with a tool's result."""
        return self.turns[-1][0] == "tool"

    @property
    def tool_names(self):
        return [tool.get("function", tool).get("name") for tool in self.json.get("tools", [])]


def as_reply(step):
    if isinstance(step, str):
        return Reply(step)
    if isinstance(step, Call):
        return Reply(calls=[step])
    return Reply(calls=step) if isinstance(step, list) else step


class ModelServer:
    """Answers with the steps of its script in order, then with the function given to `respond`.

    A step is a `Reply`, a string, a `Call`, a list of calls, or a function from the `Request` to one of
    those. Functions run in the request's own thread, so they may block. With nothing left to say, the
    server answers 400.
    """

    def __init__(self, *steps):
        self.requests = []
        self.closing = threading.Event()
        self.connections = set()
        self._steps = deque(steps)
        self._fallback = Reply("The test's script has no more replies.", status=400)
        self._arrived = threading.Condition()
        self._http = _Listener(("127.0.0.1", 0), _Handler)
        self._http.model = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):  # The client closed it first.
                connection.shutdown(socket.SHUT_RDWR)
        self._http.server_close()

    def script(self, *steps):
        self._steps.extend(steps)

    def respond(self, step):
        self._fallback = step
        return step

    def base_url(self, api="openai-chat"):
        return self.url if api == "anthropic" else f"{self.url}/v1"

    def profile(self, api="openai-chat", **fields):
        """An entry for `profiles.json`. A reply with the default usage costs $0.00045."""
        price = {"input": 3, "output": 15, "cacheRead": 0.3, "cacheWrite": 3.75}
        profile = {"backend": "api", "api": api, "model": "test-model", "baseUrl": self.base_url(api)}
        return {
            key: value for key, value in {**profile, "price": price, **fields}.items() if value is not None
        }

    def wait_for(self, count, timeout=60):
        """Block until that many requests have arrived. In async tests, use `asyncio.to_thread`."""
        with self._arrived:
            if not self._arrived.wait_for(lambda: len(self.requests) >= count, timeout):
                raise TimeoutError(f"{len(self.requests)} of {count} requests arrived")

    def answer(self, request):
        with self._arrived:
            self.requests.append(request)
            serial = len(self.requests)
            step = self._steps.popleft() if self._steps else self._fallback
            self._arrived.notify_all()
        request.reply = as_reply(step(request) if callable(step) else step)
        return serial, request.reply


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.model.connections.add(self.connection)
        with contextlib.suppress(ConnectionError):  # Tests kill clients on purpose.
            super().handle()
        self.server.model.connections.discard(self.connection)

    def log_message(self, *_):
        """The requests are kept, so nothing is printed."""

    def do_GET(self):
        self._send(404, b"{}")

    def do_HEAD(self):
        self._send(200, b"")

    def do_POST(self):
        server, raw = self.server.model, self._read_body()
        request = Request(self.path, {name.lower(): value for name, value in self.headers.items()}, raw)
        if "/count_tokens" in self.path:
            return self._send(200, json.dumps({"input_tokens": len(raw) // 4}).encode())
        serial, reply = server.answer(request)
        server.closing.wait(reply.delay)
        if isinstance(reply.raw, bytes):
            return self._send(reply.status, reply.raw, reply.headers)
        if reply.raw is not None:
            return self._stream(reply.raw, reply)
        if reply.status != 200:
            body = error_body(request.api, reply.error_type, reply.text or "Scripted failure")
            return self._send(reply.status, json.dumps(body).encode(), reply.headers)
        if request.json.get("stream"):
            return self._stream(stream(request.api, reply, request.model, serial), reply)
        _, whole = FORMATS[request.api](reply, request.model, serial)
        return self._send(200, json.dumps(whole).encode(), reply.headers)

    def _read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            length = int(self.headers.get("Content-Length", 0))
            if len(raw := self.rfile.read(length)) < length:
                raise ConnectionResetError
            return raw
        chunks = []
        while size := int(self.rfile.readline() or b"0", 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status, body, headers=None):
        self._start(
            status, {"Content-Type": "application/json", "Content-Length": len(body), **(headers or {})}
        )
        self.wfile.write(body)

    def _stream(self, chunks, reply):
        self._start(
            200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked", **reply.headers}
        )
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if reply.broken == "hang":
            self.server.model.closing.wait()
        if reply.broken in ("hang", "drop"):
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")


@pytest.fixture
def model_server():
    with ModelServer() as server:
        yield server
