"""What follows for each project once its files are merged: who starts its tasks, and which must wait."""

from pathlib import Path, PurePosixPath

import msgspec

from cortexfs.archive.changes import Change
from cortexfs.archive.handoff import HANDED_OFF
from cortexfs.archive.merging import tasks
from cortexfs.archive.merging.histories import Entry
from cortexfs.archive.merging.plan import Plan
from cortexfs.backlog.projects import Project
from cortexfs.backlog.records import Binding, Work
from cortexfs.backlog.task import MANAGER
from cortexfs.backlog.taskfile.document import Row
from cortexfs.errors import CortexError
from cortexfs.home.lock import identity
from cortexfs.home.model import to_json
from cortexfs.home.paths import Home


class ProjectMerge:
    def __init__(self, target: Home, plan: Plan, *, trusted: bool, handoff: bool) -> None:
        self._target, self._plan = target, plan
        self._trusted, self._handoff = trusted, handoff
        self.records: dict[str, bytes] = {}
        """The projects' work records, which Git does not keep."""

    def add(self, theirs: Project) -> None:
        ours = Project(self._target, theirs.name)
        try:
            self._settle(theirs, ours)
        except (CortexError, ValueError) as error:
            note = f"Its tasks were not compared: {error}"
            self._plan.changes.append(Change("damaged", self._relative(ours.folder), note))

    def _settle(self, theirs: Project, ours: Project) -> None:
        """Decide who dispatches, pause what must not start, and bring the work records along."""
        path = self._relative(ours.tasks_file)
        shared = self._settle_dispatcher(theirs, ours)
        before = tasks.rows_by_id(tasks.document(self._plan.before(path)))
        merged = self._plan.afterwards(path)
        rows = tasks.rows_by_id(tasks.document(merged))
        disputed = {
            each for id in self._plan.conflicts.get(path, ()) for each in (id, rows.get(id, {}).get("parent"))
        }
        folders = {str(PurePosixPath(each).parent) for each in self._plan.conflicts}

        def must_wait(row: Row) -> bool:
            id = str(row.get("id") or row.get("text"))
            if row.get("template") == MANAGER and (
                id in disputed or self._manager_folder(ours, id) in folders
            ):
                return True
            return shared and id not in before

        if merged and (held := tasks.paused(merged, must_wait)) != merged:
            self._plan.files[path] = Entry(held)
            names = [id for id, row in tasks.rows_by_id(tasks.document(held)).items() if row != rows[id]]
            note = "Paused, for a conflict or because the source may start them too"
            self._plan.changes.append(
                Change("held", path, f"{note}: {', '.join(names)}. `task resume` goes on.")
            )
        self._merge_work(theirs, ours, before, rows)

    def _settle_dispatcher(self, theirs: Project, ours: Project) -> bool:
        """Whether both Homes could start the project's tasks afterwards."""
        path, me = self._relative(ours.binding_file), identity(self._target)
        content = self._plan.afterwards(path)
        binding = msgspec.json.decode(content.decode("utf-8-sig"), type=Binding) if content else Binding()
        given = theirs.binding().dispatcher
        if path in self._plan.files and (given == me or (given == HANDED_OFF and self._handoff)):
            if binding.dispatcher != me and (self._trusted or given == HANDED_OFF):
                self._plan.files[path] = Entry(to_json(Binding(binding.workspace, me), indent=2) + b"\n")
                self._plan.changes.append(
                    Change("advanced", path, "This Home now starts the project's tasks.")
                )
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
            for content in (theirs.work_file.read_bytes(), self._plan.before(path))
        )
        if (merged := tasks.combine_work(own, offered, before, after)) != own:
            self.records[path] = to_json(merged, indent=2) + b"\n"

    def _manager_folder(self, project: Project, id: str) -> str:
        return self._relative(project.ledger_file(id).parent)

    def _relative(self, path: Path) -> str:
        return str(path.relative_to(self._target.root))
