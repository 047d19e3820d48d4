"""Server-sent events: bytes in, each event's data out."""

import re

_DATA = re.compile(rb"^(?:\xef\xbb\xbf)?data: ?(.*)", re.MULTILINE)


class EventSplitter:
    """Gives the same events however the bytes are split. One without data, such as a comment, is empty."""

    def __init__(self) -> None:
        self._pending = bytearray()
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if chunk and (self._after_cr or b"\r" in chunk):
            chunk = self._with_line_feeds(chunk)
        searched = max(len(self._pending) - 1, 0)
        self._pending += chunk
        end = self._pending.rfind(b"\n\n", searched)
        if end < 0:
            return []
        block = bytes(self._pending[:end])
        del self._pending[: end + 2]
        events = block[6:].split(b"\n\ndata: ")
        if block[:6] == b"data: " and block.count(b"\n") == 2 * (len(events) - 1):
            return events  # Each is a single line of data, as is usual.
        return [b"\n".join(_DATA.findall(event)) for event in block.split(b"\n\n")]

    def close(self) -> list[bytes]:
        """The last event of a server that leaves out the closing blank line. It may be cut short."""
        return self.feed(b"\n\n\n") if self._pending else []

    def _with_line_feeds(self, chunk: bytes) -> bytes:
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
