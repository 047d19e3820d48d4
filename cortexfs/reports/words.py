"""The distinct words of each small tree, so that a search can rule it out without opening its journal.

A view that is only ever used to exclude: a tree with no row, or with a row for another length, is read.
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec

from cortexfs.home.files import make_folder
from cortexfs.home.paths import Home
from cortexfs.record.conversation import MessageAdded
from cortexfs.record.messages import AssistantMessage, Message, ToolCall
from cortexfs.record.tree import Tree
from cortexfs.reports.rowlog import RowLog

LARGEST_JOURNAL = 1 << 17
"""Beyond this, opening the file is a small part of reading it, and its words would be costly to keep."""
SHARDS = 64
SMALLEST_SHARD_TO_COMPACT = 1 << 16

_WORD = re.compile(r"\w+")
_WORDS = b'"words":"'


def searchable(message: Message) -> str:
    if not isinstance(message, AssistantMessage):
        return message.text
    return "\n".join(_call_text(part) if isinstance(part, ToolCall) else part.text for part in message.parts)


def _call_text(call: ToolCall) -> str:
    try:
        arguments = msgspec.json.decode(call.arguments, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        return f"{call.name} {call.arguments}"
    return " ".join([call.name, *map(str, arguments.values())])


def words_row(key: str, size: int, text: str) -> bytes:
    return msgspec.json.encode({"key": key, "size": size, "words": " ".join(_distinct(text))})


class Words:
    def __init__(self, home: Home) -> None:
        self._folder = home.index / "words"

    def note(self, tree: Tree) -> None:
        if tree.size <= LARGEST_JOURNAL:
            text = " ".join(searchable(event.message) for event, _ in tree.scan(MessageAdded))
            self.add([(tree.key, words_row(tree.key, tree.size, text))])

    def add(self, rows: Iterable[tuple[str, bytes]]) -> None:
        make_folder(self._folder)
        shards = defaultdict(list)
        for key, row in rows:
            shards[_shard(key)].append(row)
        for shard, added in shards.items():
            self._log(shard).add(b"\n".join(added))

    def rows(self, keys: set[str]) -> Iterator[tuple[str, bytes]]:
        return (row for shard in {*map(_shard, keys)} for row in self._log(shard).rows() if row[0] in keys)

    def erase(self, keys: set[str]) -> None:
        for shard in {*map(_shard, keys)}:
            self._log(shard).erase(keys)

    def lacking(self, text: str) -> dict[str, bytes]:
        """The trees that cannot hold the text, each with how its row in the index must begin."""
        parts = [word.encode() for word in sorted(_distinct(text), key=len, reverse=True)]
        found = {}
        for shard in range(SHARDS if parts else 0):
            for key, row in self._log(shard).rows():
                for part in parts:
                    if part not in row:
                        if row.endswith(b'"}'):
                            found[key] = row[: row.find(_WORDS)]
                        break
        return found

    def _log(self, shard: int) -> RowLog:
        return RowLog(self._folder / f"{shard:02x}.jsonl", SMALLEST_SHARD_TO_COMPACT)


def _distinct(text: str) -> Iterable[str]:
    return dict.fromkeys(_WORD.findall(text.casefold()))


def _shard(key: str) -> int:
    return zlib.crc32(key.encode()) % SHARDS
