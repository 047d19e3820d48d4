"""`cortexfs stats`."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import click

from cortexfs.cli import charts
from cortexfs.cli.completion import run_ids
from cortexfs.cli.invocation import Invocation, invoked
from cortexfs.cli.output import duration, echo, fields, local_time, note, one_line, table
from cortexfs.cli.quantities import AGE
from cortexfs.home.model import to_json
from cortexfs.record.accounting import Accounting
from cortexfs.reports.phrases import cost, counted, usd
from cortexfs.reports.run_stats import Comparison, RunStats, SessionShare, StepShare
from cortexfs.reports.stats import HomeStats, Share
from cortexfs.runtime.api import stats as api
from cortexfs.runtime.operations import ById

ROWS = 20

Spender = Share | StepShare | SessionShare | RunStats


@click.command()
@click.option(
    "--run",
    metavar="ID",
    shell_complete=run_ids,
    help="One run with its descendants, or all runs of a thread or session.",
)
@click.option("--compare", nargs=2, metavar="A B", shell_complete=run_ids, help="Two runs side by side.")
@click.option("--since", type=AGE, help="Only the Home's spend of this long, such as 12h or 7d.")
@click.option("--all", "everything", is_flag=True, help=f"Do not stop a table at {ROWS} rows.")
@invoked
def stats(
    cli: Invocation,
    run: str | None,
    compare: tuple[str, str] | None,
    since: timedelta | None,
    everything: bool,
) -> None:
    """Show tokens and cost, for the whole Home or for one run."""
    if sum(option is not None for option in (run, compare, since)) > 1:
        raise click.UsageError("Give only one of --run, --compare and --since.")
    limit = None if everything else ROWS
    if compare:
        cli.show(cli.call(api.compare_runs, api.Pair(*compare)), _comparison)
    elif run is not None:
        cli.show(cli.call(api.run_stats, ById(run)), lambda found: _run(found, limit))
    else:
        period = api.Period(None if since is None else datetime.now(UTC) - since)
        cli.show(cli.call(api.home_stats, period), lambda found: _home(found, limit))


def _cost(share: Spender) -> str:
    total, money = None if share.accounting.unknown_calls else share.known_usd, share.accounting.usd
    return cost(total, share.known_usd, money.historical, money.historical_unknown)


def _worth(share: Spender) -> Decimal:
    """An imported run adds nothing to this Home's spend, but it was not free."""
    return share.known_usd + share.accounting.usd.historical


def _is_imported(accounting: Accounting) -> bool:
    return bool(accounting.usd.historical or accounting.usd.historical_unknown)


def account_fields(accounting: Accounting) -> dict[str, object]:
    money, tokens, unknown = accounting.usd, accounting.tokens, accounting.unknown_calls
    parts = {"estimated": money.estimated, "reported by providers": money.reported}
    covered, cached = (
        money.subscription_equivalent,
        f"{tokens.cache_read:,} read, {tokens.cache_write:,} written",
    )
    basis = ", ".join(f"{usd(amount)} {label}" for label, amount in parts.items() if amount)
    imported = cost(None if money.historical_unknown else money.historical, money.historical)
    return {
        "Billed": usd(money.total) + f" ({basis})" * bool(basis),
        "Subscription": f"{usd(covered)} at API prices" if covered else None,
        "Historical": f"{imported}, spent before an import" if _is_imported(accounting) else None,
        "Calls": f"{accounting.calls:,} in {counted(accounting.attempts, 'attempt')}"
        + f", {unknown:,} of unknown cost" * bool(unknown),
        "Tokens in": f"{tokens.input:,} uncached; cache: {cached}",
        "Tokens out": f"{tokens.output:,}"
        + f", of which {tokens.reasoning:,} reasoning" * bool(tokens.reasoning),
    }


def _home(found: HomeStats, limit: int | None) -> None:
    counts = ", ".join(
        map(counted, (found.sessions, found.runs, found.threads), ("session", "run", "thread"))
    )
    fields({"Since": local_time(found.since), "Records": counts, **account_fields(found.accounting)})
    groups = {
        "day": found.by_day,
        "project": found.by_project,
        "agent": found.by_agent,
        "model": found.by_model,
    }
    for title, shares in groups.items():
        _shares(title, shares, limit)
    for damage in found.damaged:
        note(f"Counted only up to its damage: {damage}", color="yellow")


