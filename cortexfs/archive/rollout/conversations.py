"""Each session's messages and calls, as the formats that hold no journal need them."""

from dataclasses import dataclass, field
from datetime import datetime

from cortexfs.archive.rollout.selection import Selection
from cortexfs.errors import DamageError
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.conversation import HistoryInherited, MessageAdded, history
from cortexfs.record.inherited import source_of
from cortexfs.record.messages import Message
from cortexfs.record.tree import Tree
from cortexfs.sessions.state import Session, Sessions


@dataclass(frozen=True, slots=True)
class Said:
    message: Message
    holder: Tree
    """The tree that has its attachments."""
    at: datetime | None = None
    run: str | None = None
    """None for a message that a fork inherited."""


@dataclass(slots=True)
class Call:
    started: AttemptStarted
    at: datetime
    finished: AttemptFinished | None = None


@dataclass
class Conversation:
    session: Session
    said: list[Said] = field(default_factory=list)
    calls: dict[str, Call] = field(default_factory=dict)


def conversations(selection: Selection) -> dict[str, Conversation]:
    """Parents come before their children."""
    tree = selection.tree
    found = {id: Conversation(session) for id, session in tree.state(Sessions).sessions.items()}
    for base, _ in tree.scan(HistoryInherited):
        found[base.session].said = _inherited(tree, base)
    for added, stamp in tree.scan(MessageAdded):
        found[added.session].said.append(Said(added.message, tree, stamp.at, added.run))
    finished = {event.id: event for event, _ in tree.scan(AttemptFinished)}
    for started, stamp in tree.scan(AttemptStarted):
        owner = found.get(started.session, found[tree.root])
        owner.calls[started.id] = Call(started, stamp.at, finished.get(started.id))
    return found


def _inherited(tree: Tree, base: HistoryInherited) -> list[Said]:
    try:
        source = source_of(tree, base.tree, base.head)
        return [Said(message, source) for message in history(source, base.source)[: base.count]]
    except DamageError:
        return []  # The selection names this gap.
