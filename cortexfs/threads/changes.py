"""What a thread did to its workspace: show it, take it back, or bring it into the user's checkout."""

from cortexfs.errors import ConflictError
from cortexfs.home.paths import Home
from cortexfs.record.live import LiveTree
from cortexfs.record.tree import Tree
from cortexfs.threads.events import ThreadLanded, ThreadUndone
from cortexfs.threads.state import Thread, Threads
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces
from cortexfs.workspaces.snapshots import Snapshots
from cortexfs.workspaces.worktrees import Worktrees

Span = tuple[str, str]


class ThreadChanges:
    def __init__(self, home: Home) -> None:
        workspaces = Workspaces(home)
        self._snapshots = Snapshots(home, workspaces)
        self._worktrees = Worktrees(home, workspaces)

    async def diff(self, tree: Tree, id: str) -> str:
        """The thread's changes, without the user's own edits from before it or between its steps."""
        thread = tree.state(Threads)[id]
        return "".join([await self._snapshots.diff(*span) for span in chained(await self._spans(thread))])

    async def undo(self, tree: LiveTree, id: str, *, force: bool = False) -> list[str]:
        thread = _at_rest(tree, id, "undone")
        if thread.landed:
            raise ConflictError(f"{id} has been landed. Use `git revert` in your checkout.")
        if thread.changes.opened and not force:
            raise ConflictError(
                f"{id} was killed in the middle of a step, so its last changes cannot be told from any that "
                f"you made since. Check `cortexfs thread diff {id}`; --force takes all of that back."
            )
        spans = chained(await self._spans(thread))
        if not spans:
            return []
        paths = await self._snapshots.undo(_workspace(thread), spans)
        tree.commit(ThreadUndone(id, tuple(paths)))
        await tree.sync()
        return paths

    async def land(self, tree: LiveTree, id: str) -> list[str]:
        thread = _at_rest(tree, id, "landed")
        if thread.landed:
            raise ConflictError(f"{id} has already been landed.")
        if thread.task:
            raise ConflictError(f"{id} worked on task {thread.task.id}. Use `cortexfs task land`.")
        if thread.created.parent:
            raise ConflictError(f"{id} shares the workspace of {thread.created.parent}. Land that thread.")
        subject = " ".join(thread.created.message.split())[:72] or id
        paths = await self._worktrees.land(_workspace(thread), f"{subject}\n\nThread: {id}")
        tree.commit(ThreadLanded(id, tuple(paths)))
        await tree.sync()
        return paths

    async def _spans(self, thread: Thread) -> list[Span]:
        changes = thread.changes
        if changes.opened is None:
            return changes.spans
        return [*changes.spans, (changes.opened, await self._snapshots.take(_workspace(thread)))]


def chained(spans: list[Span]) -> list[Span]:
    """Spans that follow each other without an outside edit between them become one."""
    chain: list[Span] = []
    for before, after in spans:
        if chain and chain[-1][1] == before:
            before = chain.pop()[0]
        if before != after:
            chain.append((before, after))
    return chain


def _at_rest(tree: Tree, id: str, deed: str) -> Thread:
    thread = tree.state(Threads)[id]
    if thread.ending is None:
        raise ConflictError(f"{id} is {thread.status}, so it cannot be {deed}. Let it end, or cancel it.")
    return thread


def _workspace(thread: Thread) -> WorkspaceRef:
    if thread.created.workspace is None:
        raise ConflictError(f"{thread.id} has no workspace.")
    return thread.created.workspace
