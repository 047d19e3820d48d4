"""Saving from the command line: the editor, the confirmation, and the draft that outlives a refusal."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import click

from cortexfs.authoring import catalog, edits
from cortexfs.authoring.names import Ref
from cortexfs.authoring.validation import Change
from cortexfs.cli import template_text
from cortexfs.cli.invocation import Invocation, read_text
from cortexfs.cli.output import note
from cortexfs.config.library import Library
from cortexfs.config.problems import InvalidError
from cortexfs.config.source import read_content, to_text
from cortexfs.errors import CortexError
from cortexfs.home.model import to_json
from cortexfs.home.paths import Home


def read_draft(file: Path) -> str:
    if str(file) == "-":
        return read_text("-")
    if (content := read_content(file, str(file))) is None:
        raise CortexError(f"{file} does not exist.")
    return to_text(content, str(file))


def save(cli: Invocation, change: Change, *, yes: bool) -> None:
    try:
        saved = edits.apply(cli.home, [change], confirmed=yes)
    except edits.UnconfirmedError as error:
        if not _can_ask(cli):
            raise edits.UnconfirmedError(f"{error}\nNothing was changed. Pass --yes to go ahead.") from None
        note(str(error))
        if not click.confirm("Go ahead?", err=True):
            raise edits.UnconfirmedError("Nothing was changed.") from None
        saved = edits.apply(cli.home, [change], confirmed=True)
    cli.show(saved, template_text.saved)


def edit_in_editor(cli: Invocation, library: Library, ref: Ref, base: str | None, *, yes: bool) -> None:
    if not (sys.stdin.isatty() or os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        raise CortexError("There is no terminal to open an editor in. Pass --file, or set $EDITOR.")
    original = _starter(ref) if base is None else catalog.as_text(catalog.content_of(library, ref))
    drafts = cli.home.root / "tmp" / "drafts"
    drafts.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=f"{ref.kind}-", dir=drafts), Path(ref.path).name)
    draft.write_bytes(original.encode())
    try:
        while not _edit_and_save(cli, draft, Change(ref.kind, ref.name, original, base), yes=yes):
            pass
    except BaseException:
        if read_content(draft, draft.name) in (None, original.encode()):
            shutil.rmtree(draft.parent)
        else:
            command = ["cortexfs", "template", "edit", str(ref), "--file", str(draft)]
            command += ["--hash", base] if base else []
            command += [] if cli.home == Home.locate() else ["--home", str(cli.home.root)]
            note(f"Your text is kept in {draft}\nWhen it is ready, save it with: {shlex.join(command)}")
        raise
    shutil.rmtree(draft.parent)


def _edit_and_save(cli: Invocation, draft: Path, start: Change, *, yes: bool) -> bool:
    """False when the user wants another try."""
    try:
        click.edit(filename=str(draft))
    except click.ClickException as error:
        raise CortexError(f"{error.message}. Set $EDITOR, or pass --file.") from None
    try:
        if (text := read_draft(draft)) == start.text:
            note('Nothing was changed. An editor with its own window must wait, as in EDITOR="code --wait".')
        else:
            save(cli, Change(start.kind, start.name, text, start.hash), yes=yes)
    except InvalidError as error:
        if not _can_ask(cli):
            raise
        note(str(error), color="red")
        if click.confirm("Edit again?", default=True, err=True):
            return False
        raise CortexError("Nothing was saved.") from None
    return True


def _can_ask(cli: Invocation) -> bool:
    return sys.stdin.isatty() and not cli.json


def _starter(ref: Ref) -> str:
    if ref.kind == "prompt":
        return ""
    member = "{worker}" if ref.kind == "shell" else "main"
    graph = {"agents": [member], "transitions": [], "entryAgent": member, "maxTotalSteps": 10}
    bodies: dict[str, dict[str, object]] = {
        "agent": {"directive": "", "promptTemplate": "{{input}}"},
        "template": graph,
        "shell": {"params": ["worker"], **graph},
    }
    head = {"$schema": f"../../schemas/{ref.kind}.schema.json", "name": ref.name, "description": ""}
    return to_json(head | bodies[ref.kind], indent=2).decode() + "\n"
