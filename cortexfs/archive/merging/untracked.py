"""Merging files that have no history: threads' folders, dropped mail, and whatever else is under `data/`."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from cortexfs.archive import copying
from cortexfs.archive.changes import Action, Change
from cortexfs.archive.merging.decisions import INCOMING
from cortexfs.archive.merging.trees import Arrival, TreeMerge
from cortexfs.home.paths import Home
from cortexfs.record.ids import root_of
from cortexfs.reports.summaries import read_summary

MERGED_OTHERWISE = ("sessions", "operations", "deleted", "snapshots", "backlog", "inbox", "meta")
"""Folders of `data/`. `meta` is about one machine, but for `SLACK_TOPICS`."""
SLACK_TOPICS = "data/meta/slack/topics"


@dataclass(frozen=True)
class Copy:
    action: Action
    source: str
    target: str
    """Both relative to their Home."""
    displaced: str | None = None
    """Where the file that was at `target` goes."""

    def change(self) -> Change:
        if self.action == "kept_twice":
            return Change(self.action, self.source, f"The source's differs, and is kept as {self.target}.")
        return Change(
            self.action, self.target, f"The earlier one is kept as {self.displaced}." * bool(self.displaced)
        )


class UntrackedMerge:
    def __init__(self, source: Home, target: Home, trees: TreeMerge, *, by_hash: bool) -> None:
        self._same = partial(_same, by_hash=by_hash)
        self._source, self._target, self._trees = source, target, trees
        self._added = {
            each.source for each in trees.new if each.relation == "new" and each.source == each.target
        }
        self.copies = [*self._thread_files(), *self._mail(), *self._topics(), *self._other_data()]

    def unite(self, names: Iterable[str]) -> Iterator[Copy]:
        """A file that is missing here is added. One that differs is kept beside ours."""
        for name in names:
            theirs, ours = f"{self._source.root}/{name}", f"{self._target.root}/{name}"
            if name.endswith("/") or self._same(theirs, ours):
                continue
            if not os.path.lexists(ours):
                if not _is_copy_of_live(theirs, ours):
                    yield Copy("added", name, name)
            elif not self._same(theirs, f"{self._target.root}/{(beside := _beside(name, theirs))}"):
                yield Copy("kept_twice", name, beside)

    def needed_bytes(self) -> int:
        return sum(copying.size_of(f"{self._source.root}/{each.source}") for each in self.copies)

    def apply(self) -> None:
        root = self._target.root
        for each in self.copies:
            target = f"{root}/{each.target}"
            if each.displaced:
                copying.copy_over(target, f"{root}/{each.displaced}", durable=True)
            copying.copy_over(f"{self._source.root}/{each.source}", target)

    @cached_property
    def _tree_of_thread(self) -> dict[str, Arrival]:
        """Where a thread is in several branches, the one under the root's own id has the folder."""
        arrivals = reversed(self._trees.arrivals)
        return {thread.id: each for each in arrivals for thread in self._trees.summary(each.source).threads}

    def _thread_files(self) -> Iterator[Copy]:
        """Links stay behind: an agent made them, and they could lead a later write out of the Home."""
        for name in copying.walk(str(self._source.root), copying.is_draft, "tmp/threads/", links=False):
            for copy in self.unite([name]):
                arrival = self._tree_of_thread.get(name.split("/")[2])
                if self._is_linked(name):
                    continue
                if arrival is None or arrival.relation in ("new", "diverged"):
                    yield copy
                elif arrival.relation == "ahead":
                    yield self._advanced(copy)
                elif arrival.relation != "deleted" and not self._is_outdated(copy, arrival):
                    yield copy

    def _is_linked(self, name: str) -> bool:
        parts = name.split("/")
        return any(
            os.path.islink("/".join([str(self._target.root), *parts[:end]])) for end in range(3, len(parts))
        )

    def _advanced(self, copy: Copy) -> Copy:
        if copy.action == "added":
            return copy
        theirs, ours = f"{self._source.root}/{copy.source}", f"{self._target.root}/{copy.source}"
        displaced = None if copying.begins_with(theirs, ours) else _beside(copy.source, ours)
        return Copy("advanced", copy.source, copy.source, displaced)

    def _is_outdated(self, copy: Copy, arrival: Arrival) -> bool:
        """The source is behind: its file is the start of ours, or its folder has been cleaned up here."""
        if copy.action != "added":
            return copying.begins_with(
                f"{self._target.root}/{copy.source}", f"{self._source.root}/{copy.source}"
            )
        threads = read_summary(self._target, arrival.target).threads
        return any(thread.cleaned for thread in threads if thread.id == copy.source.split("/")[2])

    def _mail(self) -> Iterator[Copy]:
        """A `.md` file is mail that no journal has yet. JSON files are views, right only for a new tree."""
        gone = {each.source for each in self._trees.arrivals if each.relation == "deleted"}
        for name in copying.walk(str(self._source.root), inside="data/inbox/", links=False):
            root = root_of(name.split("/")[2])
            if root in self._added if name.endswith(".json") else root not in gone:
                yield from self.unite([name])

    def _topics(self) -> Iterator[Copy]:
        """Which session each Slack conversation leads to. Posts that wait are for the source to send."""
        names = copying.walk(str(self._source.root), copying.is_draft, f"{SLACK_TOPICS}/", links=False)
        return (copy for copy in self.unite(names) if copy.action == "added")

    def _other_data(self) -> Iterator[Copy]:
        special = {f"data/{name}" for name in MERGED_OTHERWISE}
        return self.unite(copying.walk(str(self._source.root), special.__contains__, "data/", links=False))


def _beside(name: str, content: str) -> str:
    return f"{name}.incoming-{copying.digest(content)[:8]}"


def _is_copy_of_live(theirs: str, ours: str) -> bool:
    """The other Home keeps our version beside its own."""
    live = INCOMING.sub("", ours)
    return live != ours and Path(live).is_file() and copying.digest(live) == copying.digest(theirs)


def _same(first: str, second: str, *, by_hash: bool) -> bool:
    """Unless `by_hash`, an equal length and time of change are taken as proof."""
    try:
        one, other = os.lstat(first), os.lstat(second)
    except (FileNotFoundError, NotADirectoryError):
        return False
    if one.st_size != other.st_size or (os.path.isdir(second) and not os.path.islink(second)):
        return False
    # A pack keeps whole seconds only, which prove nothing.
    exact = not by_hash and one.st_mtime_ns == other.st_mtime_ns and one.st_mtime_ns % 10**9
    return bool(exact) or copying.digest(first) == copying.digest(second)
