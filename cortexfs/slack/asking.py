"""Questions in a topic. A reply answers only one that its writer could see."""

from cortexfs.reports.lookup import plain
from cortexfs.runtime.api.questions import OpenQuestion
from cortexfs.sessions.events import ReplyAnchor
from cortexfs.slack.channel import Incoming, Post
from cortexfs.slack.memory import Shown
from cortexfs.threads.state import thread_of_gate

_HOW_TO_ANSWER = {
    "approval": 'Reply "yes" here to approve. Any other reply sends the work back, with your words.',
    "permission": 'Reply "yes" or "always" here to allow it. Any other reply refuses.',
    "question": "Reply here to answer.",
}


def asking(anchor: ReplyAnchor, id: str, kind: str, text: str, options: tuple[str, ...] = ()) -> Post:
    lines = [text, *(f"- {option}" for option in options), _HOW_TO_ANSWER[kind]]
    return Post(anchor.channel, anchor.message, "\n".join(lines), asks=id)


def answerable(waiting: list[OpenQuestion]) -> dict[str, OpenQuestion]:
    """Approvals come last: while an agent has a question, a reply to its thread would answer that."""
    first = [each for each in waiting if each.kind != "approval"] or waiting
    return {plain(thread_of_gate(each.id) or each.id): each for each in first}


def could_see(reply: Incoming, shown: Shown) -> bool:
    return shown.message is not None and shown.message < reply.message
