"""`cortexfs delegate`."""

from pathlib import Path
from typing import Any

import click

from cortexfs.cli.completion import agent_names, session_ids
from cortexfs.cli.invocation import Invocation, current_folder, invoked, read_text
from cortexfs.cli.output import echo, echo_json, fields, note, table
from cortexfs.cli.running import Runner, runs
from cortexfs.config.documents import Document
from cortexfs.config.source import to_text
from cortexfs.delegation.admission import Concurrency
from cortexfs.delegation.events import OutputContract, WorktreeRequest
from cortexfs.delegation.outputs.progress import describe
from cortexfs.delegation.outputs.results import worktree_fate
from cortexfs.errors import CortexError
from cortexfs.reports.phrases import usd
from cortexfs.reports.sessions import DelegationDetail, DelegationRow
from cortexfs.runtime.api import delegations as api
from cortexfs.runtime.operations import ById, Nothing


@click.group()
def delegate() -> None:
    """Give bounded tasks to child sessions, and read their results."""


@delegate.command()
@click.argument("agent", shell_complete=agent_names)
@click.argument("prompt")
@click.option("--description", default="", help="A few words for lists.")
@click.option(
    "--session", metavar="ID", shell_complete=session_ids, help="The parent. Default: a new root session."
)
@click.option("--reuse", metavar="ID", help="An idle child session to give the task to.")
@click.option("--category", metavar="NAME", help="One of `cortex.categories` in the settings.")
@click.option(
    "--output",
    "mode",
    type=click.Choice(["summary", "final_response", "structured"]),
    help="The form of the result.",
)
@click.option(
    "--schema",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The JSON Schema of a structured result.",
)
@click.option(
    "--max-repair-turns",
    type=click.IntRange(0, 3),
    default=1,
    metavar="N",
    help="Chances to mend a structured result.",
)
@click.option("--max-output-tokens", type=click.IntRange(1), metavar="N", help="For each model call.")
@click.option("--worktree", is_flag=True, help="Work in a new Git worktree.")
@runs
def start(
    runner: Runner,
    /,
    prompt: str,
    mode: Any,
    schema: Path | None,
    max_repair_turns: int,
    worktree: bool,
    **plain: Any,
) -> None:
    """Give a task to an agent, and print its result.

    PROMPT may be - for stdin. With --detach, it prints the delegation's id at once.
    """
    if schema and mode not in (None, "structured"):
        raise CortexError("--schema goes with --output structured.")
    wanted = Document(str(schema), to_text(schema.read_bytes(), str(schema)), []).data if schema else None
    order = api.Delegate(
        prompt=read_text(prompt),
        workspace=current_folder(),
        output=OutputContract(mode or ("structured" if schema else "summary"), wanted, max_repair_turns),
        worktree=WorktreeRequest() if worktree else None,
        **plain,
        **runner.terms,
    )
    runner.run(api.start_delegation, order)


@delegate.command("list")
@click.option("--session", metavar="ID", required=True, shell_complete=session_ids, help="The parent.")
@invoked
def list_delegations(cli: Invocation, session: str) -> None:
    """List the delegations that a session launched, newest first."""

    def as_text(rows: list[DelegationRow]) -> None:
        table(
            ["id", "status", "agent", "session", "cost", "description"],
            [
                (r.id, r.status, r.agent, r.session_id, usd(r.cost_usd), r.error or r.description)
                for r in rows
            ],
            empty=f"{session} has delegated nothing.",
        )

    cli.show(cli.call(api.list_delegations, api.ByParent(session)), as_text)


@delegate.command()
@click.argument("id")
@invoked
def output(cli: Invocation, id: str) -> None:
    """Print a delegation's result, or how it stands."""

    def as_text(row: DelegationDetail) -> None:
        if row.output_mode == "structured" and row.status == "completed":
            echo_json(row.output)
        elif row.output:
            echo(str(row.output))
        if row.status != "completed":
            note(": ".join(filter(None, (f"{id} is {row.status}", row.error))))
        if row.status == "running":
            note(
                "\n".join([*map(describe, row.progress.tools), row.progress.activity]).strip() or "Thinking."
            )
        if row.worktree:
            note(worktree_fate(row.worktree))

    cli.show(cli.call(api.show_delegation, ById(id)), as_text)


@delegate.command()
@click.argument("id")
@invoked
def cancel(cli: Invocation, id: str) -> None:
    """Cancel a delegation and those below it."""
    cli.show(cli.call(api.cancel_delegation, ById(id)), lambda _: note(f"Cancelled {id}."))


@delegate.command()
@invoked
def concurrency(cli: Invocation) -> None:
    """Show the limits on delegations, and how many run and queue."""

    def as_text(report: Concurrency) -> None:
        loads = [
            f"{name}: {load.running} running, {load.queued} queued" for name, load in report.per_agent.items()
        ]
        fields(
            {
                "Limit": f"{report.effective} ({report.source})",
                "Memory": report.memory_pressure_reason,
                "Each agent": report.per_agent_limit,
                "Running": report.running,
                "Queued": report.queued,
                "Agents": "\n".join(loads),
            }
        )

    cli.show(cli.call(api.concurrency, Nothing()), as_text)
