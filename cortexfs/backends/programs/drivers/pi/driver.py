"""PI, driven in its RPC mode, with an extension that brings each tool call to our gate."""

import asyncio
import os
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote, urlsplit

import msgspec

from cortexfs.backends.base import Turn
from cortexfs.backends.port import Address
from cortexfs.backends.programs.drivers.base import (
    SERVER,
    TOOL_SECONDS,
    USUAL_OUTPUT,
    Driver,
    Launch,
    RefusedError,
    SessionGoneError,
    Setup,
    options,
    text_of,
)
from cortexfs.backends.programs.drivers.channel import Json
from cortexfs.backends.programs.events import Spend
from cortexfs.backends.programs.faults import CUT_SHORT, worded_fault
from cortexfs.backends.programs.meter import dollars
from cortexfs.backends.programs.paths import readings
from cortexfs.backends.programs.prompt import Prompt
from cortexfs.backends.support import wire_of
from cortexfs.errors import ModelUnavailableError
from cortexfs.providers.chat.request import output_limit_field
from cortexfs.providers.chat.request import reply as chat_reply
from cortexfs.providers.faults import Fault
from cortexfs.record.attempts import Tokens
from cortexfs.record.messages import AssistantMessage, ToolCall
from cortexfs.tools.base import Access, ToolResult
from cortexfs.tools.standard.shell import BASH

_APIS = {
    "openai-chat": "openai-completions",
    "openai-responses": "openai-responses",
    "anthropic": "anthropic-messages",
}
_OUR_NAMES = {"read": "Read", "write": "Write", "edit": "Edit", "bash": "Bash"}
_DIALOGS = ("input", "select", "confirm", "editor")


