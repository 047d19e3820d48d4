"""`cortexfs template`: inspect, check and edit agents, templates, shells and prompts."""

from pathlib import Path

import click
from msgspec.structs import replace

from cortexfs.authoring import catalog, edits, validation
from cortexfs.authoring.diagram import draw
from cortexfs.authoring.names import find, named, qualified
from cortexfs.authoring.rehearsal import Script, rehearse
from cortexfs.authoring.usage import Usage
from cortexfs.cli import template_text as text
from cortexfs.cli.completion import definition_names
from cortexfs.cli.invocation import Invocation, invoked
from cortexfs.cli.output import echo, note
from cortexfs.cli.template_editor import edit_in_editor, read_draft, save
from cortexfs.config.defaults import stock_files
from cortexfs.config.definitions import Template
from cortexfs.config.documents import Document
from cortexfs.config.library import Config, Library
from cortexfs.errors import CortexError, NotFoundError

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
by_name = click.argument("name", shell_complete=definition_names)
by_optional_name = click.argument("name", required=False, shell_complete=definition_names)
yes_option = click.option(
    "--yes", "-y", is_flag=True, help="Go ahead although live threads or open tasks are affected."
)


@click.group()
def template() -> None:
    """Inspect, check and edit agents and templates.

    NAME is a template, agent or shell. For a new one, or where two share a name, write KIND/NAME, as in
    agent/coder. A prompt file is named like prompt/directives/coder.md.
    """


def _library(cli: Invocation) -> Library:
    cli.prepare()
    return Config(cli.home).current


def _template(cli: Invocation, name: str) -> Template:
    library = _library(cli)
    if (ref := find(library, name)).kind != "template":
        raise CortexError(f"{ref} is no template. `cortexfs template refs {ref}` names those that use it.")
    return library.template(ref.name)


@template.command("list")
@click.option("--kind", type=click.Choice(["agent", "template", "shell"]), help="Only this kind.")
@invoked
def list_(cli: Invocation, kind: str | None) -> None:
    """List agents, templates and shells, with their origin and state."""
    cli.show([entry for entry in catalog.entries(_library(cli)) if kind in (None, entry.kind)], text.entries)


@template.command()
@by_name
@invoked
def show(cli: Invocation, name: str) -> None:
    """Show a definition, and how each of a template's edges is read."""
    library = _library(cli)
    cli.show(catalog.detail(library, find(library, name)), text.detail)


@template.command()
@by_optional_name
@click.option("--file", type=FILE, help="Check the world in which this file is saved as NAME.")
@invoked
def validate(cli: Invocation, name: str | None, file: Path | None) -> None:
    """Check one definition, or everything. Exits 1 on errors."""
    library = _library(cli)
    if name is None:
        if file:
            raise click.UsageError("--file needs the NAME that it would be saved as.")
        verdict = validation.validate_all(library)
    elif file:
        ref = find(library, name, changing=True)
        verdict = validation.validate_changes(
            library, [validation.Change(ref.kind, ref.name, read_draft(file))]
        )
    else:
        catalog.content_of(library, ref := find(library, name))
        verdict = validation.validate_one(library, ref)
    cli.show(verdict, text.verdict)
    if not verdict.valid:
        raise SystemExit(1)


@template.command()
@by_name
@invoked
def refs(cli: Invocation, name: str) -> None:
    """Show a definition's files, and the definitions, live threads and open tasks that use it."""
    library = _library(cli)
    catalog.content_of(library, ref := find(library, name))
    cli.show(Usage(library).references(ref), text.references)


@template.command()
@by_name
@click.option("--file", type=FILE, help="Save this file's content instead of opening an editor.")
@click.option("--hash", "base", metavar="HASH", help="Refuse unless the present content has this hash.")
@yes_option
@invoked
def edit(cli: Invocation, name: str, file: Path | None, base: str | None, yes: bool) -> None:
    """Edit or create a definition in $VISUAL or $EDITOR. A refused save keeps your text."""
    library = _library(cli)
    try:
        ref = find(library, name, changing=True)
    except NotFoundError as error:
        raise NotFoundError(f"{error}\nA new one is named with its kind, as in agent/{name}.") from None
    base = base or edits.current_hash(library, ref)
    if file:
        save(cli, validation.Change(ref.kind, ref.name, read_draft(file), base), yes=yes)
    else:
        edit_in_editor(cli, library, ref, base, yes=yes)


