"""A command's output: masked, recorded whole as ordered frames, and kept in part for the model."""

import struct
from collections.abc import Iterator

from cortexfs.record.bodies import CHUNK
from cortexfs.record.log import SessionLog
from cortexfs.record.secrets import MASK, StreamMasker
from cortexfs.tools.events import ProcessOutput
from cortexfs.tools.processes import Channel

FRAME = struct.Struct(">BI")  # 1 for stdout or 2 for stderr, and the length of what follows.
CHANNELS: tuple[Channel, Channel] = ("stdout", "stderr")
HEAD_BYTES = 10_000
TAIL_BYTES = 18_000
MOST_BYTES = 64 << 20


def read_frames(data: bytes) -> Iterator[tuple[Channel, bytes]]:
    start = 0
    while start < len(data):
        number, length = FRAME.unpack_from(data, start)
        start += FRAME.size + length
        yield CHANNELS[number - 1], data[start - length : start]


class Capture:
    def __init__(self, log: SessionLog, call: str) -> None:
        self._log = log
        self._call = call
        self._maskers = {channel: StreamMasker(log.tree.secrets) for channel in CHANNELS}
        self._frames = bytearray()
        self._unread = bytearray()
        self._left_out = 0
        self._total = 0

    @property
    def overflowed(self) -> bool:
        return self._total > MOST_BYTES

    def feed(self, channel: Channel, data: bytes) -> None:
        if not self.overflowed:
            self._total += len(data)
            self._add(channel, self._maskers[channel].feed(data))
        if len(self._frames) >= CHUNK:
            self.record()

    def finish(self, exit_code: int) -> None:
        if not self.overflowed:
            for channel, masker in self._maskers.items():
                self._add(channel, masker.flush())
        self.record(exit_code)

    def record(self, exit_code: int | None = None) -> None:
        if self._frames or exit_code is not None:
            log, frames = self._log, bytes(self._frames)
            self._frames.clear()
            chunks = log.tree.bodies.put_chunks(frames)
            log.tree.commit(
                ProcessOutput(log.session, log.run, self._call, chunks, MASK.encode() in frames, exit_code)
            )

    def take(self) -> str:
        """What arrived since the last call, without its middle if it is long."""
        if self._left_out:
            self._unread[HEAD_BYTES:HEAD_BYTES] = f"\n[… {self._left_out:,} bytes left out …]\n".encode()
        text = self._unread.decode(errors="replace")
        self._unread.clear()
        self._left_out = 0
        return text

    def _add(self, channel: Channel, data: bytes) -> None:
        if data:
            self._frames += FRAME.pack(CHANNELS.index(channel) + 1, len(data)) + data
            self._unread += data
            excess = max(len(self._unread) - HEAD_BYTES - TAIL_BYTES, 0)
            del self._unread[HEAD_BYTES : HEAD_BYTES + excess]
            self._left_out += excess
