"""`cortexfs status`: who owns the Home, and what runs or waits."""

import click

from cortexfs.cli.invocation import Invocation, invoked
from cortexfs.cli.output import echo, fields, local_time
from cortexfs.home.lock import read_owner
from cortexfs.runtime.api.owner import overview, owner_status
from cortexfs.runtime.operations import Nothing


@click.command()
@invoked
def status(cli: Invocation) -> None:
    """Show who owns the Home, and what runs or waits."""
    cli.show(cli.call(owner_status, Nothing()), lambda _: _print_overview(cli))


def _print_overview(cli: Invocation) -> None:
    from cortexfs.cli.answer import print_questions
    from cortexfs.cli.thread_text import print_list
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
