"""Request bodies. Tools and earlier messages are encoded once, and the conversation comes last, so that each
request extends the one before it: cheap to build, to store as a difference, and for a provider to cache."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter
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
_KEPT_HEADS = 64
_TOLD = attrgetter("name", "description", "arguments", "given_schema")


class _Conversation(msgspec.Struct):
    profile: Profile
    view: View
    transcript: Transcript
    seen: int
    """How many messages of the history the transcript has passed."""


class _Head(msgspec.Struct, frozen=True):
    profile: Profile
    tools: Sequence[object]
    """What the model is told of each. A tool itself would keep its whole tree in memory."""
    data: bytes


class Requests:
    def __init__(self) -> None:
        self._conversations: dict[tuple[str, str], _Conversation] = {}
        self._heads: dict[tuple[object, ...], _Head] = {}

    def next_reply(self, turn: Turn, system: str) -> bytes:
        log = turn.log
        conversation, history = self._conversation(turn), log.history()
        conversation.transcript.extend(
            conversation.view.messages(history, conversation.seen), partial(shown, log)
        )
        conversation.seen = len(history)
        return conversation.transcript.body(self._head(turn, system))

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

    def _head(self, turn: Turn, system: str) -> bytes:
        """Sessions of one agent share a head, though each has tool objects of its own."""
        profile, tools = turn.profile, turn.toolbox.visible
        told = list(map(_TOLD, tools))
        key = (profile.name, turn.agent.name, system, turn.max_output_tokens, len(told))
        head = self._heads.get(key)
        if head is None or (head.profile, head.tools) != (profile, told):
            if len(self._heads) >= _KEPT_HEADS:
                self._heads.clear()
            limit = min(filter(None, (turn.max_output_tokens, profile.max_output_tokens)), default=None)
            data = _encode_head(profile, system, tools, limit)
            head = self._heads[key] = _Head(profile, told, data)
        return head.data


def single_prompt(turn: Turn, profile: Profile, system: str, prompt: str) -> bytes:
    """A request with no tools and no history, for an auxiliary role."""
    transcript = _transcript(profile)
    transcript.extend([UserMessage(prompt)], partial(shown, turn.log))
    return transcript.body(_encode_head(profile, system, (), profile.max_output_tokens))


def _dialect(profile: Profile) -> Dialect:
    return DIALECTS[profile.api or ""]


def _transcript(profile: Profile) -> Transcript:
    return Transcript(_dialect(profile), profile.model or "")


def _encode_head(profile: Profile, system: str, tools: Sequence[Tool[Any]], limit: int | None) -> bytes:
    """The body up to the conversation. Tools come first: more requests share them than a system prompt."""
    dialect = _dialect(profile)
    offered = [dialect.tool(tool.name, tool.description, tool.schema) for tool in tools]
    fields: dict[str, object] = {"tools": offered or None}
    fields |= dialect.fields(profile, system, limit) | profile.extra_option
    fields = {
        name: value for name, value in fields.items() if value is not None and name != dialect.CONVERSATION
    }
    opening = joined(dialect.opening(system))
    start = msgspec.json.encode(fields | {dialect.CONVERSATION: []}).removesuffix(b"]}")
    return start + opening + b"," if opening else start
