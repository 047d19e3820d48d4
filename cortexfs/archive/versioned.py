"""Merging the files that Git keeps: definitions, prompts, hooks, plugins and projects."""

import os
import stat
from functools import partial
from pathlib import Path, PurePosixPath

import msgspec

from cortexfs.archive import tasks
from cortexfs.archive.dispatch import HANDED_OFF
from cortexfs.archive.history import ABSENT, EXECUTABLE, PLAIN, Difference, Entry, Histories
from cortexfs.archive.report import Change
from cortexfs.archive.versions import INCOMING, Combined, Outcome, Versions, decide, incoming_name, parse_json
from cortexfs.backlog.document import Row
from cortexfs.backlog.projects import Project, projects
from cortexfs.backlog.records import Binding, Work
from cortexfs.backlog.task import MANAGER
from cortexfs.errors import ConflictError, CortexError
from cortexfs.home.files import make_folder, replace_file
from cortexfs.home.lock import identity
from cortexfs.home.model import to_json
from cortexfs.home.paths import Home, shipped

_WHOLE_FILE = ("the same lines",)


class VersionedMerge:
    def __init__(
        self, source: Home, target: Home, histories: Histories, *, trusted: bool, handoff: bool
    ) -> None:
        self._source, self._target, self._histories = source, target, histories
        self._trusted, self._handoff = trusted, handoff
        self._before: dict[str, bytes | None] = {}
        self._files: dict[str, Entry] = {}
        """What each path that the merge concerns holds afterwards."""
        self._contested: dict[str, Entry] = {}
        self._conflicts: dict[str, tuple[str, ...]] = {}
        self._records: dict[str, bytes] = {}
        """The projects' work records, which Git does not keep."""
        self.changes: list[Change] = []
        for difference in histories.differences():
            self._merge(difference)
        for project in projects(source):
            ours = Project(target, project.name)
            try:
                self._settle(project, ours)
            except (CortexError, ValueError) as error:
                note = f"Its tasks were not compared: {error}"
                self.changes.append(Change("damaged", self._relative(ours.folder), note))
        if not trusted:
            self.changes += [Change("skipped", name, "It holds a secret.") for name in histories.withheld]

    def apply(self) -> None:
        """Files first, the branch last: run again after a stop, the merge finds the rest still to do."""
        commit = None
        if self._histories.new_commits:
            recorded = {
                path: entry for path, entry in self._files.items() if self._is_recordable(path, entry)
            }
            contested = {path: entry for path, entry in self._contested.items() if path in recorded}
            commit = self._histories.prepare(recorded, contested)
        for path, content in self._records.items():
            self._write(path, Entry(content))
        # A task must not arrive before the file that says which Home may start it.
        for path in sorted(self._files, key=lambda path: (not INCOMING.search(path), path.endswith(".yaml"))):
            self._write(path, self._files[path])
        if commit:
            self._histories.join(commit)

    def _merge(self, difference: Difference) -> None:
        path, theirs = difference.path, difference.theirs
        place = self._target.root / path
        if theirs.mode not in (PLAIN, EXECUTABLE, ABSENT):
            if not self._trusted:
                self.changes.append(Change("skipped", path, "It is a link or a repository. Copy it by hand."))
            return
        if place.is_dir() or any(parent.is_file() for parent in place.parents):
            self.changes.append(
                Change("skipped", path, "It is a file on one side and a folder on the other.")
            )
            return
        if INCOMING.search(path) and self._afterwards(INCOMING.sub("", path)) == theirs.content:
            return  # The source keeps beside its file what is live here.
        versions = Versions(difference.base, self._read(path), theirs.content)
        outcome = decide(
            path, self._with_shipped_base(path, versions), partial(self._combine, path), trusted=self._trusted
        )
        own_mode = EXECUTABLE if os.access(place, os.X_OK) else PLAIN
        self._files[path] = Entry(outcome.live, theirs.mode if outcome.live == theirs.content else own_mode)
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
        self._read(beside)
        self._files[beside] = Entry(outcome.beside, mode)
        self._contested[path] = Entry(
            b"<<<<<<< here\n%b=======\n%b>>>>>>> source\n" % (outcome.live or b"", outcome.beside)
        )
        way_out = f"Read {beside}; then `cortexfs data accept {path}` takes it, or delete it."
        if outcome.action == "held":
            self.changes.append(Change("held", path, f"It would run a command or grant access. {way_out}"))
        else:
            self._conflicts[path] = outcome.conflicts
            note = f"Both Homes changed {', '.join(outcome.conflicts)}, and this Home's version stands."
            self.changes.append(Change("conflict", path, f"{note} {way_out}"))

    def _combine(self, path: str, versions: Versions) -> Combined:
        name, ours = PurePosixPath(path).name, versions.ours or b""
        is_project = path.startswith("context/projects/")
        try:
            if is_project and name in ("TASKS.yaml", "TASKS.archive.yaml"):
                archive = (
                    self._read(path.replace("TASKS.yaml", "TASKS.archive.yaml"))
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

    def _settle(self, theirs: Project, ours: Project) -> None:
        """Decide who dispatches, pause what must not start, and bring the work records along."""
        path = self._relative(ours.tasks_file)
        shared = self._settle_dispatcher(theirs, ours)
        before = tasks.rows_by_id(tasks.document(self._read(path)))
        merged = self._afterwards(path)
        rows = tasks.rows_by_id(tasks.document(merged))
        disputed = {
            each for id in self._conflicts.get(path, ()) for each in (id, rows.get(id, {}).get("parent"))
        }
        folders = {str(PurePosixPath(each).parent) for each in self._conflicts}

        def must_wait(row: Row) -> bool:
            id = str(row.get("id") or row.get("text"))
            if row.get("template") == MANAGER and (
                id in disputed or self._manager_folder(ours, id) in folders
            ):
                return True
            return shared and id not in before

        if merged and (held := tasks.paused(merged, must_wait)) != merged:
            self._files[path] = Entry(held)
            names = [id for id, row in tasks.rows_by_id(tasks.document(held)).items() if row != rows[id]]
            note = "Paused, for a conflict or because the source may start them too"
            self.changes.append(Change("held", path, f"{note}: {', '.join(names)}. `task resume` goes on."))
        self._merge_work(theirs, ours, before, rows)

    def _settle_dispatcher(self, theirs: Project, ours: Project) -> bool:
        """Whether both Homes could start the project's tasks afterwards."""
        path, me = self._relative(ours.binding_file), identity(self._target)
        content = self._afterwards(path)
        binding = msgspec.json.decode(content.decode("utf-8-sig"), type=Binding) if content else Binding()
        given = theirs.binding().dispatcher
        if path in self._files and (given == me or (given == HANDED_OFF and self._handoff)):
            if binding.dispatcher != me and (self._trusted or given == HANDED_OFF):
                self._files[path] = Entry(to_json(Binding(binding.workspace, me), indent=2) + b"\n")
                self.changes.append(Change("advanced", path, "This Home now starts the project's tasks."))
            return False
        return given not in (me, HANDED_OFF) and binding.dispatcher in (me, None) and not self._trusted

    def _merge_work(
        self, theirs: Project, ours: Project, before: dict[str, Row], after: dict[str, Row]
    ) -> None:
        path = self._relative(ours.work_file)
        if not theirs.work_file.is_file():
            return
        offered, own = (
            msgspec.json.decode(content or b"{}", type=dict[str, Work])
            for content in (theirs.work_file.read_bytes(), self._read(path))
        )
        if (merged := tasks.combine_work(own, offered, before, after)) != own:
            self._records[path] = to_json(merged, indent=2) + b"\n"

    def _manager_folder(self, project: Project, id: str) -> str:
        return self._relative(project.ledger_file(id).parent)

    def _relative(self, path: Path) -> str:
        return str(path.relative_to(self._target.root))

    def _read(self, path: str) -> bytes | None:
        """As it was when the merge first looked."""
        if path not in self._before:
            self._before[path] = _content(self._target.root / path)
        return self._before[path]

    def _afterwards(self, path: str) -> bytes | None:
        return self._files[path].content if path in self._files else self._read(path)

    def _is_recordable(self, path: str, entry: Entry) -> bool:
        place = self._target.root / path
        return place.resolve() == place and not self._histories.is_secret(entry.content or b"")

    def _write(self, path: str, entry: Entry) -> None:
        if entry.content == self._before[path]:
            return
        place = self._target.root / path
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
