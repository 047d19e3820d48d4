"""`cortexfs thread`."""

import asyncio

import click

from cortexfs.cli import thread_text
from cortexfs.cli.answer import show_delivered
from cortexfs.cli.completion import agent_names, runnable_names, thread_ids
from cortexfs.cli.invocation import Invocation, current_folder, invoked, read_text
from cortexfs.cli.output import note
from cortexfs.cli.running import Runner, runs
from cortexfs.cli.viewers import open_viewer
from cortexfs.config.library import Config
from cortexfs.config.source import Kind
from cortexfs.errors import CortexError, Exit, NotFoundError
from cortexfs.runtime.api import threads as api
from cortexfs.runtime.api.owner import overview
from cortexfs.runtime.following import follow_thread
from cortexfs.runtime.operations import ById, Nothing

thread_id = click.argument("id", shell_complete=thread_ids)
optional_id = click.argument("id", required=False, shell_complete=thread_ids)


def _newest(cli: Invocation) -> str:
    for row in cli.call(api.list_threads, api.Listing()):
        if row.parent_id is None:
            return row.id
    raise NotFoundError("There is no recent thread. `cortexfs thread list --all` shows all.")


def _only_live(cli: Invocation) -> str:
    live = [row.id for row in cli.call(overview, Nothing()).threads if row.parent_id is None]
    if len(live) != 1:
        raise CortexError(f"Say which thread: {', '.join(live)}." if live else "No thread runs or waits.")
    return live[0]


@click.group()
def thread() -> None:
    """Run a team of agents through a template, and follow or steer it."""


@thread.command()
@click.argument("template", metavar="TEMPLATE_OR_AGENT", shell_complete=runnable_names)
@click.argument("message")
@click.option("--worktree", is_flag=True, help="Work in a new Git worktree, until `thread land`.")
@runs
def run(runner: Runner, template: str, message: str, worktree: bool) -> None:
    """Run a template, or one agent, in the current directory.

    MESSAGE may be - for stdin. Exits 1 when the thread ends at a limit or without approval.
    """
    order = api.RunThread(template, read_text(message), current_folder(), worktree, **runner.terms)
    runner.run(api.run_thread, order)


@thread.command()
@thread_id
@click.argument("agent", shell_complete=agent_names)
@click.argument("message", default="")
@runs
def add(runner: Runner, id: str, agent: str, message: str) -> None:
    """Give a finished or waiting thread one more step."""
    runner.run(api.add_agent, api.AddAgent(id, agent, read_text(message), **runner.terms))


@thread.command()
@thread_id
@runs
def resume(runner: Runner, id: str) -> None:
    """Go on from the step at which a thread stopped.

    Finished steps, recorded replies and started tools do not run again.
    """
    runner.run(api.resume_thread, api.Resume(id, **runner.terms))


@thread.command()
@thread_id
@click.option(
    "--from-step", type=click.IntRange(1), required=True, metavar="N", help="The first to run anew."
)
@runs
def fork(runner: Runner, id: str, from_step: int) -> None:
    """Start a new thread from the state before a step."""
    runner.run(api.fork_thread, api.Fork(id, from_step, **runner.terms))


@thread.command("list")
@click.option("--all", "everything", is_flag=True, help="Also older threads, and those of plain messages.")
@invoked
def list_threads(cli: Invocation, everything: bool) -> None:
    """List recent threads, newest first."""
    cli.show(cli.call(api.list_threads, api.Listing(everything)), thread_text.print_list)


@thread.command()
@optional_id
@invoked
def status(cli: Invocation, id: str | None) -> None:
    """Show how a thread stands, and its steps. Default: the newest."""
    id = _newest(cli) if id is None else id
    cli.show(cli.call(api.thread_status, api.ThreadQuery(id)), thread_text.print_status)


@thread.command()
@optional_id
@invoked
def watch(cli: Invocation, id: str | None) -> None:
    """Follow a thread to its end, and exit as it did. Default: the newest.

    Ctrl-C stops watching, and the thread goes on.
    """

    async def follow(id: str) -> None:
        async for events in follow_thread(cli.home, id):
            viewer.show(events)

    with open_viewer(json=cli.json, prompts=False) as viewer:
        asyncio.run(follow(_newest(cli) if id is None else id))
    raise SystemExit(viewer.result and viewer.result.exit_code)


@thread.command()
@optional_id
@invoked
def cancel(cli: Invocation, id: str | None) -> None:
    """Cancel a thread with all that it started. ID may be left out when only one runs or waits."""
    id = _only_live(cli) if id is None else id
    cli.show(cli.call(api.cancel_thread, ById(id)), lambda _: note(f"Cancelled {id}."))


@thread.command()
@thread_id
@click.argument("text")
@invoked
def reply(cli: Invocation, id: str, text: str) -> None:
    """Leave a message for a thread, or decide its approval.

    At an approval, `approve` or `approve: NOTE` approves, and any other TEXT refuses with that note.
    """
    show_delivered(cli, cli.call(api.reply_to_thread, api.Reply(id, read_text(text))), id)


@thread.command()
@optional_id
@invoked
def diff(cli: Invocation, id: str | None) -> None:
    """Show what a thread changed in its workspace. Default: the newest."""
    id = _newest(cli) if id is None else id
    cli.show(cli.call(api.thread_diff, ById(id)), thread_text.print_diff)


@thread.command()
@thread_id
@click.option("--force", is_flag=True, help="Also after a crash in the middle of a step.")
@invoked
def undo(cli: Invocation, id: str, force: bool) -> None:
    """Take back a thread's changes, and keep your own."""
    done = cli.call(api.undo_thread, api.Undo(id, force))
    cli.show(done, thread_text.print_undone)
    if done.gaps:
        raise SystemExit(Exit.FAILED)


@thread.command()
@thread_id
@invoked
def land(cli: Invocation, id: str) -> None:
    """Merge a thread's worktree into your checkout."""
    cli.show(cli.call(api.land_thread, ById(id)), lambda done: thread_text.print_paths("Landed", done))


@thread.command()
@invoked
def agents(cli: Invocation) -> None:
    """List the agents that can be run."""
    cli.show(cli.call(api.list_agents, Nothing()), thread_text.print_agents)
    _name_the_broken(cli, "agent")


@thread.command()
@invoked
def templates(cli: Invocation) -> None:
    """List the templates that can be run."""
    cli.show(cli.call(api.list_templates, Nothing()), thread_text.print_templates)
    _name_the_broken(cli, "template")


def _name_the_broken(cli: Invocation, kind: Kind) -> None:
    library = Config(cli.home).current
    if broken := [name for name in library.source.names(kind) if library.load(kind, name).value is None]:
        note(f"Left out: {', '.join(broken)}. `cortexfs template validate` says why.", color="yellow")
