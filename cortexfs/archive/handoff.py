"""One Home starts a project's tasks. Passing that on is a commit in the Home that gives it up."""

from collections.abc import Iterable

from msgspec.structs import replace

from cortexfs.backlog.projects import Project, projects
from cortexfs.config.library import Config
from cortexfs.home.history import History
from cortexfs.home.lock import identity
from cortexfs.home.paths import Home

HANDED_OFF = "handoff"
"""A project's dispatcher from `pack --handoff` until the pack is merged."""
BUNDLES = "handoff"
"""The folder at the top of a pack that passes its projects on."""


def dispatched_here(home: Home) -> list[Project]:
    return [project for project in projects(home) if project.binding().dispatcher in (identity(home), None)]


def pass_on(home: Home, chosen: Iterable[Project], dispatcher: str) -> None:
    files = []
    for project in chosen:
        with project.lock():
            project.bind(replace(project.binding(), dispatcher=dispatcher))
        files.append(project.binding_file)
    history = History(home, Config(home).current.secret_in)  # Commits that wait are made too.
    history.commit_blocking(files, "Change which Home starts the projects' tasks")
