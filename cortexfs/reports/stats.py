"""What the whole Home has spent, from the index."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from decimal import Decimal
from itertools import takewhile

from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record.accounting import Accounting, Totals
from cortexfs.reports.spend import SLOT, Bucket, spend_of_copies
from cortexfs.reports.summaries import Summary, read_whole_lines, summaries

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
    found = _active_since(home, since)
    days, projects, agents, models = (defaultdict[str, list[Totals]](list) for _ in range(4))
    for project, bucket in _spend(home, found, since):
        days[bucket.at.astimezone().date().isoformat()].append(bucket.totals)
        projects[project].append(bucket.totals)
        agents[bucket.agent].append(bucket.totals)
        models[bucket.model].append(bucket.totals)
    by_day = {day: [Totals.sum(parts)] for day, parts in days.items()}
    total = Totals.sum(parts[0] for parts in by_day.values())
    sessions = [summary for summary in found if summary.is_session]
    return HomeStats(
        since,
        len(sessions),
        sum(summary.runs for summary in sessions),
        sum(len(summary.threads) for summary in sessions),
        total.known,
        total.accounting(),
        sorted(shares(by_day), key=lambda share: share.name, reverse=True),
        shares(projects),
        shares(agents),
        shares(models),
        [summary.damage for summary in found if summary.damage],
    )


def spent_since(home: Home, moment: datetime) -> Totals:
    """From the start of that quarter of an hour. It reads only the trees that were active since."""
    return Totals.sum(bucket.totals for _, bucket in _spend(home, _active_since(home, moment), moment))


def _active_since(home: Home, since: datetime | None) -> list[Summary]:
    start = _slot_start(since)
    return list(takewhile(lambda summary: summary.recency >= start, summaries(home)))


def _spend(home: Home, found: Iterable[Summary], since: datetime | None) -> Iterator[tuple[str, Bucket]]:
    families = defaultdict[str, list[Summary]](list)
    for summary in found:
        families[summary.root].append(summary)
    start = _slot_start(since)
    for first, *others in families.values():
        copies = (read_whole_lines(home, each.key)[0] for each in (first, *others))
        for bucket in spend_of_copies(copies) if others else first.spend:
            if bucket.at.timestamp() >= start:
                yield first.project or NO_PROJECT, bucket


def _slot_start(moment: datetime | None) -> float:
    return moment.timestamp() // SLOT * SLOT if moment else 0
