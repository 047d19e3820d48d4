"""What a journal from outside must satisfy. Its hashes only prove that it is what its author wrote."""

import hashlib
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import msgspec

from cortexfs.archive import copying
from cortexfs.archive.frames import references
from cortexfs.archive.rollout import snapshots
from cortexfs.archive.rollout.manifest import MAX_ENTRY_BYTES, RefusedError
from cortexfs.delegation.events import DelegationCreated
from cortexfs.errors import DamageError
from cortexfs.record import lines
from cortexfs.record.attempts import AttemptFinished, AttemptStarted
from cortexfs.record.conversation import HistoryInherited, MessageAdded
from cortexfs.record.events import Event
from cortexfs.record.ids import root_of
from cortexfs.record.kept import ValueKept
from cortexfs.record.tree import JOURNAL, Tree
from cortexfs.reports.results import run_result
from cortexfs.reports.sessions import SESSION_FOLDS, SessionViews
from cortexfs.reports.standing import Presence
from cortexfs.reports.summaries import summarize
from cortexfs.reports.threads import thread_view
from cortexfs.sessions.events import MailQueued, MailRemoved, RunStarted, SessionCreated
from cortexfs.sessions.state import Sessions
from cortexfs.threads.artifact import Versions
from cortexfs.threads.events import ThreadCreated
from cortexfs.threads.sources import MessageInherited
from cortexfs.threads.state import Threads

MAX_USD = Decimal(10**9)
YEARS = range(1971, 9000)

_BODY = re.compile("[0-9]{1,12}:([0-9]{1,9}):[0-9]{1,10}(?::masked)?")
_MAIL = re.compile("msg_[0-9a-f]{1,32}")
_CHECKED: tuple[type[Event], ...] = (
    *(SessionCreated, RunStarted, DelegationCreated, ThreadCreated, MessageAdded, MailQueued, MailRemoved),
    *(HistoryInherited, MessageInherited, ValueKept, AttemptStarted, AttemptFinished),
)


def read_journal(folder: Path, head: str) -> Tree:
    """The tree, if its lines are of a bounded length, follow each other, and end with `head`."""
    if not copying.size_of(folder / JOURNAL):
        raise RefusedError("a journal that the manifest names is missing")
    with (folder / JOURNAL).open("rb") as file:
        length = 0
        while piece := file.readline(copying.BLOCK):
            if (length := length + len(piece)) > MAX_ENTRY_BYTES:
                raise RefusedError(f"a journal has a line of more than {MAX_ENTRY_BYTES >> 20} MiB")
            length *= not piece.endswith(b"\n")
    try:
        tree = Tree.read(folder)
    except DamageError as error:
        raise RefusedError("a line of a journal does not match its hash") from error
    if tree.torn or tree.head.decode() != head:
        raise RefusedError("a journal does not end at the revision that the manifest names")
    return tree


def check_events(tree: Tree) -> None:
    """Ids become file names, references become reads, and parents are followed to the root."""
    if fault := next(_faults(tree), None):
        raise RefusedError(f"the journal of {tree.root} {fault}")


def _faults(tree: Tree) -> Iterator[str]:
    decode, seen = lines.EventDecoder(_CHECKED), set[str]()
    for number, (_, data) in enumerate(tree.raw_lines(), 1):
        line = lines.parse_line(data)
        if line.at.tzinfo is None or line.at.year not in YEARS:
            yield f"has an impossible time in line {number}"
        for event in decode(line):
            if not _is_sound(event, tree.root, seen):
                yield f"has an impossible {event.__struct_config__.tag} in line {number}"
    if tree.root not in seen:
        yield "does not create that session"
    for ref in references(tree):
        if not (match := _BODY.fullmatch(ref)) or int(match[1]) > 2 * MAX_ENTRY_BYTES:
            yield f"refers to the impossible body {ref[:40]!r}"
    if not all(map(snapshots.OBJECT_ID.fullmatch, snapshots.named_by(tree))):
        yield "names a snapshot by something other than a Git hash"


def _is_sound(event: Event, root: str, seen: set[str]) -> bool:
    def is_new(id: str) -> bool:
        new = id not in seen
        seen.add(id)
        return new

    match event:
        case SessionCreated():
            placed = event.parent in seen if event.id != root else event.parent is None
            return placed and root_of(event.id) == root and is_new(event.id)
        case RunStarted() | DelegationCreated():
            return root_of(event.id) == root and is_new(event.id)
        case ThreadCreated():
            return (event.parent is None or event.parent in seen) and is_new(event.thread)
        case MailQueued():
            return root_of(event.session) == root and bool(_MAIL.fullmatch(event.id))
        case MessageAdded() | MailRemoved():
            return root_of(event.session) == root
        case HistoryInherited() | MessageInherited():
            return root_of(event.tree) == event.tree != root
        case ValueKept():
            return hashlib.sha256(event.value).hexdigest().startswith(event.hash.ljust(16))
        case AttemptStarted():
            return is_amount(event.guess)
    assert isinstance(event, AttemptFinished)
    return all(is_amount(each) for each in msgspec.structs.astuple(event.cost) if isinstance(each, Decimal))


def is_amount(usd: Decimal | None) -> bool:
    return usd is None or (usd.is_finite() and 0 <= usd < MAX_USD and usd.adjusted() > -100)


def check_views(tree: Tree) -> None:
    """Make every view once. A tree that cannot be shown must not get into the Home's lists."""
    tree.load(*SESSION_FOLDS)
    presence, sessions = Presence("", owned=False), tree.state(Sessions)
    summarize(tree)
    views = SessionViews(tree, presence)
    for session in sessions.sessions:
        views.session(session)
    for run in sessions.runs:
        run_result(tree, run)
    for thread in tree.state(Threads):
        thread_view(tree, thread, presence)
        Versions(tree).text(thread.artifact)
