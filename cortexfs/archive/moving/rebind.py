"""Telling this machine where the workspaces that the records name are."""

import os
from pathlib import Path

from cortexfs.archive.bundles import referenced, unpack_bundles
from cortexfs.archive.changes import Change
from cortexfs.errors import ConflictError, NotFoundError
from cortexfs.home.git import Git
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces, repository_root


class Whereabouts(Shape, frozen=True):
    id: str
    name: str
    scope: str
    path: str | None
    """None until it is bound to a folder that exists."""


class Rebound(Shape, frozen=True):
    workspaces: list[Whereabouts]
    changes: list[Change]


def whereabouts(home: Home) -> list[Whereabouts]:
    workspaces = Workspaces(home)
    paths = {ref: workspaces.find(ref) for ref in _all(home)}
    return [
        Whereabouts(ref.id, ref.name, ref.scope, str(path) if path else None) for ref, path in paths.items()
    ]


def rebind(home: Home, which: str, path: Path, *, force: bool = False) -> Rebound:
    """`which` is an id, or the name or old path of the folder. Every workspace of that name is rebound."""
    workspaces, path = Workspaces(home), path.resolve()
    old = {id: binding.path for id, binding in workspaces.known().items()}
    place, every = Path(os.path.realpath(os.path.expanduser(which))), _all(home)
    refs = (
        [ref for ref in every if which in (ref.id, ref.name, old.get(ref.id))]
        or [ref for ref in every if old.get(ref.id) == str(place)]
        # Paths do not travel with a merge, so of another machine's only the folder's name is known.
        or [ref for ref in every if ref.id not in old and ref.name == Path(which).name]
    )
    if not refs:
        raise NotFoundError(f"No record names a workspace {which}. `cortexfs data rebind` lists them.")
    if len({ref.scope for ref in refs}) > 1:
        raise ConflictError(f"{which} names several projects. Say {' or '.join(ref.id for ref in refs)}.")
    if path.is_dir() and not force and not _could_be(refs[0], path):
        raise ConflictError(
            f"{path} lacks the first commit of {refs[0].name}, so it seems to be another project. "
            "Add --force to bind it anyway."
        )
    for ref in refs:
        workspaces.rebind(ref, path)
    bound = [Whereabouts(ref.id, ref.name, ref.scope, str(path)) for ref in refs]
    return Rebound(bound, list(unpack_bundles(home)))


def _all(home: Home) -> list[WorkspaceRef]:
    known = [binding.ref for binding in Workspaces(home).known().values()]
    return list({ref.id: ref.origin for ref in (*referenced(home), *known)}.values())


def _could_be(ref: WorkspaceRef, path: Path) -> bool:
    kind, _, first = ref.scope.partition(":")
    root = repository_root(path)
    return kind != "git" or bool(root and Git(root).commit_of(first))
