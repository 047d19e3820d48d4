"""Any agent that speaks the Agent Client Protocol."""

import logging
import re
from collections.abc import Collection

from cortexfs.backends.base import Turn
from cortexfs.backends.programs.drivers.base import (
    SERVER,
    Launch,
    RefusedError,
    RpcDriver,
    SessionGoneError,
    Setup,
    text_of,
)
from cortexfs.backends.programs.drivers.channel import Json
from cortexfs.backends.programs.events import Spend
from cortexfs.backends.programs.faults import worded_fault
from cortexfs.backends.programs.meter import dollars
from cortexfs.backends.programs.prompt import Prompt
from cortexfs.backends.programs.recorder import vendor_variables
from cortexfs.errors import ModelUnavailableError
from cortexfs.providers.faults import Fault
from cortexfs.record.attempts import Tokens
from cortexfs.tools.base import Access, ToolResult

_NAMES = {"read": "Read", "search": "Grep", "edit": "Edit", "delete": "Edit", "move": "Edit"}
_OUR_TOOL = re.compile(rf"(?:mcp[_.]+)?{SERVER}[_./: ]+\w+|\w+ \({SERVER} MCP Server\)")
"""The protocol does not say which server a tool comes from, so its title must."""
_TOKEN_COUNTS = ("inputTokens", "cachedReadTokens", "cachedWriteTokens", "outputTokens", "thoughtTokens")

logger = logging.getLogger(__name__)


