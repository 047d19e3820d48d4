"""opencode: an ACP agent that can be configured to ask about every file, and to use our shell.

Over ACP it streams failed attempts and summaries like any reply, and ends a turn at the output limit as if
it were finished. So what became of a turn is read from the HTTP server that it always runs.
"""

import re
import secrets
import socket
import time
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from cortexfs.backends.base import Turn
from cortexfs.backends.programs.drivers.acp import Acp
from cortexfs.backends.programs.drivers.base import SERVER, TOOL_SECONDS, USUAL_OUTPUT, Launch, Setup, options
from cortexfs.backends.programs.drivers.channel import Json
from cortexfs.backends.programs.faults import CUT_SHORT
from cortexfs.backends.programs.prompt import Prompt
from cortexfs.backends.support import wire_of
from cortexfs.connections import ExchangeError
from cortexfs.errors import CortexError, ModelUnavailableError
from cortexfs.providers.faults import Fault

_PACKAGES = {
    "openai-chat": "@ai-sdk/openai-compatible",
    "openai-responses": "@ai-sdk/openai",
    "anthropic": "@ai-sdk/anthropic",
}
_ALWAYS_OFF = ("AUTOUPDATE", "LSP_DOWNLOAD", "SHARE", "PROJECT_CONFIG")
"""A project's configuration can name plugins and commands, which would run outside any sandbox."""
_OFF_WITH_A_KEY = ("MODELS_FETCH", "DEFAULT_PLUGINS")
_HOST = "127.0.0.1"
_PROJECT_SWITCH = "OPENCODE_DISABLE_PROJECT_CONFIG"
_MAY_NAME_PLUGINS = re.compile(rb'"plugins?"|\\u00[67]')
"""JSON can also spell a key's letters as escapes."""


