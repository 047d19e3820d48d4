"""Server-sent events: bytes in, each event's data out."""

import codecs


class EventSplitter:
    """Gives the same events however the bytes are split. Event names are dropped: the data repeats them."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        skip_lf, self._after_cr = self._after_cr, chunk.endswith(b"\r")
        lines = (chunk.removeprefix(b"\n") if skip_lf else chunk).splitlines()
        rest = None if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._partial:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if rest:
            self._partial.append(rest)
        return self._read(lines)

    def close(self) -> list[bytes]:
        """The last event of a server that leaves out the closing blank line. It may be cut short."""
        return self.feed(b"\n\n\n")

    def _read(self, lines: list[bytes]) -> list[bytes]:
        events = []
        for line in lines:
            if line:
                line = line.removeprefix(codecs.BOM_UTF8)
                if line.startswith(b"data:"):
                    self._data.append(line[5:].removeprefix(b" "))
            elif self._data:
                events.append(b"\n".join(self._data))
                self._data.clear()
        return events
