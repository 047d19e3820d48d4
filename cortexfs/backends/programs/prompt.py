"""The prompt that brings a program up to date with a session's history, however little of it it knows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from cortexfs.providers.attachments import PDF, Content, Media
from cortexfs.record.messages import AssistantMessage, Attachment, Message, UserMessage
from cortexfs.text import shorten

LONGEST_RECAP = 300_000
"""Characters, which is about a third of a small context window. The middle of a longer recap is left out."""
_LONGEST_TOOL_TEXT = 2_000
_RECAP = (
    "This is the record of your conversation so far, or of its latest part. The tool calls in it were "
    "really made, so do not repeat them."
)
_CUT_OFF = (
    "Your last turn was cut off. A tool call that had no result may have had all, some or none of its "
    "effect: check before you repeat it."
)
_GO_ON = "Go on from where you were, and finish the work."


@dataclass(frozen=True)
class Prompt:
    text: str
    images: tuple[Media, ...] = ()

    @property
    def inert(self) -> str:
        """The text, for a program that would take a leading slash for one of its commands."""
        return f"Message:\n{self.text}" if self.text.lstrip().startswith("/") else self.text


def catch_up(history: Sequence[Message], seen: int, show: Callable[[Attachment], Content]) -> Prompt:
    """What to send to a program that knows the first `seen` messages."""
    unseen = history[seen:]
    new = sum(1 for _ in takewhile(lambda message: isinstance(message, UserMessage), reversed(unseen)))
    past = history[: len(history) - new]
    parts: list[Content] = []
    if missed := past[seen:]:
        recap = shorten("\n\n".join(map(_recount, missed)), LONGEST_RECAP)
        parts.append(f"{_RECAP}\n\n<record>\n{recap}\n</record>")
    if past and not is_reply(past[-1]):
        parts.append(_CUT_OFF)
    return prompt_of(history[len(past) :], show, before=parts if new else [*parts, _GO_ON])


def prompt_of(
    messages: Sequence[Message], show: Callable[[Attachment], Content], before: Sequence[Content] = ()
) -> Prompt:
    parts = list(before)
    for message in messages:
        if isinstance(message, UserMessage):
            parts += [*map(show, message.attachments), message.text]
    parts = [
        f"[The attachment {part.name!r} is not shown: agent programs take no PDF in a prompt.]"
        if isinstance(part, Media) and part.media_type == PDF
        else part
        for part in parts
    ]
    text = "\n\n".join(part for part in parts if isinstance(part, str) and part.strip())
    return Prompt(text or "(empty message)", tuple(part for part in parts if isinstance(part, Media)))


def is_reply(message: Message) -> bool:
    """Whether the message ends a turn."""
    return isinstance(message, AssistantMessage) and not message.calls


def _recount(message: Message) -> str:
    if isinstance(message, UserMessage):
        return "\n".join(
            ["[user]", message.text, *(f"(attached: {each.name})" for each in message.attachments)]
        )
    if isinstance(message, AssistantMessage):
        calls = [
            f"(call {call.id}: {call.name} {shorten(call.arguments, _LONGEST_TOOL_TEXT)})"
            for call in message.calls
        ]
        return "\n".join(filter(None, ["[you]", message.text, *calls]))
    outcome = "failure" if message.is_error else "result"
    return f"[{outcome} of {message.call}]\n{shorten(message.text, _LONGEST_TOOL_TEXT)}"
