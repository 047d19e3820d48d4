"""Where an agent's permission requests and questions go. One that waits for a person survives a restart."""

import asyncio
from collections.abc import Sequence
from typing import Any

from cortexfs.errors import ConflictError, NeedsPersonError
from cortexfs.record.events import Event, Stamp
from cortexfs.record.ids import new_id_in
from cortexfs.record.live import LiveTree
from cortexfs.sessions.assignment import Assignment
from cortexfs.sessions.events import QuestionAnswered, QuestionAsked, QuestionClosed
from cortexfs.sessions.state import Waits
from cortexfs.tools.base import Answer, Question

_ASSUME = "Nobody is there to answer. Make the most reasonable assumption, write it down, and go on."
_DO_WITHOUT = "Nobody is there to allow it. Go on without it, or say what you needed and why."


def answer(tree: LiveTree, question: str, given: Answer) -> None:
    waits = tree.state(Waits)
    if question not in waits.questions or question in waits.answers:
        raise ConflictError(f"The question {question} is not waiting for an answer.")
    tree.commit(QuestionAnswered(question, given))


def read_answer(question: Question, text: str) -> Answer:
    """A typed reply as an answer. Only a plain yes allows anything; other words are a refusal's reason."""
    word = text.strip().rstrip(".!").lower()
    if question.kind == "permission" and word in ("y", "yes", "allow", "always"):
        return Answer(allow=True, always=word == "always")
    return Answer(text=text)


class Attendant:
    """The `Person` of one assignment."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._run = assignment.run
        self._tree = assignment.run.tree

    async def ask(self, question: Question) -> Answer:
        waits, session = self._tree.state(Waits), self._assignment.session
        earlier = (q for q in waits.questions.values() if (q.session, q.question) == (session, question))
        asked = next(earlier, None)
        if asked is None or asked.id not in waits.answers:
            asked = QuestionAsked(
                asked.id if asked else new_id_in(self._run.root, "ask"), session, self._run.id, question
            )
            if self._assignment.role != "primary" or self._run.options.attendance in ("none", "dispatched"):
                return self._refuse(asked)
            self._tree.commit(asked)
            async with self._assignment.seat.vacated():
                await self._tree.sync()
                await self._await_answer(asked)
        given = waits.answers[asked.id]
        self._tree.commit(QuestionClosed(asked.id))
        return given

    def _refuse(self, asked: QuestionAsked) -> Answer:
        question = asked.question
        refusal = Answer(text=_ASSUME if question.kind == "question" else _DO_WITHOUT)
        self._tree.commit(asked, QuestionAnswered(asked.id, refusal, "rule"), QuestionClosed(asked.id))
        if (
            self._assignment.role == "primary"
            and self._run.options.attendance == "none"
            and not self._run.settings.execution.continue_on_deny
        ):
            way_out = (
                f", or add to `permissions` in config/settings.json: {question.rule}"
                if question.rule
                else "."
            )
            raise NeedsPersonError(
                f"{self._assignment.agent.name} needs a person: {question.text}\n"
                f"Run it in a terminal or with --detach{way_out}"
            )
        return refusal

    async def _await_answer(self, asked: QuestionAsked) -> None:
        """The first answer counts, from this run's terminal or from anywhere else."""
        answered: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def listen(events: Sequence[Event] = (), stamp: Stamp | None = None) -> None:
            if asked.id in self._tree.state(Waits).answers and not answered.done():
                answered.set_result(None)

        listen()
        unsubscribe = self._tree.subscribe(listen)
        prompt = asyncio.create_task(self._run.person.ask(asked.question)) if self._run.person else None
        try:
            sources: list[asyncio.Future[Any]] = [answered, prompt] if prompt else [answered]
            await asyncio.wait(sources, return_when=asyncio.FIRST_COMPLETED)
            if prompt and not answered.done():
                answer(self._tree, asked.id, prompt.result())
        finally:
            unsubscribe()
            if prompt:
                prompt.cancel()
