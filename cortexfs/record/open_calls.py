"""Tool calls that an earlier turn left without a result. Providers insist on one for each."""

from collections.abc import Sequence

from cortexfs.record.conversation import MessageAdded
from cortexfs.record.events import Event
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import AssistantMessage, Message, ToolCall, ToolMessage

INTERRUPTED = (
    "This call was interrupted before it gave a result, and was not run again. "
    "It may have had all, some or none of its effect: check before you repeat it."
)
NOT_RUN = "This call was not run, because the turn ended first. Make it again if it is still needed."


def closing_results(log: SessionLog) -> list[Event]:
    """A result for each open call, which says whether it had begun. None of them will run."""
    return [
        MessageAdded(
            log.session,
            log.run,
            ToolMessage(call.id, INTERRUPTED if log.was_started(call) else NOT_RUN, is_error=True),
        )
        for call in _open_calls(log.history())
    ]


def close_open_calls(log: SessionLog) -> None:
    if results := closing_results(log):
        log.tree.commit(*results)


def _open_calls(history: Sequence[Message]) -> list[ToolCall]:
    """Those of the latest turn that had a reply. An agent program records parallel calls as a reply each."""
    answered: set[str] = set()
    found: list[ToolCall] = []
    replied = False
    for message in reversed(history):
        if isinstance(message, ToolMessage):
            answered.add(message.call)
        elif isinstance(message, AssistantMessage):
            found[:0] = [call for call in message.calls if call.id not in answered]
            replied = True
        elif replied:
            break
    return found
