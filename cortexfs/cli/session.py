"""`cortexfs session`."""

import sys
import textwrap
from typing import TYPE_CHECKING

import click

from cortexfs.cli.completion import session_ids
from cortexfs.cli.data import note_kept
from cortexfs.cli.invocation import Invocation, invoked, read_text
from cortexfs.cli.output import echo, fields, local_time, note, one_line, print_exactly, table
from cortexfs.cli.quantities import mebibytes
from cortexfs.cli.stats import account_fields
from cortexfs.home.model import to_json
from cortexfs.record.messages import AssistantMessage, Message, Text, ToolCall, ToolMessage
from cortexfs.reports import evidence
from cortexfs.reports.phrases import cost, usd
from cortexfs.reports.search import LIMIT, Match
from cortexfs.reports.sessions import SessionRow, session_named
from cortexfs.reports.transcript import PREVIEW, TOOL_PREVIEW
from cortexfs.runtime.api import sessions as api
from cortexfs.runtime.operations import ById
from cortexfs.text import safe, shorten

if TYPE_CHECKING:
    from cortexfs.archive.deleting.removal import Removal


@click.group()
def session() -> None:
    """Read, search, steer and delete sessions."""


@session.command("list")
@click.option("--all", "everything", is_flag=True, help="Every root session, not only the latest.")
@invoked
def list_sessions(cli: Invocation, everything: bool) -> None:
    """List root sessions, newest first."""
    cli.show(cli.call(api.list_sessions, api.Listing(everything)), _rows)


@session.command()
@click.argument("id", shell_complete=session_ids)
@click.option("--full", is_flag=True, help="Shorten no message, and include the model's reasoning.")
@click.option("--attempt", metavar="N|ID", help="One request to the model, with its usage and price basis.")
@click.option("--request", "side", flag_value="request", help="Only the attempt's request, byte for byte.")
@click.option("--response", "side", flag_value="response", help="Only the attempt's response, byte for byte.")
@click.option("--tool", metavar="CALL", help="Only the whole result of one tool call.")
@invoked
def show(
    cli: Invocation, id: str, full: bool, attempt: str | None, side: evidence.Side | None, tool: str | None
) -> None:
    """Show a session's messages, tool calls, attempts and cost. A thread's or run's id works too."""
    if (side and not attempt) or (attempt and tool):
        raise click.UsageError("--request and --response go with --attempt, and --tool goes alone.")
    cli.prepare()
    id = session_named(cli.home, id)
    if tool:
        _raw(evidence.tool_original(cli.home, id, tool))
    elif attempt and side:
        _raw(evidence.attempt_body(cli.home, id, attempt, side))
    elif attempt:
        cli.show(cli.call(api.show_attempt, api.ByAttempt(id, attempt)), _attempt)
    elif id.startswith("op_"):
        cli.show(cli.call(api.list_attempts, ById(id)), _attempts)
    else:
        cli.show(cli.call(api.show_session, ById(id)), lambda found: _session(found, full))


@session.command()
@click.argument("text")
@click.option("--all", "everything", is_flag=True, help=f"Every match, not only the latest {LIMIT}.")
@invoked
def search(cli: Invocation, text: str, everything: bool) -> None:
    """Find TEXT, in any case, in messages, tool calls and their results."""
    found = cli.call(api.search_sessions, api.Search(read_text(text), everything))
    cli.show(found, lambda matches: _matches(matches, everything))


@session.command()
@click.argument("id", shell_complete=session_ids)
@click.argument("text")
@invoked
def steer(cli: Invocation, id: str, text: str) -> None:
    """Add TEXT to the session's next model call."""
    done = cli.call(api.steer_session, api.Steer(id, read_text(text)))
    cli.show(done, lambda _: note(f"The message is in the inbox of {id}, for its next model call."))


@session.command()
@click.argument("id", shell_complete=session_ids)
@invoked
def cancel(cli: Invocation, id: str) -> None:
    """Cancel the session's work, and that of its descendants."""
    cli.show(cli.call(api.cancel_session, ById(id)), lambda _: note(f"Cancelled {id}."))


@session.command()
@click.argument("id", shell_complete=session_ids)
@invoked
def delete(cli: Invocation, id: str) -> None:
    """Delete a root session with its descendants and their evidence. Its cost stays in the totals."""
    from cortexfs.runtime.api.deletion import delete_session

    cli.show(cli.call(delete_session, ById(id)), _deleted)


