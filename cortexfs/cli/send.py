"""`cortexfs send`."""

import click

from cortexfs.cli.completion import agent_names, session_ids
from cortexfs.cli.invocation import current_folder, read_text
from cortexfs.cli.running import Runner, runs
from cortexfs.runtime.api import runs as api


@click.command()
@click.argument("message")
@click.option(
    "--agent",
    metavar="NAME",
    shell_complete=agent_names,
    help="The agent. Default: main, or the conversation's own.",
)
@click.option("--session", metavar="ID", shell_complete=session_ids, help="Continue this conversation.")
@click.option("--continue", "latest", is_flag=True, help="Continue this directory's latest conversation.")
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="Attach a file. May be repeated.",
)
@runs
def send(
    runner: Runner, message: str, agent: str | None, session: str | None, latest: bool, files: tuple[str, ...]
) -> None:
    """Send a message to one agent, which works in the current directory.

    MESSAGE may be - for stdin. The reply goes to stdout, and progress to stderr.
    """
    order = api.Send(read_text(message), current_folder(), agent, session, latest, files, **runner.terms)
    runner.run(api.send, order)
