"""What relies on a file: other definitions, live threads and open tasks."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from cortexfs.authoring.names import Ref
from cortexfs.backlog.projects import projects
from cortexfs.config.definitions import Endpoint, Template
from cortexfs.config.library import Library
from cortexfs.config.source import KINDS
from cortexfs.errors import CortexError
from cortexfs.home.model import Shape
from cortexfs.record.kept import recall
from cortexfs.record.pending import PendingLedger
from cortexfs.record.store import all_keys, folder_of
from cortexfs.record.tree import Tree
from cortexfs.threads.state import Threads


class ThreadUse(Shape, frozen=True):
    id: str
    status: str
    template: str
    at: tuple[str, ...]


class TaskUse(Shape, frozen=True):
    project: str
    id: str
    title: str
    template: str


class References(Shape, frozen=True):
    path: str
    uses: tuple[str, ...]
    """The other files that it is made from."""
    dependents: tuple[Ref, ...]
    threads: tuple[ThreadUse, ...]
    tasks: tuple[TaskUse, ...]
    unreadable: tuple[str, ...]
    """Records and task files that could not be searched, and why."""


@dataclass(frozen=True)
class LiveThread:
    use: ThreadUse
    template: Template
    at: tuple[Endpoint, ...]


class Usage:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._home = library.source.home
        self._unreadable: list[str] = []

    def references(self, ref: Ref) -> References:
        files = () if ref.kind == "prompt" else self._library.load(ref.kind, ref.name).files
        read = self._library.source.read
        affected = self.affected([ref])
        return References(
            path=str(self._home.root / ref.path),
            uses=tuple(
                path for path in files if path != ref.path and Ref.at(path) and read(path) is not None
            ),
            dependents=tuple(other for other in affected if other != ref),
            threads=tuple(thread.use for thread in self.threads_on(affected)),
            tasks=tuple(self.tasks_on(affected)),
            unreadable=tuple(self._unreadable),
        )

    def affected(self, refs: Collection[Ref]) -> list[Ref]:
        """The definitions that are made from any of these files, themselves included."""
        paths = {ref.path for ref in refs}
        named = ((kind, name) for kind in KINDS for name in self._library.source.names(kind))
        return [Ref(*key) for key in named if not paths.isdisjoint(self._library.load(*key).files)]

    def threads_on(self, refs: Collection[Ref]) -> list[LiveThread]:
        def parts(template: Template) -> set[Ref]:
            return {Ref("template", template.name), *(Ref("agent", name) for name in template.agents)}

        return [thread for thread in self._threads if not parts(thread.template).isdisjoint(refs)]

    def tasks_on(self, refs: Collection[Ref]) -> list[TaskUse]:
        def named(name: str) -> Ref:
            return Ref("template" if self._library.has("template", name) else "agent", name)

        return [task for task in self._tasks if named(task.template) in refs]

    @cached_property
    def _threads(self) -> list[LiveThread]:
        """Only trees with unfinished work are in the pending ledger, so the rest need not be opened."""
        keys = PendingLedger(self._home).listed()
        found = []
        for key in all_keys(self._home) if keys is None else keys:
            try:
                tree = Tree.read(folder_of(self._home, key), Threads)
                for thread in (thread for thread in tree.state(Threads) if thread.ending is None):
                    template = recall(tree, thread.definition, Template)
                    use = ThreadUse(thread.id, thread.status, template.name, tuple(map(str, thread.at)))
                    found.append(LiveThread(use, template, thread.at))
            except CortexError as error:
                self._unreadable.append(str(error))
        return found

    @cached_property
    def _tasks(self) -> list[TaskUse]:
        found = []
        for project in projects(self._home):
            try:
                tasks = [task for task in project.read() if not task.done]
                found += [
                    TaskUse(project.name, task.id, task.title, task.template)
                    for task in tasks
                    if task.template
                ]
            except CortexError as error:
                self._unreadable.append(str(error))
        return found