def _deleted(removal: "Removal") -> None:
    note(f"Deleted {removal.sessions[0].id}, which freed {mebibytes(removal.freed_bytes)}.")
    note_kept(removal)


def _status(status: str, reason: str | None) -> str:
    return status if reason in (None, status) else f"{status} ({reason})"


def _rows(rows: list[SessionRow]) -> None:
    table(
        ["session", "status", "agent", "cost", "updated", "title"],
        (
            [
                *(row.id, _status(row.status, row.stop_reason), row.agent),
                cost(row.cost_usd, row.known_cost_usd, row.historical_usd, row.historical_unknown),
                *(local_time(row.updated_at), row.damage or row.title),
            ]
            for row in rows
        ),
        empty="No sessions yet. `cortexfs send MESSAGE` starts one.",
    )


def _matches(matches: list[Match], everything: bool) -> None:
    rows = ([each.session_id, local_time(each.at), each.agent, each.role, each.excerpt] for each in matches)
    table(["session", "when", "agent", "role", "text"], rows, empty="Nothing matches.")
    if len(matches) == LIMIT and not everything:
        note(f"These are the latest {LIMIT} matches; --all shows every one.")


def _session(found: evidence.SessionDetail, full: bool) -> None:
    fields(
        {
            "Session": found.id,
            "Parent": found.parent_id,
            "Title": found.title,
            "Agent": found.agent,
            "Status": _status(found.status, found.stop_reason),
            "Workspace": found.workspace and found.workspace.name,
            "Runs": "\n".join(
                " ".join(filter(None, (run.id, run.thread_id, run.status))) for run in found.runs
            ),
            "Children": "\n".join(found.children),
            "Inbox": "\n".join(f"{mail.kind}: {one_line(mail.text)}" for mail in found.inbox),
            **account_fields(found.accounting),
        }
    )
    for message in found.messages:
        _message(message, found.agent, full)
    echo()
    _attempts(found.attempts)


def _attempts(attempts: list[evidence.AttemptRow]) -> None:
    rows = (
        [
            each.number,
            local_time(each.started_at),
            each.model,
            each.status,
            usd(each.cost_usd),
            each.error or "",
        ]
        for each in attempts
    )
    table(["attempt", "when", "model", "status", "cost", "error"], rows, empty="It made no call of its own.")


def _message(message: Message, agent: str, full: bool) -> None:
    def block(title: str, text: str, limit: int, color: str) -> None:
        echo(f"\n{title}", color=color)
        echo(textwrap.indent(safe(text if full else shorten(text, limit)).rstrip(), "  "))

    if isinstance(message, ToolMessage):
        title = f"{'error' if message.is_error else 'result'} of {one_line(message.call)}"
        block(title, message.text, TOOL_PREVIEW, "red" if message.is_error else "blue")
    elif isinstance(message, AssistantMessage):
        for part in message.parts:
            if isinstance(part, ToolCall):
                block(one_line(f"{part.name} ({part.id})"), part.arguments, TOOL_PREVIEW, "blue")
            elif full or isinstance(part, Text):
                block(agent if isinstance(part, Text) else "reasoning", part.text, PREVIEW, "green")
    else:
        attached = "".join(f"\n[attached: {each.name}]" for each in message.attachments)
        block(message.origin.kind if message.origin else "user", message.text + attached, PREVIEW, "cyan")


def _attempt(found: evidence.AttemptDetail) -> None:
    row = found.attempt
    fields(
        {
            "Attempt": f"{row.id} (call {row.call_id}, {row.purpose})",
            "Model": f"{row.model} through {row.api}, profile {row.profile}",
            "URL": row.url,
            "Status": f"{row.status} (HTTP {row.http_status})" if row.http_status else row.status,
            "Error": row.error,
            "Gap": row.gap,
            "Usage": row.usage and to_json(row.usage).decode(),
            "Cost": row.cost.unknown if row.cost and row.cost.unknown else usd(row.cost_usd),
            "Prices": row.cost
            and row.cost.basis
            and ", ".join(f"{k} {v}" for k, v in row.cost.basis.items()),
            "Masked": "A secret was taken out of the bodies." if row.masked else None,
        }
    )
    for title, body in (("Request", found.request), ("Response", found.response)):
        echo(f"\n{title}", color="cyan")
        echo("Not recorded." if body is None else body)


def _raw(data: bytes) -> None:
    """Exact in a pipe or a file. A terminal gets text that cannot steer it."""
    if sys.stdout.isatty():
        echo(data.decode(errors="replace"))
    else:
        print_exactly(data)
