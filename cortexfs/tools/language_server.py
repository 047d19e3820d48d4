"""One language server, asked only for the errors and warnings of a file that was just written."""

import asyncio
import shlex
import threading
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.io_ import run_async
from pygls.lsp.client import LanguageClient

from cortexfs.config.settings import FileProgram
from cortexfs.tools.base import ToolContext, ToolError
from cortexfs.tools.processes import Child, last_words
from cortexfs.tools.sandbox import confined

START_SECONDS = 30
CHECK_SECONDS = 10
SETTLE_SECONDS = 0.15
"""Some servers publish a quick result and then a thorough one."""
LANGUAGES = (
    *(("py", "python"), ("pyi", "python"), ("rs", "rust"), ("h", "c"), ("cc", "cpp"), ("hpp", "cpp")),
    *(("ts", "typescript"), ("tsx", "typescriptreact"), ("jsx", "javascriptreact")),
    *(("js", "javascript"), ("mjs", "javascript"), ("cjs", "javascript")),
)

T = TypeVar("T")


class LanguageServer:
    def __init__(self, program: FileProgram, context: ToolContext) -> None:
        self._program = program
        self._context = context
        self._client = LanguageClient("cortexfs", "1")
        self._child: Child | None = None
        self._ended: asyncio.Task[str] | None = None
        self._unusable = False
        self._pulls = False
        self._versions: dict[str, int] = {}
        self._published: dict[str, Sequence[types.Diagnostic]] = {}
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
        return [
            f"line {item.range.start.line + 1}:{item.range.start.character + 1} "
            f"{'warning' if item.severity == types.DiagnosticSeverity.Warning else 'error'}: {item.message}"
            for item in sorted(found, key=lambda item: (item.severity or 1, item.range.start.line))
            if (item.severity or 1) <= types.DiagnosticSeverity.Warning
        ]

    async def close(self) -> None:
        if self._child and self._ended:
            await self._child.stop()
            await self._ended

    async def _start(self) -> None:
        context, owner, root = (
            self._context,
            self._context.log.session,
            self._context.site.directory.resolve(),
        )
        line = f"exec {shlex.join(self._program.command)}"
        command = confined(context.gate.confinement(), context.processes, line, owner=owner, cwd=root)
        self._child = await context.processes.start(command, owner=owner, cwd=root, env=self._program.env)
        self._listen()
        self._client.protocol.set_writer(self._child.stdin)
        self._ended = asyncio.create_task(self._read(self._child))
        documents = types.TextDocumentClientCapabilities(
            publish_diagnostics=types.PublishDiagnosticsClientCapabilities(version_support=True),
            diagnostic=types.DiagnosticClientCapabilities(),
        )
        hello = types.InitializeParams(
            types.ClientCapabilities(text_document=documents),
            root_uri=root.as_uri(),
            workspace_folders=[types.WorkspaceFolder(root.as_uri(), root.name)],
        )
        result = await self._within(START_SECONDS, self._client.initialize_async(hello))
        self._pulls = bool(result.capabilities.diagnostic_provider)
        self._client.initialized(types.InitializedParams())

    def _listen(self) -> None:
        @self._client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params: types.PublishDiagnosticsParams) -> None:
            uri = unquote(params.uri)
            if params.version in (None, self._versions.get(uri)):
                self._published[uri] = params.diagnostics
                self._news.set()

        # Without a handler, the library warns on the user's terminal about each of these.
        for method in (types.WINDOW_LOG_MESSAGE, types.WINDOW_SHOW_MESSAGE, types.PROGRESS):
            self._client.feature(method)(lambda params: None)

    async def _read(self, child: Child) -> str:
        messages = run_async(threading.Event(), child.stdout, self._client.protocol)
        _, complaint = await asyncio.gather(messages, last_words(child.stderr), return_exceptions=True)
        return str(complaint)

    def _send(self, uri: str, text: str) -> None:
        key = unquote(uri)
        version = self._versions[key] = self._versions.get(key, 0) + 1
        self._published.pop(key, None)
        if version == 1:
            extension = uri.rpartition(".")[2]
            item = types.TextDocumentItem(uri, dict(LANGUAGES).get(extension, extension), version, text)
            self._client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        else:
            document = types.VersionedTextDocumentIdentifier(version, uri)
            changes = [types.TextDocumentContentChangeWholeDocument(text)]
            self._client.text_document_did_change(types.DidChangeTextDocumentParams(document, changes))
        self._client.text_document_did_save(
            types.DidSaveTextDocumentParams(types.TextDocumentIdentifier(uri))
        )

    async def _pull(self, uri: str) -> Sequence[types.Diagnostic]:
        request = types.DocumentDiagnosticParams(types.TextDocumentIdentifier(uri))
        return getattr(await self._client.text_document_diagnostic_async(request), "items", ())

    async def _await_push(self, uri: str) -> Sequence[types.Diagnostic]:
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
