"""The files of the index: a log of one summary per tree, and the names that lead to a tree.

Both are views, and can be rebuilt from the journals at any time. A row is synced, because its tree then
leaves the pending ledger and nothing else would show that the row is missing.
"""

import shutil
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from cortexfs.home.files import make_folder
from cortexfs.home.paths import Home
from cortexfs.reports.rowlog import RowLog, append_line

SHARDS = 256
SMALLEST_LOG_TO_COMPACT = 1 << 20

Alias = tuple[str, str]
"""A name, and the key of a tree that answers to it."""


class Index:
    def __init__(self, home: Home) -> None:
        self._log = RowLog(home.index / "trees.jsonl", SMALLEST_LOG_TO_COMPACT)
        self._aliases = home.index / "aliases"

    def exists(self) -> bool:
        return self._log.exists()

    def rows(self) -> Iterator[tuple[str, bytes]]:
        return self._log.rows()

    def version(self) -> tuple[int, int] | None:
        """It changes whenever a tree comes to rest."""
        return ((status := self._log.path.stat()).st_ino, status.st_size) if self.exists() else None

    def keys_for(self, name: str) -> list[str]:
        pairs = (line.partition(" ") for line in _lines_of(self._aliases / _shard(name)))
        return list(dict.fromkeys(key for alias, _, key in pairs if alias == name))

    def add(self, rows: bytes, aliases: Iterable[Alias]) -> None:
        """Append one row, or several on lines of their own."""
        self._add_aliases(aliases)
        self._log.add(rows, durable=True)

    def erase(self, keys: set[str]) -> None:
        """Wipe the rows of deleted trees, which hold their titles. The rows that say they are gone stay."""
        self._log.erase(keys, sparing=b'","size":0')

    def replace(self, rows: Iterable[bytes], aliases: Iterable[Alias]) -> None:
        """Write the whole index, oldest row first. It counts as missing until it is complete."""
        self._log.path.unlink(missing_ok=True)
        if self._aliases.exists():
            shutil.rmtree(self._aliases)
        self._add_aliases(aliases)
        self._log.replace(rows)

    def _add_aliases(self, aliases: Iterable[Alias]) -> None:
        make_folder(self._aliases)
        shards = defaultdict(list)
        for name, key in aliases:
            shards[_shard(name)].append(f"{name} {key}")
        for shard, lines in shards.items():
            if new := set(lines).difference(_lines_of(self._aliases / shard)):
                append_line(self._aliases / shard, "\n".join(sorted(new)).encode())


def _shard(name: str) -> str:
    return f"{zlib.crc32(name.encode()) % SHARDS:02x}"


def _lines_of(shard: Path) -> list[str]:
    return shard.read_text(errors="replace").splitlines() if shard.exists() else []
