"""`cortexfs doctor`: checking the set-up and the records."""

import asyncio
from pathlib import Path

import click

from cortexfs.cli.invocation import Invocation, current_folder, invoked
from cortexfs.cli.output import echo
from cortexfs.runtime.doctor import Examination, examine


@click.command()
@click.option(
    "--repair", is_flag=True, help="Rebuild views and indexes, and retry commits. Records stay as they are."
)
@click.option(
    "--test", is_flag=True, help="Also run this project's setup and tests in a fresh, sandboxed worktree."
)
@invoked
def doctor(cli: Invocation, repair: bool, test: bool) -> None:
    """Check the set-up and the records, without calling a model.

    Exits 1 when something needs mending.
    """

    def as_text(examination: Examination) -> None:
        for each in examination.findings:
            text = each.text.replace("\n", "\n" + " " * 9)
            echo(
                f"{each.level:<8} {each.subject}: {text}",
                color={"warning": "yellow", "error": "red"}.get(each.level),
            )

    examination = asyncio.run(
        examine(cli.home, repair=repair, project=Path(current_folder()) if test else None)
    )
    cli.show(examination, as_text)
    raise SystemExit(0 if examination.ok else 1)
