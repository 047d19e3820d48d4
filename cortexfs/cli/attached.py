"""Following a run that another process owns, and answering its questions from this terminal."""

import asyncio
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
from cortexfs.tools.base import Question

RECONNECTIONS = 3
GRACE_SECONDS = 0.1
"""A question that a rule refuses is answered at once, and is not for the person."""


async def follow_there(client: Client, run_id: str, viewer: Viewer) -> None:
    cancel = partial(client.call, cancel_run, ById(run_id))
    with cancelling(viewer, cancel):
        follower = _Follower(client, run_id, viewer)
        ticking = asyncio.create_task(_tick(viewer))
        try:
            await follower.follow()
        finally:
            for task in (ticking, *follower.prompts.values()):
                task.cancel()


async def _tick(viewer: Viewer) -> None:
    while viewer.streams:
        viewer.show([])
        await asyncio.sleep(PAUSE_SECONDS)


class _Follower:
    def __init__(self, client: Client, run_id: str, viewer: Viewer) -> None:
        self._client, self._run, self._viewer = client, run_id, viewer
        self._person = TerminalPerson(viewer.paused)
        self.prompts: dict[str, asyncio.Task[None]] = {}

    async def follow(self) -> None:
        seen = failures = 0
        while failures < RECONNECTIONS:
            with suppress(UnreachableError):
                async for event in self._client.stream(run_events, EventsAfter(self._run, seen)):
                    seen, failures = event["seq"], 0
                    self._hear(event)
            if self._viewer.result:
                return
            failures += 1
            await asyncio.sleep(0.2)
        raise UnreachableError(
            f"The server at {self._client.url} went away during {self._run}. "
            "`cortexfs thread list` shows how far it got, and `cortexfs thread resume` goes on."
        )

    def _hear(self, event: Told) -> None:
        self._viewer.show([event])
        if event["type"] == "answered" and (prompt := self.prompts.pop(event["questionId"], None)):
            prompt.cancel()
        elif event["type"] == "waiting" and "questionId" in event and self._viewer.prompts:
            self.prompts[event["questionId"]] = asyncio.create_task(self._ask(event))

    async def _ask(self, event: Told) -> None:
        await asyncio.sleep(GRACE_SECONDS)
        try:
            given = await self._person.ask(msgspec.convert(event, Question))
            id = event["questionId"]
            await self._client.call(answer_question, GivenAnswer(id, given.allow, given.always, given.text))
        except CortexError as error:
            self._viewer.say(Line(f"{error} `cortexfs answer` lists what still waits.", "yellow"))
