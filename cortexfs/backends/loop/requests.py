"""Request bodies. Tools and earlier messages are encoded once, and the conversation comes last, so that each
request extends the one before it: cheap to build, to store as a difference, and for a provider to cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from cortexfs.backends.base import Turn
from cortexfs.backends.loop.view import View, Views
from cortexfs.config.profiles import Profile
from cortexfs.providers.attachments import shown
from cortexfs.providers.dialect import Dialect, joined
from cortexfs.providers.transcript import DIALECTS, Transcript
from cortexfs.record.messages import UserMessage
from cortexfs.tools.base import Tool

_KEPT_CONVERSATIONS = 32
_KEPT_TOOLS = 1024


@dataclass(slots=True)
class _Conversation:
    profile: Profile
    view: View
    transcript: Transcript
    seen: int
    """How many messages of the history the transcript has passed."""
    head: bytes = b""
    head_of: tuple[object, ...] = ()


class Requests:
    def __init__(self) -> None:
        self._conversations: dict[tuple[str, str], _Conversation] = {}
        self._tools: dict[tuple[str | None, str, str], tuple[dict[str, Any], bytes]] = {}

    def next_reply(self, turn: Turn, system: str) -> bytes:
        log, profile, tools = turn.log, turn.profile, turn.toolbox.visible
        conversation, history = self._conversation(turn), log.history()
        conversation.transcript.extend(
            conversation.view.messages(history, conversation.seen), partial(shown, log)
        )
        conversation.seen = len(history)
        limit = min(filter(None, (turn.max_output_tokens, profile.max_output_tokens)), default=None)
        if conversation.head_of != (system, tools, limit):
            conversation.head_of = (system, tools, limit)
            conversation.head = _head(profile, system, [self._tool(profile, tool) for tool in tools], limit)
        return conversation.transcript.body(conversation.head)

    def _conversation(self, turn: Turn) -> _Conversation:
        log, profile = turn.log, turn.profile
        key, view = (log.tree.key, log.session), log.tree.state(Views).of(log.session)
        conversation = self._conversations.pop(key, None)
        if conversation is None or (conversation.profile, conversation.view) != (profile, view):
            conversation = _Conversation(profile, view, _transcript(profile), view.start)
            conversation.transcript.extend(view.opening(), partial(shown, log))
        if log.cache:
            self._conversations[key] = conversation
        if len(self._conversations) > _KEPT_CONVERSATIONS:
            del self._conversations[next(iter(self._conversations))]
        return conversation

    def _tool(self, profile: Profile, tool: Tool[Any]) -> bytes:
        key, schema = (profile.api, tool.name, tool.description), tool.schema
        known = self._tools.get(key)
        if known is None or (known[0] is not schema and known[0] != schema):
            if len(self._tools) >= _KEPT_TOOLS:
                self._tools.clear()
            encoded = msgspec.json.encode(_dialect(profile).tool(tool.name, tool.description, schema))
            known = self._tools[key] = (schema, encoded)
        return known[1]


def single_prompt(turn: Turn, profile: Profile, system: str, prompt: str) -> bytes:
    """A request with no tools and no history, for an auxiliary role."""
    transcript = _transcript(profile)
    transcript.extend([UserMessage(prompt)], partial(shown, turn.log))
    return transcript.body(_head(profile, system, (), profile.max_output_tokens))


def _dialect(profile: Profile) -> Dialect:
    return DIALECTS[profile.api or ""]


def _transcript(profile: Profile) -> Transcript:
    return Transcript(_dialect(profile), profile.model or "")


def _head(profile: Profile, system: str, tools: Sequence[bytes], limit: int | None) -> bytes:
    """The body up to the conversation. Tools come first: more requests share them than a system prompt."""
    dialect = _dialect(profile)
    fields: dict[str, object] = {"tools": msgspec.Raw(b"[%b]" % b",".join(tools)) if tools else None}
    fields |= dialect.fields(profile, system, limit) | profile.extra_option
    fields = {
        name: value for name, value in fields.items() if value is not None and name != dialect.CONVERSATION
    }
    opening = joined(dialect.opening(system))
    start = msgspec.json.encode(fields | {dialect.CONVERSATION: []}).removesuffix(b"]}")
    return start + opening + b"," if opening else start
