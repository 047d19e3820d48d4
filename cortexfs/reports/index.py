"""The files of the index: a log of one summary per tree, and the names that lead to a tree.

Both are views, and can be rebuilt from the journals at any time. A row is synced, because its tree then
leaves the pending ledger and nothing else would show that the row is missing.
"""

import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from cortexfs.home.files import replace_file, sync_file, write_all
from cortexfs.home.paths import Home

BLOCK = 1 << 16
SHARDS = 256
SMALLEST_LOG_TO_COMPACT = 1 << 20

Alias = tuple[str, str]
"""A name, and the key of a tree that answers to it."""


class Index:
    """Rows are JSON objects that begin with their `key`. The last row of a key is the one that counts."""

    def __init__(self, home: Home) -> None:
        self._folder = home.index
        self._log = home.index / "trees.jsonl"
        self._aliases = home.index / "aliases"

    def exists(self) -> bool:
        return self._log.is_file()

    def rows(self) -> Iterator[tuple[str, bytes]]:
        """Each tree's key and row, the last written first. Only as much is read as is asked for."""
        seen = set()
        with self._log.open("rb") as file:
            for line in _lines_backwards(file):
                if line.startswith(b'{"key":"') and (key := line[8 : line.find(b'"', 8)]) not in seen:
                    seen.add(key)
                    yield key.decode(errors="replace"), line

    def keys_for(self, name: str) -> list[str]:
        pairs = (line.partition(" ") for line in _lines_of(self._aliases / _shard(name)))
        return list(dict.fromkeys(key for alias, _, key in pairs if alias == name))

    def add(self, rows: bytes, aliases: Iterable[Alias]) -> None:
        """Append one row, or several on lines of their own."""
        self._add_aliases(aliases)
        # Compacting each time the log has doubled keeps the work per row constant.
        if _append(self._log, rows, durable=True) > max(SMALLEST_LOG_TO_COMPACT, 2 * self._compacted_size()):
            self.compact()

    def compact(self) -> None:
        """Drop the rows that later ones have replaced."""
        self._write_log(reversed([row for _, row in self.rows()]))

    def replace(self, rows: Iterable[bytes], aliases: Iterable[Alias]) -> None:
        """Write the whole index, oldest row first. It counts as missing until it is complete."""
        self.discard()
        self._add_aliases(aliases)
        self._write_log(rows)

    def discard(self) -> None:
        self._log.unlink(missing_ok=True)
        if self._folder.exists():
            shutil.rmtree(self._folder)

    def _write_log(self, rows: Iterable[bytes]) -> None:
        body = b"".join(row + b"\n" for row in rows)
        replace_file(self._log, b'{"compactedSize":%d}\n%s' % (len(body), body))

    def _compacted_size(self) -> int:
        with self._log.open("rb") as file:
            digits = file.readline(64).removeprefix(b'{"compactedSize":').removesuffix(b"}\n")
        return int(digits) if digits.isdigit() else 0

    def _add_aliases(self, aliases: Iterable[Alias]) -> None:
        self._aliases.mkdir(parents=True, exist_ok=True)
        shards = defaultdict(list)
        for name, key in aliases:
            shards[_shard(name)].append(f"{name} {key}")
        for shard, lines in shards.items():
            if new := set(lines).difference(_lines_of(self._aliases / shard)):
                _append(self._aliases / shard, "\n".join(sorted(new)).encode())


def _shard(name: str) -> str:
    return f"{zlib.crc32(name.encode()) % SHARDS:02x}"


def _lines_of(shard: Path) -> list[str]:
    return shard.read_text(errors="replace").splitlines() if shard.exists() else []


def _append(path: Path, line: bytes, *, durable: bool = False) -> int:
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


def _lines_backwards(file: BinaryIO) -> Iterator[bytes]:
    position, start_of_line = file.seek(0, os.SEEK_END), b""
    while position:
        length = min(position, max(BLOCK, len(start_of_line)))
        position -= length
        start_of_line, *lines = (os.pread(file.fileno(), length, position) + start_of_line).split(b"\n")
        yield from reversed(lines)
    yield start_of_line
