"""Merging journals. A tree is a set of branches, and a merge is their union, less any prefix of another."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from cortexfs.archive import copying, heirs
from cortexfs.archive.chains import Chain, chain_of, place
from cortexfs.archive.changes import Change
from cortexfs.archive.deleting.tombstone import DELETED_HERE
from cortexfs.home.files import make_folder, replace_file
from cortexfs.home.paths import Home
from cortexfs.record import bodies
from cortexfs.record.copies import INHERITED
from cortexfs.record.tree import JOURNAL, Tree
from cortexfs.reports.summaries import (
    Summary,
    add_to_index,
    every_key,
    folder_for,
    indexed,
    journal_size,
    read_summary,
    read_whole_lines,
    strays,
)
from cortexfs.reports.tombstones import DELETED, Tombstone, root_of_key, tombstone_keys
from cortexfs.reports.views import rebuild_views
from cortexfs.reports.words import Words
from cortexfs.threads.events import ThreadCleaned

TAIL = 4096
"""The bytes at the end of two journals that are compared first."""


@dataclass(frozen=True)
class Arrival:
    relation: str
    source: str
    target: str


class TreeMerge:
    def __init__(self, source: Home, target: Home, *, moving: bool = False) -> None:
        self._source, self._target, self._moving = source, target, moving
        self._here: dict[str, list[str]] = defaultdict(list)
        self.deleted: dict[str, list[str]] = defaultdict(list)
        """The tombstones of what was deleted here, by root. Another Home's only carry spend."""
        for key in every_key(target):
            if not key.startswith(DELETED):
                self._here[key.partition(".")[0]].append(key)
                continue
            self._here[key].append(key)
            if (folder_for(target, key) / DELETED_HERE).exists():
                self.deleted[root_of_key(key)].append(key)
        self._chains: dict[str, dict[str, Chain]] = {}
        self.damage = [
            f"{_path(name)} is not named like a session, and stays behind." for name in strays(source)
        ]
        self.arrivals = [found for key in sorted(every_key(source)) if (found := self._place(key))]
        self.new = [each for each in self.arrivals if each.relation in ("new", "diverged", "ahead")]

    @cached_property
    def rows(self) -> dict[str, Summary]:
        return {summary.key: summary for summary in indexed(self._source)}

    def summary(self, key: str) -> Summary:
        """Of a tree in the source."""
        row = self.rows.get(key)
        return row if row and row.size == journal_size(self._source, key) else read_summary(self._source, key)

    def changes(self) -> Iterator[Change]:
        for each in self.arrivals:
            path = _path(each.target)
            if each.target.startswith(DELETED) and (kept := self._here.get(root_of_key(each.target))):
                note = f"The source has deleted {kept[0]}. It stays here until `cortexfs session delete`."
                yield Change("added", path, note)
            elif each.relation in ("new", "ahead"):
                yield Change("added" if each.relation == "new" else "advanced", path)
            elif each.relation == "diverged":
                note = f"Both Homes went on from one point. The source's side is the session {each.target}."
                yield Change("kept_twice", path, note)
            elif each.relation == "fuller":
                yield Change("advanced", f"{path}/{bodies.FILE}")
            elif each.relation == "deleted":
                yield Change("skipped", path, "It was deleted here.")
        yield from (Change("damaged", "data/sessions", message) for message in self.damage)

    def needed_bytes(self) -> int:
        folders = [f"{self._source.root}/{_path(each.source)}" for each in self.new]
        return sum(
            copying.size_of(f"{folder}/{name}") for folder in folders for name in (JOURNAL, bodies.FILE)
        )

    def apply(self) -> None:
        added = [each for each in self.new if each.relation != "ahead"]
        self._add(added)
        for each in self.arrivals:
            if each.relation in ("ahead", "fuller"):
                self._advance(each)
        if self._moving:
            self._take_over_deletions()
        if self.new:
            same = {each.source for each in added if each.source == each.target}
            Words(self._target).add(Words(self._source).rows(same))
            add_to_index(self._target, *(self._summarize(each) for each in self.new))

    def _take_over_deletions(self) -> None:
        """A Home that moves is still the Home that deleted."""
        for key in tombstone_keys(self._source):
            theirs, ours = (folder_for(home, key) for home in (self._source, self._target))
            if (theirs / DELETED_HERE).exists() and ours.is_dir():
                (ours / DELETED_HERE).touch()

    def _place(self, key: str) -> Arrival | None:
        theirs, ours = (f"{home.root}/{_path(key)}" for home in (self._source, self._target))
        root = key if key.startswith(DELETED) else key.partition(".")[0]
        if os.path.islink(f"{theirs}/{JOURNAL}") or not copying.size_of(f"{theirs}/{JOURNAL}"):
            return None
        if key.startswith(DELETED):
            return None if self._here[root] else Arrival("new", key, key)
        if key in self._here[root] and _same_ending(f"{theirs}/{JOURNAL}", f"{ours}/{JOURNAL}"):
            return self._contained(key, key)
        if key == root and not self._here[root] and root not in self.deleted:
            return Arrival("new", key, key)
        return self._compare(root, key)

    def _compare(self, root: str, key: str) -> Arrival:
        tree, damage = read_whole_lines(self._source, key)
        if damage:
            self.damage.append(f"{damage} The lines before it are merged.")
        chain, here = _work_in(tree), self._branches(root)
        deleted = [
            read_whole_lines(self._target, each)[0].state(Tombstone).lines
            for each in self.deleted.get(root, ())
        ]
        placement = place(root, chain, here, deleted)
        if placement.relation == "contained":
            return self._contained(key, placement.key)
        if placement.relation != "deleted":
            here[placement.key] = chain
        return Arrival(placement.relation, key, placement.key)

    def _branches(self, root: str) -> dict[str, Chain]:
        """A damaged branch matches nothing, so a sound copy arrives beside it."""
        if root not in self._chains:
            trees = {key: read_whole_lines(self._target, key) for key in self._here[root]}
            chains: dict[str, Chain] = {
                key: [key] if damage else _work_in(tree) for key, (tree, damage) in trees.items()
            }
            if not trees and root not in self.deleted and journal_size(self._source, root):
                chains[root] = _work_in(read_whole_lines(self._source, root)[0])  # It arrives in this merge.
            self._chains[root] = chains
        return self._chains[root]

    def _contained(self, source: str, target: str) -> Arrival:
        """A raw copy taken in mid-run can lack the last bodies of its journal."""
        theirs = f"{self._source.root}/{_path(source)}/{bodies.FILE}"
        ours = f"{self._target.root}/{_path(target)}/{bodies.FILE}"
        fuller = copying.size_of(theirs) > copying.size_of(ours) and copying.begins_with(theirs, ours)
        return Arrival("fuller" if fuller else "contained", source, target)

    def _add(self, added: list[Arrival]) -> None:
        """Trees are put together aside and made durable at once. Then each appears whole."""
        staging = self._target.meta / "arriving"
        copying.remove(staging)
        if not added:
            return
        make_folder(staging)
        with_copies = []
        for number, each in enumerate(added):
            source, draft = f"{self._source.root}/{_path(each.source)}", f"{staging}/{number}"
            os.mkdir(draft)
            # The journal first: in a Home that is in use, the bodies are then never behind it.
            for name in (JOURNAL, *copying.walk(source, _is_left_behind, links=False)):
                if name.endswith("/"):
                    os.mkdir(f"{draft}/{name}")
                    with_copies += [Path(draft)] * (name == f"{INHERITED}/")
                else:
                    copying.copy_file(f"{source}/{name}", f"{draft}/{name}")
        heirs.share(with_copies)
        self._provide_for_forks(added, staging)
        copying.flush(staging)
        for parent in {os.path.dirname(_path(each.target)) for each in added}:
            make_folder(self._target.root / parent)
        for number, each in enumerate(added):
            os.rename(f"{staging}/{number}", f"{self._target.root}/{_path(each.target)}")
        staging.rmdir()

    def _provide_for_forks(self, added: list[Arrival], staging: Path) -> None:
        """A fork may arrive whose source was deleted here, and so does not."""
        refused = [
            folder_for(self._source, each.source) for each in self.arrivals if each.relation == "deleted"
        ]
        if refused:
            forks = {
                folder_for(self._source, each.source): staging / str(number)
                for number, each in enumerate(added)
                if self.summary(each.source).forked
            }
            heirs.bequeath(refused, forks)

    def _advance(self, arrival: Arrival) -> None:
        source, target = folder_for(self._source, arrival.source), folder_for(self._target, arrival.target)
        draft = target / ".arriving.tmp"
        if arrival.relation == "ahead":
            copying.copy_over(str(source / JOURNAL), str(draft))
        for name in copying.walk(str(source), _is_left_behind, links=False):
            if (
                name.startswith((INHERITED, "journal."))
                and not name.endswith("/")
                and not (target / name).exists()
            ):
                copying.copy_over(str(source / name), str(target / name))
        theirs, ours = str(source / bodies.FILE), str(target / bodies.FILE)
        if not copying.begins_with(ours, theirs):
            if not copying.begins_with(theirs, ours):
                copying.copy_over(ours, str(target / f"bodies.replaced-{copying.digest(ours)[:8]}"))
            copying.copy_over(theirs, ours, durable=True)
        if arrival.relation == "ahead":
            tree = read_whole_lines(self._target, arrival.target)[0]
            if tree.torn and not copying.begins_with(str(draft), str(tree.journal)):
                replace_file(target / f"journal.torn-{tree.size}-merge", tree.torn)
            copying.flush(target)
            draft.replace(tree.journal)

    def _summarize(self, arrival: Arrival) -> Summary:
        """The source's summary and views serve, if they are those of this very journal."""
        row = self.rows.get(arrival.source)
        size = copying.size_of(f"{self._target.root}/{_path(arrival.target)}/{JOURNAL}")
        if row and row.size == size and arrival.relation == "new" and arrival.source == arrival.target:
            return row
        rebuild_views(self._target, arrival.target)
        return read_summary(self._target, arrival.target)


def _work_in(tree: Tree) -> Chain:
    """The chain without cleanup at its end: each copy of a Home cleans up, and that makes no branch."""
    cleanups = {stamp.offset for _, stamp in tree.scan(ThreadCleaned)}
    offsets = [offset for offset, _ in tree.raw_lines()]
    while offsets and offsets[-1] in cleanups:
        offsets.pop()
    return chain_of(tree)[: len(offsets)]


def _path(key: str) -> str:
    folder = "deleted" if key.startswith(DELETED) else "operations" if key.startswith("op_") else "sessions"
    return f"data/{folder}/{key}"


def _is_left_behind(name: str) -> bool:
    return name in (JOURNAL, DELETED_HERE) or copying.is_draft(name)


def _same_ending(first: str, second: str) -> bool:
    """Equal ends that hold a line's hash prove that all before them is equal too."""
    endings = []
    for path in (first, second):
        try:
            fd = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            size = os.lseek(fd, 0, os.SEEK_END)
            endings.append((size, os.pread(fd, TAIL, max(size - TAIL, 0))))
        finally:
            os.close(fd)
    size, tail = endings[0]
    return endings[0] == endings[1] and (size <= TAIL or b'\n{"hash":"' in tail[:-64])
