"""The stored request from which a series goes on: after a restart, after a long pause, or in a fork."""

from cortexfs.record.attempts import AttemptStarted
from cortexfs.record.bodies import BodyRef, Earlier
from cortexfs.record.conversation import HistoryInherited
from cortexfs.record.events import Stamp
from cortexfs.record.inherited import source_of
from cortexfs.record.tree import Tree


class _Series:
    """By session and purpose: the last request or, before a fork's first, the history that it inherited."""

    EVENTS = (AttemptStarted, HistoryInherited)

    def __init__(self) -> None:
        self.last: dict[str, BodyRef | HistoryInherited] = {}

    def apply(self, event: AttemptStarted | HistoryInherited, stamp: Stamp) -> None:
        if isinstance(event, HistoryInherited):
            self.last[f"{event.session} chat"] = event
        elif event.request:
            self.last[f"{event.session} {event.purpose}"] = event.request


def base_of(tree: Tree, series: str) -> Earlier | None:
    last = tree.state(_Series).last.get(series)
    if not isinstance(last, HistoryInherited):
        return (tree.folder, last, ()) if last else None
    found = base_of(source_of(tree, last.tree, last.head), f"{last.source} chat")
    return found and (tree.folder, found[1], (last.tree, *found[2]))
