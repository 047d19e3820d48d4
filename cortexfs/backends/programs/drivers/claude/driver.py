"""Claude Code, driven over its stream of JSON. It asks about every tool call, and we run its commands."""

import asyncio
import shlex
from collections.abc import Collection

from cortexfs.backends.base import Turn
from cortexfs.backends.programs.drivers.base import SERVER, Driver, Launch, SessionGoneError, Setup, text_of
from cortexfs.backends.programs.drivers.channel import Json
from cortexfs.backends.programs.drivers.claude import setup as claude_setup
from cortexfs.backends.programs.events import Spend
from cortexfs.backends.programs.faults import reported_fault
from cortexfs.backends.programs.meter import dollars
from cortexfs.backends.programs.prompt import Prompt
from cortexfs.errors import CortexError
from cortexfs.providers.faults import Fault
from cortexfs.record.attempts import Tokens
from cortexfs.record.ids import new_id
from cortexfs.tools.base import Access, ToolResult

_OURS = f"mcp__{SERVER}__"
_CUT_OFF = (None, "max_tokens")
"""Stop reasons. A stream that breaks gives none."""


class Claude(Driver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._result: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._pending: dict[str, Json] = {}
        self._limit_ends: float | None = None
        self._stop_reason: str | None = None
        self._answering = False

    @staticmethod
    def native(turn: Turn) -> Collection[str]:
        return claude_setup.native_tools(turn)

    def launch(self) -> Launch:
        return claude_setup.launch(self)

    async def open(self) -> None:
        self._control("initialize", id="open")
        answer = await self.channel.answer_to("open")
        if answer.get("type") == "result":
            fault = self._fault(answer)
            if self.setup.resume:
                raise SessionGoneError
            raise CortexError(f"Claude Code did not start: {fault and fault.message}")
        offered = answer.get("response") or {}
        claude_setup.require_offered(self, offered)
        self.setup.meter.states_cost = True
        self.setup.meter.billing = claude_setup.billing(offered.get("account") or {})

    async def converse(self, prompt: Prompt) -> Fault | None:
        self.steer(prompt)
        result = await self.channel.until(self._result)
        self._note_broken_stream()
        self.handle = result.get("session_id") or self.handle
        self.setup.meter.reach(self.handle or "", _total(result))
        return self._fault(result)

    def steer(self, prompt: Prompt) -> None:
        images = [
            {
                "type": "image",
                "source": {"type": "base64", "media_type": each.media_type, "data": each.base64},
            }
            for each in prompt.images
        ]
        message = {"role": "user", "content": [*images, {"type": "text", "text": prompt.text}]}
        # `client_composed` keeps /commands and @files in the text from being acted on.
        self.channel.send({"type": "user", "message": message, "client_composed": True})

    def interrupt(self) -> None:
        self._answering = False  # A cancel is accounted for apart.
        self._control("interrupt", id="interrupt")

    def is_chunk(self, message: Json) -> bool:
        return message.get("type") == "stream_event"

    async def hear(self, message: Json) -> None:
        match message:
            case {"type": "stream_event", "event": event}:
                self._take_event(event)
            case {"type": "assistant", "message": {"content": blocks} as reply} if "error" not in message:
                forked = message.get("parent_tool_use_id")  # What a forked skill says is not the reply.
                self._take_blocks(
                    [each for each in blocks if not (forked and "text" in each)], reply.get("id")
                )
            case {"type": "user", "message": {"content": [*blocks]}}:
                await self._take_results(blocks)
                if message.get("isSynthetic") and self._stop_reason in _CUT_OFF:
                    self.draft.cut_off(continued=True)  # It asks the model to go on from where it stopped.
            case {"type": "control_request", "request_id": id, "request": request}:
                self.setup.background.spawn(self._respond(id, request))
            case {"type": "control_response", "response": response}:
                self.channel.answered(response.get("request_id"), response)
            case {"type": "system", "subtype": "init"}:
                self._take_init(message)
            case {"type": "rate_limit_event", "rate_limit_info": {"isUsingOverage": True}}:
                self.setup.meter.billing = "api"  # Past the subscription's allowance, calls cost money.
            case {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": moment}}:
                self._limit_ends = moment
            case {"type": "result"} if not self._result.done():
                self._result.set_result(message)
                self.channel.answered("open", message)

    def _take_event(self, event: Json) -> None:
        if "message" in event:
            self._note_broken_stream()
        match event:
            case {"delta": {"type": "text_delta", "text": text}}:
                self.turn.log.stream(text)
            case {"message": {"stop_reason": reason}} | {"delta": {"stop_reason": reason}}:
                self._stop_reason, self._answering = reason, reason is None
                if reason == "refusal":
                    self.draft.cut_off(continued=False)

    def _note_broken_stream(self) -> None:
        """Its totals leave out a stream that it gives up."""
        if self._answering:
            self.setup.meter.broke_off()

    def _take_init(self, init: Json) -> None:
        self.handle = init.get("session_id")
        self.setup.meter.model = init.get("model") or self.setup.meter.model
        for server in init.get("mcp_servers", ()):
            if (server.get("name"), server.get("status")) == (SERVER, "failed"):
                raise CortexError("Claude Code could not connect to our tools on the loopback address.")

    def _take_blocks(self, blocks: list[Json], message: object) -> None:
        for block in blocks:
            match block:
                case {"type": "text", "text": text}:
                    self.draft.say(text, message)
                case {"type": "thinking", "thinking": text}:
                    self.draft.think(text)
                case {"type": "tool_use", "id": id, "name": name} if not name.startswith(_OURS):
                    self._pending[id] = block

    async def _take_results(self, blocks: list[Json]) -> None:
        for block in blocks:
            if call := self._pending.pop(block.get("tool_use_id", ""), None):
                result = ToolResult(text_of(block.get("content")), bool(block.get("is_error")))
                await self.tool_calls.finished(call["id"], call["name"], call["input"], result)

    async def _respond(self, id: str, request: Json) -> None:
        if request.get("subtype") == "can_use_tool":
            response = {"subtype": "success", "response": await self._decide(request)}
        else:
            response = {"subtype": "error", "error": "Not supported."}
        self.channel.send({"type": "control_response", "response": {"request_id": id, **response}})

    async def _decide(self, request: Json) -> Json:
        name, arguments, id = (
            request["tool_name"],
            request["input"],
            request.get("tool_use_id") or new_id("call"),
        )
        if name == "Bash":
            arguments = {"command": await self._run_command(id, arguments)}
        elif not name.startswith(_OURS) and (
            refusal := await self.tool_calls.permit(id, name, arguments, self._accesses(name, arguments))
        ):
            return {"behavior": "deny", "message": refusal}
        return {"behavior": "allow", "updatedInput": arguments}

    async def _run_command(self, id: str, arguments: Json) -> str:
        """Run it as our own Bash tool would, and return a command for Claude Code that prints the result."""
        unsandboxed = {"unsandboxed": True} if arguments.get("dangerouslyDisableSandbox") else {}
        result = await self.tool_calls.run("Bash", arguments | unsandboxed, id)
        output = shlex.quote(self.write(new_id("output"), result.text))
        return f"command cat {output}; {'false' if result.is_error else 'true'}"

    def _accesses(self, name: str, arguments: Json) -> list[Access]:
        path = arguments.get("file_path") or arguments.get("notebook_path") or arguments.get("path") or "."
        match name:
            case "Read" if self.handle and claude_setup.is_saved_result(self.profile, self.handle, path):
                return []
            case "Read" | "Grep":
                return [Access("read", path)]
            case "Glob":
                return [Access("read", path), *claude_setup.glob_reach(path, arguments.get("pattern", ""))]
            case "Write" | "Edit" | "NotebookEdit":
                return [Access("write", path)]
            case "WebFetch":
                return [Access("network", arguments.get("url", ""))]
            case "Skill":
                return []
        return [Access("external", name)]

    def _control(self, subtype: str, id: str) -> None:
        self.channel.send({"type": "control_request", "request_id": id, "request": {"subtype": subtype}})

    def _fault(self, result: Json) -> Fault | None:
        if not result.get("is_error") and result.get("subtype") == "success":
            return None
        said = result.get("result") or " ".join(result.get("errors", ())) or result.get("subtype")
        return reported_fault(said, result.get("api_error_status"), self._limit_ends)


def _total(result: Json) -> Spend:
    models = (result.get("modelUsage") or {}).values()

    def count(name: str) -> int:
        return sum(model.get(name) or 0 for model in models)

    hour = count("cacheCreationEphemeral1hInputTokens")
    tokens = Tokens(
        input=count("inputTokens"),
        cache_read=count("cacheReadInputTokens"),
        cache_write=count("cacheCreationInputTokens") - hour,
        cache_write_1h=hour,
        output=count("outputTokens"),
        reasoning=count("thinkingTokens"),
    )
    return Spend(tokens if models else None, dollars(result.get("total_cost_usd")))
