"""Codex, driven as an app server. It edits with its own patches, each one asked for, and uses our shell.

Its own shell is off: that one's sandbox closes loopback, and an approval cannot tell a command that stays
inside it from one that leaves.
"""

import asyncio
from dataclasses import replace

from cortexfs.backends.programs.drivers.base import (
    SERVER,
    TOOL_SECONDS,
    Launch,
    RefusedError,
    RpcDriver,
    SessionGoneError,
    Setup,
)
from cortexfs.backends.programs.drivers.channel import Json
from cortexfs.backends.programs.events import Spend
from cortexfs.backends.programs.faults import reported_fault
from cortexfs.backends.programs.prompt import Prompt
from cortexfs.providers.dialect import effort
from cortexfs.providers.faults import Fault
from cortexfs.record.attempts import Tokens
from cortexfs.tools.base import Access, ToolResult

LONGEST_INPUT = 1 << 20
"""Codex refuses more characters than this as the input of a turn."""
_LONGEST_LINE = 1000
_KEY = "CORTEX_RECORDER_TOKEN"
_UNUSED_FEATURES = (
    "apps plugins shell_tool shell_snapshot view_image multi_agent multi_agent_v2 goals browser_use "
    "computer_use image_generation enable_request_compression unbounded_connection_retries"
)
_STATUSES = {
    **dict.fromkeys(("badRequest", "cyberPolicy", "bioPolicy", "misalignmentPolicyViolation"), 400),
    "unauthorized": 401,
    "contextWindowExceeded": 413,
    **dict.fromkeys(("usageLimitExceeded", "rateLimitExceeded"), 429),
}
_TOOLS_NOTE = (
    f"Run commands and read files with the tools of the MCP server `{SERVER}`. They work in the workspace "
    "and may write there, whatever you are told about a read-only sandbox, and so may apply_patch."
)


