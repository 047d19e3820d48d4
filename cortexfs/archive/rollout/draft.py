"""A journal that is written aside, with the times at which its events first happened."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import msgspec

from cortexfs.record import lines
from cortexfs.record.appender import Appender
from cortexfs.record.events import Event
from cortexfs.record.tree import JOURNAL


class Draft:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self._file = Appender(folder / JOURNAL)
        self._head = lines.GENESIS

    def write(self, at: datetime, events: Sequence[Event | msgspec.Raw]) -> None:
        if events:
            line = lines.seal(self._head, lines.encode_body(at, events))
            self._file.append(line)
            self._head = lines.hash_of(line)

    def close(self) -> None:
        self._file.close()
