"""`cortexfs demo`."""

import asyncio
import shlex
import tempfile
from pathlib import Path

import click

from cortexfs.cli.completion import profile_names
from cortexfs.cli.invocation import Invocation, invoked
from cortexfs.cli.output import echo, note, print_patch
from cortexfs.cli.prompt import has_terminal
from cortexfs.cli.running import run_here
from cortexfs.cli.viewers import open_viewer
from cortexfs.runtime.api.threads import RunThread, thread_diff
from cortexfs.runtime.demo import TEMPLATE, set_up
from cortexfs.runtime.operations import ById

WATCHABLE_SECONDS = 0.5


@click.command()
@click.option(
    "--profile",
    metavar="NAME",
    help="Use this profile of yours, and its real model.",
    shell_complete=profile_names,
)
@invoked
def demo(cli: Invocation, profile: str | None) -> None:
    """Watch a coder and a reviewer repair a small project.

    It uses a scratch Home and project. The engine, the tools and the record are the real ones; the
    model's replies come from a script, unless you give --profile.
    """
    with open_viewer(json=cli.json, prompts=has_terminal() and not cli.json) as viewer:
        folder = Path(tempfile.mkdtemp(prefix="cortexfs-demo-")).resolve()
        stage = set_up(folder, cli.home if profile else None, WATCHABLE_SECONDS if viewer.streams else 0)
        note(f"A coder and a reviewer work on {stage.project}:\n  {stage.message}")
        if not profile:
            note("The model is scripted. The engine, the tools and the record are real.\n")
        order = RunThread(
            TEMPLATE,
            stage.message,
            str(stage.project),
            profile=profile,
            attendance="terminal" if viewer.prompts else "none",
        )
        asyncio.run(run_here(stage.home, order, viewer))
    assert viewer.result
    thread = viewer.result.thread_id
    if thread and not cli.json:
        echo()
        print_patch(Invocation(stage.home, json=False).call(thread_diff, ById(thread)).diff)
        home = f"--home {shlex.quote(str(stage.home.root))}"
        note(f"\nLook at the record: cortexfs {home} thread status {thread}")
        note(f"Or in a browser:    cortexfs {home} serve --port 0")
    raise SystemExit(viewer.result.exit_code)