class Codex(RpcDriver):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._ended: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._turn_id: str | None = None
        self._patches: dict[str, list[Json]] = {}
        self._limit_ends: float | None = None
        self._answering = False
        """The model has begun an answer whose usage has not been reported."""

    def launch(self) -> Launch:
        settings = [
            "check_for_update_on_startup=false",
            "agents.enabled=false",  # Newer models get subagents whatever the features say.
            *(f"features.{name}=false" for name in _UNUSED_FEATURES.split()),
        ]
        arguments = ["app-server", *(word for setting in settings for word in ("-c", setting))]
        return Launch(arguments, {_KEY: self.setup.recorder.token} if self.setup.recorder else {})

    async def open(self) -> None:
        await self.call("initialize", {"clientInfo": {"name": "cortexfs", "version": "1"}})
        self.notify("initialized", {})
        if not self.setup.recorder:
            account = (await self.call("account/read", {})).get("account") or {}
            self.setup.meter.billing = "subscription" if account.get("type") == "chatgpt" else "api"
        thread = self._thread(
            (await self.call("config/read", {"cwd": str(self.turn.site.directory)}))["config"]
        )
        if not self.setup.resume:
            opened = await self.call("thread/start", thread)
        else:
            try:
                opened = await self.call(
                    "thread/resume", {**thread, "threadId": self.setup.resume, "excludeTurns": True}
                )
            except RefusedError as error:
                raise SessionGoneError from error
        self.handle, self.setup.meter.model = opened["thread"]["id"], opened["model"]
        self.setup.meter.tier = opened.get("serviceTier")

    async def converse(self, prompt: Prompt) -> Fault | None:
        if (excess := len(prompt.text) - LONGEST_INPUT) > 0:
            # Only what does not fit goes into the history, which Codex would summarize if it were long.
            cut = prompt.text.find("\n", excess, excess + _LONGEST_LINE) + 1 or excess
            start = {
                "type": "message",
                "role": "user",
                "content": [{"type": "input_text", "text": prompt.text[:cut]}],
            }
            await self.call("thread/inject_items", {"threadId": self.handle, "items": [start]})
            prompt = replace(prompt, text=prompt.text[cut:])
        await self.call(
            "turn/start", {"threadId": self.handle, "input": _input(prompt), "effort": effort(self.profile)}
        )
        turn = await self.channel.until(self._ended)
        return (
            None
            if turn["status"] == "completed"
            else self._fault(turn.get("error") or {"message": turn["status"]})
        )

    def steer(self, prompt: Prompt) -> None:
        params = {"threadId": self.handle, "expectedTurnId": self._turn_id, "input": _input(prompt)}
        self.setup.background.spawn(self.call("turn/steer", params))

    def interrupt(self) -> None:
        params = {"threadId": self.handle, "turnId": self._turn_id}
        self.channel.send({"id": "interrupt", "method": "turn/interrupt", "params": params})

    def is_chunk(self, message: Json) -> bool:
        return str(message.get("method")).lower().endswith("delta")

    async def notice(self, method: str, params: Json) -> None:
        if params.get("threadId", self.handle) != self.handle:
            return
        match method, params:
            case "turn/started", {"turn": turn}:
                self._turn_id = turn["id"]
            case "item/agentMessage/delta", {"delta": text}:
                self.turn.log.stream(text)
            case "item/started", {"item": {"type": "fileChange", "id": id, "changes": changes}}:
                self._patches[id] = changes
            case "item/started", {"item": {"type": "agentMessage" | "reasoning"}}:
                self._answering = True
            case "error", _ if self._answering:
                self._answering = False
                self.draft.cut_off(continued=False)
                self.setup.meter.broke_off()
            case "item/completed", {"item": item}:
                await self._take_item(item)
            case "thread/tokenUsage/updated", {"tokenUsage": {"total": total}} if self._turn_id:
                self._answering = False
                self.setup.meter.reach(params["threadId"], _spend(total))
            case "account/rateLimits/updated", {"rateLimits": limits}:
                windows = filter(None, [limits.get("primary"), limits.get("secondary")])
                ends = [window.get("resetsAt") or 0 for window in windows if window["usedPercent"] >= 100]
                self._limit_ends = max(ends, default=None)
            case "turn/completed", {"turn": turn} if not self._ended.done():
                self._ended.set_result(turn)

    async def answer(self, method: str, params: Json) -> Json | None:
        if method == "item/fileChange/requestApproval":
            return {"decision": "accept" if await self._may_patch(params["itemId"]) else "decline"}
        return {"decision": "decline"} if method == "item/commandExecution/requestApproval" else None

    async def _may_patch(self, id: str) -> bool:
        changes = self._patches.pop(id, [])
        if not changes or not self.tool_calls.granted & {"Write", "Edit"}:
            return False
        paths = [
            path for change in changes for path in (change["path"], change["kind"].get("move_path")) if path
        ]
        accesses = [Access("write", path) for path in paths]
        return await self.tool_calls.permit(id, "apply_patch", {"changes": changes}, accesses) is None

    async def _take_item(self, item: Json) -> None:
        match item:
            case {"type": "agentMessage", "text": text}:
                self.draft.say(text, item["id"])
            case {"type": "reasoning", "summary": summary}:
                self.draft.think("\n".join(summary))
            case {"type": "fileChange", "changes": changes, "status": status}:
                result = ToolResult(f"The patch was {status}.", is_error=status != "completed")
                await self.tool_calls.finished(item["id"], "apply_patch", {"changes": changes}, result)

    def _thread(self, configured: Json) -> Json:
        servers: Json = {name: {"enabled": False} for name in configured.get("mcp_servers") or ()}
        if tools := self.setup.tools:
            servers[SERVER] = {
                "url": tools.url,
                "http_headers": {"Authorization": f"Bearer {tools.token}"},
                "default_tools_approval_mode": "approve",
                "omit_tools_from": ["deferred"],
                "required": True,
                "supports_parallel_tool_calls": True,
                "tool_timeout_sec": TOOL_SECONDS,
            }
        config: Json = {"mcp_servers": servers, "web_search": "disabled", "project_doc_max_bytes": 0}
        if self.profile.context_window:
            config["model_context_window"] = self.profile.context_window
        if recorder := self.setup.recorder:
            provider = {
                "name": SERVER,
                "base_url": f"{recorder.url}/v1",
                "env_key": _KEY,
                "wire_api": "responses",
            }
            config["model_providers"] = {SERVER: provider}
        return {
            "model": self.profile.model,
            "modelProvider": SERVER if self.setup.recorder else None,
            "cwd": str(self.turn.site.directory),
            "sandbox": "read-only",
            "approvalPolicy": "on-request",
            "approvalsReviewer": "user",
            "baseInstructions": self.turn.agent.system_prompt,
            "developerInstructions": "\n\n".join(filter(None, [_TOOLS_NOTE, self.instructions(files=True)])),
            "config": config,
        }

    def _fault(self, error: Json) -> Fault:
        kind = error.get("codexErrorInfo")
        if isinstance(kind, dict):
            status = next(
                (each.get("httpStatusCode") for each in kind.values() if isinstance(each, dict)), None
            )
        else:
            status = _STATUSES.get(kind or "")
        return reported_fault(error["message"], status, self._limit_ends)


def _input(prompt: Prompt) -> list[Json]:
    return [
        *({"type": "image", "url": image.url} for image in prompt.images),
        {"type": "text", "text": prompt.text},
    ]


def _spend(total: Json) -> Spend:
    read, written = total.get("cachedInputTokens", 0), total.get("cacheWriteInputTokens", 0)
    fresh = max(total["inputTokens"] - read - written, 0)
    return Spend(
        Tokens(fresh, read, written, 0, total["outputTokens"], total.get("reasoningOutputTokens", 0))
    )
