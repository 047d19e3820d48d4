"""What agents are waiting to hear from a person."""

from typing import TYPE_CHECKING, Literal

from cortexfs.home.model import Model, Shape
from cortexfs.home.paths import Home
from cortexfs.record.tree import Tree
from cortexfs.reports.lookup import qualified
from cortexfs.reports.standing import Standing
from cortexfs.reports.summaries import unsettled
from cortexfs.runtime.api.threads import Delivered
from cortexfs.runtime.operations import Nothing, direct, owned
from cortexfs.runtime.orders import Started
from cortexfs.sessions.recovery import WAITING_FOR_PERSON
from cortexfs.sessions.state import Sessions, Waits
from cortexfs.threads.state import Threads, gate_id
from cortexfs.tools.base import Answer

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime


class OpenQuestion(Shape, frozen=True):
    id: str
    """For an approval, the thread's id and the number of its gate, as in `thr_…@2`."""
    kind: Literal["permission", "question", "approval"]
    text: str
    session_id: str
    thread_id: str | None
    agent: str | None = None
    options: tuple[str, ...] = ()
    rule: str | None = None


class GivenAnswer(Model, frozen=True):
    id: str
    allow: bool = False
    always: bool = False
    text: str = ""

    @property
    def answer(self) -> Answer:
        return Answer(self.allow, self.always and self.allow, self.text)


@direct("GET", "/v1/questions")
def list_questions(home: Home, request: Nothing) -> list[OpenQuestion]:
    """List the questions, permission requests and approvals that wait for a person."""
    return [
        question
        for summary in unsettled(home)
        if any(map(_needs_person, (summary.standing, *(thread.standing for thread in summary.threads))))
        for question in open_in(Tree.read(home.sessions / summary.key, Sessions, Threads, Waits))
    ]


@owned("POST", "/v1/questions/{id}/answer")
async def answer_question(runtime: "Runtime", request: GivenAnswer) -> Delivered:
    """Answer a question or an approval with `text`, or a permission request with `allow` and `always`."""
    handle = await runtime.answer(request.id, request.answer)
    return Delivered(request.id, Started.of(handle) if handle else None)


def _needs_person(standing: Standing | None) -> bool:
    return standing is not None and standing.waiting_for == WAITING_FOR_PERSON


def open_in(tree: Tree) -> list[OpenQuestion]:
    sessions = tree.state(Sessions)
    found = []
    for asked in tree.state(Waits).unanswered():
        question, thread = asked.question, sessions.runs[asked.run].started.thread
        found.append(
            OpenQuestion(
                asked.id,
                question.kind,
                question.text,
                qualified(asked.session, tree.key),
                thread and qualified(thread, tree.key),
                sessions.sessions[asked.session].agent,
                question.options,
                question.rule,
            )
        )
    for each in tree.state(Threads):
        if text := each.open_gate:
            id, session = qualified(each.id, tree.key), qualified(each.session, tree.key)
            found.append(OpenQuestion(gate_id(id, each.gates), "approval", text, session, id))
    return found