class Acp(RpcDriver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._abilities: Json = {}
        self._prompted = False
        """Until then, updates only replay the session that is being loaded."""
        self._pending: dict[str, Json] = {}
        self._total = Spend()

    @staticmethod
    def native(turn: Turn) -> Collection[str]:
        return ("Read", "Write", "Edit", "Grep", "Glob", "TodoWrite")

    def launch(self) -> Launch:
        return Launch([], vendor_variables(self.setup.recorder) if self.setup.recorder else {})

    async def open(self) -> None:
        greeting = {
            "protocolVersion": 1,
            "clientCapabilities": {},
            "clientInfo": {"name": "cortexfs", "version": "1"},
        }
        self._abilities = (await self.call("initialize", greeting)).get("agentCapabilities") or {}
        session = {"cwd": str(self.turn.site.directory), "mcpServers": self._servers()}
        if self.setup.resume and not self._abilities.get("loadSession"):
            raise SessionGoneError
        try:
            if self.setup.resume:
                opened = await self.call("session/load", {**session, "sessionId": self.setup.resume})
            else:
                opened = await self.call("session/new", session)
            self.handle = self.setup.resume or opened["sessionId"]
            await self._choose_model(opened)
        except RefusedError as error:
            if self.setup.resume:
                raise SessionGoneError from error
            raise ModelUnavailableError(f"The profile {self.profile.name!r} cannot start: {error}") from error

    async def converse(self, prompt: Prompt) -> Fault | None:
        if before_write := self.turn.site.before_write:
            await before_write()  # It may change files without asking.
        self._prompted = True
        blocks: list[Json] = [{"type": "text", "text": "\n\n".join([*self._preface(), prompt.inert])}]
        if prompt.images and not (self._abilities.get("promptCapabilities") or {}).get("image"):
            blocks.append(
                {"type": "text", "text": "[The attached images are not shown: this agent takes none.]"}
            )
        else:
            blocks += [
                {"type": "image", "data": each.base64, "mimeType": each.media_type} for each in prompt.images
            ]
        try:
            answer = await self.call("session/prompt", {"sessionId": self.handle, "prompt": blocks})
        except RefusedError as error:
            return worded_fault(str(error))
        finally:
            if self._total != Spend():
                self.setup.meter.reach(self.handle or "", self._total)
        stop = answer.get("stopReason")
        return None if stop == "end_turn" else Fault("rejected", f"its turn stopped early ({stop})")

    def interrupt(self) -> None:
        self.notify("session/cancel", {"sessionId": self.handle})

    def is_chunk(self, message: Json) -> bool:
        update = (message.get("params") or {}).get("update") or {}
        return str(update.get("sessionUpdate")).endswith("_chunk")

    async def notice(self, method: str, params: Json) -> None:
        if method != "session/update" or not self._prompted or params.get("sessionId") != self.handle:
            return
        match update := params["update"]:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": text}}:
                self.turn.log.stream(text)
                self.draft.say(text, update.get("messageId"))
            case {"sessionUpdate": "agent_thought_chunk", "content": {"text": text}}:
                self.draft.think(text)
            case {"sessionUpdate": "tool_call" | "tool_call_update"}:
                await self._take_call(self._merge(update))
            case {"sessionUpdate": "usage_update"}:
                self._total = _spend(update)

    async def answer(self, method: str, params: Json) -> Json | None:
        if method != "session/request_permission":
            return None
        call = self._merge(params["toolCall"])
        name, accesses = self._judged_as(call)
        allowed = _is_ours(call) or not await self.tool_calls.permit(
            call["toolCallId"], name, _arguments(call), accesses
        )
        wanted = "allow_once" if allowed else "reject_once"
        option = next((each["optionId"] for each in params["options"] if each["kind"] == wanted), None)
        return {
            "outcome": {"outcome": "selected", "optionId": option} if option else {"outcome": "cancelled"}
        }

    def _preface(self) -> list[str]:
        """Agents ignore the protocol's field for a system prompt, so it goes before the first message."""
        parts = [] if self.setup.resume else [self.turn.agent.system_prompt, self.instructions()]
        return [part for part in parts if part]

    async def _choose_model(self, opened: Json) -> None:
        if not self.profile.model:
            return
        choice = next(
            (each for each in opened.get("configOptions") or () if each.get("category") == "model"), None
        )
        if choice:
            params = {"sessionId": self.handle, "configId": choice["id"], "value": self.profile.model}
            await self.call("session/set_config_option", params)
        else:
            await self.call("session/set_model", {"sessionId": self.handle, "modelId": self.profile.model})

    def _servers(self) -> list[Json]:
        tools = self.setup.tools
        if tools is None:
            return []
        if not (self._abilities.get("mcpCapabilities") or {}).get("http"):
            logger.warning(
                "The agent of the profile %r takes no MCP over HTTP, so it lacks our tools.",
                self.profile.name,
            )
            return []
        headers = [{"name": "Authorization", "value": f"Bearer {tools.token}"}]
        return [{"type": "http", "name": SERVER, "url": tools.url, "headers": headers}]

    def _merge(self, update: Json) -> Json:
        """An update carries only the fields that changed."""
        call = self._pending.setdefault(update["toolCallId"], {"firstTitle": update.get("title")})
        call |= {name: value for name, value in update.items() if value is not None}
        return call

    async def _take_call(self, call: Json) -> None:
        if call.get("status") in ("completed", "failed"):
            del self._pending[call["toolCallId"]]
            if not _is_ours(call):
                text = text_of([each.get("content") or {} for each in call.get("content", ())])
                result = ToolResult(text, is_error=call["status"] == "failed")
                await self.tool_calls.finished(
                    call["toolCallId"], self._judged_as(call)[0], _arguments(call), result
                )

    def _judged_as(self, call: Json) -> tuple[str, list[Access]]:
        """The name of our like tool, and what the call touches. What cannot be told is left to a person."""
        arguments, kind = _arguments(call), call.get("kind")
        places = [each.get("path") for each in (*call.get("locations", ()), *call.get("content", ()))]
        paths = list(dict.fromkeys(filter(None, places)))
        if kind in _NAMES and paths:
            writes = _NAMES[kind] == "Edit"
            return _NAMES[kind], [Access("write" if writes else "read", path) for path in paths]
        if kind == "execute" and isinstance(arguments.get("command"), str):
            return "Bash", [Access("command", arguments["command"], unsandboxed=True)]
        if kind == "fetch" and isinstance(arguments.get("url"), str):
            return "WebFetch", [Access("network", arguments["url"])]
        name = call["firstTitle"] or "tool"
        return name, [Access("external", call.get("title") or name)]


def _arguments(call: Json) -> Json:
    given = call.get("rawInput")
    return given if isinstance(given, dict) else {}


def _is_ours(call: Json) -> bool:
    return call.get("kind", "other") == "other" and bool(_OUR_TOOL.fullmatch(call["firstTitle"] or ""))


def _spend(update: Json) -> Spend:
    cost, usage = update.get("cost") or {}, update.get("cumulativeUsage")
    # An agent gives a model whose price it does not know the price 0.
    usd = (dollars(cost.get("amount")) or None) if cost.get("currency") == "USD" else None
    if not usage:
        return Spend(None, usd)
    fresh, read, written, output, thought = (usage.get(name) or 0 for name in _TOKEN_COUNTS)
    return Spend(Tokens(fresh, read, written, 0, output, thought), usd)
