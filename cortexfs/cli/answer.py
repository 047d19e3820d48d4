"""`cortexfs answer`: what agents have asked, from any terminal."""

from collections.abc import Sequence

import click

from cortexfs.cli.completion import question_ids
from cortexfs.cli.invocation import Invocation, invoked, read_text
from cortexfs.cli.output import echo, note
from cortexfs.cli.prompt import answer_of, describe, how_to_answer
from cortexfs.errors import CortexError, NotFoundError
from cortexfs.home.lock import is_locked
from cortexfs.runtime.api.questions import GivenAnswer, OpenQuestion, answer_question, list_questions
from cortexfs.runtime.api.threads import Delivered
from cortexfs.runtime.operations import Nothing
from cortexfs.threads.state import gate_id, thread_of_gate
from cortexfs.tools.base import Question


@click.command()
@click.argument("id", required=False, shell_complete=question_ids)
@click.argument("text", default="")
@invoked
def answer(cli: Invocation, id: str | None, text: str) -> None:
    """Answer a question or a permission request. With no ID, list those that wait.

    For a permission, TEXT is yes, always (in this project), no, or what to do instead.
    """
    waiting = cli.call(list_questions, Nothing())
    if id is None:
        cli.show(waiting, print_questions)
        return
    asked = _named(id, waiting)
    if not (text := read_text(text).strip()):
        raise CortexError(f"Give the answer too: {how_to_answer(asked.id, asked.kind)}")
    if asked.kind == "approval":
        delivered = cli.call(answer_question, GivenAnswer(asked.id, text=text))
    else:
        given = answer_of(Question(asked.kind, asked.text, asked.options, asked.rule), text)
        delivered = cli.call(answer_question, GivenAnswer(id, given.allow, given.always, given.text))
    show_delivered(cli, delivered, asked.thread_id)


def _named(id: str, waiting: list[OpenQuestion]) -> OpenQuestion:
    """A thread's id alone names its first gate, since no earlier one can be meant."""
    if asked := next((each for each in waiting if each.id in (id, gate_id(id, 1))), None):
        return asked
    for each in waiting:
        if thread_of_gate(each.id) == (thread_of_gate(id) or id):
            raise NotFoundError(
                f"{id} does not name the open approval, so nothing was decided. The thread now asks: "
                f"{each.text}\nAnswer with: {how_to_answer(each.id, each.kind)}"
            )
    raise NotFoundError(f"{id} is not waiting for an answer. `cortexfs answer` lists what is.")


def show_delivered(cli: Invocation, delivered: Delivered, thread: str | None) -> None:
    unattended = thread and not is_locked(cli.home)
    advice = f" No server is running; `cortexfs thread resume {thread}` goes on." if unattended else ""
    cli.show(delivered, lambda _: note(f"Delivered.{advice}"))


def print_questions(questions: list[OpenQuestion]) -> None:
    for each in questions:
        echo(" in ".join(filter(None, (each.agent, each.thread_id or each.session_id))) + ":")
        print_question(each.id, each.kind, each.text, each.options)
    if not questions:
        note("Nothing is waiting for an answer.")


def print_question(id: str, kind: str, text: str, options: Sequence[str]) -> None:
    echo(describe(text, options), color="yellow")
    echo(f"Answer with: {how_to_answer(id, kind)}")
