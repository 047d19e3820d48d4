"""`cortexfs plugin`."""

import sys

import click

from cortexfs.cli.completion import plugin_names
from cortexfs.cli.invocation import Invocation, invoked
from cortexfs.cli.output import note, table
from cortexfs.delegation.plugins.files import PluginRow, read_plugin
from cortexfs.errors import CortexError
from cortexfs.runtime.api import plugins
from cortexfs.runtime.operations import ById, Nothing


@click.group()
def plugin() -> None:
    """List and approve plugins that have code."""


@plugin.command("list")
@invoked
def list_plugins(cli: Invocation) -> None:
    """List the plugins that have code."""
    cli.show(cli.call(plugins.list_plugins, Nothing()), _table)


@plugin.command()
@click.argument("name", shell_complete=plugin_names)
@click.option("--generation", help="Approve this generation, as `plugin list` shows it, without asking.")
@invoked
def approve(cli: Invocation, name: str, generation: str | None) -> None:
    """Let a plugin's code run, as it stands now."""
    if generation is None:
        found = read_plugin(cli.home, name)
        generation, agents = found.generation, ", ".join(found.manifest.permissions.delegate) or "no agents"
        if not sys.stdin.isatty():
            raise CortexError(
                f"There is no terminal to ask in. Pass --generation {generation} to approve it."
            )
        note(f"{cli.home.plugins / name / found.manifest.module} will run with all your rights.")
        note(f"It may launch: {agents}.")
        if not click.confirm("Approve it?", err=True):
            raise CortexError("The plugin was not approved.")
    cli.show(cli.call(plugins.approve_plugin, plugins.Approval(name, generation)), lambda row: _table([row]))


@plugin.command()
@click.argument("name", shell_complete=plugin_names)
@invoked
def revoke(cli: Invocation, name: str) -> None:
    """Withdraw a plugin's approval."""
    cli.show(cli.call(plugins.revoke_plugin, ById(name)), lambda row: _table([row]))


def _table(rows: list[PluginRow]) -> None:
    table(
        ["Plugin", "Approved", "Generation", "May launch"],
        [[row.id, "yes" if row.approved else "no", row.generation, ", ".join(row.delegate)] for row in rows],
        empty="No plugin has code.",
    )
