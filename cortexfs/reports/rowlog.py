"""An append-only file of JSON rows that begin with their `key`. The last row of a key counts."""

import io
import os
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from cortexfs.home.files import replace_file, sync_file, write_all

BLOCK = 1 << 16
_OPENING = b'{"key":"'
_KEY = len(_OPENING)


class RowLog:
    def __init__(self, path: Path, smallest_to_compact: int) -> None:
        self.path = path
        self._smallest_to_compact = smallest_to_compact

    def exists(self) -> bool:
        return self.path.is_file()

    def rows(self) -> Iterator[tuple[str, bytes]]:
        """Each key and its row, the last written first. Only as much is read as is asked for."""
        if not self.exists():
            return
        seen = set()
        with self.path.open("rb") as file:
            for lines in _lines_backwards(file):
                for line in lines:
                    if line[:_KEY] == _OPENING and (key := line[_KEY : line.find(b'"', _KEY)]) not in seen:
                        seen.add(key)
                        yield key.decode(errors="replace"), line

    def add(self, rows: bytes, *, durable: bool = False) -> None:
        """Append one row, or several on lines of their own."""
        size = append_line(self.path, rows, durable=durable)
        # Compacting each time the log has doubled keeps the work per row constant.
        if size > self._smallest_to_compact and size > 2 * max(self._compacted_size(), len(rows)):
            self.replace(reversed([row for _, row in self.rows()]))

    def replace(self, rows: Iterable[bytes]) -> None:
        body = b"".join(row + b"\n" for row in rows)
        replace_file(self.path, b'{"compactedSize":%d}\n%s' % (len(body), body))

    def erase(self, keys: Container[str], sparing: bytes | None = None) -> None:
        """Overwrite these keys' rows with spaces, unless they hold `sparing`. Others may append meanwhile."""
        if not self.exists():
            return
        with self.path.open("r+b") as file:
            offset = 0
            for line in file:
                key, row = line[_KEY : line.find(b'"', _KEY)].decode(errors="replace"), line.rstrip(b"\n")
                if key in keys and not (sparing and sparing in row):
                    os.pwrite(file.fileno(), b" " * len(row), offset)
                offset += len(line)
            sync_file(file.fileno())

    def _compacted_size(self) -> int:
        with self.path.open("rb") as file:
            digits = file.readline(64).removeprefix(b'{"compactedSize":').removesuffix(b"}\n")
        return int(digits) if digits.isdigit() else 0


def append_line(path: Path, line: bytes, *, durable: bool = False) -> int:
    """Add a line, apart from any that a crash left unfinished. Returns the file's new size."""
    fd = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        size = os.fstat(fd).st_size
        torn = size > 0 and os.pread(fd, 1, size - 1) != b"\n"
        write_all(fd, b"\n" * torn + line + b"\n")
        if durable:
            sync_file(fd)
        return size + len(line)
    finally:
        os.close(fd)


def _lines_backwards(file: BinaryIO) -> Iterator[Iterable[bytes]]:
    position, start_of_line = file.seek(0, os.SEEK_END), b""
    while position:
        length = min(position, max(BLOCK, len(start_of_line)))
        position -= length
        # A stream finds line ends several times faster than `bytes.split`.
        start_of_line, *lines = io.BytesIO(os.pread(file.fileno(), length, position) + start_of_line)
        yield [line.removesuffix(b"\n") for line in reversed(lines)]
    yield [start_of_line.removesuffix(b"\n")]
