"""`cortexfs data`."""

import os
from collections import Counter
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cortexfs.cli.invocation import Invocation, invoked, require_utf8
from cortexfs.cli.output import echo, local_time, note, table
from cortexfs.cli.quantities import AGE, SIZE, mebibytes
from cortexfs.reports.phrases import counted

if TYPE_CHECKING:
    from cortexfs.archive.changes import Change, MergeReport
    from cortexfs.archive.deleting.removal import Removal
    from cortexfs.archive.moving.move import Moved
    from cortexfs.archive.moving.pack import Packed
    from cortexfs.archive.moving.rebind import Rebound, Whereabouts

ROUTINE_ROWS = 30
"""How many changes that need no attention are listed."""


class _Place(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Path:
        path = Path(os.path.expanduser(value))
        require_utf8(os.path.realpath(path))
        if value == "-":
            self.fail("name a file or a folder; this command does not use stdin or stdout.", param, ctx)
        if os.path.islink(os.path.realpath(path)):
            self.fail(f"{value} is a link that leads back to itself.", param, ctx)
        return path


@click.group()
def data() -> None:
    """Pack, move, merge or prune a Home."""


@data.command()
@click.argument("source", type=_Place())
@click.option("--dry-run", is_flag=True, help="Show what would happen, and change nothing.")
@invoked
def merge(cli: Invocation, source: Path, dry_run: bool) -> None:
    """Bring everything in another Home, or in a pack of one, into this Home. SOURCE is only read."""
    from cortexfs.archive.merging.homes import merge

    cli.prepare()
    cli.show(merge(cli.home, source, dry_run=dry_run), _merged)


@data.command()
@click.argument("destination", metavar="DEST", type=_Place())
@click.option("--remove-original", is_flag=True, help="Remove this Home once the copy has been verified.")
@invoked
def move(cli: Invocation, destination: Path, remove_original: bool) -> None:
    """Move this Home to DEST, with its permissions and secrets. If DEST is a Home, merge into it."""
    from cortexfs.archive.moving.move import move
    from cortexfs.home.create import check_format

    check_format(cli.home)
    cli.show(move(cli.home, destination, remove_original=remove_original), _moved)


@data.command()
@click.argument("file", type=_Place())
@click.option(
    "--handoff", is_flag=True, help="Take the projects' branches along, and pass their dispatch on."
)
@invoked
def pack(cli: Invocation, file: Path, handoff: bool) -> None:
    """Write the whole Home to FILE as a .tar.gz. Work may go on meanwhile."""
    from cortexfs.archive.moving.pack import pack

    cli.prepare()
    cli.show(pack(cli.home, file, handoff=handoff), _packed)


@data.command()
@click.argument("workspace", required=False)
@click.argument("path", type=_Place(), default=".")
@click.option("--force", is_flag=True, help="Bind a folder that seems to hold another project.")
@invoked
def rebind(cli: Invocation, workspace: str | None, path: Path, force: bool) -> None:
    """Say that WORKSPACE (its id, name or old path) is at PATH here. Without arguments, list them."""
    from cortexfs.archive.moving.rebind import rebind, whereabouts

    cli.prepare()
    if workspace is None:
        cli.show(whereabouts(cli.home), _workspaces)
    else:
        cli.show(rebind(cli.home, workspace, path, force=force), _rebound)


@data.command()
@click.argument("paths", nargs=-1)
@invoked
def accept(cli: Invocation, paths: tuple[str, ...]) -> None:
    """Replace files with the versions that a merge put beside them. Without arguments, list those."""
    from cortexfs.archive.merging.accept import accept, offers

    cli.prepare()
    if paths:
        cli.show(
            accept(cli.home, list(paths)),
            lambda taken: note(f"Accepted {', '.join(each.path for each in taken)}."),
        )
    else:
        cli.show(
            offers(cli.home),
            lambda found: table(
                ["file", "other version"],
                ([each.path, each.incoming] for each in found),
                empty="Nothing is waiting.",
            ),
        )


@data.command()
@click.option("--older-than", type=AGE, help="Sessions last active longer ago than this, such as 30d.")
@click.option("--max-size", type=SIZE, help="The oldest sessions, until the rest fit in this, such as 2G.")
@click.option("--yes", is_flag=True, help="Delete them. Without this, they are only listed.")
@invoked
def prune(cli: Invocation, older_than: timedelta | None, max_size: int | None, yes: bool) -> None:
    """Delete old sessions. What they cost stays in the totals, and no merge brings them back."""
    from cortexfs.runtime.api import deletion as api

    request = api.Prune(None if older_than is None else older_than.total_seconds(), max_size)
    cli.show(cli.call(api.prune if yes else api.preview_prune, request), _pruned)


def _line(change: "Change") -> str:
    return f"{change.action.replace('_', ' '):<11}{change.path}".replace("\n", "\\n")


def _changes(changes: list["Change"]) -> None:
    """After a prune, every merge has a note on each deleted session. They must not bury the rest."""
    deletions = [change for change in changes if _is_about_deletion(change)]
    _list([change for change in changes if not change.note], ROUTINE_ROWS)
    _list(deletions, ROUTINE_ROWS)
    _list([change for change in changes if change.note and not _is_about_deletion(change)], len(changes))


def _is_about_deletion(change: "Change") -> bool:
    is_record = change.path.startswith(("data/sessions/", "data/operations/", "data/deleted/"))
    return bool(change.note) and is_record and change.action in ("skipped", "added")


def _list(changes: list["Change"], limit: int) -> None:
    for change in changes[:limit]:
        echo(_line(change), color="yellow" if change.action in ("conflict", "held", "damaged") else None)
        if change.note:
            echo(f"{'':<11}{change.note}")
    if len(changes) > limit:
        echo(f"… and {len(changes) - limit:,} more; --format json lists them all.")


def _merged(report: "MergeReport") -> None:
    _changes(report.changes)
    counts = Counter(change.action.replace("_", " ") for change in report.changes)
    parts = [f"{count:,} {action}" for action, count in counts.items()]
    parts += [f"{report.commits:,} new in Git's history"] * bool(report.commits)
    outcome = "Nothing was changed. A merge would give" if report.dry_run else "Merged"
    echo(f"{outcome}: {', '.join(parts)}." if parts else f"This Home has everything in {report.source}.")


def _moved(moved: "Moved") -> None:
    _changes(moved.changes)
    original = "was removed" if moved.original_removed else "is kept, and starts no more tasks"
    echo(f"The Home is now {moved.home}, and has been verified. The original {original}.")
    echo("Point CORTEX_HOME or --home at the new place.")


def _packed(packed: "Packed") -> None:
    echo(f"Wrote {packed.path}: {packed.files:,} files, {mebibytes(packed.bytes)}.")
    for name in packed.outside:
        note(f"{name} is a link that leads out of the Home. The pack lacks its content.", color="yellow")
    if packed.worktrees:
        note(
            f"The pack lacks {counted(len(packed.worktrees), 'worktree')}: "
            f"{', '.join(packed.worktrees)}. To take their commits and files along, pack with --handoff.",
            color="yellow",
        )
    if packed.handed_off:
        echo(f"The tasks of {', '.join(packed.handed_off)} now start only in the Home that merges this pack.")


def _workspaces(found: list["Whereabouts"]) -> None:
    rows = ([each.id, each.name, each.path or "(not on this machine)"] for each in found)
    table(["workspace", "name", "path"], rows, empty="No record names a workspace yet.")


def _rebound(rebound: "Rebound") -> None:
    _workspaces(rebound.workspaces)
    _changes(rebound.changes)


def _pruned(removal: "Removal") -> None:
    rows = (
        [each.id, local_time(each.updated_at), mebibytes(each.bytes), each.title] for each in removal.sessions
    )
    table(["session", "updated", "size", "title"], rows, empty="No session is past the limits.")
    amount = f"{counted(len(removal.sessions), 'session')}, {mebibytes(removal.freed_bytes)}"
    if removal.sessions:
        echo(f"Deleted {amount}." if removal.done else f"Nothing was deleted. Add --yes to delete {amount}.")
    note_kept(removal)


def note_kept(removal: "Removal") -> None:
    if removal.kept_in:
        names = ", ".join(removal.kept_in)
        note(f"Forks or branches keep part of the content until you delete them too: {names}", color="yellow")
