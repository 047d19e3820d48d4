"""A file that only grows, and knows how much of itself is durable."""

import os
import sys
from pathlib import Path

from cortexfs.home.files import sync_file, sync_folder, write_all


class Appender:
    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self.size = os.fstat(self._fd).st_size
        # An earlier owner may have died before it synced the file, or even its name.
        self._durable = -1
        self._started = self.size

    @property
    def dirty(self) -> bool:
        return self._durable < self.size

    def append(self, data: bytes) -> int:
        """Write `data` and return where it starts."""
        offset = self.size
        write_all(self._fd, data)
        self.size += len(data)
        return offset

    def start_writing(self) -> None:
        """Let the disk take the new bytes at once, so that two files are written together."""
        if sys.platform == "linux" and self._started < self.size:
            # This advice starts the write-back, and leaves alone the pages that are under way.
            os.posix_fadvise(self._fd, self._started, self.size - self._started, os.POSIX_FADV_DONTNEED)
            self._started = self.size

    def sync(self) -> None:
        size = self.size
        if self._durable < size:
            sync_file(self._fd)
            if self._durable < 0:
                sync_folder(self._folder)
            self._durable = size

    def close(self) -> None:
        os.close(self._fd)
