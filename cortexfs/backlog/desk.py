"""Where commands, tools and the dispatcher change tasks: off the event loop, and with a commit."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from cortexfs.backlog.board import Board
from cortexfs.backlog.code import Code
from cortexfs.backlog.projects import Project, existing, projects
from cortexfs.backlog.readiness import archivable
from cortexfs.backlog.records import Binding
from cortexfs.backlog.stranded import is_stranded, stranded
from cortexfs.backlog.taskfile.syntax import TaskFileError
from cortexfs.config.library import Config
from cortexfs.errors import ConflictError, CortexError, NotFoundError
from cortexfs.home.history import History
from cortexfs.home.lock import identity
from cortexfs.record.secrets import Secrets
from cortexfs.threads.plans import plan_for
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces
from cortexfs.workspaces.worktrees import Worktrees

T = TypeVar("T")
LOG = logging.getLogger(__name__)

HALF_TYPED_SECONDS = 0.25


class Desk:
    def __init__(
        self, config: Config, history: History, workspaces: Workspaces, worktrees: Worktrees, secrets: Secrets
    ) -> None:
        self.home = config.home
        self.config = config
        self.history = history
        self.workspaces = workspaces
        self.worktrees = worktrees
        self.secrets = secrets
        self.listener: Callable[[], None] | None = None
        """Told as soon as a change is saved, before it is committed."""
        self._projects: dict[str, Project] = {}

    def project(self, name: str) -> Project:
        """The same object each time, since it remembers the text that it has parsed."""
        if name not in self._projects:
            self._projects[name] = Project(self.home, name, self.secrets)
        return self._projects[name]

    def projects(self, name: str | None = None) -> list[Project]:
        """The one that is named, or all."""
        return [
            self.project(each.name) for each in ([existing(self.home, name)] if name else projects(self.home))
        ]

    def only_project(self, name: str | None) -> Project:
        found = self.projects(name)
        if len(found) != 1:
            names = ", ".join(project.name for project in found) or "there is none yet"
            raise CortexError(f"Name a project with --project ({names}).")
        return found[0]

    def project_to_add_to(self, name: str | None) -> Project:
        """It may be a new one, unless only its case tells it from another: some file systems cannot."""
        if not name:
            return self.only_project(None)
        names = [each.name for each in projects(self.home)]
        if name not in names and (twins := [each for each in names if each.lower() == name.lower()]):
            raise ConflictError(f"There is a project {twins[0]}. Spell it so, or choose another name.")
        return self.project(name)

    def locate(self, id: str, name: str | None = None) -> Project:
        """The project with this task, or with its work. An unreadable one matters only if none has it."""
        found, unreadable = [], []
        for project in self.projects(name):
            try:
                board = project.read()
            except CortexError as error:
                unreadable.append(error)
                continue
            if id in board.tasks or is_stranded(board, id) or (board.is_met(id) and id in project.archived()):
                found.append(project)
        if len(found) > 1:
            names = " and ".join(project.name for project in found)
            raise ConflictError(f"The projects {names} each have a task {id}. Choose one with --project.")
        if not found:
            raise (
                unreadable[0]
                if unreadable
                else NotFoundError(f"There is no task {id}. `task list` shows them.")
            )
        return found[0]

    def code(self, project: Project) -> Code:
        return Code(project, self.workspaces, self.worktrees, self.holds_secret)

    def require_template(self, name: str | None) -> None:
        """Raise unless a thread can be started by that name."""
        if name:
            plan_for(self.config.current, name)

    def knows_template(self, name: str) -> bool:
        try:
            self.require_template(name)
        except CortexError:
            return False
        return True

    def announce(self) -> None:
        if self.listener:
            self.listener()

    async def change(self, project: Project, edit: Callable[[Board], T]) -> T:
        result, board = await self.save(project, edit)
        await self.commit(project, board)
        return result

    async def save(self, project: Project, edit: Callable[[Board], T]) -> tuple[T, Board]:
        """The first half of a change, for a caller that has work to do during the commit."""
        result, board = await asyncio.to_thread(project.change, edit)
        if board.story:
            self.announce()
        for entry in board.story:
            LOG.info("%s", entry.partition("\n")[0])
        return result, board

    async def commit(self, project: Project, board: Board) -> None:
        if board.story:
            paths = [project.tasks_file, project.binding_file, *map(project.ledger_file, board.ledgers)]
            await self.keep(project, paths, "\n\n".join(board.story))

    async def keep(self, project: Project, paths: Sequence[Path], message: str) -> None:
        """Commit with a message that quotes tasks, and so may hold all or part of a credential in one."""
        quoted = (message + project.last_read).encode()
        await self.history.commit(paths, f"Update {project.name}" if self.holds_secret(quoted) else message)

    def holds_secret(self, data: bytes) -> bool:
        return self.config.current.secret_in(data) is not None

    async def change_patiently(self, project: Project, edit: Callable[[Board], T]) -> T:
        """Waits while the file is half typed, for changes that must not be lost over that."""
        reported = None
        while True:
            try:
                return await self.change(project, edit)
            except TaskFileError as error:
                if str(error) != reported:
                    LOG.warning("A running task waits until this is corrected: %s", reported := str(error))
            await asyncio.sleep(HALF_TYPED_SECONDS)

    async def current(self, project: Project) -> Board:
        """The tasks, with whatever follows from hand edits saved."""
        return await self.change(project, lambda board: board)

    def bind(self, project: Project, board: Board, workspace: WorkspaceRef) -> None:
        """Within a change: say where the project's tasks work."""
        old = project.binding()
        if old.workspace == workspace:
            return
        busy = [task.id for task in board if task.claimed_by or board.work_on(task.id).worktree]
        busy += stranded(board)
        if old.workspace and busy:
            raise ConflictError(
                f"Task {busy[0]} has work in {old.workspace.name}. If that folder has only moved, "
                "use `cortexfs data rebind`; otherwise finish or discard the task first."
            )
        project.bind(Binding(workspace, old.dispatcher or identity(self.home)))
        board.story.append(f"Bind project {project.name} to {workspace.name}")

    async def take_over(self, project: Project) -> None:
        def take(board: Board) -> None:
            if (binding := project.binding()).dispatcher != identity(self.home):
                project.bind(replace(binding, dispatcher=identity(self.home)))
                board.story.append(f"Dispatch project {project.name} from this Home")

        await self.change(project, take)

    async def archive(self, project: Project, days: float) -> int:
        moved = await asyncio.to_thread(project.archive, lambda board: archivable(board, days))
        if moved:
            message = f"Archive {moved} finished task{'s' if moved > 1 else ''} of {project.name}"
            await self.history.commit([project.tasks_file, project.archive_file], message)
        return moved

    async def remove_merged_worktree(self, project: Project, id: str, board: Board) -> str | None:
        """Returns the reason, if it is kept."""
        worktree = board.work_on(id).worktree
        assert worktree
        reason = await self.worktrees.remove_if_clean(worktree, merged_into=self.code(project).ref)

        def forget(board: Board) -> None:
            if board.work_on(id).worktree == worktree:
                board.record(id, worktree=None)

        if reason is None:
            await self.change(project, forget)
        return reason
