"""Putting mail into a session's inbox, and turning it into messages. Each function returns events."""

from cortexfs.record.conversation import MessageAdded
from cortexfs.record.events import Event
from cortexfs.record.ids import new_id
from cortexfs.record.log import SessionLog
from cortexfs.record.messages import Origin, UserMessage
from cortexfs.record.open_calls import closing_results
from cortexfs.record.tree import Tree
from cortexfs.sessions.events import MailKind, MailQueued, MailRemoved, ReplyAnchor
from cortexfs.sessions.state import Inboxes


def deliver(
    tree: Tree,
    session: str,
    kind: MailKind,
    text: str,
    key: str | None = None,
    origin: Origin | None = None,
    reply_to: ReplyAnchor | None = None,
) -> list[Event]:
    """Nothing, if the session has ever had an item with this key."""
    if key and tree.state(Inboxes).has_seen(session, key):
        return []
    return [MailQueued(new_id("msg", 12), session, kind, text, key, origin, reply_to)]


def discard(tree: Tree, session: str) -> list[Event]:
    """The fence: what is pending now will never start the session."""
    ids = tuple(tree.state(Inboxes).boxes.get(session, ()))
    return [MailRemoved(session, ids)] if ids else []


def take(log: SessionLog, *, starting: bool) -> list[Event]:
    """Messages for the pending mail. One `task` is taken when `starting` a turn, and none during it."""
    taken: list[Event] = []
    tasks = int(starting)
    for mail in log.tree.state(Inboxes).pending(log.session):
        if mail.kind == "task":
            if not tasks:
                continue
            tasks -= 1
        taken.append(MessageAdded(log.session, log.run, UserMessage(mail.text, origin=mail.origin), mail.id))
    return [*closing_results(log), *taken] if taken and starting else taken