@template.command()
@by_name
@click.argument("new_name")
@invoked
def copy(cli: Invocation, name: str, new_name: str) -> None:
    """Copy a definition under a new name. To rename, copy it, update what uses it, and delete it."""
    library = _library(cli)
    target = qualified(new_name)
    ref = qualified(name) or (named(target.kind, name) if target else find(library, name, changing=True))
    if target and target.kind != ref.kind:
        raise CortexError(f"A copy of {ref} is of the same kind, so it cannot be {target}.")
    save(cli, edits.copying(library, ref, (target or named(ref.kind, new_name)).name), yes=False)


@template.command()
@by_name
@yes_option
@invoked
def delete(cli: Invocation, name: str, yes: bool) -> None:
    """Delete a definition that no other one uses. Git keeps its history."""
    library = _library(cli)
    ref = find(library, name, changing=True)
    save(cli, edits.deleting(library, ref), yes=yes)
    if ref.path in stock_files():
        note("It ships with cortexfs, so the next run or server start brings the stock version back.")


@template.command()
@by_name
@yes_option
@invoked
def reset(cli: Invocation, name: str, yes: bool) -> None:
    """Replace a file with the version that ships with cortexfs. Git keeps yours."""
    library = _library(cli)
    change = edits.resetting(library, ref := find(library, name, changing=True))
    if change.text and change.hash == catalog.digest(change.text.encode()) and not cli.json:
        note(f"{ref} is the shipped version already.")
    else:
        save(cli, change, yes=yes)


@template.command()
@by_optional_name
@invoked
def diff(cli: Invocation, name: str | None) -> None:
    """Show how a definition and its parts, or all files, differ from the shipped ones."""
    library = _library(cli)
    found = catalog.differences(library, find(library, name) if name else None)
    cli.show([{"kind": ref.kind, "name": ref.name, "diff": patch} for ref, patch in found], text.differences)


@template.command()
@by_name
@click.option("--mermaid", is_flag=True, help="Print a Mermaid flowchart.")
@invoked
def graph(cli: Invocation, name: str, mermaid: bool) -> None:
    """Draw a template's steps and transitions."""
    diagram = draw(_template(cli, name))
    cli.show(diagram, (lambda shown: echo(shown.mermaid)) if mermaid else text.diagram)


@template.command()
@by_name
@click.option(
    "--script", "file", type=FILE, help="A JSON file of replies, checks, approvals and expectations."
)
@click.option(
    "--reply",
    "replies",
    multiple=True,
    metavar="STEP=TEXT",
    help="The next reply of an agent or agent:stage.",
)
@click.option("--expect", metavar="STEP,STEP,…", help="The path that the thread must take.")
@invoked
def test(cli: Invocation, name: str, file: Path | None, replies: tuple[str, ...], expect: str | None) -> None:
    """Run a template on scripted replies, at no cost. Exits 1 when it does not go as expected.

    A step with no scripted reply gives the marker that it is asked for. No model, tool, hook or command runs.
    """
    script = Document(str(file), read_draft(file), []).decode(Script) if file else Script()
    for reply in replies:
        step, equals, said = reply.partition("=")
        if not equals:
            raise click.UsageError(
                f'--reply takes STEP=TEXT, as in --reply "reviewer=[APPROVED]", not "{reply}".'
            )
        script = replace(script, replies=script.replies | {step: (*script.replies.get(step, ()), said)})
    if expect is not None:
        script = replace(script, expect=replace(script.expect, path=tuple(expect.replace(",", " ").split())))
    result = rehearse(_template(cli, name), script)
    cli.show(result, text.rehearsal)
    if not result.passed:
        raise SystemExit(1)
