"""Temporary folders that outlive a killed process only until the next one clears up its own."""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

PREFIX = "cortexfs-tmp-"


class Scratch:
    """A kernel lock on the folder says that it is in use. The lock ends with its process."""

    def __init__(self) -> None:
        # It is locked before it has the name by which others judge it.
        draft = Path(tempfile.mkdtemp(prefix=".")).resolve()
        self._lock = _lock(draft)
        self.path = draft.rename(draft.with_name(PREFIX + draft.name[1:]))

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.remove()

    def remove(self) -> None:
        """Remove it, and those that nobody holds. What resists stays for the system to clear."""
        shutil.rmtree(self.path, ignore_errors=True)
        os.close(self._lock)
        for other in self.path.parent.glob(f"{PREFIX}*"):
            with suppress(OSError):  # It is in use, gone by now, or no folder.
                if other.lstat().st_uid == os.geteuid():
                    os.close(_lock(other))
                    shutil.rmtree(other, ignore_errors=True)


def _lock(folder: Path) -> int:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise
    return fd
