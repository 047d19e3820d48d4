"""Where a history stands: pure readings of its last few messages."""

from collections.abc import Sequence

from cortexfs.config.profiles import Profile
from cortexfs.errors import CortexError
from cortexfs.providers.attempt import Outcome
from cortexfs.providers.parser import is_object
from cortexfs.record.messages import AssistantMessage, Message, Origin, ToolCall, ToolMessage, UserMessage

MAX_CUT_OFFS = 3

_CUT_OFF = Origin("output_limit")
_GO_ON = UserMessage(
    "Your reply reached the output limit. Go on from exactly where it stopped.", origin=_CUT_OFF
)
_CALL_CUT_OFF = UserMessage(
    "Your reply reached the output limit in the middle of a tool call, so that call was not run. "
    "Make it again in smaller pieces.",
    origin=_CUT_OFF,
)


def last_reply(history: Sequence[Message]) -> int:
    """The index of the model's latest message, or -1."""
    index = len(history) - 1
    while index >= 0 and not isinstance(history[index], AssistantMessage):
        index -= 1
    return index


def unanswered(history: Sequence[Message]) -> list[ToolCall]:
    index = last_reply(history)
    if index < 0 or not isinstance(reply := history[index], AssistantMessage):
        return []
    answered = {message.call for message in history[index + 1 :] if isinstance(message, ToolMessage)}
    return [call for call in reply.calls if call.id not in answered]


def superseded(history: Sequence[Message]) -> bool:
    """Whether somebody has spoken since the latest reply, so that its calls may no longer be wanted."""
    later = history[last_reply(history) + 1 :]
    return any(isinstance(message, UserMessage) and message.origin != _CUT_OFF for message in later)


def finished(history: Sequence[Message]) -> bool:
    return not history or (isinstance(history[-1], AssistantMessage) and not history[-1].calls)


def owes_an_answer(history: Sequence[Message]) -> bool:
    """After a tool's result or a notice a model may have nothing to add, but not after a prompt."""
    return isinstance(last := history[-1], UserMessage) and last.origin is None


def reply_text(history: Sequence[Message]) -> str:
    """The latest reply, together with the earlier pieces of it that the output limit cut off."""
    pieces, index = [], last_reply(history)
    while index >= 0 and isinstance(reply := history[index], AssistantMessage):
        pieces.append(reply.text)
        if index < 2 or history[index - 1] != _GO_ON:
            break
        index -= 2
    return "".join(reversed(pieces))


def messages_of(outcome: Outcome, *, may_be_cut: bool) -> list[Message]:
    """What a reply adds to the history. A call that was cut off is left out, so that it can never run."""
    parts = outcome.reply.parts
    if outcome.reply.stop != "length":
        return [AssistantMessage(parts, outcome.event.id)]
    whole = tuple(part for part in parts if not isinstance(part, ToolCall) or is_object(part.arguments))
    reply = AssistantMessage(whole, outcome.event.id)
    if len(whole) < len(parts):
        return [reply, _CALL_CUT_OFF]
    return [reply] if may_be_cut or reply.calls else [reply, _GO_ON]


def check_cut_offs(history: Sequence[Message], since: int, profile: Profile) -> None:
    """Stop paying for a model that does nothing but run into its output limit."""
    notices = history[max(since, len(history) + 1 - 2 * MAX_CUT_OFFS) :: 2]
    if len(notices) == MAX_CUT_OFFS and all(notice in (_GO_ON, _CALL_CUT_OFF) for notice in notices):
        raise CortexError(
            f"{MAX_CUT_OFFS} replies in a row were cut off at the output limit of {profile.model}. Raise "
            f"maxOutputTokens in the profile {profile.name!r}, then resume."
        )
