"""What the whole Home has spent, from the index."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from functools import cache
from itertools import takewhile

from cortexfs.home.model import Model, Shape
from cortexfs.home.paths import Home
from cortexfs.record.accounting import Accounting, Totals
from cortexfs.reports.index import Index
from cortexfs.reports.spend import SLOT, Bucket, spend_of_copies
from cortexfs.reports.summaries import (
    Summary,
    all_summaries,
    newest_first,
    read_summary,
    read_whole_lines,
    summaries,
)

NO_PROJECT = "(none)"


class Share(Shape, frozen=True):
    name: str
    known_usd: Decimal
    """Billed money and subscription equivalents, without the calls of unknown cost."""
    accounting: Accounting


class HomeStats(Shape, frozen=True):
    since: datetime | None
    sessions: int
    runs: int
    threads: int
    known_usd: Decimal
    accounting: Accounting
    by_day: list[Share]
    by_project: list[Share]
    by_agent: list[Share]
    by_model: list[Share]
    damaged: list[str]
    """Journals that count only up to their damage."""


def shares(groups: Mapping[str, Iterable[Totals]]) -> list[Share]:
    """The dearest first."""
    summed = {name: Totals.sum(parts) for name, parts in groups.items()}
    found = [Share(name, totals.known, totals.accounting()) for name, totals in summed.items()]
    return sorted(found, key=lambda share: (-share.known_usd, share.name))


def home_stats(home: Home, since: datetime | None = None) -> HomeStats:
    """Days are those of this machine's clock."""
    census = _Census(home, _active_since(home, since) if since else all_summaries(home))
    day_of = cache(lambda at: at.astimezone().date().isoformat())
    cells = defaultdict[tuple[str, str, str, str], list[Totals]](list)
    for project, bucket in census.spend(since):
        cells[day_of(bucket.at), project, bucket.agent, bucket.model].append(bucket.totals)
    days, projects, agents, models = groups = [defaultdict[str, list[Totals]](list) for _ in range(4)]
    for names, parts in cells.items():
        totals = Totals.sum(parts)
        for group, name in zip(groups, names, strict=True):
            group[name].append(totals)
    total = Totals.sum(totals for parts in days.values() for totals in parts)
    return HomeStats(
        since,
        census.sessions,
        census.runs,
        census.threads,
        total.known,
        total.accounting(),
        sorted(shares(days), key=lambda share: share.name, reverse=True),
        shares(projects),
        shares(agents),
        shares(models),
        census.damaged,
    )


def spent_since(home: Home, moment: datetime) -> Totals:
    """From the start of that quarter of an hour. It reads only the trees that were active since."""
    return Totals.sum(bucket.totals for _, bucket in _Census(home, _active_since(home, moment)).spend(moment))


def spent_in(home: Home, sessions: Iterable[str]) -> Totals:
    """By these root sessions, with their merged branches, and also after they were deleted."""
    index = Index(home)
    keys = {key for root in sessions for key in (root, *index.keys_for(root))}
    found = newest_first(read_summary(home, key) for key in keys)
    return Totals.sum(bucket.totals for _, bucket in _Census(home, found).spend())


class _Spent(Model, frozen=True, gc=False):
    key: str
    project: str
    buckets: tuple[Bucket, ...]


class _Census:
    """One pass over summaries. It keeps only their spend, by root, so that copies of a tree count once."""

    def __init__(self, home: Home, found: Iterable[Summary]) -> None:
        self._home = home
        self._first: dict[str, _Spent] = {}
        self._further: dict[str, list[str]] = {}
        self.damaged: list[str] = []
        self.sessions = self.runs = self.threads = 0
        for summary in found:
            root = key = summary.key
            if "." in key:
                root = summary.root
            if root in self._first:
                self._further.setdefault(root, []).append(key)
            else:
                self._first[root] = _Spent(key, summary.project or NO_PROJECT, summary.spend)
            if summary.is_session:
                self.sessions += 1
                self.runs += summary.runs
                self.threads += len(summary.threads)
            if summary.damage:
                self.damaged.append(summary.damage)

    def spend(self, since: datetime | None = None) -> Iterator[tuple[str, Bucket]]:
        start = _slot_start(since)
        for root, first in self._first.items():
            further = self._further.get(root)
            for bucket in self._of_copies(first.key, *further) if further else first.buckets:
                if not start or bucket.at.timestamp() >= start:
                    yield first.project, bucket

    def _of_copies(self, *keys: str) -> list[Bucket]:
        return spend_of_copies(read_whole_lines(self._home, key)[0] for key in keys)


def _active_since(home: Home, since: datetime) -> Iterator[Summary]:
    start = _slot_start(since)
    return takewhile(lambda summary: summary.recency >= start, summaries(home))


def _slot_start(moment: datetime | None) -> float:
    return moment.timestamp() // SLOT * SLOT if moment else 0
