"""Operations on agents, templates and shells. They work on the files, with or without an owner."""

from cortexfs.authoring import catalog, edits, validation
from cortexfs.authoring.catalog import Detail, Entry
from cortexfs.authoring.diagram import Diagram, draw
from cortexfs.authoring.edits import Saved
from cortexfs.authoring.names import EditableKind, Ref
from cortexfs.authoring.rehearsal import Rehearsal, Script, rehearse
from cortexfs.authoring.validation import Change, Verdict
from cortexfs.config.library import Config
from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.runtime.operations import Nothing, direct


class Named(Model, frozen=True):
    kind: EditableKind
    name: str


class Batch(Model, frozen=True):
    changes: tuple[Change, ...] = ()
    confirm: bool = False
    """Go ahead although the changes reach live threads or open tasks."""


class Save(Named, frozen=True):
    text: str
    hash: str | None = None
    confirm: bool = False


class Delete(Named, frozen=True):
    hash: str
    confirm: bool = False


class ByTemplate(Model, frozen=True):
    name: str


class Rehearse(ByTemplate, frozen=True):
    script: Script = Script()


@direct("GET", "/v1/definitions")
def list_definitions(home: Home, request: Nothing) -> list[Entry]:
    """Every agent, template and shell, with its origin and its problems."""
    return catalog.entries(Config(home).current)


@direct("GET", "/v1/definitions/{kind}/{name}")
def show_definition(home: Home, request: Named) -> Detail:
    """One definition: its text and hash, its problems, and what uses it."""
    return catalog.detail(Config(home).current, Ref(request.kind, request.name))


@direct("POST", "/v1/definitions/validate")
def validate_definitions(home: Home, request: Batch) -> Verdict:
    """Check the world that saving the changes would produce. With no changes, check the whole Home."""
    library = Config(home).current
    return (
        validation.validate_changes(library, request.changes)
        if request.changes
        else validation.validate_all(library)
    )


@direct("POST", "/v1/definitions")
def save_definitions(home: Home, request: Batch) -> Saved:
    """Save or delete several files, if all of the changes pass validation and the guards."""
    return edits.apply(home, request.changes, confirmed=request.confirm)


@direct("PUT", "/v1/definitions/{kind}/{name}")
def save_definition(home: Home, request: Save) -> Saved:
    """Create a definition, or replace the one whose content has this hash."""
    return edits.apply(
        home, [Change(request.kind, request.name, request.text, request.hash)], confirmed=request.confirm
    )


@direct("DELETE", "/v1/definitions/{kind}/{name}")
def delete_definition(home: Home, request: Delete) -> Saved:
    """Delete a definition that no other one uses."""
    return edits.apply(
        home, [Change(request.kind, request.name, None, request.hash)], confirmed=request.confirm
    )


@direct("GET", "/v1/definitions/template/{name}/graph")
def template_graph(home: Home, request: ByTemplate) -> Diagram:
    """A template's steps and edges, as data and as Mermaid."""
    return draw(Config(home).current.template(request.name))


@direct("POST", "/v1/definitions/template/{name}/test")
def template_test(home: Home, request: Rehearse) -> Rehearsal:
    """Run a template on scripted replies, at no cost, and check the path that it takes."""
    return rehearse(Config(home).current.template(request.name), request.script)