class Pi(Driver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._settled: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._guarded = False
        self._fault: Fault | None = None
        self._pending: dict[str, Json] = {}

    @staticmethod
    def native(turn: Turn) -> Collection[str]:
        return (*_OUR_NAMES.values(), "Skill")

    def launch(self) -> Launch:
        agent, recorder, appended = self.turn.agent, self.setup.recorder, self.instructions(files=True)
        tools = [name for name, ours in _OUR_NAMES.items() if ours in self.tool_calls.granted]
        arguments = [
            *("--mode", "rpc", "--no-approve", "--no-prompt-templates", "--no-context-files"),
            *(word for folder in self.plugin_folders() for word in ("--skill", str(folder))),
            *options(
                extension=Path(__file__).with_name("extension.js"),
                tools=",".join([*tools, f"mcp__{SERVER}__*"]),
                provider=SERVER if recorder else self.profile.model and self.profile.provider,
                model=self.provider_model if recorder else self.profile.model,
                thinking=self.profile.thinking,
                system_prompt=agent.system_prompt and self.write("system.md", agent.system_prompt),
                append_system_prompt=appended and self.write("appended.md", appended),
                session_id=self.setup.resume,
            ),
        ]
        setup = self.write("setup.json", self._extension_setup())
        return Launch(arguments, {"CORTEX_PI_SETUP": setup, "PI_OFFLINE": "1", "PI_TELEMETRY": "0"})

    async def open(self) -> None:
        state = await self._command({"type": "get_state"})
        if not self._guarded:
            raise ModelUnavailableError(
                "PI did not load the extension that guards its tools. See `cortexfs doctor`."
            )
        if self.setup.resume and not state.get("messageCount"):
            raise SessionGoneError
        model, meter = state.get("model") or {}, self.setup.meter
        self.handle, meter.model = state["sessionId"], model.get("id", "")
        meter.states_cost = bool((model.get("cost") or {}).get("output"))

    async def converse(self, prompt: Prompt) -> Fault | None:
        try:
            await self._command({"type": "prompt", **_message(prompt)})
        except RefusedError as error:
            return Fault("unavailable", str(error))
        await self.channel.until(self._settled)
        return self._fault

    def steer(self, prompt: Prompt) -> None:
        self.channel.send({"type": "steer", **_message(prompt)})

    def interrupt(self) -> None:
        self.channel.send({"type": "abort"})

    def is_chunk(self, message: Json) -> bool:
        return message.get("type") in ("message_update", "tool_execution_update")

    async def hear(self, message: Json) -> None:
        match message:
            case {"type": "response"}:
                self.channel.answered(message.get("id"), message)
            case {"type": "message_update", "assistantMessageEvent": {"type": "text_delta", "delta": text}}:
                self.turn.log.stream(text)
            case {"type": "message_end", "message": {"role": "assistant"} as reply}:
                self._take_reply(reply)
            case {"type": "compaction_end", "result": {"usage": usage}}:
                self._charge(usage)
            case {"type": "tool_execution_end", "toolCallId": id} if call := self._pending.pop(id, None):
                result = ToolResult(text_of(message["result"].get("content")), message["isError"])
                await self.tool_calls.finished(id, _our_name(call), call["arguments"], result)
            case {"type": "extension_ui_request", "statusKey": "cortexfs", "statusText": billing}:
                self._guarded, self.setup.meter.billing = True, billing
            case {"type": "extension_ui_request", "method": method} if method in _DIALOGS:
                self.setup.background.spawn(self._respond(message))
            case {"type": "agent_settled"} if not self._settled.done():
                self._settled.set_result(None)

    def _take_reply(self, reply: Json) -> None:
        usage, stop = reply.get("usage") or {}, reply.get("stopReason")
        self._charge(usage)
        self._fault = None
        if stop in ("error", "aborted"):
            self._fault = worded_fault(reply.get("errorMessage") or stop)
            if stop == "error" and reply.get("content") and not usage.get("totalTokens"):
                self.setup.meter.broke_off()
            return
        if stop == "length":
            self._fault = CUT_SHORT
        for block in reply["content"]:
            match block:
                case {"type": "text", "text": text}:
                    self.draft.say(text, reply.get("timestamp"))
                case {"type": "thinking", "thinking": text}:
                    self.draft.think(text)
                case {"type": "toolCall", "id": id, "name": name} if not name.startswith(f"mcp__{SERVER}__"):
                    self._pending[id] = block

    def _charge(self, usage: Json) -> None:
        counts = [
            usage.get(name) or 0 for name in ("input", "cacheRead", "cacheWrite", "output", "reasoning")
        ]
        if any(counts):
            # PI gives a model whose price it does not know the price 0.
            usd = dollars((usage.get("cost") or {}).get("total")) or None
            self.setup.meter.add(Spend(Tokens(counts[0], counts[1], counts[2], 0, counts[3], counts[4]), usd))

    async def _respond(self, request: Json) -> None:
        answer: Json = {"cancelled": True}
        if request.get("title") in ("cortexfs:run", "cortexfs:permit"):
            call = msgspec.json.decode(request["placeholder"])
            value = await (self._run if request["title"] == "cortexfs:run" else self._permit)(call)
            answer = {"value": msgspec.json.encode(value).decode()}
        self.channel.send({"type": "extension_ui_response", "id": request["id"], **answer})

    async def _run(self, call: Json) -> Json:
        result = await self.tool_calls.run("Bash", call["input"], call["id"])
        return {"text": result.text, "isError": result.is_error}

    async def _permit(self, call: Json) -> Json:
        name = _our_name(call)
        access = Access("external", name)
        if name in ("Read", "Write", "Edit"):
            # PI reads `@file` and `file://…` as paths too.
            path = str(call["input"].get("path", "")).removeprefix("@")
            path = unquote(urlsplit(path).path) if path.startswith("file://") else path
            access = Access("read" if name == "Read" else "write", path)
        refusal = await self.tool_calls.permit(call["id"], name, call["input"], [access])
        if not refusal and name == "Read":
            # For a file that is not there, PI would try other spellings, which nobody has judged.
            places = readings(access.target, self.turn.site.directory)
            refusal = None if all(map(os.path.exists, places)) else f"There is no file {access.target}."
        return {"refusal": refusal}

    async def _command(self, command: Json) -> Json:
        answer = await self.channel.ask(command)
        if not answer.get("success"):
            raise RefusedError(f"PI refused: {answer.get('error')}")
        return answer.get("data") or {}

    def _extension_setup(self) -> Json:
        shell = {"name": "bash", "label": "bash", "description": BASH.description, "parameters": BASH.schema}
        setup: Json = {"name": SERVER, "shell": shell}
        if tools := self.setup.tools:
            headers = {"Authorization": f"Bearer {tools.token}"}
            setup["server"] = {
                "url": tools.url,
                "headers": headers,
                "exposure": "direct",
                "timeout": TOOL_SECONDS,
            }
        if recorder := self.setup.recorder:
            setup |= self._recorded_model(recorder)
        return setup

    def _recorded_model(self, recorder: Address) -> Json:
        """PI picks a request's fields by the provider's address, which the recorder hides from it.

        So the extension looks the model up in PI's own catalog. `assumed` serves where it is not listed.
        """
        wire, model = wire_of(self.profile), self.provider_model
        assumed: Json = {
            "name": model,
            "reasoning": bool(self.profile.thinking),
            "input": ["text", "image"],
            "contextWindow": self.context_window,
            "maxTokens": USUAL_OUTPUT,
        }
        if wire == "openai-chat":
            field = output_limit_field(self.profile)
            assumed["compat"] = {"supportsStore": False, "maxTokensField": field}
        chosen = {"id": model, "contextWindow": self.profile.context_window, "maxTokens": self.output_limit}
        url = recorder.url if wire == "anthropic" else f"{recorder.url}/v1"
        return {
            "provider": {"baseUrl": url, "apiKey": recorder.token, "api": _APIS[wire]},
            "host": urlsplit(self.profile.base_url or "").hostname,
            "assumed": assumed,
            "signature": _stand_in_signature(model) if wire == "openai-chat" else None,
            "chosen": {name: value for name, value in chosen.items() if value},
        }


def _stand_in_signature(model: str) -> object:
    """What our own loop sends this model with a call that has no signature. PI keeps none of Gemini's."""
    [item] = chat_reply(AssistantMessage((ToolCall("", "", "{}"),)), model)
    return item["tool_calls"][0].get("extra_content")


def _message(prompt: Prompt) -> Json:
    images = [{"type": "image", "data": each.base64, "mimeType": each.media_type} for each in prompt.images]
    return {"message": prompt.inert, "images": images}


def _our_name(call: Json) -> str:
    name: str = call["name"]
    return _OUR_NAMES.get(name, name)
