"""The hand-edited files as a merge found them, and as it means to leave them."""

import stat
from pathlib import Path

from cortexfs.archive.changes import Change
from cortexfs.archive.merging.histories import EXECUTABLE, Entry
from cortexfs.errors import ConflictError
from cortexfs.home.files import make_folder, replace_file


class Plan:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._before: dict[str, bytes | None] = {}
        self.files: dict[str, Entry] = {}
        """What each path that the merge concerns holds afterwards."""
        self.conflicts: dict[str, tuple[str, ...]] = {}
        """For each file, what both Homes changed in it."""
        self.changes: list[Change] = []

    def before(self, path: str) -> bytes | None:
        """As it was when the merge first looked."""
        if path not in self._before:
            self._before[path] = _content(self._root / path)
        return self._before[path]

    def afterwards(self, path: str) -> bytes | None:
        return self.files[path].content if path in self.files else self.before(path)

    def write(self, path: str, entry: Entry) -> None:
        if entry.content == self._before[path]:
            return
        place = self._root / path
        if _content(place) != self._before[path]:
            raise ConflictError(f"{place} was edited during the merge. Nothing is lost: run the merge again.")
        if entry.content is None:
            place.unlink()
            return
        make_folder(place.parent)
        mode = stat.S_IMODE(place.stat().st_mode) & 0o666 if place.exists() else 0o666
        replace_file(
            place.resolve(), entry.content, mode=mode | (mode >> 2 & 0o111) * (entry.mode == EXECUTABLE)
        )


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
