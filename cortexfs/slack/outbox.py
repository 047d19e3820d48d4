"""Posts wait on disk until the channel has taken them: in order, and no faster than it allows."""

import asyncio
import logging
import time
from contextlib import suppress

from msgspec.structs import replace

from cortexfs.record.ids import new_id
from cortexfs.record.secrets import Secrets
from cortexfs.slack.asking import when_cut, when_rejected
from cortexfs.slack.channel import Channel, Post, RejectedError, UnavailableError
from cortexfs.slack.memory import Memory, Shown, topic_key

SECONDS_PER_POST = 1.0
"""In one channel."""
SECONDS_PER_UPDATE = 1.2
"""In all channels together."""
LONGEST_PAUSE_SECONDS = 60
MAX_PIECES = 10
MAX_WAITING = 2000
CUT = "[The middle is left out, since this is too long for Slack. `cortexfs session show` has all of it.]"

_log = logging.getLogger(__name__)


class Outbox:
    def __init__(self, channel: Channel, memory: Memory, secrets: Secrets) -> None:
        self._channel, self._memory, self._secrets = channel, memory, secrets
        self._state = memory.state
        self._changed = asyncio.Event()
        self._next_in: dict[str, float] = {}
        self._next_update = self._paused_until = 0.0
        self._failures = 0

    def add(self, post: Post) -> None:
        """Queue it. The caller saves, together with whatever the post is a consequence of."""
        waiting, pieces = self._state.outbox, self._pieces(post)
        earlier = next((n for n, each in enumerate(waiting) if post.card and each.card == post.card), None)
        if earlier is None:
            waiting += pieces
        else:
            waiting[earlier] = pieces[0]
        if post.asks:
            self._show(post, post.asks)
        if len(waiting) > MAX_WAITING:
            _log.warning("Over %d posts wait for Slack, so the oldest are dropped.", MAX_WAITING)
            for dropped in waiting[:-MAX_WAITING]:
                self._state.unconfirmed.pop(dropped.key, None)
            del waiting[:-MAX_WAITING]
        self._changed.set()

    def will_ask(self, channel: str, topic: str | None) -> bool:
        return any(
            each.asks and (each.channel, each.topic) == (channel, topic) for each in self._state.outbox
        )

    def would_cut(self, post: Post) -> bool:
        return len(self._split(post)) > MAX_PIECES

    def _split(self, post: Post) -> list[str]:
        return self._channel.split(self._secrets.mask(post.text))

    def _pieces(self, post: Post) -> list[Post]:
        """Of a long text the end is kept too: it has the verdict, or the question."""
        texts = self._split(post)
        if post.card:
            return [replace(post, text=texts[0], key=post.card)]
        if len(texts) > MAX_PIECES:
            post = when_cut(post)
            texts = self._split(post)
            texts[MAX_PIECES - 2 : -2] = [CUT]
        pieces = [replace(post, text=text, key=new_id("post")) for text in texts if text.strip()]
        return [replace(piece, choices=()) for piece in pieces[:-1]] + pieces[-1:]

    def _show(self, post: Post, question: str, message: str | None = None) -> None:
        shown, topic = self._state.shown, topic_key(post.channel, post.topic)
        earlier = shown.pop(topic, None)
        is_first = earlier is None or (earlier.is_first and earlier.question == question)
        shown[topic] = Shown(question, message, is_first, post.is_partial)
        if len(shown) > MAX_WAITING:
            del shown[next(iter(shown))]

    async def deliver(self) -> None:
        while True:
            self._changed.clear()
            heads = {post.channel: post for post in reversed(self._state.outbox)}
            post = min(heads.values(), key=self._due, default=None)
            if post and self._due(post) <= time.monotonic():
                await self._send(post)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(self._due(post) - time.monotonic() if post else None):
                    await self._changed.wait()

    def _due(self, post: Post) -> float:
        update = self._next_update if post.card in self._state.cards else 0
        return max(self._paused_until, self._next_in.get(post.channel, 0), update)

    async def _send(self, post: Post) -> None:
        cards = self._state.cards
        replacing, message = cards.get(post.card or ""), None
        try:
            message = await (self._channel.send(post, replacing) if replacing else self._post_once(post))
        except UnavailableError as error:
            self._pause(error)
            return
        except RejectedError as error:
            if replacing:
                _log.warning("Slack refused an update (%s), so it becomes a new message.", error)
                del cards[post.key]
                return
            _log.error("Slack refused a post to %s, which is dropped: %s", post.channel, error)
            self._withdraw_allow(post)
        self._failures, now = 0, time.monotonic()
        self._next_in[post.channel] = now + SECONDS_PER_POST
        if replacing:
            self._next_update = now + SECONDS_PER_UPDATE
        if post.card and message and not post.is_last:
            cards[post.card] = message
        else:
            cards.pop(post.card or "", None)
        # A newer version of a card may have taken its place meanwhile, and stays.
        self._state.outbox[:] = [each for each in self._state.outbox if each is not post]
        self._state.unconfirmed.pop(post.key, None)
        if post.asks and not self.will_ask(post.channel, post.topic):
            self._show(post, post.asks, message)
        self._memory.save()

    def _withdraw_allow(self, rejected: Post) -> None:
        waiting, question = self._state.outbox, (rejected.channel, rejected.topic, rejected.asks)
        for number, each in enumerate(waiting):
            if each.choices and (each.channel, each.topic, each.asks) == question:
                if each is not rejected:
                    waiting[number : number + 1] = when_rejected(each)
                return

    async def _post_once(self, post: Post) -> str:
        unconfirmed = self._state.unconfirmed
        if post.key not in unconfirmed:
            unconfirmed[post.key] = time.time()
            self._memory.save()
        elif found := await self._channel.find(post, unconfirmed[post.key]):
            return await self._channel.send(post, found) if post.card else found
        return await self._channel.send(post, None)

    def _pause(self, error: UnavailableError) -> None:
        pause = error.retry_after or min(2**self._failures, LONGEST_PAUSE_SECONDS)
        _log.warning("A post to Slack has to wait (%s). Trying again in %d s.", error, pause)
        self._failures += 1
        self._paused_until = time.monotonic() + pause
