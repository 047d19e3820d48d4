"""Putting an agent's question or permission request to the person at the terminal."""

import asyncio
import os
import sys
import termios
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import click

from cortexfs.cli.output import note
from cortexfs.errors import NeedsPersonError
from cortexfs.sessions.questions import read_answer
from cortexfs.tools.base import Answer, Question

GRACE_SECONDS = 0.12
"""For the events that lead up to a question to be shown, and for a rule's answer to arrive."""


def has_terminal() -> bool:
    return sys.stdin.isatty()


class TerminalPerson:
    def __init__(self, pause_view: Callable[[], AbstractContextManager[object]] = nullcontext) -> None:
        self._pause_view = pause_view
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, question: Question) -> Answer:
        await asyncio.sleep(GRACE_SECONDS)
        async with self._one_at_a_time:
            with self._pause_view():
                # What was typed before the question was shown is no answer to it.
                termios.tcflush(sys.stdin, termios.TCIFLUSH)
                note(f"\n{describe(question.text, question.options)}", color="yellow")
                if question.rule:
                    note(f"The rule that `always` would add: {question.rule}", color="bright_black")
                while not (typed := (await _read_line(_hint(question))).strip()):
                    pass
                return answer_of(question, typed)


def describe(text: str, options: Sequence[str]) -> str:
    return "\n".join([text, *(f"  {number}. {option}" for number, option in enumerate(options, 1))])


def answer_of(question: Question, typed: str) -> Answer:
    """What was typed, with an option's number or a letter of the prompt spelt out."""
    short = {str(number): option for number, option in enumerate(question.options, 1)}
    return read_answer(
        question, (short if question.kind == "question" else {"a": "always", "n": "no"}).get(typed, typed)
    )


def how_to_answer(id: str, kind: str) -> str:
    choices = {"permission": "yes  # or always, or no", "approval": "approve  # or say what must change"}
    return f"cortexfs answer {id} {choices.get(kind, 'TEXT')}"


def _hint(question: Question) -> str:
    if question.kind == "question":
        return "Your answer: "
    always = "[a]lways in this project, " if question.rule else ""
    return f"Allow? [y]es, {always}[n]o, or say what to do instead: "


async def _read_line(hint: str) -> str:
    """Read without a thread, so that Ctrl-C or an answer from elsewhere can end the wait."""
    click.secho(hint, nl=False, err=True, bold=True)
    loop, typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, typed.set)
    try:
        await typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    if line := os.read(sys.stdin.fileno(), 65536):
        return line.decode(errors="replace")
    raise NeedsPersonError("The terminal's input ended before the question was answered.")
