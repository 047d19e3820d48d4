"""The tools of one turn, and the path that every call takes: authorize, record, run, mask, bound, record."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from cortexfs.config.settings import Settings
from cortexfs.errors import CortexError, CostLimitError, NeedsPersonError, RecordingError
from cortexfs.record.conversation import Authorization
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import ToolCall, ToolMessage
from cortexfs.record.open_calls import INTERRUPTED
from cortexfs.text import shorten
from cortexfs.tools.base import RESULT_LIMIT, Tool, ToolContext, ToolError, ToolResult
from cortexfs.tools.catalog import Catalog
from cortexfs.tools.file_names import as_on_disk
from cortexfs.tools.processes import Processes
from cortexfs.tools.safety.gate import Decision, Gate
from cortexfs.tools.safety.sandbox import Sandbox

STOPS_THE_TURN = (RecordingError, NeedsPersonError, CostLimitError)
LONGEST_ARGUMENTS = 16 << 20
SUMMARY_LENGTH = 200
ASIDES = frozenset({"description", "explanation", "instruction", "justification", "reason", "prompt", "-n"})
"""Arguments that models know from other programs, and that would change nothing here."""
HARMLESS = frozenset({"timeout_ms", "yield_time_ms", "max_output_tokens", "sandbox_permissions"})
"""Others that they know. Without one a command may be cut short or kept in, but it is the same command."""


class Toolbox:
    def __init__(
        self,
        gate: Gate,
        log: SessionLog,
        processes: Processes,
        settings: Settings,
        extra: Iterable[Tool[Any]] = (),
        remove: Collection[str] = (),
        *,
        standard: bool = True,
        defer: bool = True,
    ) -> None:
        """Without `standard` it holds only `extra`. Without `defer` no group is hidden."""
        self.gate = gate
        self._context = ToolContext("", gate.site, log, gate, processes, settings)
        self._extra = tuple(extra)
        self._remove = remove
        self._catalog = Catalog(self._context, self._extra, remove, standard=standard, defer=defer)

    def for_program(self, *, standard: bool = False, remove: Collection[str] = ()) -> "Toolbox":
        """The same tools as an agent program gets them: it brings its own, and hides tools in its own way."""
        base, removed = self._context, (*self._remove, *remove)
        return Toolbox(
            self.gate,
            base.log,
            base.processes,
            base.settings,
            self._extra,
            removed,
            standard=standard,
            defer=False,
        )

    async def open(self) -> None:
        """Connect the MCP servers whose tools are to be shown. Call it before `visible`."""
        await self._catalog.open()

    @property
    def visible(self) -> tuple[Tool[Any], ...]:
        """The same object until a group is expanded, so that its encoding can be kept."""
        return self._catalog.visible

    def withholds(self, name: str) -> bool:
        """Whether the session may not have this tool, even from a program that brings its own."""
        return name in self._remove or self.gate.forbids(name)

    async def call_all(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        """Run the calls of one reply. Neighbours that cannot disturb each other run together."""
        if len(calls) == 1:
            return [await self.call(calls[0])]
        results: list[ToolResult] = []
        for together, batch in groupby(calls, self._runs_beside_others):
            if together:
                results += await self._call_together(list(batch))
            else:
                results += [await self.call(call) for call in batch]
        return results

    async def call(self, call: ToolCall) -> ToolResult:
        """Run one call and record its result. A call that once started is never run again."""
        log, sandbox = self._context.log, self._sandbox()
        if log.was_started(call):
            return self.record(call, ToolResult(INTERRUPTED, is_error=True))
        try:
            tool = self._catalog.find(call.name)
            arguments, ignored = _parse(tool, call.arguments, self.gate.site.workspace)
            asked = tool.access(arguments) if tool.access else ()
            accesses = [as_on_disk(access, self.gate.site.workspace) for access in asked]
            decision = await self.gate.authorize(
                tool.name, accesses, scratch=sandbox.scratch if sandbox else None
            )
        except STOPS_THE_TURN:
            raise
        except (ToolError, CortexError, OSError) as error:
            log.start_tool(call, "", None)
            return self.record(call, _failure(error))
        if decision.allowed and not tool.read_only and self.gate.site.before_write:
            await self.gate.site.before_write()
        log.start_tool(call, self._summary(decision), _authorization(decision))
        if not decision.allowed:
            return self.record(call, ToolResult(f"Permission denied. {decision.reason}", is_error=True))
        if sandbox:
            sandbox.written.update(each.target for each in decision.accesses if each.kind == "write")
        if not tool.read_only:
            await log.tree.sync()
        result = await self._run(tool, arguments, call, decision)
        if ignored:
            result = replace(result, text=f"{result.text}\n[Ignored: {ignored}]")
        return self.record(call, result, tool.limit)

    async def _run(
        self, tool: Tool[Any], arguments: object, call: ToolCall, decision: Decision
    ) -> ToolResult:
        context = replace(
            self._context, call_id=call.id, accesses=decision.accesses, sandboxed=decision.sandboxed
        )
        try:
            result = await tool.run(arguments, context)
        except STOPS_THE_TURN:
            raise
        except (ToolError, CortexError, OSError) as error:
            return _failure(error)
        return ToolResult(result) if isinstance(result, str) else result

    def record(self, call: ToolCall, result: ToolResult, limit: int = RESULT_LIMIT) -> ToolResult:
        """Record a result, and return it as the model sees it."""
        log = self._context.log
        whole = self._clean(result.text)
        text = shorten(whole, limit)
        original = result.original
        if original is None and text is not whole:
            original = result.text.encode(errors="replace")
        pictures = tuple(
            log.attach(call.name, picture.media_type, picture.data) for picture in result.pictures
        )
        chunks = log.tree.bodies.put_chunks(original) if original else ()
        log.add(ToolMessage(call.id, text, result.is_error, chunks, pictures), *result.events)
        return result if text is result.text else replace(result, text=text)

    def _sandbox(self) -> Sandbox | None:
        sandbox: Sandbox | None = self._context.processes.held(self._context.log.session, Sandbox)
        return sandbox

    def _clean(self, text: str) -> str:
        # A file's name may hold bytes that are not UTF-8, which JSON cannot carry.
        return self._context.log.tree.secrets.mask(
            text if text.isascii() else text.encode(errors="replace").decode()
        )

    def _summary(self, decision: Decision) -> str:
        inside = f"{self.gate.site.workspace}/"
        touched = (access for access in decision.accesses if access.kind != "external")
        targets = dict.fromkeys(access.target.removeprefix(inside) for access in touched)
        return " ".join(self._clean(" ".join(targets))[:SUMMARY_LENGTH].split())

    def _runs_beside_others(self, call: ToolCall) -> bool:
        return any(tool.name == call.name and (tool.read_only or tool.concurrent) for tool in self.visible)

    async def _call_together(self, calls: Sequence[ToolCall]) -> list[ToolResult]:
        tasks = [asyncio.ensure_future(self.call(call)) for call in calls]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def _parse(tool: Tool[Any], arguments: str, workspace: Path | None) -> tuple[Any, str]:
    """The arguments, and a sentence on any that the tool does not take."""
    if len(arguments) > LONGEST_ARGUMENTS:
        raise ToolError(f"The arguments of {tool.name} are longer than {LONGEST_ARGUMENTS:,} characters.")
    try:
        given = msgspec.json.decode(arguments.strip() or "{}")
        # Models write null for an argument that they leave out, and numbers and booleans as strings.
        if isinstance(given, dict) and tool.arguments is not dict:
            given = {name: value for name, value in given.items() if value is not None}
        parsed = msgspec.convert(given, tool.arguments, strict=False)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise ToolError(f"The arguments of {tool.name} are not valid: {error}") from error
    if tool.arguments is dict:
        return parsed, ""
    known = parsed.__struct_encode_fields__
    unknown = [name for name in given if name not in known and name not in ASIDES and given[name]]
    if not unknown:
        return parsed, ""
    lack = f"{tool.name} has no {', '.join(unknown)}. Its arguments are: {', '.join(known) or 'none'}."
    if tool.exact and not all(_is_harmless(name, given[name], workspace) for name in unknown):
        raise ToolError(f"Nothing was done: {lack}")
    return parsed, lack


def _is_harmless(name: str, value: object, workspace: Path | None) -> bool:
    """OpenAI's models name a folder with every command, mostly the one that it starts in anyway."""
    if name in ("workdir", "cwd") and workspace:
        return workspace / str(value) == workspace
    return name in HARMLESS


def _failure(error: Exception) -> ToolResult:
    if isinstance(error, OSError) and error.strerror:
        return ToolResult(f"{error.strerror}: {error.filename}" if error.filename else error.strerror, True)
    return ToolResult(str(error), is_error=True)


def _authorization(decision: Decision) -> Authorization:
    capabilities = sorted(
        {access.kind for access in decision.accesses} | ({"sandbox"} if decision.sandboxed else set())
    )
    return Authorization(
        "allow" if decision.allowed else "deny", decision.by, decision.profile, tuple(capabilities)
    )