class Opencode(Acp):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self._port = _free_port()
        self._password = secrets.token_urlsafe()
        """Without one, its server runs commands for anyone who can reach the port."""

    @staticmethod
    def native(turn: Turn) -> Collection[str]:
        # It has one permission for writing and editing.
        tools = turn.agent.tools
        return ("Write", "Edit") if tools is None or {"Write", "Edit"} <= set(tools) else ()

    def launch(self) -> Launch:
        is_trusted = self.profile.extra_env.get(_PROJECT_SWITCH) == "0"
        if not is_trusted and (plugin := next(_project_plugins(self.turn.site.directory), None)):
            raise CortexError(
                f"opencode would load plugins from {plugin} and run them outside the sandbox, and cannot be "
                "told not to. Use another profile here or, if you trust this repository, give the profile "
                f'{self.profile.name!r} "extraEnv": {{"{_PROJECT_SWITCH}": "0"}}.'
            )
        off = (*_ALWAYS_OFF, *(_OFF_WITH_A_KEY if self.setup.recorder else ()))
        env = {f"OPENCODE_DISABLE_{name}": "1" for name in off}
        env |= {
            "OPENCODE_CONFIG_CONTENT": msgspec.json.encode(self._config()).decode(),
            "OPENCODE_SERVER_USERNAME": SERVER,
            "OPENCODE_SERVER_PASSWORD": self._password,
        }
        return Launch(options(hostname=_HOST, port=self._port), env)

    async def converse(self, prompt: Prompt) -> Fault | None:
        began = time.time() * 1000
        fault = await super().converse(prompt)
        messages = [
            each
            for each in await self._messages()
            if each["info"]["role"] == "assistant" and each["info"]["time"]["created"] >= began
        ]
        for _ in range(sum(map(_unreported_attempts, messages))):
            self.setup.meter.broke_off()
        replies = [each for each in messages if not each["info"].get("summary")]
        if fault or not replies:
            return fault
        self.draft.conclude(_final_text(replies[-1]["parts"]))
        return CUT_SHORT if replies[-1]["info"].get("finish") == "length" else None

    async def _messages(self) -> list[Json]:
        url = f"http://{SERVER}:{self._password}@{_HOST}:{self._port}/session/{self.handle}/message"
        with self.setup.http.prepare("GET", url, {}, None) as exchange:
            try:
                await exchange.send()
                return msgspec.json.decode(await exchange.read_all(), type=list[Json])
            except (ExchangeError, msgspec.DecodeError) as error:
                cause = error if exchange.status < 300 else f"HTTP {exchange.status}"
                raise ModelUnavailableError(f"opencode did not say how its turn ended: {cause}") from error

    def _preface(self) -> list[str]:
        return []

    async def _choose_model(self, opened: Json) -> None:
        """The configuration has chosen it."""

    def _config(self) -> Json:
        edits = {"Write", "Edit"} <= self.tool_calls.granted & set(self.native(self.turn))
        permission = {
            "*": "deny",
            "edit": "ask" if edits else "deny",
            "external_directory": "allow",
            f"{SERVER}_*": "allow",
        }
        # An agent of our own is free of the permissions that the user gave to the usual ones.
        agent: Json = {"mode": "primary", "permission": permission}
        if self.turn.agent.system_prompt:
            agent["prompt"] = f"{{file:{self.write('system.md', self.turn.agent.system_prompt)}}}"
        config = {
            "default_agent": SERVER,
            "agent": {SERVER: agent, "title": {"disable": True}},
            "instructions": [self.write("appended.md", self.instructions(files=True))],
            "formatter": False,
            "lsp": False,
            "snapshot": False,
            "experimental": {"continue_loop_on_deny": True, "mcp_timeout": TOOL_SECONDS * 1000},
        }
        return config | self._model()

    def _model(self) -> Json:
        model, recorder = self.profile.model, self.setup.recorder
        if recorder is None:
            return {"model": "/".join(filter(None, [self.profile.provider, model]))} if model else {}
        model = self.provider_model
        limit = {"context": self.context_window, "output": self.output_limit or USUAL_OUTPUT}
        provider = {
            "npm": _PACKAGES[wire_of(self.profile)],
            "options": {"baseURL": f"{recorder.url}/v1", "apiKey": recorder.token},
            "models": {
                model: {"limit": limit, "modalities": {"input": ["text", "image"], "output": ["text"]}}
            },
        }
        return {"model": f"{SERVER}/{model}", "enabled_providers": [SERVER], "provider": {SERVER: provider}}


def _free_port() -> int:
    """Left to choose, opencode does not say which port it took."""
    with socket.create_server((_HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _final_text(parts: list[Json]) -> str:
    """Each attempt at a message begins a step in it. Text that led to a tool is recorded with the call."""
    start = max((at for at, part in enumerate(parts) if part["type"] == "step-start"), default=0)
    if any(part["type"] == "tool" for part in parts[start:]):
        return ""
    return "".join(part["text"] for part in parts[start:] if part["type"] == "text")


def _unreported_attempts(message: Json) -> int:
    """Those that the model began to answer, and whose usage never came. A cancel is accounted for apart."""
    if (message["info"].get("error") or {}).get("name") == "MessageAbortedError":
        return 0
    parts = message["parts"]
    reported = sum(part["type"] == "step-finish" and bool(part["tokens"].get("total")) for part in parts)
    return len([part for part in parts if part["type"] == "step-start"]) - reported


def _project_plugins(workspace: Path) -> Iterator[Path]:
    """One of opencode's two loaders looks from here up to the repository's root, whatever it is told."""
    for folder in (workspace, *workspace.parents):
        own = folder / ".opencode"
        if folder == workspace or folder != Path.home():
            yield from (file for name in ("plugin", "plugins") for file in (own / name).glob("*.[jt]s"))
            files = (place / f"opencode.{ending}" for place in (folder, own) for ending in ("json", "jsonc"))
            yield from (
                file for file in files if file.is_file() and _MAY_NAME_PLUGINS.search(file.read_bytes())
            )
        if (folder / ".git" / "HEAD").is_file() or (folder / ".git").is_file():
            return
