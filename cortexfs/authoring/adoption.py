"""Taking definitions, prompts, profiles and tasks from a cortex-agent Home, which is only read."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from cortexfs.authoring.adopted_profiles import adopt_profiles
from cortexfs.authoring.validation import validate_all
from cortexfs.backlog.projects import Project, projects
from cortexfs.backlog.task import differences, read_tasks
from cortexfs.backlog.taskfile.document import Document as TaskDocument
from cortexfs.config.defaults import stock_files
from cortexfs.config.documents import Document
from cortexfs.config.first_use import prepare_home
from cortexfs.config.library import Config
from cortexfs.config.single_file import SINGLE_FILE, open_source
from cortexfs.config.source import KINDS, PROFILES, Source, path_of, save, to_text
from cortexfs.config.watching import scan
from cortexfs.errors import CortexError
from cortexfs.home.history import History
from cortexfs.home.lock import short_lock
from cortexfs.home.model import Shape, to_json
from cortexfs.home.paths import Home

_LEFT_BEHIND = {
    "hooks": "hook scripts; copy those that you want, then remove disableHooks where they are used",
    "plugins": "plugins; copy those that your agents' pluginDirs name",
    "data": "sessions and threads, whose format differs",
    "config/.env": "credentials; export the variables that you need instead",
    "config/settings.json": "settings, whose keys differ",
}
_LOOKED_INTO = ("config", "context", "context/projects")
_TAKEN = ("prompts", "config/thread-templates", SINGLE_FILE, PROFILES, ".git")


class Adoption(Shape, frozen=True):
    taken: tuple[str, ...]
    skipped: tuple[str, ...]
    """What was left behind, and why."""
    notes: tuple[str, ...]
    """What was changed on the way, could not be mapped, or needs mending."""

    @property
    def text(self) -> str:
        lines = [f"Took {len(self.taken)} files."]
        for title, items in (("Not taken:", self.skipped), ("To look at:", self.notes)):
            lines += ["", title, *(f"  {item}" for item in items)] if items else []
        return "\n".join(lines)


@dataclass
class _Move:
    source: Source
    home: Home
    stock: dict[str, Path] = field(default_factory=stock_files)
    taken: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def take(self, path: str) -> None:
        """Copy one file. A stock file gives way to it, but nothing that the user made here does."""
        try:
            text = to_text(self.source.read(path) or b"", path)
            data, note = self._adapted(path, text)
        except CortexError as error:
            self.skipped.append(str(error))
            return
        present = Source(self.home).read(path)
        if present == data:
            return
        if present is not None and not (path in self.stock and present == self.stock[path].read_bytes()):
            self.skipped.append(f"{path}: this Home has its own version")
            return
        save(self.home, path, data)
        self.taken.append(path)
        self.notes += [f"{path}: {note}"] if note else []

    def _adapted(self, path: str, text: str) -> tuple[bytes, str | None]:
        if path.endswith("/TASKS.yaml"):
            return _paused(TaskDocument(text, path))
        if path.startswith("config/"):
            written = Document(path, text, []).data
            if written.get("hooks") or written.get("disableHooks") is False:
                edited = msgspec.json.decode(text) | {"disableHooks": True}
                return to_json(
                    edited, indent=2
                ) + b"\n", 'its hooks are off; remove "disableHooks" to turn them on'
        return text.encode(), None


def _paused(document: TaskDocument) -> tuple[bytes, str | None]:
    changes = {
        index: differences(task, msgspec.structs.replace(task, paused=True, claimed_by=None, claimed_at=None))
        for index, task in enumerate(read_tasks(document).values())
        if not task.done
    }
    note = "its open tasks arrive paused; `cortexfs task resume ID` releases one"
    return document.changed(changes).text.encode(), note if changes else None


def _checked(home: Home, folder: Path) -> Home:
    other = Home(folder.expanduser().resolve())
    if other.root.is_relative_to(home.root) or home.root.is_relative_to(other.root):
        raise CortexError(
            f"{other.root} and the Home overlap. Choose another Home with --home or CORTEX_HOME."
        )
    if not any((other.root / name).exists() for name in (*_TAKEN[:-1], "context/projects")):
        raise CortexError(
            f"{other.root} is not a cortex-agent Home: it has no definitions, prompts, profiles or tasks."
        )
    return other


def adopt(home: Home, folder: Path) -> Adoption:
    """Creates the Home if need be, but only once it is known not to be the folder."""
    other = _checked(home, folder)
    prepare_home(home)
    move = _Move(open_source(other), home)
    with short_lock(home, "config"):
        History(home, Config(home).current.secret_in).commit_blocking(
            [home.definitions, home.prompts, home.root / PROFILES], "Keep the edits that were made by hand"
        )
        definitions = [path_of(kind, name) for kind in KINDS for name in move.source.names(kind)]
        for path in (
            *sorted(path for path in scan(other).files if path.startswith("prompts/")),
            *definitions,
        ):
            move.take(path)
        taken, notes = adopt_profiles(move.source, home)
    for project in projects(other):
        with Project(home, project.name).lock():
            for file in (project.tasks_file, *sorted(project.folder.glob("manager/*/artifact.md"))):
                move.take(file.relative_to(other.root).as_posix())
    library = Config(home).current
    taken += move.taken
    History(home, library.secret_in).commit_blocking(
        [home.root / path for path in taken], "Take over from cortex-agent"
    )
    broken = [f"error: {problem}" for problem in validate_all(library).errors]
    return Adoption(tuple(taken), (*move.skipped, *_left_behind(other)), (*move.notes, *notes, *broken))


def _left_behind(other: Home) -> list[str]:
    with_tasks = [f"context/projects/{project.name}" for project in projects(other)]
    folders = [folder for folder in ("", *_LOOKED_INTO, *with_tasks) if (other.root / folder).is_dir()]
    paths = [
        f"{folder}/{name}".lstrip("/")
        for folder in folders
        for name in sorted(os.listdir(other.root / folder))
    ]
    handled = {*_TAKEN, *folders, *(f"{project}/TASKS.yaml" for project in with_tasks)}
    reasons = _LEFT_BEHIND | {
        f"{project}/manager": "all but the managers' checkpoints" for project in with_tasks
    }
    return [f"{path}: {reasons[path]}" if path in reasons else path for path in paths if path not in handled]
