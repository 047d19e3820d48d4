"""`cortexfs export` and `cortexfs import`."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

import click

from cortexfs.archive import copying
from cortexfs.archive.rollout.exporting import Format
from cortexfs.archive.rollout.importing import Imported
from cortexfs.cli.completion import run_ids, session_ids
from cortexfs.cli.invocation import Invocation, invoked, require_utf8
from cortexfs.cli.output import echo, note, one_line
from cortexfs.errors import CortexError
from cortexfs.home.model import Shape
from cortexfs.runtime.api.transfer import ExportRequest, ImportRequest, import_session

SHOWN_GAPS = 10


class Exported(Shape, frozen=True):
    path: str
    bytes: int
    recording: str
    gaps: list[str]


@click.command()
@click.argument("session", shell_complete=session_ids)
@click.option(
    "--format",
    "forms",
    type=click.Choice([*get_args(Format), "json"]),
    multiple=True,
    help="What to write (default: rollout). Add `--format json` to print the result as JSON.",
)
@click.option(
    "--run",
    metavar="ID",
    shell_complete=run_ids,
    help="End with this run. Earlier runs are included as its context.",
)
@click.option("--output", "-o", required=True, metavar="FILE", help="`-` is stdout. A .gz name gzips JSON.")
@click.option("--home", metavar="DIR", help="The Home. Default: $CORTEX_HOME, else ~/.cortex.")
def export(session: str, forms: tuple[str, ...], run: str | None, output: str, home: str | None) -> None:
    """Write a root session, with its descendants, to a file.

    A rollout is a ZIP with all the evidence. A transcript has the messages and costs, and ATIF is for
    evaluation tools. The session may be running.
    """
    cli = Invocation.of(home, json="json" in forms)
    chosen: list[Format] = [form for form in get_args(Format) if form in forms] or ["rollout"]
    if len(chosen) > 1:
        raise CortexError(f"One file has one format. Choose between {' and '.join(chosen)}.")
    if output == "-" and chosen == ["rollout"] and sys.stdout.isatty():
        raise CortexError("A ZIP cannot be shown in a terminal. Give --output a file's name.")
    cli.prepare()
    made = ExportRequest(session, chosen[0], run, output.endswith(".gz")).begin(cli.home)
    if output == "-":
        sys.stdout.buffer.writelines(made.chunks)
        sys.stdout.flush()
        _note_gaps(made.gaps)
        return
    path = Path(os.path.realpath(os.path.expanduser(output)))
    require_utf8(path)
    if path.is_relative_to(cli.home.data.resolve()):
        raise CortexError(f"{path} is among the Home's records, and could replace one. Choose another place.")
    size = _save(path, made.chunks)
    cli.show(Exported(str(path), size, "partial" if made.gaps else "complete", made.gaps), _print_exported)


def _save(path: Path, chunks: Iterable[bytes]) -> int:
    copying.require_folder_of(path)
    if path.exists() and not path.is_file():
        raise CortexError(f"{path} is not a plain file. Name one, or `-` for stdout.")
    with copying.private_file(path) as file:
        file.writelines(chunks)
    return path.stat().st_size


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="A checkout of the session's project. Default: the current directory.",
)
@invoked
def import_(cli: Invocation, file: Path, workspace: Path) -> None:
    """Add an exported session to this Home, under new ids.

    FILE is a rollout ZIP, or a plain or gzip transcript. It is checked whole before anything is created.
    Nothing in it runs, and its costs count as historical.
    """
    if not file.is_file():
        raise CortexError(f"{file} is not a plain file. Save it as one first.")
    cli.show(cli.call(import_session, ImportRequest(str(workspace.resolve()), body=file)), _print_imported)


def _print_exported(exported: Exported) -> None:
    echo(f"Wrote {exported.path} ({exported.bytes:,} bytes).")
    _note_gaps(exported.gaps)


def _print_imported(imported: Imported) -> None:
    echo(f"Imported {one_line(imported.source_id)} as {imported.session_id}.")
    _note_gaps(imported.gaps)


def _note_gaps(gaps: list[str]) -> None:
    if gaps:
        note("The evidence is partial:", color="yellow")
    for gap in gaps[:SHOWN_GAPS]:
        note(f"  {one_line(gap)}")
    if len(gaps) > SHOWN_GAPS:
        note(f"  and {len(gaps) - SHOWN_GAPS} more")
