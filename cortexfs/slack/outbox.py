"""Posts wait on disk until the channel has taken them: in order, and no faster than it allows."""

import asyncio
import logging
import time
from contextlib import suppress

from msgspec.structs import replace

from cortexfs.record.secrets import Secrets
from cortexfs.slack.channel import Channel, Post, RejectedError, UnavailableError
from cortexfs.slack.memory import Memory

SECONDS_PER_POST = 1.0
"""In one channel."""
SECONDS_PER_UPDATE = 1.2
"""In all channels together."""
LONGEST_PAUSE_SECONDS = 60
MAX_PIECES = 10
MAX_WAITING = 2000
CUT = "[The rest is too long for Slack. `cortexfs session show` has all of it.]"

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
        waiting, pieces = self._state.outbox, self._channel.split(self._secrets.mask(post.text))
        earlier = next((n for n, each in enumerate(waiting) if post.card and each.card == post.card), None)
        if earlier is not None:
            waiting[earlier] = replace(post, text=pieces[0])
        elif post.card:
            waiting.append(replace(post, text=pieces[0]))
        else:
            kept = pieces[:MAX_PIECES] + [CUT] * (len(pieces) > MAX_PIECES)
            waiting += (replace(post, text=piece) for piece in kept if piece.strip())
        if len(waiting) > MAX_WAITING:
            _log.warning("Over %d posts wait for Slack, so the oldest are dropped.", MAX_WAITING)
            del waiting[:-MAX_WAITING]
        self._changed.set()

    async def deliver(self) -> None:
        while True:
            self._changed.clear()
            heads = {post.channel: post for post in reversed(self._state.outbox)}
            post = min(heads.values(), key=self._due, default=None)
            if post and self._due(post) <= time.monotonic():
                await self._send(post)
                continue
            with suppress(TimeoutError):
                async with asyncio.timeout(post and self._due(post) - time.monotonic()):
                    await self._changed.wait()

    def _due(self, post: Post) -> float:
        update = self._next_update if post.card in self._state.cards else 0
        return max(self._paused_until, self._next_in.get(post.channel, 0), update)

    async def _send(self, post: Post) -> None:
        cards = self._state.cards
        replacing, message = cards.get(post.card or ""), None
        try:
            message = await self._channel.send(post, replacing)
        except UnavailableError as error:
            self._pause(error)
            return
        except RejectedError as error:
            _log.error("Slack refused a post to %s, which is dropped: %s", post.channel, error)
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
        self._memory.save()

    def _pause(self, error: UnavailableError) -> None:
        pause = error.retry_after or min(2**self._failures, LONGEST_PAUSE_SECONDS)
        _log.warning("A post to Slack has to wait (%s). Trying again in %d s.", error, pause)
        self._failures += 1
        self._paused_until = time.monotonic() + pause
