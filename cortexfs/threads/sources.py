"""What a fork leaves in the tree that it came from: its agents' histories, and a long message."""

from cortexfs.errors import DamageError
from cortexfs.record.conversation import HistoryInherited
from cortexfs.record.events import Event, Stamp
from cortexfs.record.inherited import source_of
from cortexfs.record.tree import Tree
from cortexfs.threads.events import ThreadCreated


class MessageInherited(Event, frozen=True, tag="thread.message_inherited"):
    """The fork's own `message` is only both ends of that of the thread `source`."""

    thread: str
    tree: str
    head: str
    source: str


class _Messages:
    EVENTS = (MessageInherited,)

    def __init__(self) -> None:
        self.inherited: dict[str, MessageInherited] = {}
        self.read: dict[str, str] = {}

    def apply(self, event: MessageInherited, stamp: Stamp) -> None:
        self.inherited[event.thread] = event


def user_message(tree: Tree, created: ThreadCreated) -> str:
    """The whole message that a thread was given."""
    if created.inherited is None:
        return created.message
    messages = tree.state(_Messages)
    if (link := messages.inherited.get(created.thread)) is None:
        return created.message
    if link.thread not in messages.read:
        source = source_of(tree, link.tree, link.head)
        original = next((each for each, _ in source.scan(ThreadCreated) if each.thread == link.source), None)
        if original is None or source is tree:
            raise DamageError(f"{source.journal} does not hold {link.source}, which {link.thread} came from.")
        messages.read[link.thread] = user_message(source, original)
    return messages.read[link.thread]


def sources(fork: Tree) -> list[tuple[str, str]]:
    """The root of each tree that this one reads from, and the line up to which it does."""
    links = fork.scan(HistoryInherited, MessageInherited)
    return list({(link.tree, link.head): None for link, _ in links if isinstance(link, _LINKS)})


_LINKS = (HistoryInherited, MessageInherited)
