"""Taking back the changes between snapshots, around whatever else has happened in the workspace."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from cortexfs.errors import ConflictError
from cortexfs.home.git import Git
from cortexfs.home.paths import Home
from cortexfs.text import printable
from cortexfs.workspaces import store
from cortexfs.workspaces.listing import (
    WHY_WITHHELD,
    covered_files,
    files_among,
    folders_of,
    is_storable,
    parents_of,
    status_of,
    tracked_though_ignored,
)
from cortexfs.workspaces.rewriting import Rewriter
from cortexfs.workspaces.store import LINK_MODE, WITHHELD_MODE, Entry, Files, fingerprint, is_withheld
from cortexfs.workspaces.survey import Survey

Span = tuple[str, str]


class Undone(NamedTuple):
    paths: list[str]
    gaps: list[str]
    """A sentence for each change that could not be taken back."""
    ignored: list[str]
    """What no snapshot covers, and is no longer as it was."""


class Undoing:
    """One undo. Every call blocks."""

    def __init__(self, home: Home, folder: Path, survey: Survey, scratch: Path) -> None:
        self._home = home
        self._folder = folder
        self._survey = survey
        self._scratch = scratch
        self._gaps: dict[str, str] = {}
        # Today's files and their merges may hold secrets, so their objects stay out of the store.
        self._objects = scratch / "objects"
        (self._objects / "info").mkdir(parents=True)
        (self._objects / "info" / "alternates").write_bytes(os.fsencode(home.snapshots / "objects") + b"\n")
        self._git = self._git_in(folder).with_index(scratch / "present")

    def _git_in(self, top: Path) -> Git:
        places = {
            "GIT_DIR": self._home.snapshots,
            "GIT_WORK_TREE": top,
            "GIT_OBJECT_DIRECTORY": self._objects,
        }
        return Git(top, {name: str(path) for name, path in places.items()})

    def run(self, spans: Sequence[Span], aside: Path) -> Undone:
        changes = [self._changes(*span) for span in spans]
        covered = set(covered_files(self._folder, self._home))
        present = self._present([files for pair in changes for files in pair])
        wanted = dict(present)
        for before, after in reversed(changes):
            self._take_back(wanted, before, after, covered)
        differing = {name for name in present if present[name] != wanted.get(name)}
        moves = self._moves(present, wanted)
        self._spare(present, wanted, moves)
        written = {name: each for name, each in wanted.items() if each != present.get(name)}
        written = {name: each for name, each in written.items() if not is_withheld(each)}
        places = {*written, *moves.values()}
        _refuse(_blocked(places, covered - differing))
        # What the thread has put in the way of a restored file goes, even if it would else be spared.
        removed = (present.keys() - wanted.keys()).union(_blocked(differing, places))
        paths = self._carry_out(Rewriter(self._folder, aside, self._survey), removed, written, moves)
        return Undone(
            sorted(map(printable, paths)),
            [printable(f"{name} was not restored: {why}.") for name, why in sorted(self._gaps.items())],
            [printable(name) for name in self._ignored_changes() if name not in paths],
        )

    def _changes(self, before: str, after: str) -> tuple[Files, Files]:
        old, new = (store.files_of(self._git, tree).items() for tree in (before, after))
        return dict(old - new), dict(new - old)

    def _present(self, changes: Sequence[Files]) -> Files:
        """Today's entries for the files that changed."""
        statuses = files_among(self._folder, sorted({name for files in changes for name in files}))
        known = {entry for files in changes for entry in files.values()}
        withheld = {
            name: store.withheld(status)
            for name, status in statuses.items()
            if store.withheld(status) in known or not is_storable(self._folder, name, status)
        }
        self._git.stage(statuses.keys() - withheld.keys())
        return store.files_of(self._git, self._git("write-tree")) | withheld

    def _take_back(self, files: Files, before: Files, after: Files, covered: set[str]) -> None:
        overlapping = []
        for name in sorted(before.keys() | after.keys()):
            old, new, now = before.get(name), after.get(name), files.get(name)
            if now == old:
                continue
            if now == new and old is None:
                del files[name]
            elif restored := (old if now == new else self._merge(now, new, old)):
                files[name] = restored
            elif is_withheld(old or new):
                self._gaps[name] = WHY_WITHHELD
            elif new is None and name not in covered:
                self._gaps[name] = "it came to be ignored, so later edits cannot be told from the thread's"
            else:
                overlapping.append(name)
        _refuse(overlapping)

    def _merge(self, now: Entry | None, base: Entry | None, other: Entry | None) -> Entry | None:
        if not (now and base and other) or {LINK_MODE, WITHHELD_MODE} & {now.mode, base.mode, other.mode}:
            return None
        paths = [self._scratch / name for name in ("now", "base", "other")]
        for path, entry in zip(paths, (now, base, other), strict=True):
            path.write_bytes(self._git.raw("cat-file", "blob", entry.blob))
        conflicts, merged = self._git.attempt("merge-file", "-p", *map(str, paths), answers=range(256))
        if conflicts:
            return None
        blob = self._git("hash-object", "-w", "--stdin", stdin=merged)
        return Entry(other.mode if now.mode == base.mode else now.mode, blob)

    def _moves(self, present: Files, wanted: Files) -> dict[str, str]:
        """Files that look new, but were only moved from where no snapshot held them, and where that was."""
        lost = {each.blob: name for name, each in wanted.items() if is_withheld(each)}
        ignored = {mark: name.removesuffix("/") for name, mark in reversed(self._survey.ignored)}
        moves, kept = {}, set(wanted)
        for name in sorted(present.keys() - wanted.keys()):
            origin = lost.pop(present[name].blob, None)
            if origin and present.get(origin) != wanted[origin]:
                moves[name] = origin
            elif origin := self._origin(name, ignored):
                if os.path.lexists(self._folder / origin) or not kept.isdisjoint(
                    [origin, *parents_of(origin)]
                ):
                    wanted[name] = present[name]
                    self._gaps[origin] = f"it was moved to {name}, and its place is taken"
                else:
                    moves[name] = origin
        return moves

    def _origin(self, name: str, ignored: dict[str, str]) -> str | None:
        """Where the file was, if it or a folder above it was ignored under another name."""
        for part in (name, *parents_of(name)):
            status = status_of(self._folder, part)
            if status and (origin := ignored.get(fingerprint(status), part)) != part:
                return origin + name.removeprefix(part)
        return None

    def _spare(self, present: Files, wanted: Files, moves: dict[str, str]) -> None:
        """Leave the files as they are whose earlier content no snapshot holds."""
        ignored = {name for name, _ in self._survey.ignored}
        for name in (present.keys() | wanted.keys()) - {*moves, *moves.values()}:
            old, now = wanted.get(name), present.get(name)
            if old == now:
                continue
            if is_withheld(old or now):
                self._gaps[name] = WHY_WITHHELD
            elif old or name not in ignored:
                continue
            if now:
                wanted[name] = now
            else:
                del wanted[name]

    def _carry_out(
        self, disk: Rewriter, removed: set[str], written: Files, moves: dict[str, str]
    ) -> set[str]:
        (staged := self._scratch / "files").mkdir()
        git = self._git_in(staged).with_index(self._scratch / "wanted")
        store.add_entries(git, written)
        git("checkout-index", "--all")
        for name in moves:
            disk.remove(name)
        removed = removed - moves.keys()
        # The ignore rules go back first: what they then cover is the user's, and only looked new.
        rules = {name for name in (*removed, *written) if os.path.basename(name) == ".gitignore"}
        for name in rules & removed:
            disk.remove(name)
        for name in rules - removed:
            disk.write(name, staged / name)
        removed = (removed - rules).intersection(covered_files(self._folder, self._home))
        removed -= self._merely_added(removed)
        for name in removed:
            disk.remove(name)
        for name in written.keys() - rules:
            disk.write(name, staged / name)
        for name, origin in moves.items():
            disk.bring_back(name, origin)
        return {*rules, *removed, *written, *moves, *moves.values()}

    def _merely_added(self, names: set[str]) -> set[str]:
        """Those that look new since `git add` took in an ignored folder, such as `node_modules`."""
        ignored = {name for name, _ in self._survey.ignored}
        inside = {name for name in names if any(f"{parent}/" in ignored for parent in parents_of(name))}
        return inside and inside & tracked_though_ignored(self._folder)

    def _ignored_changes(self) -> list[str]:
        """Of a folder, only whether it is gone: most hold caches, which change with every command."""
        changed = []
        for name, mark in dict(reversed(self._survey.ignored)).items():
            status = status_of(self._folder, name)
            if status is None or not (name.endswith("/") or fingerprint(status) == mark):
                changed.append(name)
        return sorted(changed)


def _blocked(names: Iterable[str], files: set[str]) -> list[str]:
    """The names at which a file cannot be, because one of those files is above or below them."""
    folders = folders_of(files)
    return sorted(name for name in names if name in folders or not files.isdisjoint(parents_of(name)))


def _refuse(overlapping: Sequence[str]) -> None:
    if overlapping:
        names = printable(", ".join(overlapping))
        raise ConflictError(
            f"Nothing was undone: {names} changed again since, in the same places. "
            "Put those later edits aside first."
        )
