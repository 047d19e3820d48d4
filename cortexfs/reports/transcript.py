"""`transcript.md`. What users and models wrote is indented as code, so it can never pass for structure."""

from cortexfs.record.conversation import MessageAdded, ToolStarted
from cortexfs.record.events import Event, Stamp
from cortexfs.record.messages import AssistantMessage, ToolMessage
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import RunFinished, RunStarted, SessionCreated
from cortexfs.text import UNSEEN, shorten
from cortexfs.threads.events import StepStarted

PREVIEW = 1200
TOOL_PREVIEW = 240


class Transcript:
    """Each event is put into words once, so that the file costs no more than copying it."""

    EVENTS = (SessionCreated, MessageAdded, ToolStarted, StepStarted, RunStarted, RunFinished)

    def __init__(self) -> None:
        self._body = bytearray()
        self._agents: dict[str, str] = {}
        self._speaker: str | None = None
        self._label = ""
        self._end_of_reply = ""

    def pieces(self, tree: Tree) -> tuple[bytes, bytearray]:
        opening = (
            f"# {tree.key}\n\nThe first {tree.size} bytes of journal.jsonl, with long texts shortened "
            f"and no tool results. `cortexfs session show {tree.key}` has everything. Times are UTC.\n"
        )
        return opening.encode(), self._body

    def apply(self, event: Event, stamp: Stamp) -> None:
        match event:
            case MessageAdded():
                self._message(event, stamp)
            case SessionCreated():
                self._agents[event.id] = event.agent
            case StepStarted():
                self._heading(f"Step {event.step} of {event.thread}: {event.endpoint}", stamp)
            case ToolStarted():
                text = shorten(f"{event.name} {event.summary}", TOOL_PREVIEW)
                self._say(event.session, "Tools", text, stamp)
            case RunStarted():
                self._heading(f"Run {event.id} started", stamp)
            case RunFinished(outcome=outcome):
                title = f"Run {event.id}: {outcome.status}, {outcome.stop_reason}"
                self._heading(f"{title}\n{shorten(outcome.error or '', PREVIEW)}", stamp)

    def _message(self, event: MessageAdded, stamp: Stamp) -> None:
        message = event.message
        if isinstance(message, ToolMessage):
            label, text = "Tool error", shorten(message.text, TOOL_PREVIEW) * message.is_error
        elif isinstance(message, AssistantMessage):
            label, text = "Reply", shorten(message.text, PREVIEW)
            self._end_of_reply = text[-TOOL_PREVIEW:] if len(text) > TOOL_PREVIEW else ""
        else:
            # A step's prompt often quotes the reply just above it.
            quotes = self._end_of_reply and self._end_of_reply in message.text
            label, text = "Prompt", shorten(message.text, TOOL_PREVIEW if quotes else PREVIEW)
        if text:
            self._say(event.session, label, text, stamp)

    def _say(self, session: str, label: str, text: str, stamp: Stamp) -> None:
        if session != self._speaker:
            self._add(f"\n### {self._agents.get(session, 'session')} ({session})\n")
        if label == self._label == "Tools" and session == self._speaker:
            self._add(_indented(text)[1:])
        else:
            self._add(f"\n{label}, {stamp.at.isoformat()[11:19]}:\n{_indented(text)}")
        self._speaker, self._label = session, label

    def _heading(self, text: str, stamp: Stamp) -> None:
        title, _, detail = text.partition("\n")
        self._add(f"\n## {title} ({stamp.at.isoformat(' ')[:19]})\n{_indented(detail) if detail else ''}")
        self._speaker = None

    def _add(self, text: str) -> None:
        self._body += UNSEEN.sub("\ufffd", text.replace("\r\n", "\n")).encode()


def transcript(tree: Tree) -> bytes:
    return b"".join(tree.state(Transcript).pieces(tree))


def _indented(text: str) -> str:
    return "\n    " + text.rstrip().replace("\n", "\n    ") + "\n"
