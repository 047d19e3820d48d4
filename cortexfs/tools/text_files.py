"""A UTF-8 file as people save it. A model sees plain lines, and the file keeps its mark and line ends."""

import re
from typing import NamedTuple

MARK = "\ufeff"

_STRAY_BYTE = re.compile("[\udc80-\udcff]")


class TextFile(NamedTuple):
    text: str
    """With the file's own mark and line ends. A byte that is not UTF-8 is held as a surrogate."""

    @property
    def newline(self) -> str:
        """The line end that most of its lines have."""
        if "\n" not in self.text:
            return "\r" if "\r" in self.text else "\n"
        return "\r\n" if 2 * self.text.count("\r\n") > self.text.count("\n") else "\n"

    @property
    def is_utf8(self) -> bool:
        return self.text.isascii() or not _STRAY_BYTE.search(self.text)

    @property
    def plain(self) -> str:
        """What a model reads."""
        text = self.text.removeprefix(MARK).replace("\r\n" if "\n" in self.text else "\r", "\n")
        return text if text.isascii() else _STRAY_BYTE.sub("\ufffd", text)


def decode(data: bytes) -> TextFile | None:
    """None for a binary file, by Git's test."""
    return None if b"\0" in data[:8000] else TextFile(data.decode(errors="surrogateescape"))


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
