"""What every driver provides, and what they share."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

import msgspec

from cortexfs.backends.base import Turn
from cortexfs.backends.loop.instructions import Instructions
from cortexfs.backends.port import Address
from cortexfs.backends.programs.background import Background
from cortexfs.backends.programs.calls import ToolCalls
from cortexfs.backends.programs.draft import Draft
from cortexfs.backends.programs.drivers.channel import Channel, Json
from cortexfs.backends.programs.meter import Meter
from cortexfs.backends.programs.prompt import Prompt
from cortexfs.errors import CortexError
from cortexfs.providers.address import seller_of
from cortexfs.providers.catalog import Catalog
from cortexfs.providers.faults import Fault
from cortexfs.providers.transport import Http

SERVER = "cortex"
"""The name under which a program knows our MCP server, and the recorder as a provider."""
TOOL_SECONDS = 7 * 86400
"""How long a program waits for one of our tools, which may in turn wait for a child or a person."""
USUAL_CONTEXT, USUAL_OUTPUT = 128_000, 16_384
"""Tokens, for a program that must be told the limits of a model about which nothing is known."""


class SessionGoneError(Exception):
    """The program does not have the session that it was to resume."""


class RefusedError(CortexError):
    """The program answered a request with an error."""


@dataclass(frozen=True)
class Setup:
    turn: Turn
    tool_calls: ToolCalls
    draft: Draft
    meter: Meter
    background: Background
    catalog: Catalog
    http: Http
    scratch: Path
    """A folder that agents cannot read, which goes when the turn ends."""
    resume: str | None
    recorder: Address | None = None
    tools: Address | None = None


@dataclass(frozen=True)
class Launch:
    arguments: list[str]
    env: dict[str, str]


class Driver(ABC):
    """Serves one run of the program."""

    channel: Channel
    """Set once the program has started."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.turn = setup.turn
        self.profile = setup.turn.profile
        self.tool_calls, self.draft = setup.tool_calls, setup.draft
        self.handle: str | None = None
        """The program's own name for the session."""

    @staticmethod
    def native(turn: Turn) -> Collection[str]:
        """The tools that the program is to supply itself. It gets all others from us."""
        return ()

    @abstractmethod
    def launch(self) -> Launch: ...

    @abstractmethod
    async def open(self) -> None:
        """Get the program's session ready, with no model call. May raise `SessionGoneError`."""

    @abstractmethod
    async def converse(self, prompt: Prompt) -> Fault | None:
        """Send the prompt, and wait for the program to end its turn. Returns why, if the turn failed."""

    @abstractmethod
    async def hear(self, message: Json) -> None:
        """Take one message. Whatever may wait, such as a permission, goes to the background."""

    @abstractmethod
    def is_chunk(self, message: Json) -> bool:
        """Whether the message is a piece of streamed text."""

    @abstractmethod
    def interrupt(self) -> None: ...

    def write(self, name: str, content: object) -> str:
        """Hand over text or JSON in a file, since a command line is short and anyone can read it."""
        path = self.setup.scratch / name
        path.write_bytes(content.encode() if isinstance(content, str) else msgspec.json.encode(content))
        return str(path)

    @property
    def provider_model(self) -> str:
        """The model as its provider names it. PI and opencode put the provider's name before that."""
        model = self.profile.model or ""
        return model if self.profile.base_url else model.removeprefix(f"{seller_of(self.profile)}/")

    @property
    def output_limit(self) -> int | None:
        return min(filter(None, [self.turn.max_output_tokens, self.profile.max_output_tokens]), default=None)

    @property
    def context_window(self) -> int:
        return self.setup.catalog.context_window(self.profile) or USUAL_CONTEXT

    def instructions(self, *, files: bool = False) -> str:
        """What is added to the program's system prompt. With `files`, the workspace's AGENTS.md too.

        Programs that read that file themselves follow a link from it to anywhere.
        """
        prompt = self.turn.settings.prompt
        found = Instructions().project(self.turn.site.directory) if files and prompt.instructions else []
        return "\n\n".join(filter(None, [*found, prompt.append]))

    def plugin_folders(self) -> list[Path]:
        return [
            self.turn.site.home.root / Path(folder).expanduser() for folder in self.turn.agent.plugin_dirs
        ]


@runtime_checkable
class Steerable(Protocol):
    def steer(self, prompt: Prompt) -> None:
        """Add a message in the middle of a turn."""


class RpcDriver(Driver):
    """For a program that speaks JSON-RPC."""

    async def call(self, method: str, params: Json) -> Json:
        answer = await self.channel.ask({"jsonrpc": "2.0", "method": method, "params": params})
        if error := answer.get("error"):
            raise RefusedError(f"{method} failed: {error.get('message')} {error.get('data') or ''}".strip())
        return answer.get("result") or {}

    def notify(self, method: str, params: Json) -> None:
        self.channel.send({"jsonrpc": "2.0", "method": method, "params": params})

    async def hear(self, message: Json) -> None:
        if "method" not in message:
            self.channel.answered(message.get("id"), message)
        elif "id" in message:
            self.setup.background.spawn(self._respond(message))
        else:
            await self.notice(message["method"], message.get("params") or {})

    @abstractmethod
    async def notice(self, method: str, params: Json) -> None: ...

    @abstractmethod
    async def answer(self, method: str, params: Json) -> Json | None:
        """None for a request that we do not serve."""

    async def _respond(self, request: Json) -> None:
        result = await self.answer(request["method"], request.get("params") or {})
        unknown = {"error": {"code": -32601, "message": f"{request['method']} is not supported."}}
        self.channel.send(
            {"jsonrpc": "2.0", "id": request["id"], **(unknown if result is None else {"result": result})}
        )


def options(**values: object) -> list[str]:
    """`--name value` for each value that is set."""
    return [
        word
        for name, value in values.items()
        if value
        for word in (f"--{name.replace('_', '-')}", str(value))
    ]


def text_of(content: object) -> str:
    """The text of a message's or a result's content: a string, or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if isinstance(block.get("text"), str))
    return content if isinstance(content, str) else ""
