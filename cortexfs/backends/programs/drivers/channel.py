"""Lines of JSON to and from a running program. What it prints is kept as evidence."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any, TypeVar

import msgspec

from cortexfs.errors import CortexError, ModelUnavailableError
from cortexfs.record.secrets import Secrets
from cortexfs.tools.capture import Capture
from cortexfs.tools.processes import LONGEST_LINE, Child

Json = dict[str, Any]
T = TypeVar("T")

_KEPT_COMPLAINT = 16_000
_SHOWN_COMPLAINT = 1_000
_DECODER = msgspec.json.Decoder(Json)


class Channel:
    def __init__(self, title: str, child: Child, capture: Capture, secrets: Secrets) -> None:
        self._title = title
        self._child = child
        self._capture = capture
        self._secrets = secrets
        self._complaint = b""
        self._ids = count(1)
        self._waiting: dict[object, asyncio.Future[Json]] = {}
        self._gone: asyncio.Future[CortexError] = asyncio.get_running_loop().create_future()

    def send(self, message: Json) -> None:
        if not self._child.stdin.is_closing():
            self._child.stdin.write(msgspec.json.encode(message) + b"\n")

    async def ask(self, message: Json) -> Json:
        """Send the message under a new `id`, and return the one that `answered` is given for it."""
        id = next(self._ids)
        self.send({**message, "id": id})
        return await self.answer_to(id)

    async def answer_to(self, id: object) -> Json:
        self._waiting[id] = asyncio.get_running_loop().create_future()
        return await self.until(self._waiting[id])

    def answered(self, id: object, message: Json) -> None:
        if answer := self._waiting.pop(id, None):
            answer.set_result(message)

    async def until(self, outcome: asyncio.Future[T]) -> T:
        """Wait for something that the program is to say. If it ends first, that is an error."""
        either: list[asyncio.Future[Any]] = [outcome, self._gone]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not outcome.done():
            raise self._gone.result()
        return outcome.result()

    async def listen(self, hear: Callable[[Json], Awaitable[None]], is_chunk: Callable[[Json], bool]) -> None:
        """Pass on each message until the program ends.

        Chunks of streamed text are not kept: the whole text is, and only there can a secret be masked.
        """
        complaints = asyncio.create_task(self._read_complaints())
        try:
            while line := await self._read_line():
                message = _decode(line)
                if message is None or not is_chunk(message):
                    self._capture.feed("stdout", line)
                if message is not None:
                    await self._pass_on(message, hear)
            code = await self._child.stop()
            await complaints
        finally:
            complaints.cancel()
        said = self._secrets.mask(self._complaint.decode(errors="replace")).strip()[-_SHOWN_COMPLAINT:]
        ending = f"{self._title} ended with exit code {code} before it finished its turn"
        self._gone.set_result(ModelUnavailableError(f"{ending}: {said}" if said else f"{ending}."))

    async def _pass_on(self, message: Json, hear: Callable[[Json], Awaitable[None]]) -> None:
        try:
            await hear(message)
        except (KeyError, TypeError, AttributeError) as error:
            raise CortexError(
                f"{self._title} sent a message in a form that we do not know ({error!r}). "
                "`cortexfs doctor` checks its version."
            ) from error

    async def _read_line(self) -> bytes:
        try:
            return await self._child.stdout.readline()
        except ValueError as error:
            raise CortexError(
                f"{self._title} printed a line of more than {LONGEST_LINE >> 20} MiB."
            ) from error

    async def _read_complaints(self) -> None:
        while data := await self._child.stderr.read(_KEPT_COMPLAINT):
            self._complaint = (self._complaint + data)[-_KEPT_COMPLAINT:]
            self._capture.feed("stderr", data)


def _decode(line: bytes) -> Json | None:
    """None for what is no message, such as the banner of a wrapper script."""
    try:
        return _DECODER.decode(line)
    except (ValueError, RecursionError):
        pass
    import json

    try:
        # A JavaScript program that shortens a text may leave half of a surrogate pair, which msgspec refuses.
        return _DECODER.decode(json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace"))
    except (ValueError, RecursionError):
        return None
