"""Records name a workspace by id. Each machine maps the id to a path, or to nothing yet."""

import hashlib
import os
import shlex
from pathlib import Path

import msgspec

from cortexfs.errors import DamageError, NotFoundError
from cortexfs.home.files import make_folder, replace_file
from cortexfs.home.git import Git, GitError
from cortexfs.home.lock import short_lock
from cortexfs.home.model import Model, to_json
from cortexfs.home.paths import Home

HOME_SCOPE = "home"


class Worktree(Model, frozen=True):
    name: str
    """Its folder under the Home's `tmp/worktrees`."""
    branch: str
    base: str
    """The commit that it started from."""
    subfolder: str = ""
    """Where the workspace lies inside its repository."""


class WorkspaceRef(Model, frozen=True):
    id: str
    scope: str
    """The project: `git:` and its first commit, else `path:` and a hash of its path, or `home`."""
    name: str
    """The folder's name, by which a person recognises it on another machine."""
    worktree: Worktree | None = None

    @property
    def origin(self) -> "WorkspaceRef":
        """The user's own checkout, also when this names a worktree made from it."""
        return msgspec.structs.replace(self, worktree=None)


class Binding(Model, frozen=True):
    ref: WorkspaceRef
    path: str


class Workspaces:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._file = home.meta / "workspaces.json"
        self._bindings: dict[str, Binding] = {}
        self._version: tuple[int, int] | None = None

    def register(self, path: Path) -> WorkspaceRef:
        """The reference for this folder: the same one every time."""
        path = _existing_folder(path)
        if known := self._bound_to(path):
            return known
        fresh = self.peek(path)
        with short_lock(self._home, "workspaces"):
            return self._bound_to(path) or self._bind(fresh, path)

    def peek(self, path: Path) -> WorkspaceRef:
        """The folder's reference, or a fresh one that is not bound yet. Nothing is written."""
        path = _existing_folder(path)
        known = self._bound_to(path)
        return known or WorkspaceRef(f"wsp_{os.urandom(6).hex()}", self._scope(path), path.name)

    def rebind(self, ref: WorkspaceRef, path: Path) -> None:
        """Say where the workspace is on this machine."""
        with short_lock(self._home, "workspaces"):
            self._bind(ref.origin, _existing_folder(path))

    def find(self, ref: WorkspaceRef) -> Path | None:
        if ref.worktree:
            path = self._home.worktrees / ref.worktree.name / ref.worktree.subfolder
        elif binding := self.known().get(ref.id):
            path = self._home.root / binding.path
        else:
            return None
        return path if path.is_dir() else None

    def path(self, ref: WorkspaceRef) -> Path:
        if found := self.find(ref):
            return found
        if ref.worktree:
            origin = shlex.quote(str(self.path(ref.origin)))
            raise NotFoundError(f"The worktree of branch {ref.worktree.branch} in {origin} has been removed.")
        raise NotFoundError(
            f"The workspace {ref.name!r} has no folder on this machine. "
            f"Say where it is with `cortexfs data rebind {ref.id} PATH`."
        )

    def known(self) -> dict[str, Binding]:
        """This machine's bindings by id. Another process may add to them at any time."""
        try:
            status = self._file.stat()
            if (version := (status.st_ino, status.st_mtime_ns)) != self._version:
                self._bindings = msgspec.json.decode(self._file.read_bytes(), type=dict[str, Binding])
                self._version = version
        except FileNotFoundError:
            return {}
        except msgspec.DecodeError as error:
            raise DamageError(
                f"{self._file} is damaged: {error}. Move it away, then use `cortexfs data rebind`."
            ) from error
        return self._bindings

    def _bound_to(self, path: Path) -> WorkspaceRef | None:
        stored = self._stored(path)
        return next((binding.ref for binding in self.known().values() if binding.path == stored), None)

    def _bind(self, ref: WorkspaceRef, path: Path) -> WorkspaceRef:
        self._version = None
        bindings = self.known() | {ref.id: Binding(ref, self._stored(path))}
        make_folder(self._file.parent)
        replace_file(self._file, to_json(bindings, indent=2))
        self._version = None
        return ref

    def _stored(self, path: Path) -> str:
        """A folder inside the Home moves with it."""
        return str(path.relative_to(self._home.root) if path.is_relative_to(self._home.root) else path)

    def _scope(self, path: Path) -> str:
        root = repository_root(path)
        if self._home.root in (path, root):
            return HOME_SCOPE
        if root and (first := _first_commit(root)):
            return f"git:{first}"
        return f"path:{hashlib.sha256(os.fsencode(path)).hexdigest()[:16]}"


def repository_root(path: Path) -> Path | None:
    """The top of the Git checkout that holds this folder, found without starting Git."""
    return next((folder for folder in (path, *path.parents) if (folder / ".git").exists()), None)


def _first_commit(root: Path) -> str | None:
    try:
        return Git(root)("rev-list", "--first-parent", "--max-parents=0", "HEAD", "--")
    except GitError:
        return None  # No commit yet, or a repository that Git will not open: the path names the project.


def _existing_folder(path: Path) -> Path:
    path = path.expanduser().resolve()
    if not path.is_dir():
        raise NotFoundError(f"The workspace {path} is not a folder.")
    return path
