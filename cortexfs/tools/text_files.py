"""Text as people save it. A model sees plain lines, and a file keeps its encoding, mark and line ends."""

import codecs
import re
from typing import NamedTuple

LEGACY = "Windows-1252"
"""Stands for every encoding without a mark that is not UTF-8. Bytes that we do not edit survive it."""
_MARKS = (
    (codecs.BOM_UTF8, "UTF-8"),
    (codecs.BOM_UTF32_LE, "UTF-32LE"),
    (codecs.BOM_UTF32_BE, "UTF-32BE"),
    (codecs.BOM_UTF16_LE, "UTF-16LE"),
    (codecs.BOM_UTF16_BE, "UTF-16BE"),
)
_STRAY_BYTE = "[\udc80-\udcff]"


class TextFile(NamedTuple):
    text: str
    """With the file's own line ends. A byte that is no character is held as a surrogate."""
    encoding: str = "UTF-8"
    mark: bytes = b""

    @property
    def newline(self) -> str:
        """The line end that most of its lines have."""
        if "\n" not in self.text:
            return "\r" if "\r" in self.text else "\n"
        return "\r\n" if 2 * self.text.count("\r\n") > self.text.count("\n") else "\n"

    @property
    def plain(self) -> str:
        """What a model reads."""
        text = self.text.replace("\r\n" if "\n" in self.text else "\r", "\n")
        return text if text.isascii() else re.sub(_STRAY_BYTE, "\ufffd", text)

    def encode(self, text: str) -> bytes:
        """Other text, saved as this was. Raises `UnicodeEncodeError` if the encoding lacks a character."""
        return self.mark + text.encode(self.encoding, "surrogateescape")


def decode(data: bytes) -> TextFile | None:
    """None if it is not text."""
    mark, encoding = next((each for each in _MARKS if data.startswith(each[0])), (b"", "UTF-8"))
    if encoding == "UTF-8" and b"\0" in data[:8192]:
        return None
    try:
        return TextFile(data[len(mark) :].decode(encoding), encoding, mark)
    except UnicodeDecodeError:
        return _not_quite_utf8(data[len(mark) :], mark) if encoding == "UTF-8" else None


def _not_quite_utf8(data: bytes, mark: bytes) -> TextFile:
    text = data.decode(errors="surrogateescape")
    characters = len(data.decode(errors="ignore"))
    strays, beyond_ascii = len(text) - characters, characters - len(data.decode("ascii", "ignore"))
    if mark or beyond_ascii >= strays:
        return TextFile(text, "UTF-8", mark)
    return TextFile(data.decode(LEGACY, "surrogateescape"), LEGACY)
