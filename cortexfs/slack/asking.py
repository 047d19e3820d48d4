"""Questions in a topic. A button names its question; a typed reply can only be placed by its order."""

from msgspec.structs import replace

from cortexfs.record.ids import new_id
from cortexfs.reports.lookup import plain
from cortexfs.runtime.api.questions import OpenQuestion
from cortexfs.sessions.events import ReplyAnchor
from cortexfs.sessions.questions import read_answer
from cortexfs.slack.channel import Choice, Incoming, Post
from cortexfs.slack.memory import Shown
from cortexfs.threads.notices import read_decision
from cortexfs.threads.state import thread_of_gate
from cortexfs.tools.base import Answer, Question

_ONLY_REFUSE = "so it can only be refused here. Read and allow it with `cortexfs answer`, or on the web page."
TOO_LONG = f"This request is too long to show whole in Slack, {_ONLY_REFUSE}"
PARTIAL = f"Slack rejected part of this request, {_ONLY_REFUSE}"
_REFUSE = Choice("Refuse", "no")
_HOW_TO_ANSWER = {
    "approval": "Approve it with the button, or reply here to send the work back with your words.",
    "permission": "Answer with a button, or reply here to refuse with your reason.",
    "question": "Reply here to answer.",
}
_CHOICES = {
    "approval": (Choice("Approve", "yes"),),
    "permission": (Choice("Allow", "yes"), Choice("Always allow", "always"), _REFUSE),
    "question": (),
}


def asking(
    anchor: ReplyAnchor, id: str, kind: str, text: str, options: tuple[str, ...] = (), rule: str | None = None
) -> Post:
    always = [f'"Always allow" adds this rule to the project: {rule}'] if rule else []
    lines = [text, *(f"- {option}" for option in options), *always, _HOW_TO_ANSWER[kind]]
    return Post(anchor.channel, anchor.message, "\n".join(lines), asks=_name(id), choices=_CHOICES[kind])


def when_cut(post: Post) -> Post:
    """What goes in place of a post whose middle must be left out. Nobody may allow what they cannot read."""
    if post.choices != _CHOICES["permission"]:
        return post
    text = post.text.removesuffix(_HOW_TO_ANSWER["permission"]) + TOO_LONG
    return replace(post, text=text, choices=(_REFUSE,))


def when_rejected(last: Post) -> list[Post]:
    """What goes in place of the piece with a question's buttons, once Slack has rejected an earlier one."""
    if last.choices != _CHOICES["permission"]:
        return [last]
    # A post of its own, since the last piece may be full, or be rejected in its turn.
    notice = replace(last, text=PARTIAL, choices=(_REFUSE,), is_partial=True, key=new_id("post"))
    return [replace(last, choices=()), notice]


def by_name(waiting: list[OpenQuestion]) -> dict[str, OpenQuestion]:
    """Approvals come last, since an agent that has a question is held up by it."""
    return {_name(each.id): each for each in sorted(waiting, key=lambda each: each.kind == "approval")}


def could_see(reply: Incoming, shown: Shown) -> bool:
    return shown.message is not None and shown.message < reply.message


def answer_of(question: OpenQuestion, text: str) -> Answer:
    if question.kind == "approval":
        return Answer(text=text)
    return read_answer(Question(question.kind, question.text), text)


def grants(question: OpenQuestion, text: str) -> bool:
    return read_decision(text).approved if question.kind == "approval" else answer_of(question, text).allow


def _name(id: str) -> str:
    """The id as the journal spells it, with the number of an approval's gate."""
    thread = thread_of_gate(id) or id
    return plain(thread) + id.removeprefix(thread)
