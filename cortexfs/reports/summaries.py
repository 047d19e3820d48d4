"""One summary per tree: all that lists and totals need, without reading a journal."""

import heapq
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from itertools import chain, filterfalse
from pathlib import Path

import msgspec

from cortexfs.errors import DamageError
from cortexfs.home.lock import identity
from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.record.accounting import ZERO, Ledger, Totals
from cortexfs.record.events import Reducer
from cortexfs.record.pending import PendingLedger
from cortexfs.record.store import all_keys, folder_of
from cortexfs.record.tree import JOURNAL, Tree
from cortexfs.reports.activity import Activity
from cortexfs.reports.index import Alias, Index
from cortexfs.reports.spend import Bucket, Buckets
from cortexfs.reports.standing import Standing, run_standing, thread_standing
from cortexfs.reports.tombstones import DELETED, Tombstone, root_of_key, tombstone_keys, tombstones_folder
from cortexfs.sessions.state import Sessions, Spend, Waits
from cortexfs.threads.state import Thread, Threads
from cortexfs.workspaces.refs import WorkspaceRef

TITLE = 160
_KEY = re.compile(r"\w+(\.[0-9a-f]+)?")
FOLDS = (Activity, Buckets, Ledger, Sessions, Spend, Threads, Waits)


class ThreadSummary(Model, frozen=True, gc=False):
    id: str
    kind: str
    template: str | None
    message: str
    standing: Standing
    session: str
    run: str
    steps: int
    active: str | None
    cost_usd: Decimal | None
    created_at: datetime
    updated_at: datetime
    approved: bool | None = None
    parent: str | None = None
    task: str | None = None
    cleaned: bool = False
    partial_cost_usd: Decimal = ZERO
    """What is known, when `cost_usd` is not."""
    historical_usd: Decimal = ZERO
    historical_unknown: int = 0


class Summary(Model, frozen=True, gc=False):
    key: str
    size: int
    """The bytes of the journal that this reflects. 0 for a tree that is gone."""
    updated_at: datetime | None = None
    created_at: datetime | None = None
    title: str = ""
    agent: str = ""
    workspace: WorkspaceRef | None = None
    project: str | None = None
    standing: Standing | None = None
    """That of its latest run."""
    run: str | None = None
    runs: int = 0
    sessions: int = 0
    threads: tuple[ThreadSummary, ...] = ()
    spend: tuple[Bucket, ...] = ()
    unfinished: tuple[str, ...] = ()
    """The owners that have work to finish here."""
    forked: bool = False
    """It holds a fork, which needs another tree."""
    damage: str | None = None
    indexed_at: datetime | None = None
    """When the row was appended. No row before it is about anything later."""

    @property
    def recency(self) -> float:
        return self.updated_at.timestamp() if self.updated_at else 0

    @property
    def root(self) -> str:
        return root_of_key(self.key)

    @property
    def is_session(self) -> bool:
        return self.key.startswith("ses_")

    def aliases(self) -> list[Alias]:
        names = [thread.id for thread in self.threads] + [self.root] * (self.root != self.key)
        return [(name, self.key) for name in names]


_decode = msgspec.json.Decoder(Summary).decode


def folder_for(home: Home, key: str) -> Path:
    return tombstones_folder(home) / key if key.startswith(DELETED) else folder_of(home, key)


def every_key(home: Home) -> list[str]:
    """Trees, operations and tombstones. This scans the Home."""
    return list(filter(_KEY.fullmatch, all_keys(home) + tombstone_keys(home)))


def strays(home: Home) -> list[str]:
    """What only looks like a tree, such as a file manager's `ses_… copy`. It would double the spend."""
    return sorted(filterfalse(_KEY.fullmatch, all_keys(home)))


def thread_totals(tree: Tree, thread: Thread) -> Totals:
    """A thread's spend with its hooks' agents and its children. Default threads share one session."""
    if thread.session != tree.root:
        return tree.state(Spend).subtree(thread.session)
    runs = {thread.created.run, thread.run, *tree.state(Activity).runs_of_thread.get(thread.id, ())}
    spent = tree.state(Ledger).runs
    return Totals.sum(spent[run] for run in runs if run in spent)


def known_cost(totals: Totals) -> Decimal | None:
    return None if totals.unknown_calls else totals.known


def summarize(tree: Tree) -> Summary:
    tree.load(*FOLDS)
    sessions, threads = tree.state(Sessions), tree.state(Threads)
    rows = tuple(_summarize_thread(tree, thread) for thread in threads)
    latest = next(reversed(sessions.runs.values()), None)
    owners = [run.started.owner for run in sessions.unfinished()] + [row.standing.owner for row in rows]
    summary = Summary(
        tree.key,
        tree.size,
        tree.state(Activity).updated_at,
        project=next((thread.task.project for thread in threads if thread.task), None),
        standing=run_standing(tree, latest) if latest else None,
        run=latest.started.id if latest else None,
        runs=len(sessions.runs),
        sessions=len(sessions.sessions),
        threads=rows,
        forked=any(thread.created.inherited for thread in threads),
        spend=tuple(tree.state(Buckets).all()),
        unfinished=tuple(sorted({owner for owner in owners if owner})),
    )
    if tree.key.startswith(DELETED):
        return msgspec.structs.replace(summary, project=tree.state(Tombstone).project)
    if root := sessions.sessions.get(tree.root):
        return msgspec.structs.replace(
            summary,
            created_at=root.created_at,
            title=root.title[:TITLE],
            agent=root.agent,
            workspace=root.workspace,
            project=summary.project or (root.workspace.name if root.workspace else None),
        )
    return summary


