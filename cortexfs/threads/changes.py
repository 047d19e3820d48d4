"""What a thread did to its workspace: show it, take it back, or bring it into the user's checkout."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from pathlib import Path

from cortexfs.errors import ConflictError
from cortexfs.home.paths import Home
from cortexfs.record.live import LiveTree
from cortexfs.record.secrets import Secrets
from cortexfs.record.tree import Tree
from cortexfs.text import shorten
from cortexfs.threads.events import (
    NO_SNAPSHOT,
    FilesInherited,
    SnapshotAnchored,
    ThreadLanded,
    ThreadUndone,
    ThreadWarned,
)
from cortexfs.threads.state import Thread, Threads
from cortexfs.threads.timeline import last_snapshot
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces
from cortexfs.workspaces.snapshots import Patch, Snapshots
from cortexfs.workspaces.undoing import Span, Undone
from cortexfs.workspaces.worktrees import Worktrees

Recover = Callable[[LiveTree, Thread], Awaitable[list[ThreadWarned]]]


class ThreadChanges:
    def __init__(self, home: Home, secrets: Secrets) -> None:
        self._workspaces = workspaces = Workspaces(home)
        self._home = home
        self._snapshots = Snapshots(home, workspaces, secrets)
        self._worktrees = Worktrees(home, workspaces)

    async def diff(self, tree: Tree, id: str) -> Patch:
        """The thread's changes, without the user's own edits from before it or between its steps."""
        thread = tree.state(Threads)[id]
        spans = await self._spans(thread)
        patch = await self._snapshots.diff(chained(spans), binary=True)
        return Patch(patch.text, [*_unrecorded(thread), *patch.gaps, *await self._doubts(thread, spans)])

    async def undo(self, tree: LiveTree, id: str, *, force: bool = False) -> tuple[Undone, Path | None]:
        """What was done, and the folder with the files that it removed or replaced."""
        thread = _at_rest(tree, id, "undone")
        if landed := tree.state(Threads).landing(id):
            raise ConflictError(f"{landed.id} has been landed. Use `git revert` in your checkout.")
        if other := next(
            (each for each in tree.state(Threads).sharers(id) if each.status == "running"), None
        ):
            raise ConflictError(f"{other.id} is at work on the same files. Let it end, or cancel it.")
        spans = await self._spans(thread)
        if not force and (doubts := await self._doubts(thread, spans)):
            raise ConflictError(
                f"Nothing was undone. {doubts[0]}\nCheck `cortexfs thread diff {id}`. "
                "--force takes all of that back, and keeps a copy of each file."
            )
        done = Undone([], [], [])
        aside = self._home.undone / f"{id}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
        if (chain := chained(spans)) or thread.changes.surveys:
            done = await self._snapshots.undo(_workspace(thread), chain, aside, thread.changes.surveys)
        if chain:
            tree.commit(ThreadUndone(id, tuple(done.paths)))
            if _workspace(thread).worktree:
                await self._record_files(tree, thread)
            await tree.sync()
        return done._replace(gaps=[*_unrecorded(thread), *done.gaps]), aside if aside.exists() else None

    async def land(self, tree: LiveTree, id: str, recover: Recover) -> list[str]:
        """`recover` makes a lost worktree again. Landing without it would report that nothing changed."""
        thread = _at_rest(tree, id, "landed")
        if thread.landed:
            raise ConflictError(f"{id} has already been landed.")
        if thread.task:
            raise ConflictError(f"{id} worked on task {thread.task.id}. Use `cortexfs task land`.")
        if thread.created.parent:
            raise ConflictError(f"{id} shares the workspace of {thread.created.parent}. Land that thread.")
        if other := next((each for each in tree.state(Threads).sharers(id) if each.ending is None), None):
            raise ConflictError(
                f"{other.id} is {other.status} in the same worktree, so {id} cannot be landed. "
                "Let it end, or cancel it."
            )
        if last_snapshot(tree, id) and (warnings := await recover(tree, thread)):
            tree.commit(*warnings)
            await tree.sync()
            folder = self._workspaces.path(_workspace(thread))
            notes = "\n".join(each.text for each in warnings)
            raise ConflictError(f"Nothing was landed. {notes}\nLook at {folder}, then land again.")
        subject = " ".join(thread.created.message.split())[:72] or id
        paths = await self._worktrees.land(_workspace(thread), f"{subject}\n\nThread: {id}")
        tree.commit(ThreadLanded(id, tuple(paths)))
        await tree.sync()
        return paths

    async def _record_files(self, tree: LiveTree, thread: Thread) -> None:
        """Were the folder lost, the commits on its branch would else bring back what was undone."""
        snapshot, _, commit = await self._snapshots.take(_workspace(thread))
        anchors = [SnapshotAnchored(thread.id, snapshot, commit)] if commit else []
        tree.commit(FilesInherited(thread.id, snapshot), *anchors)

    async def _spans(self, thread: Thread) -> list[Span]:
        changes = thread.changes
        if changes.opened is None:
            return changes.spans
        return [*changes.spans, (changes.opened, (await self._snapshots.take(_workspace(thread))).snapshot)]

    async def _doubts(self, thread: Thread, spans: list[Span]) -> list[str]:
        """A sentence on the files that changed in a span which went on while the thread did not."""
        places = thread.changes.unwatched | ({len(thread.changes.spans)} if thread.ending else set())
        unwatched = (span for place, span in enumerate(spans) if place in places)
        names = {name for span in unwatched for name in await self._snapshots.changed(*span)}
        if not names:
            return []
        return [
            f"A step of {thread.id} stopped without a snapshot, so its changes cannot be told from any that "
            f"you made afterwards: {shorten(', '.join(sorted(names)), 1000)}"
        ]


def _unrecorded(thread: Thread) -> list[str]:
    causes = (text.removesuffix(NO_SNAPSHOT) for text in thread.warnings if text.endswith(NO_SNAPSHOT))
    return [f"Some of the thread's changes may be in no snapshot. {cause.strip()}" for cause in causes]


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
