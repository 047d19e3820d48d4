"""A session tree's journal, read and folded. Reading takes no lock, and sees only whole lines."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import TypeVar, cast

import msgspec

from cortexfs.errors import DamageError
from cortexfs.record import lines
from cortexfs.record.bodies import BodyRef, read_body
from cortexfs.record.events import Event, Reducer, Stamp
from cortexfs.record.folds import Folds

JOURNAL = "journal.jsonl"

R = TypeVar("R", bound=Reducer)
E = TypeVar("E", bound=Event)


class Tree:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.key = folder.name
        """The folder's name: the root's id, followed in a merged branch by a dot and the branch's hash."""
        self.root = self.key.partition(".")[0]
        self.journal = folder / JOURNAL
        self.size = 0
        """The bytes that were verified. Every state reflects exactly these."""
        self.head = lines.GENESIS
        self.torn = b""
        """What follows the last whole line: a torn line, or one that the owner is writing now."""
        self._folds = Folds()

    @classmethod
    def read(cls, folder: Path, *reducers: type[Reducer]) -> "Tree":
        """Verify the journal as it stands, folding these reducers in the same pass."""
        tree = Tree(folder)
        tree.load(*reducers)
        tree.refresh()
        return tree

    def refresh(self) -> None:
        """Verify and fold the lines written since the last look."""
        decode = lines.EventDecoder(self._folds.appliers)
        self.torn = b""
        try:
            file = self.journal.open("rb")
        except OSError as error:
            raise DamageError(f"{self.journal} cannot be read: {error.strerror}.") from error
        with file:
            file.seek(self.size)
            for data in file:
                if not lines.follows(self.head, data):
                    if not data.endswith(b"\n") or (lines.is_torn(data) and not file.read(1)):
                        self.torn = data
                        return
                    raise self._damage(self.size, "does not match its hash")
                if self._folds.appliers:
                    self._folds.apply(*self._decode(data, self.size, decode))
                self.size += len(data)
                self.head = lines.hash_of(data)

    def state(self, reducer: type[R]) -> R:
        """The reducer's fold, which stays current from here on."""
        state: R | None = self._folds.states.get(reducer)
        return self._unfolded(reducer) if state is None else state

    def load(self, *reducers: type[Reducer]) -> None:
        """Fold several reducers in one pass."""
        self._folds.add(reducers, self.scan)

    def scan(self, *types: type[E], start: int = 0) -> Iterator[tuple[E, Stamp]]:
        """The events of these types, from the line at offset `start` on."""
        decode = lines.EventDecoder(types)
        for offset, data in self.raw_lines(start):
            events, stamp = self._decode(data, offset, decode)
            for event in events:
                yield cast(E, event), stamp

    def raw_lines(self, start: int = 0) -> Iterator[tuple[int, bytes]]:
        if start < self.size:
            with self.journal.open("rb") as file:
                file.seek(start)
                while start < self.size and (data := file.readline()):
                    yield start, data
                    start += len(data)

    def events_at(self, offset: int, kind: type[E]) -> list[E]:
        """The events of one type in the line at `offset`."""
        return list(self.events_in([offset], kind))

    def events_in(self, offsets: Iterable[int], kind: type[E]) -> Iterator[E]:
        decode = lines.EventDecoder([kind])
        with self.journal.open("rb") as file:
            for offset in offsets:
                file.seek(offset)
                yield from cast(list[E], self._decode(file.readline(), offset, decode)[0])

    def time_at(self, offset: int) -> datetime:
        return lines.parse_line(next(self.raw_lines(offset))[1]).at

    def body(self, ref: BodyRef) -> bytes:
        return read_body(self.folder, ref)

    def _unfolded(self, reducer: type[R]) -> R:
        self.load(reducer)
        return self.state(reducer)

    def _decode(self, data: bytes, offset: int, decode: lines.EventDecoder) -> tuple[list[Event], Stamp]:
        try:
            line = lines.parse_line(data)
            return list(decode(line)), Stamp(offset, line.at)
        except msgspec.DecodeError as error:
            raise self._damage(offset, f"cannot be decoded ({error})") from error

    def _damage(self, offset: int, fault: str) -> DamageError:
        number = 1 + sum(1 for start, _ in self.raw_lines() if start < offset)
        return DamageError(
            f"{self.journal}: line {number} {fault}. The file is left as it is and other sessions are "
            "unaffected; restore it from a copy of the Home."
        )