def _summarize_thread(tree: Tree, thread: Thread) -> ThreadSummary:
    created, totals = thread.created, thread_totals(tree, thread)
    return ThreadSummary(
        thread.id,
        created.kind,
        created.template,
        created.message[:TITLE],
        thread_standing(tree, thread),
        thread.session,
        thread.run,
        thread.step_count,
        None if thread.ending else ", ".join(map(str, thread.at)),
        known_cost(totals),
        thread.created_at,
        thread.updated_at,
        thread.ending.approved if thread.ending else thread.approved,
        created.parent,
        f"{thread.task.project}/{thread.task.id}" if thread.task else None,
        thread.cleaned,
        totals.known if totals.unknown_calls else ZERO,
        totals.historical,
        totals.historical_unknown,
    )


def read_whole_lines(home: Home, key: str, *reducers: type[Reducer]) -> tuple[Tree, str | None]:
    """The tree as far as it verifies, and what is wrong with it from there on."""
    tree = Tree(folder_for(home, key))
    tree.load(*reducers)
    try:
        tree.refresh()
    except DamageError as error:
        return tree, str(error)
    return tree, None


def read_summary(home: Home, key: str) -> Summary:
    """From the journal itself. Damage is named, and what comes before it still counts."""
    if not (size := journal_size(home, key)):
        return Summary(key, 0)
    tree, damage = read_whole_lines(home, key, *FOLDS)
    return msgspec.structs.replace(summarize(tree), size=size, damage=damage) if damage else summarize(tree)


def journal_size(home: Home, key: str) -> int:
    parent = home.sessions if key.startswith("ses_") else folder_for(home, key).parent
    try:
        return os.stat(f"{parent}/{key}/{JOURNAL}").st_size
    except (FileNotFoundError, NotADirectoryError):
        return 0


def indexed(home: Home, passing: Mapping[str, bytes] | None = None) -> Iterator[Summary]:
    """The index as it stands, with the journal standing in for a row that cannot be read.

    A row is left out if it begins as `passing` says for its key.
    """
    for key, row in Index(home).rows():
        if passing and (opening := passing.get(key)) and row.startswith(opening):
            continue
        try:
            yield _decode(row)
        except msgspec.DecodeError:
            yield read_summary(home, key)


def summaries(home: Home, passing: Mapping[str, bytes] | None = None) -> Iterator[Summary]:
    """Every tree as it is now, the most recently active first. It reads only as far as it is asked to.

    The index is written when a tree comes to rest, so only those in the pending ledger can be ahead of it.
    """
    pending = PendingLedger(home).listed()
    if pending is None or not Index(home).exists():
        yield from verified_summaries(home)
        return
    queue = [
        (-each.recency, each.key, each) for each in newest_first(read_summary(home, key) for key in pending)
    ]
    heapq.heapify(queue)
    for summary in indexed(home, passing):
        if summary.size and summary.key not in pending:
            heapq.heappush(queue, (-summary.recency, summary.key, summary))
            bound = summary.indexed_at.timestamp() if summary.indexed_at else summary.recency
            while queue and -queue[0][0] >= bound:
                yield heapq.heappop(queue)[2]
    yield from (entry[2] for entry in sorted(queue))


def unsettled(home: Home) -> list[Summary]:
    """The trees in which this Home has work running or waiting, which the ledger keeps listed."""
    pending = PendingLedger(home).listed()
    if pending is None:
        me = identity(home)
        return [each for each in verified_summaries(home) if me in each.unfinished]
    return newest_first(read_summary(home, key) for key in pending)


def all_summaries(home: Home) -> Iterable[Summary]:
    """The same as `summaries`, without the cost of their order."""
    pending = PendingLedger(home).listed()
    if pending is None or not Index(home).exists():
        return verified_summaries(home)
    ahead = set(pending)
    rested = (each for each in indexed(home) if each.size and each.key not in ahead)
    return chain(newest_first(read_summary(home, key) for key in pending), rested)


def verified_summaries(home: Home, known: Iterable[Summary] = ()) -> list[Summary]:
    """Trust only the rows that match their journal's length. This scans the Home."""
    rows = {summary.key: summary for summary in chain(indexed(home), known)}
    return newest_first(
        rows[key] if key in rows and rows[key].size == journal_size(home, key) else read_summary(home, key)
        for key in every_key(home)
    )


def newest_first(found: Iterable[Summary]) -> list[Summary]:
    present = [summary for summary in found if summary.size]
    return sorted(present, key=lambda each: each.recency, reverse=True)


def write_index(home: Home, newest: list[Summary]) -> None:
    rows = (msgspec.json.encode(msgspec.structs.replace(each, indexed_at=None)) for each in reversed(newest))
    Index(home).replace(rows, (alias for summary in newest for alias in summary.aliases()))


def add_to_index(home: Home, *added: Summary) -> None:
    index, now = Index(home), datetime.now(UTC)
    if not index.exists():
        write_index(home, verified_summaries(home, added))
    rows = (msgspec.json.encode(msgspec.structs.replace(summary, indexed_at=now)) for summary in added)
    index.add(b"\n".join(rows), (alias for summary in added for alias in summary.aliases()))
