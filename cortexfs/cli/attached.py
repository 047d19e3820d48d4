"""Following a run that another process owns, and answering its questions from this terminal."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

import msgspec

from cortexfs.cli.progress import Line
from cortexfs.cli.prompt import TerminalPerson
from cortexfs.cli.running import cancelling
from cortexfs.cli.viewers import Viewer
from cortexfs.errors import CortexError
from cortexfs.reports.narration import Told
from cortexfs.runtime.api.questions import GivenAnswer, answer_question
from cortexfs.runtime.api.runs import EventsAfter, cancel_run, run_events
from cortexfs.runtime.client import Client, UnreachableError
from cortexfs.runtime.following import PAUSE_SECONDS
from cortexfs.runtime.operations import ById
from cortexfs.runtime.orders import Started
from cortexfs.tools.base import Question

RECONNECTIONS = 3


async def follow_there(client: Client, starting: Awaitable[Started], viewer: Viewer) -> None:
    """In a server, a run ends when its thread reaches an approval, and the person's reply starts the next."""
    while True:
        started = asyncio.ensure_future(starting)
        with cancelling(viewer, partial(_cancel, client, started)):
            follower = _Follower(client, (await started).run_id, viewer)
            result = await follower.result()
        if not (viewer.prompts and result["status"] == "waiting" and follower.approval):
            viewer.show([result])
            return
        question = Question(
            "question", f"{result['text']}\n\n{follower.approval['text']}", ("approve", "reject")
        )
        given = await TerminalPerson(viewer.paused).ask(question)
        starting = _reply(client, GivenAnswer(follower.approval["gate"], text=given.text))


async def _reply(client: Client, answer: GivenAnswer) -> Started:
    if started := (await client.call(answer_question, answer)).started:
        return started
    raise CortexError("The answer was delivered. `cortexfs thread watch` follows the thread.")


async def _cancel(client: Client, started: asyncio.Future[Started]) -> None:
    """A run that the server is still starting is cancelled too, so that it does not spend unwatched."""
    await client.call(cancel_run, ById((await started).run_id))


async def _tick(viewer: Viewer) -> None:
    while viewer.streams:
        viewer.show([])
        await asyncio.sleep(PAUSE_SECONDS)


class _Follower:
    def __init__(self, client: Client, run_id: str, viewer: Viewer) -> None:
        self._client, self._run, self._viewer = client, run_id, viewer
        self._person = TerminalPerson(viewer.paused)
        self._prompts: dict[str, asyncio.Task[None]] = {}
        self.approval: Told | None = None
        """The event in which the thread asked for approval."""

    async def result(self) -> Told:
        """Show the run's other events, and return its last."""
        ticking = asyncio.create_task(_tick(self._viewer))
        try:
            return await self._follow()
        finally:
            for task in (ticking, *self._prompts.values()):
                task.cancel()
            await asyncio.wait([ticking, *self._prompts.values()])

    async def _follow(self) -> Told:
        seen = failures = 0
        while failures < RECONNECTIONS:
            result = None
            with suppress(UnreachableError):
                async for event in self._client.stream(run_events, EventsAfter(self._run, seen)):
                    seen, failures = event["seq"], 0
                    if event["type"] == "result":
                        result = event
                    else:
                        self._hear(event)
            if result:
                return result
            failures += 1
            await asyncio.sleep(0.2)
        raise UnreachableError(
            f"The server at {self._client.url} went away during {self._run}. "
            "`cortexfs thread list` shows how far it got, and `cortexfs thread resume` goes on."
        )

    def _hear(self, event: Told) -> None:
        self._viewer.show([event])
        if event["type"] == "answered" and (prompt := self._prompts.pop(event["questionId"], None)):
            prompt.cancel()
        elif event["type"] == "waiting" and event["reason"] == "approval":
            self.approval = event
        elif event["type"] == "waiting" and "questionId" in event and self._viewer.prompts:
            self._prompts[event["questionId"]] = asyncio.create_task(self._ask(event))

    async def _ask(self, event: Told) -> None:
        try:
            given = await self._person.ask(msgspec.convert(event, Question))
            id = event["questionId"]
            await self._client.call(answer_question, GivenAnswer(id, given.allow, given.always, given.text))
        except CortexError as error:
            self._viewer.say(Line(f"{error} `cortexfs answer` lists what still waits.", "yellow"))
