"""One language server, asked only for the errors and warnings of a file that was just written."""

import asyncio
import shlex
import threading
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from pygls.client import JsonRPCClient
from pygls.exceptions import JsonRpcException
from pygls.io_ import run_async

from cortexfs.config.settings import FileProgram
from cortexfs.tools.base import ToolContext, ToolError
from cortexfs.tools.processes import Child, last_words
from cortexfs.tools.safety.sandbox import Prepared, confined

START_SECONDS = 30
CHECK_SECONDS = 10
SETTLE_SECONDS = 0.15
"""Some servers publish a quick result and then a thorough one."""
LANGUAGES = (
    *(("py", "python"), ("pyi", "python"), ("rs", "rust"), ("h", "c"), ("cc", "cpp"), ("hpp", "cpp")),
    *(("ts", "typescript"), ("tsx", "typescriptreact"), ("jsx", "javascriptreact")),
    *(("js", "javascript"), ("mjs", "javascript"), ("cjs", "javascript")),
)

ERROR, WARNING = 1, 2

T = TypeVar("T")


class LanguageServer:
    def __init__(self, program: FileProgram, context: ToolContext) -> None:
        self._program = program
        self._context = context
        # The typed client rejects a whole reply over one field it does not know, as in ruff's first reply.
        self._client = JsonRPCClient()
        self._child: Child | None = None
        self._prepared: Prepared | None = None
        self._ended: asyncio.Task[str] | None = None
        self._unusable = False
        self._pulls = False
        self._versions: dict[str, int] = {}
        self._published: dict[str, Sequence[Any]] = {}
        self._news = asyncio.Event()

    async def check(self, path: str, text: str) -> list[str]:
        if self._unusable:
            raise ToolError("it failed to start earlier.")
        if self._child is None:
            self._unusable = True
            await self._start()
            self._unusable = False
        uri = Path(path).as_uri()
        self._send(uri, text)
        found = await self._within(CHECK_SECONDS, self._pull(uri) if self._pulls else self._await_push(uri))
        ranked = sorted(
            (getattr(item, "severity", None) or ERROR, *_place(item), item.message) for item in found
        )
        return [
            f"line {line}:{column} {'error' if severity == ERROR else 'warning'}: {message}"
            for severity, line, column, message in ranked
            if severity <= WARNING
        ]

    async def close(self) -> None:
        if self._child and self._ended:
            await self._child.stop()
            await self._ended
        if self._prepared:
            await self._prepared.finish()

    async def _start(self) -> None:
        context, owner, root = (
            self._context,
            self._context.log.session,
            self._context.site.directory.resolve(),
        )
        line = f"exec {shlex.join(self._program.command)}"
        self._prepared = await confined(
            context.gate.confinement(), context.processes, line, owner=owner, cwd=root
        )
        command = self._prepared.command
        self._child = await context.processes.start(command, owner=owner, cwd=root, env=self._program.env)
        self._listen()
        self._client.protocol.set_writer(self._child.stdin)
        self._ended = asyncio.create_task(self._read(self._child))
        hello = {
            "processId": None,
            "rootUri": root.as_uri(),
            "workspaceFolders": [{"uri": root.as_uri(), "name": root.name}],
            "capabilities": {
                "textDocument": {"publishDiagnostics": {"versionSupport": True}, "diagnostic": {}}
            },
        }
        result = await self._within(START_SECONDS, self._request("initialize", hello))
        self._pulls = getattr(result.capabilities, "diagnosticProvider", None) is not None
        self._client.protocol.notify("initialized", {})

    def _listen(self) -> None:
        def published(params: Any) -> None:
            uri = unquote(params.uri)
            if getattr(params, "version", None) in (None, self._versions.get(uri)):
                self._published[uri] = params.diagnostics
                self._news.set()

        self._client.feature("textDocument/publishDiagnostics")(published)
        # Without a handler, the library warns on the user's terminal about each of these.
        for method in ("window/logMessage", "window/showMessage", "$/progress", "client/registerCapability"):
            self._client.feature(method)(lambda params: None)

    async def _request(self, method: str, params: object) -> Any:
        return await asyncio.wrap_future(self._client.protocol.send_request(method, params))

    async def _read(self, child: Child) -> str:
        messages = run_async(threading.Event(), child.stdout, self._client.protocol)
        _, complaint = await asyncio.gather(messages, last_words(child.stderr), return_exceptions=True)
        return str(complaint)

    def _send(self, uri: str, text: str) -> None:
        key = unquote(uri)
        version = self._versions[key] = self._versions.get(key, 0) + 1
        self._published.pop(key, None)
        notify, document = self._client.protocol.notify, {"uri": uri, "version": version}
        if version == 1:
            extension = uri.rpartition(".")[2]
            language = dict(LANGUAGES).get(extension, extension)
            notify(
                "textDocument/didOpen", {"textDocument": {**document, "languageId": language, "text": text}}
            )
        else:
            notify("textDocument/didChange", {"textDocument": document, "contentChanges": [{"text": text}]})
        notify("textDocument/didSave", {"textDocument": {"uri": uri}})

    async def _pull(self, uri: str) -> Sequence[Any]:
        return getattr(
            await self._request("textDocument/diagnostic", {"textDocument": {"uri": uri}}), "items", ()
        )

    async def _await_push(self, uri: str) -> Sequence[Any]:
        while unquote(uri) not in self._published:
            self._news.clear()
            await self._news.wait()
        await asyncio.sleep(SETTLE_SECONDS)
        return self._published[unquote(uri)]

    async def _within(self, seconds: float, work: Coroutine[Any, Any, T]) -> T:
        """Wait for the server's answer, but not beyond its exit."""
        assert self._ended
        answer = asyncio.create_task(work)
        try:
            done, _ = await asyncio.wait(
                [answer, self._ended], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
            if answer in done:
                return answer.result()
        except JsonRpcException as error:
            raise ToolError(str(error)) from error
        finally:
            answer.cancel()
        raise ToolError(
            f"it exited. {self._ended.result()}" if done else f"no answer came within {seconds} s."
        )


def _place(diagnostic: Any) -> tuple[int, int]:
    return diagnostic.range.start.line + 1, diagnostic.range.start.character + 1
