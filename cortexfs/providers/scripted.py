"""The `scripted` API: replies come from a file, for the demo and for testing templates at no cost."""

import asyncio
import re
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from cortexfs.errors import CortexError
from cortexfs.home.model import Model
from cortexfs.providers.attempt import Attempt, Outcome
from cortexfs.record.attempts import AttemptFinished
from cortexfs.record.events import Event, Stamp
from cortexfs.record.live import LiveTree

ANY_AGENT = "*"


class ScriptedCall(Model, frozen=True, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}


class ScriptedReply(Model, frozen=True, forbid_unknown_fields=True):
    text: str = ""
    calls: tuple[ScriptedCall, ...] = ()
    delay: Annotated[float, msgspec.Meta(ge=0)] = 0


Replies = list[str | ScriptedReply]


class ReplyTaken(Event, frozen=True, tag="script.reply_taken"):
    attempt: str
    script: str
    speaker: str
    index: int


class Positions:
    """Which replies a tree has used. One whose attempt did not succeed is given again."""

    EVENTS = (ReplyTaken, AttemptFinished)

    def __init__(self) -> None:
        self._taken: Counter[tuple[str, str]] = Counter()
        self._open: dict[str, ReplyTaken] = {}
        self._returned: dict[tuple[str, str], set[int]] = {}

    def apply(self, event: ReplyTaken | AttemptFinished, stamp: Stamp) -> None:
        if isinstance(event, ReplyTaken):
            key = (event.script, event.speaker)
            self._taken[key] = max(self._taken[key], event.index + 1)
            self._returned.get(key, set()).discard(event.index)
            self._open[event.attempt] = event
        elif (taken := self._open.pop(event.id, None)) and event.status != "ok":
            self._returned.setdefault((taken.script, taken.speaker), set()).add(taken.index)

    def next(self, script: str, speaker: str) -> int:
        return min(self._returned.get((script, speaker), ()), default=self._taken[script, speaker])


def read_script(path: Path) -> dict[str, Replies]:
    try:
        script = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict[str, Replies] | Replies)
    except OSError as error:
        raise CortexError(f"Cannot read the script {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise CortexError(f"{path} is not a script of replies: {error}.") from error
    return script if isinstance(script, dict) else {ANY_AGENT: script}


class Player:
    """Answers one agent's calls as a Chat Completions server would."""

    def __init__(self, tree: LiveTree, path: Path, agent: str, variables: Mapping[str, str]) -> None:
        script = read_script(path)
        self._tree, self._path, self._agent, self._variables = tree, path, agent, variables
        self._speaker = agent if agent in script else ANY_AGENT
        self._replies = script.get(self._speaker, [])

    async def play(self, attempt: Attempt, hear: Callable[[str], None]) -> Outcome:
        await attempt.depart()
        index = self._tree.state(Positions).next(self._path.name, self._speaker)
        if index >= len(self._replies):
            attempt.respond(400, {})
            attempt.feed(f"{self._path} has no reply number {index + 1} for the agent {self._agent}".encode())
            return attempt.finish()
        self._tree.commit(ReplyTaken(attempt.id, self._path.name, self._speaker, index))
        step = self._replies[index]
        reply = ScriptedReply(step) if isinstance(step, str) else step
        await asyncio.sleep(reply.delay)
        attempt.respond(200, {})
        if text := attempt.feed(self._stream(reply)):
            hear(text)
        return attempt.finish()

    def _stream(self, reply: ScriptedReply) -> bytes:
        def fill(match: re.Match[bytes]) -> bytes:
            value = self._variables.get(match[1].decode())
            return match[0] if value is None else msgspec.json.encode(value)[1:-1]

        calls = [{"index": index, "function": call} for index, call in enumerate(reply.calls)]
        choice = {"delta": {"content": reply.text, "tool_calls": calls}, "finish_reason": "stop"}
        return b"data: %b\n\n" % re.sub(rb"\{\{(\w+)\}\}", fill, msgspec.json.encode({"choices": [choice]}))
