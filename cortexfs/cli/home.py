"""`cortexfs init`, `status` and `doctor`."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cortexfs.cli.invocation import Invocation, invoked
from cortexfs.cli.output import echo, fields, local_time, note
from cortexfs.config.defaults import merge_defaults
from cortexfs.config.library import Config
from cortexfs.errors import CortexError
from cortexfs.home.lock import read_owner
from cortexfs.runtime.operations import Nothing

if TYPE_CHECKING:
    from cortexfs.runtime.doctor import Examination


@click.command()
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Copy definitions, prompts, profiles and tasks from this cortex-agent Home.",
)
@invoked
def init(cli: Invocation, source: Path | None) -> None:
    """Create the Home, or add the defaults that it lacks.

    No file of yours is replaced. With no profiles.json, one is written from the agent programs on PATH
    and the key variables that are set.
    """
    created, adoption = not cli.home.marker.exists(), None
    if source:
        from cortexfs.authoring.adoption import adopt

        adoption = adopt(cli.home, source)
    cli.prepare()
    added = [str(path.relative_to(cli.home.root)) for path in merge_defaults(cli.home)]
    try:
        profile, advice = (
            Config(cli.home).current.profile().name,
            'Next: cortexfs thread run coder-review "what to do"',
        )
    except CortexError as error:
        profile, advice = None, str(error)

    def as_text(_: object) -> None:
        fields(
            {"Created" if created else "Home": cli.home.root, "Added": "\n".join(added), "Profile": profile}
        )
        if adoption:
            echo(adoption.text)
        note(advice)

    outcome = {"home": str(cli.home.root), "created": created, "added": added, "defaultProfile": profile}
    cli.show(outcome | ({"adoption": adoption} if adoption else {}), as_text)


@click.command()
@invoked
def status(cli: Invocation) -> None:
    """Show who owns the Home, and what runs or waits."""
    from cortexfs.runtime.api.owner import owner_status

    cli.show(cli.call(owner_status, Nothing()), lambda _: _print_overview(cli))


def _print_overview(cli: Invocation) -> None:
    from cortexfs.cli.answer import print_questions
    from cortexfs.cli.thread_text import print_list
    from cortexfs.runtime.api.owner import overview
    from cortexfs.web.files import page_address

    owner, now = read_owner(cli.home), cli.call(overview, Nothing())
    holder = owner and f"a {owner.kind}, process {owner.pid}, since {local_time(owner.started_at)}"
    page = page_address(owner) if owner and owner.kind == "server" and owner.url else None
    fields({"Home": now.home, "Owner": holder or "none", "Web page": page})
    if now.threads:
        echo()
        print_list(now.threads)
    if now.questions:
        echo()
        print_questions(now.questions)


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
    from cortexfs.runtime.doctor import examine

    def as_text(examination: "Examination") -> None:
        for each in examination.findings:
            text = each.text.replace("\n", "\n" + " " * 9)
            echo(
                f"{each.level:<8} {each.subject}: {text}",
                color={"warning": "yellow", "error": "red"}.get(each.level),
            )

    examination = asyncio.run(examine(cli.home, repair=repair, project=Path.cwd() if test else None))
    cli.show(examination, as_text)
    raise SystemExit(0 if examination.ok else 1)
