"""`cortexfs init`: creating the Home."""

from pathlib import Path

import click

from cortexfs.cli.invocation import Invocation, invoked
from cortexfs.cli.output import echo, fields, note
from cortexfs.config.defaults import merge_defaults
from cortexfs.config.library import Config
from cortexfs.errors import CortexError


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
