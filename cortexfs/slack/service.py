"""A channel attached to the server: it takes commands once each, and reports every run that has an anchor."""

import asyncio
import logging
import os
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cortexfs.config.settings import SlackSettings
from cortexfs.errors import CortexError, RecordingError
from cortexfs.reports.lookup import qualified
from cortexfs.runtime.following import follow_live, follow_record
from cortexfs.runtime.runs import RunHandle
from cortexfs.sessions.events import ReplyAnchor
from cortexfs.slack.channel import Channel, Incoming, Post
from cortexfs.slack.commands import Command, workspace_folder
from cortexfs.slack.memory import Following, Memory, Topic
from cortexfs.slack.outbox import Outbox
from cortexfs.slack.progress import Progress
from cortexfs.slack.resting import Resting

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime

REMEMBERED_DELIVERIES = 2000
CUT_SHORT = (
    "The server stopped while it handled a message here, and does not repeat it. "
    "See `!thread status`, and send it again if it had no effect."
)

logger = logging.getLogger(__name__)


def attach(runtime: "Runtime") -> None:
    """Connect the server to Slack, if its settings ask for that."""
    settings = runtime.config.current.settings.slack
    if settings is None:
        return
    try:
        from cortexfs.slack.connection import Slack
    except ModuleNotFoundError as error:
        raise CortexError("Slack needs an extra: pip install 'cortexfs[slack]'.") from error
    if settings.users:
        workspace_folder(settings.workspace)
    tokens = _token(settings.bot_token_env), _token(settings.app_token_env)
    Service(runtime, Slack(*tokens, settings.base_url)).start()


def _token(variable: str) -> str:
    if token := os.environ.get(variable, "").strip():
        return token
    raise CortexError(f"settings.json turns Slack on, but {variable} is not set. Export it and start again.")


class Service:
    def __init__(self, runtime: "Runtime", channel: Channel) -> None:
        self._runtime, self._channel = runtime, channel
        self._memory = Memory(runtime.home, self._fail)
        self._state = self._memory.state
        self._outbox = Outbox(channel, self._memory, runtime.store.secrets)
        self._resting = Resting(runtime.home, self._memory, self._outbox)
        self._arrived = asyncio.Event()

    def start(self) -> None:
        runtime = self._runtime
        if cut_short := self._state.handling:
            self._state.handling = None
            self._answer(cut_short.anchor, CUT_SHORT)
        for run in self._state.following:
            runtime.spawn(self._follow(run, None))
        runtime.runs.observers.append(self._run_changed)
        runtime.listeners.append(self._tell_admins)
        listening = self._channel.listen(self._accept)
        for job in (listening, self._work(), self._outbox.deliver(), self._resting.watch()):
            runtime.spawn(job)

    @property
    def _settings(self) -> SlackSettings:
        return self._runtime.config.current.settings.slack or SlackSettings()

    def _accept(self, incoming: Incoming) -> bool:
        state = self._state
        if incoming.user not in self._settings.users:
            logger.info("A Slack message from %s is ignored: slack.users does not list them.", incoming.user)
            return True
        if incoming.key not in state.seen:
            state.seen = [*state.seen[-REMEMBERED_DELIVERIES:], incoming.key]
            state.inbox.append(replace(incoming, text=self._runtime.store.secrets.mask(incoming.text)))
            self._arrived.set()
        return self._memory.save()

    async def _work(self) -> None:
        """A message is marked before it is acted on, so a crash never makes it run twice."""
        state = self._state
        while not self._runtime.stopping.is_set():
            if not state.inbox:
                self._arrived.clear()
                await self._arrived.wait()
                continue
            incoming = state.handling = state.inbox.pop(0)
            if self._memory.save():
                answer = await self._perform(incoming) if incoming.user in self._settings.users else None
                state.handling = None
                self._answer(incoming.anchor, answer)

    async def _perform(self, incoming: Incoming) -> str | None:
        try:
            return await Command(self._runtime, self._memory, self._outbox, incoming).perform()
        except CortexError as error:
            return str(error)
        except Exception:
            logger.exception("A Slack command failed")
            return "That failed with an internal error. The server's log has the details."

    def _answer(self, anchor: ReplyAnchor, text: str | None) -> None:
        if text:
            self._outbox.add(Post(anchor.channel, anchor.message, text))
        self._memory.save()

    def _tell_admins(self, text: str) -> None:
        if channel := self._settings.admin_channel:
            self._outbox.add(Post(channel, None, text))
            self._memory.save()

    def _run_changed(self, handle: RunHandle) -> None:
        """The anchor is the run's own, so a late result never follows a newer message elsewhere."""
        anchor = handle.run.options.reply_to
        if handle.run_id not in self._runtime.runs.active or not (
            anchor and anchor.account and anchor.message
        ):
            return
        run = qualified(handle.run_id, handle.tree.key)
        self._state.following[run] = Following(anchor)
        if handle.thread_id:
            topic = Topic(handle.tree.key, qualified(handle.thread_id, handle.tree.key))
            self._memory.link(anchor, topic)
            self._resting.began(topic, run)
        self._memory.save()
        self._runtime.spawn(self._follow(run, handle))

    async def _follow(self, run: str, handle: RunHandle | None) -> None:
        home, following = self._runtime.home, self._state.following
        anchor, told = following[run].anchor, following[run].told
        progress = Progress(anchor)
        try:
            async for batch in follow_live(home, handle) if handle else await follow_record(home, run):
                if posts := progress.posts(batch, told):
                    for post in posts:
                        self._outbox.add(post)
                    following[run] = Following(anchor, batch[-1]["seq"])
                    self._memory.save()
        except CortexError as error:
            self._outbox.add(Post(anchor.channel, anchor.message, str(error)))
        del following[run]
        self._resting.ended(run, progress.rest)
        self._memory.save()

    def _fail(self, error: RecordingError) -> None:
        self._runtime.store.failure = self._runtime.store.failure or error
        self._runtime.stopping.set()
