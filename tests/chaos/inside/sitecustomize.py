"""Loaded by Python into each process of a campaign, so that the product needs no hook of its own.

It notes what every sync makes durable, and burns a fuse: at the Nth step that changes the Home, the process
is killed, or the disk is full until the campaign makes room. With `once`, a glob and a text, steps count only
once such a file holds that text.
"""

import errno
import fcntl
import hashlib
import itertools
import json
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path


class Platter:
    """What has reached the disk: each file's bytes by inode, and each folder's names."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def pin(self, path):
        """A second link keeps a replaced file's bytes, and keeps its inode number from being used again."""
        draft = self.folder / f"pinning-{os.urandom(8).hex()}"
        os.link(path, draft)
        inode = draft.stat().st_ino
        draft.replace(self.pinned(inode))
        draft.unlink(missing_ok=True)  # Renaming one link of a file onto another leaves both.
        return inode

    def pinned(self, inode):
        return self.folder / f"pinned-{inode}"

    def entries(self, folder):
        """The inode of each file, and None for each folder."""
        found = {}
        for entry in os.scandir(folder):
            with suppress(FileNotFoundError):  # Another thread renamed it.
                if not entry.is_symlink():
                    found[entry.name] = None if entry.is_dir() else self.pin(entry.path)
        return found

    def sync(self, path):
        with (self.folder / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if path.is_dir():
                self._store(self._listing(path), json.dumps(self.entries(path)).encode())
            else:
                inode = self.pin(path)
                self._store(self.folder / f"synced-{inode}", self.pinned(inode).read_bytes())

    def synced_entries(self, folder):
        listing = self._listing(folder)
        return json.loads(listing.read_bytes()) if listing.exists() else {}

    def synced_bytes(self, inode):
        copy = self.folder / f"synced-{inode}"
        return copy.read_bytes() if copy.exists() else b""

    def _listing(self, folder):
        return self.folder / f"folder-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:24]}"

    def _store(self, path, data):
        (self.folder / "draft").write_bytes(data)
        (self.folder / "draft").replace(path)


class Machine:
    def __init__(self, home, platter, sync_seconds, fault, fuse, once):
        self._once = once
        self._home, self._platter, self._sync_seconds = home + os.sep, Platter(platter), sync_seconds
        self._fault, self._fuse, self._steps = fault, fuse, itertools.count(1)
        self._full = self._platter.folder / "full"
        self._write, self._ours = os.write, threading.local()

    def install(self):
        os.fsync = os.fdatasync = self.sync
        os.write = self.write
        sys.addaudithook(self.audit)

    def sync(self, fd):
        if path := self._in_home(os.readlink(f"/proc/self/fd/{fd}")):
            self._step()
            self._ours.busy = True
            try:
                self._platter.sync(path)
            finally:
                self._ours.busy = False
            time.sleep(self._sync_seconds)
            self._step()

    def write(self, fd, data):
        if self._in_home(os.readlink(f"/proc/self/fd/{fd}")):
            if self._full.exists():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            if self._step():
                return self._write(fd, data[: len(data) // 2])
        return self._write(fd, data)

    def audit(self, event, arguments):
        if event == "subprocess.Popen":
            self._step()
        elif event in ("os.rename", "os.remove"):
            if self._in_home(arguments[0]):
                self._step()
        elif event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT):
            path = self._in_home(arguments[0])
            if path and not path.exists() and (self._step() or self._full.exists()):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))

    def _in_home(self, path):
        if isinstance(path, int) or getattr(self._ours, "busy", False):
            return None
        name = os.fsdecode(path)
        return Path(name) if (name + os.sep).startswith(self._home) else None

    def _is_lit(self):
        if self._once:
            pattern, text = self._once
            if any(text in file.read_text() for file in Path(self._home).glob(pattern)):
                self._once = None
        return not self._once

    def _step(self):
        """True if the disk has filled at this step."""
        if not self._is_lit() or next(self._steps) != self._fuse:
            return False
        (self._platter.folder / "blown").touch()
        if self._fault != "full disk":
            os.kill(os.getpid(), signal.SIGKILL)
        self._full.touch()
        return True


if __name__ == "sitecustomize" and (plan := os.environ.get("CHAOS_MACHINE")):
    Machine(**json.loads(plan)).install()