def _run(found: RunStats, limit: int | None) -> None:
    unobserved = found.unobserved_attempts
    fields(
        {
            "Run": ", ".join(found.runs),
            "Session": found.session_id,
            "Thread": found.thread_id,
            **_outline(found),
            "Gaps": "\n".join(found.gaps),
            **account_fields(found.accounting),
            "Unknown": "\n".join(found.unknown_because),
            "Unobserved": f"{unobserved} attempts are an agent program's own report" if unobserved else None,
        }
    )
    _shares("agent", found.by_agent, limit)
    _shares("model", found.by_model, limit)
    if len(found.by_purpose) > 1:
        _shares("purpose", found.by_purpose, limit)
    if len(found.by_step) > 1:
        names = [f"{each.step} {each.agent}" + f":{each.stage}" * bool(each.stage) for each in found.by_step]
        _timeline("step", list(zip(names, found.by_step, strict=True)), limit)
    if len(found.by_session) > max(len(found.by_step), 1):
        _timeline("session", [(f"{each.session_id} {each.agent}", each) for each in found.by_session], limit)


def _outline(found: RunStats) -> dict[str, object]:
    context, reason = found.context, found.stop_reason
    return {
        "Status": found.status + f" ({reason})" * (reason not in (None, found.status)),
        "Recording": found.recording,
        "Started": local_time(found.started_at),
        "Took": None if found.duration_ms is None else duration(found.duration_ms / 1000),
        "Context": f"{context.messages} earlier messages ({context.fingerprint[:12]})"
        if context and context.messages
        else None,
    }


def _shares(title: str, shares: Sequence[Share], limit: int | None) -> None:
    if not shares:
        return
    largest = max(share.known_usd for share in shares)
    echo()
    table(
        [title, "calls", "in", "cached", "out", "cost", ""],
        (
            [
                each.name,
                *_counts(each.accounting),
                _cost(each),
                charts.bar(each.known_usd, largest),
            ]
            for each in shares[:limit]
        ),
    )
    _say_rest(len(shares), limit, "more")


def _counts(accounting: Accounting) -> list[str | None]:
    """Imported calls and their tokens are not counted, which is not to say that there were none."""
    tokens, imported = accounting.tokens, _is_imported(accounting) and not accounting.calls
    counts = (accounting.calls, tokens.input + tokens.cache_write, tokens.cache_read, tokens.output)
    return [None if imported else f"{count:,}" for count in counts]


def _timeline(title: str, rows: Sequence[tuple[str, StepShare | SessionShare]], limit: int | None) -> None:
    first = min(each.started_at for _, each in rows)
    last = max(each.ended_at or each.started_at for _, each in rows)
    dearest = {name for name, _ in sorted(rows, key=lambda row: -_worth(row[1]))[:limit]}
    echo()
    table(
        [title, "calls", "cost", "time", "timeline"],
        (
            [
                name,
                _counts(each.accounting)[0],
                _cost(each),
                duration((each.ended_at - each.started_at).total_seconds()) if each.ended_at else None,
                charts.span(each.started_at, each.ended_at or last, first, last),
            ]
            for name, each in rows
            if name in dearest
        ),
    )
    _say_rest(len(rows), limit, "cheaper ones")


def _say_rest(count: int, limit: int | None, what: str) -> None:
    if limit and count > limit:
        echo(f"… and {count - limit:,} {what}; --all shows them.")


def _comparison(found: Comparison) -> None:
    a, b = (_column(side) for side in (found.a, found.b))
    table(["", "first", "second"], ([name, a[name], b[name]] for name in a if a[name] or b[name]))
    unknown = any(side.accounting.unknown_calls or side.unknown_because for side in (found.a, found.b))
    if _worth(found.a) and not unknown:
        change = _worth(found.b) / _worth(found.a) - 1
        relation = f"{abs(change):.0%} {'more' if change > 0 else 'less'} than" if change else "the same as"
        echo(f"\nThe second run cost {relation} the first.")
    echo()
    if found.configuration:
        rows = ([each.path, _value(each.a), _value(each.b)] for each in found.configuration)
        table(["differs in", "first", "second"], rows)
    else:
        echo("The configuration was the same.")
    if not found.same_message:
        echo("The runs were given different messages.", color="yellow")
    if not found.same_context:
        echo("The runs began from different histories, which changes their cost too.", color="yellow")


def _column(found: RunStats) -> dict[str, object]:
    counts = zip(
        ("Calls", "Tokens in", "Tokens cached", "Tokens out"), _counts(found.accounting), strict=True
    )
    return {
        "Run": found.run_id,
        **_outline(found),
        "Steps": len(found.by_step),
        **dict(counts),
        "Cost": _cost(found),
    }


def _value(value: object) -> str | None:
    return (
        None if value is None else one_line(value if isinstance(value, str) else to_json(value).decode(), 40)
    )
