"""The owner's access to the Home's journals: one live tree for each, for as long as somebody holds it."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from cortexfs.errors import NotFoundError, RecordingError
from cortexfs.home.files import make_folder
from cortexfs.home.paths import Home
from cortexfs.record.live import LiveTree
from cortexfs.record.pending import PendingLedger
from cortexfs.record.secrets import Secrets
from cortexfs.record.tree import Tree


class Observer(Protocol):
    def changed(self, tree: LiveTree) -> None:
        """Called after the first line that follows each of the tree's `catch_up`s."""

    def rest(self, tree: Tree) -> bool:
        """Make the tree's views current. True if it holds nothing that a later owner must take up."""


def folder_of(home: Home, key: str) -> Path:
    """The folder of a tree, or of an operation (`op_…`): recorded calls that belong to no session."""
    return (home.operations if key.startswith("op_") else home.sessions) / key


def all_keys(home: Home) -> list[str]:
    """Every tree and operation. This scans the Home."""
    return [
        entry.name
        for parent, prefix in ((home.sessions, "ses_"), (home.operations, "op_"))
        if parent.is_dir()
        for entry in parent.iterdir()
        if entry.name.startswith(prefix)
    ]


class Store:
    def __init__(self, home: Home, secrets: Secrets, observer: Observer | None = None) -> None:
        self.home = home
        self.secrets = secrets
        self.pending = PendingLedger(home)
        self.failure: RecordingError | None = None
        """Set by the first write that fails. Every later write fails with it."""
        self.on_failure: Callable[[], None] | None = None
        self.trees: dict[str, LiveTree] = {}
        """The trees that are held now."""
        self._observer = observer
        self._holds: Counter[str] = Counter()
        self._settled: set[str] = set()

    def create(self, key: str) -> LiveTree:
        """A new tree, held until `release`. Nothing is on disk before its first line."""
        self._holds[key] += 1
        self.trees[key] = LiveTree(folder_of(self.home, key), self)
        return self.trees[key]

    def open(self, key: str) -> LiveTree:
        """An existing tree, held until `release`."""
        if key not in self.trees:
            tree = LiveTree(folder_of(self.home, key), self)
            if not tree.folder.is_dir():
                raise NotFoundError(f"There is no session {key} in {self.home.root}.")
            tree.refresh()
            if tree.torn:
                tree.set_tail_aside()
            self.trees[key] = tree
        self._holds[key] += 1
        return self.trees[key]

    def release(self, tree: LiveTree) -> None:
        """Give up one hold. After the last, the tree is synced, gets current views and leaves memory."""
        self._holds[tree.key] -= 1
        if self._holds[tree.key]:
            return
        del self._holds[tree.key], self.trees[tree.key]
        try:
            if tree.written and not self.failure:
                self._rest(tree)
        finally:
            tree.close()

    @contextmanager
    def holding(self, key: str) -> Iterator[LiveTree]:
        tree = self.open(key)
        try:
            yield tree
        finally:
            self.release(tree)

    def is_settled(self, key: str) -> bool:
        """Whether the tree has come to rest since its last line, and can leave the pending ledger."""
        return key in self._settled

    def close(self) -> None:
        """Take the settled trees off the ledger, so that the next start skips them."""
        for tree in list(self.trees.values()):
            self._holds[tree.key] = 1
            self.release(tree)
        if self._settled and not self.failure:
            try:
                self.pending.settle(self._settled)
            except OSError as error:
                logging.getLogger(__name__).warning("The next start checks these sessions again: %s", error)

    def admit(self, tree: LiveTree) -> None:
        self._settled.discard(tree.key)
        self.pending.add(tree.key, self._settled)
        self._settled.clear()
        make_folder(tree.folder)

    def fail(self, error: RecordingError) -> RecordingError:
        self.failure = error
        if self.on_failure:
            self.on_failure()
        return error

    def changed(self, tree: LiveTree) -> None:
        if self._observer:
            self._observer.changed(tree)

    def _rest(self, tree: LiveTree) -> None:
        tree.sync_now()
        if self._observer is None or self._observer.rest(tree):
            self._settled.add(tree.key)
