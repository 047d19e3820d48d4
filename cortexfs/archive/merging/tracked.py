"""Merging the files that Git keeps: definitions, prompts, hooks, plugins and projects."""

import os
from functools import partial
from pathlib import PurePosixPath

from cortexfs.archive.changes import Change
from cortexfs.archive.merging import tasks
from cortexfs.archive.merging.decisions import (
    INCOMING,
    Combined,
    Outcome,
    Versions,
    decide,
    incoming_name,
    parse_json,
)
from cortexfs.archive.merging.histories import ABSENT, EXECUTABLE, PLAIN, Difference, Entry, Histories
from cortexfs.archive.merging.plan import Plan
from cortexfs.archive.merging.projects import ProjectMerge
from cortexfs.backlog.projects import projects
from cortexfs.errors import CortexError
from cortexfs.home.paths import Home, shipped

_WHOLE_FILE = ("the same lines",)
_BY_HAND = "It is a link or a repository. Copy it by hand."


class TrackedMerge:
    def __init__(
        self, source: Home, target: Home, histories: Histories, *, trusted: bool, handoff: bool
    ) -> None:
        self._target, self._histories, self._trusted = target, histories, trusted
        self._plan = Plan(target.root)
        self._projects = ProjectMerge(target, self._plan, trusted=trusted, handoff=handoff)
        self._contested: dict[str, Entry] = {}
        self.changes = self._plan.changes
        for difference in histories.differences():
            self._merge(difference)
        for project in projects(source):
            self._projects.add(project)
        if not trusted:
            self.changes += [
                Change("skipped", name, f"It holds a secret ({secret}).")
                for name, secret in histories.withheld.items()
            ]
            links = (name for name in histories.links if not (target.root / name).is_symlink())
            self.changes += [Change("skipped", name, _BY_HAND) for name in links]

    def apply(self) -> None:
        """Files first, the branch last: run again after a stop, the merge finds the rest still to do."""
        commit = None
        if self._histories.new_commits:
            recorded = {
                path: entry for path, entry in self._plan.files.items() if self._is_recordable(path, entry)
            }
            contested = {path: entry for path, entry in self._contested.items() if path in recorded}
            commit = self._histories.prepare(recorded, contested)
        for path, content in self._projects.records.items():
            self._plan.write(path, Entry(content))
        # A task must not arrive before the file that says which Home may start it.
        for path in sorted(
            self._plan.files, key=lambda path: (not INCOMING.search(path), path.endswith(".yaml"))
        ):
            self._plan.write(path, self._plan.files[path])
        if commit:
            self._histories.join(commit)

    def _merge(self, difference: Difference) -> None:
        path, theirs = difference.path, difference.theirs
        place = self._target.root / path
        if self._histories.link_on(path):
            return
        if theirs.mode not in (PLAIN, EXECUTABLE, ABSENT):
            if not self._trusted:
                self.changes.append(Change("skipped", path, _BY_HAND))
            return
        if place.is_dir() or any(parent.is_file() for parent in place.parents):
            self.changes.append(
                Change("skipped", path, "It is a file on one side and a folder on the other.")
            )
            return
        if INCOMING.search(path) and self._plan.afterwards(INCOMING.sub("", path)) == theirs.content:
            return  # The source keeps beside its file what is live here.
        versions = Versions(difference.base, self._plan.before(path), theirs.content)
        outcome = decide(
            path, self._with_shipped_base(path, versions), partial(self._combine, path), trusted=self._trusted
        )
        own_mode = EXECUTABLE if os.access(place, os.X_OK) else PLAIN
        self._plan.files[path] = Entry(
            outcome.live, theirs.mode if outcome.live == theirs.content else own_mode
        )
        self._note(path, outcome, theirs.mode)

    def _with_shipped_base(self, path: str, versions: Versions) -> Versions:
        """Homes with unrelated histories still both began with the defaults."""
        default = shipped("defaults") / path
        if (
            versions.base is None
            and default.is_file()
            and default.read_bytes() in (versions.ours, versions.theirs)
        ):
            return Versions(default.read_bytes(), versions.ours, versions.theirs)
        return versions

    def _note(self, path: str, outcome: Outcome, mode: str) -> None:
        if outcome.beside is None:
            self.changes += [Change(outcome.action, path)] if outcome.action else []
            return
        beside = incoming_name(path, outcome.beside)
        self._plan.before(beside)
        self._plan.files[beside] = Entry(outcome.beside, mode)
        self._contested[path] = Entry(
            b"<<<<<<< here\n%b=======\n%b>>>>>>> source\n" % (outcome.live or b"", outcome.beside)
        )
        way_out = f"Read {beside}; then `cortexfs data accept {path}` takes it, or delete it."
        if outcome.action == "held":
            self.changes.append(Change("held", path, f"It would run a command or grant access. {way_out}"))
        else:
            self._plan.conflicts[path] = outcome.conflicts
            note = f"Both Homes changed {', '.join(outcome.conflicts)}, and this Home's version stands."
            self.changes.append(Change("conflict", path, f"{note} {way_out}"))

    def _combine(self, path: str, versions: Versions) -> Combined:
        name, ours = PurePosixPath(path).name, versions.ours or b""
        is_project = path.startswith("context/projects/")
        try:
            if is_project and name in ("TASKS.yaml", "TASKS.archive.yaml"):
                archive = (
                    self._plan.before(path.replace("TASKS.yaml", "TASKS.archive.yaml"))
                    if name == "TASKS.yaml"
                    else None
                )
                return tasks.combine_tasks(versions, tasks.rows_by_id(tasks.document(archive)))
            if is_project and name == "ledger.json":
                return tasks.combine_ledgers(versions)
            # Two managers' checkpoints never add up to one, even where their lines do not collide.
            if versions.base is None or (is_project and ("/manager/" in path or name == "project.json")):
                return Combined(ours, ("it",))
            merged = self._histories.merge_text(versions.base, ours, versions.theirs or b"")
            if merged is not None and name.endswith(".json"):
                parse_json(merged)
        except (CortexError, ValueError) as error:
            return Combined(ours, (f"it, and the two cannot be joined ({error})",))
        return Combined(ours, _WHOLE_FILE) if merged is None else Combined(merged)

    def _is_recordable(self, path: str, entry: Entry) -> bool:
        place = self._target.root / path
        return place.resolve() == place and not self._histories.secret_in(entry.content or b"")
