"""A power cut: whatever no sync has covered may be gone, wholly or in part."""

import json
import os
import shutil
from pathlib import Path

from tests.chaos.inside import sitecustomize

# Git and the agents' commands write these, and the syncs of other programs are not seen.
SPARED = (".git", "data/snapshots", "tmp/worktrees")


class Disk:
    def __init__(self, home, folder):
        self._home = home
        self._platter = sitecustomize.Platter(folder)
        self._spared = [home / name for name in SPARED]
        self.flush()

    def environment(self, sync_seconds=0, fault=None, fuse=0, once=None):
        """The variables that put a process on this disk."""
        (self._platter.folder / "blown").unlink(missing_ok=True)
        plan = {"home": str(self._home), "platter": str(self._platter.folder), "sync_seconds": sync_seconds}
        return {
            "PYTHONPATH": str(Path(sitecustomize.__file__).parent),
            "CHAOS_MACHINE": json.dumps(plan | {"fault": fault, "fuse": fuse, "once": once}),
        }

    @property
    def blown(self):
        return (self._platter.folder / "blown").exists()

    def make_room(self):
        (self._platter.folder / "full").unlink(missing_ok=True)

    def saved(self, file):
        """An editor has synced this file."""
        self._platter.sync(file)
        self._platter.sync(file.parent)

    def named(self, file):
        """The file's name has reached the disk, as names usually do long before the bytes."""
        for folder in file.relative_to(self._home).parents:
            self._platter.sync(self._home / folder)

    def flush(self):
        """All that is there now is durable."""
        shutil.rmtree(self._platter.folder, ignore_errors=True)
        self._platter.folder.mkdir()
        self._flush(self._home)

    def cut_power(self, random, survival):
        """Each unsynced change survives with this probability. Returns the paths that lost something."""
        lost = list(self._cut(self._home, random, survival))
        self.flush()
        return [str(path.relative_to(self._home)) for path in lost]

    def _flush(self, path):
        if path not in self._spared:
            self._platter.sync(path)
            for child in path.iterdir() if path.is_dir() else ():
                self._flush(child)

    def _cut(self, folder, random, survival):
        old, new = self._platter.synced_entries(folder), self._platter.entries(folder)
        for name in sorted(old | new):
            path, kept = folder / name, new
            if path in self._spared:
                continue
            holds_spared = any(spared.is_relative_to(path) for spared in self._spared)
            if old.get(name, 0) != new.get(name, 0) and not holds_spared and random.random() >= survival:
                kept = old
                self._put_back(path, old)
                yield path
            if name in kept and kept[name] is None:
                yield from self._cut(path, random, survival)
            elif name in kept:
                synced, written = self._platter.synced_bytes(kept[name]), path.read_bytes()
                if synced != written and random.random() >= survival:
                    _overwrite(path, _remains(synced, written, random) if survival else synced)
                    yield path

    def _put_back(self, path, entries):
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        if inode := entries.get(path.name):
            os.link(self._platter.pinned(inode), path)
        elif path.name in entries:
            path.mkdir()


def _remains(synced, written, random):
    """Any start of the appended bytes may have arrived, and so may the file's new length."""
    if not written.startswith(synced):
        return synced
    start = written[: random.randrange(len(synced), len(written))]
    return start.ljust(len(written), b"\0") if random.random() < 0.3 else start


def _overwrite(path, data):
    mode = path.stat().st_mode
    path.unlink()
    path.write_bytes(data)
    path.chmod(mode)
