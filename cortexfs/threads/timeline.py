"""A workspace's files over time, as a thread and the threads that share its workspace recorded them."""

from collections.abc import Iterator
from typing import NamedTuple

from cortexfs.record.tree import Tree
from cortexfs.threads import events as ev
from cortexfs.threads.state import Threads


class Moment(NamedTuple):
    offset: int
    """Of its line in the journal."""
    snapshot: str
    changed: bool
    """Whether an agent or an undo changed files since the moment before."""


def timeline(tree: Tree, id: str) -> Iterator[Moment]:
    sharers = {thread.id for thread in tree.state(Threads).sharers(id)}
    writers: set[tuple[str, int | None]] = set()
    undone_to: dict[str, str] = {}
    previous = None
    for event, stamp in tree.scan(ev.FilesInherited, *Threads.EVENTS):
        if not isinstance(event, ev.FilesInherited | ev.ThreadEvent) or event.thread not in sharers:
            continue
        snapshot, written = None, bool(writers)
        match event:
            case ev.FilesInherited():
                snapshot = event.snapshot
            case ev.StepWriting():
                snapshot = event.snapshot
                writers.add((event.thread, event.step))
                undone_to.setdefault(event.thread, snapshot)
            case ev.StepFinished() | ev.HookAgentFinished():
                snapshot = event.snapshot
                writers.discard((event.thread, event.step if isinstance(event, ev.StepFinished) else None))
            case ev.ThreadEnded() | ev.ThreadParked() if event.snapshot:
                snapshot = event.snapshot
                writers = {writer for writer in writers if writer[0] != event.thread}
            case ev.ThreadUndone():
                snapshot, written = undone_to.pop(event.thread, None), True
        if snapshot:
            yield Moment(stamp.offset, snapshot, written and snapshot != previous)
            previous = snapshot


def last_snapshot(tree: Tree, id: str) -> str | None:
    moments = list(timeline(tree, id))
    return moments[-1].snapshot if moments else None


def commit_at(tree: Tree, id: str, snapshot: str) -> str | None:
    """Where the worktree's branch stood when it last had these files, unless that was its base."""
    sharers = {thread.id for thread in tree.state(Threads).sharers(id)}
    anchors = {e.snapshot: e.commit for e, _ in tree.scan(ev.SnapshotAnchored) if e.thread in sharers}
    return anchors.get(snapshot)
