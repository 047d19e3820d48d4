"""What a shell offers for a half-typed name or id. It only reads, and never creates a Home."""

import click

from cortexfs.config.library import Config
from cortexfs.home.paths import Home
from cortexfs.reports.threads import list_threads


def _home(context: click.Context) -> Home:
    return Home.locate(context.params.get("home") or context.find_root().params.get("home"))


def thread_ids(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    home = _home(context)
    return [row.id for row in list_threads(home) if row.id.startswith(typed)] if home.marker.exists() else []


def runnable_names(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    source = Config(_home(context)).current.source
    return sorted(
        name for name in {*source.names("template"), *source.names("agent")} if name.startswith(typed)
    )
