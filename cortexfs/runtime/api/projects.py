"""Whole projects: checking, running, their branches, and the report."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta

from cortexfs.backlog import lifecycle
from cortexfs.backlog.board import Board
from cortexfs.backlog.desk import Desk
from cortexfs.backlog.dispatch.dispatcher import Hold
from cortexfs.backlog.projects import Project, overlooked
from cortexfs.backlog.readiness import ready
from cortexfs.backlog.stranded import advice, stranded
from cortexfs.backlog.views import TaskView, masked, view
from cortexfs.errors import CortexError
from cortexfs.home.model import Model, Shape
from cortexfs.home.paths import Home
from cortexfs.reports.morning import Report, make_report
from cortexfs.runtime.api.tasks import open_desk
from cortexfs.runtime.operations import direct, owned
from cortexfs.runtime.orders import absolute

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime


class InProject(Model, frozen=True):
    project: str | None = None


class Changes(InProject, frozen=True):
    task: str | None = None
    """One task's work. Without it, the project's branch."""


class Folder(InProject, frozen=True, kw_only=True):
    workspace: str


class Dispatch(InProject, frozen=True):
    take_over: bool = False
    workspace: str | None = None
    """The folder for a project that has ready tasks and none yet."""


class Period(Model, frozen=True):
    hours: Annotated[float, Meta(ge=0, le=3e6)] = 24


class Fault(Shape, frozen=True):
    project: str
    task: str | None
    severity: Literal["error", "warning"]
    message: str


class Result(Shape, frozen=True):
    project: str
    text: str
    files: tuple[str, ...] = ()


class Dispatched(Shape, frozen=True):
    tasks: list[TaskView]
    """Those that were worked on, as they stand now."""
    holds: list[Hold]


class Patch(Shape, frozen=True):
    project: str
    diff: str
    gaps: list[str]
    """A sentence for each change that `diff` does not show."""


@direct("GET", "/v1/projects/lint")
def lint_tasks(home: Home, request: InProject) -> list[Fault]:
    """Unreadable files, cycles, dangling ids and unknown templates."""
    desk, found = open_desk(home), []
    for project in desk.projects(request.project):
        try:
            board = project.read()
            errors = project.faults(board, desk.knows_template)
            found += [Fault(project.name, id, "error", message) for id, message in errors]
            found += [Fault(project.name, None, "warning", text) for _, text in project.warnings()]
            found += [Fault(project.name, id, "warning", advice(home, board, id)) for id in stranded(board)]
        except CortexError as error:
            found.append(Fault(project.name, None, "error", str(error)))
    strays = ((name, text) for name, text in overlooked(home) if request.project in (None, name))
    return [*found, *(Fault(name, None, "warning", text) for name, text in strays)]


@direct("GET", "/v1/projects/diff")
def project_diff(home: Home, request: Changes) -> Patch:
    """What one task changed, or all that the project's branch holds and the checkout lacks."""
    desk = open_desk(home)
    if request.task:
        project = desk.locate(request.task, request.project)
        span = desk.code(project).task_span(project.read(), request.task)
    else:
        project = desk.only_project(request.project)
        span = desk.code(project).unlanded()
    text, gaps = desk.code(project).diff(span, desk.secrets) if span else ("", [])
    return Patch(project.name, text, gaps)


@direct("POST", "/v1/projects/land")
async def land_project(home: Home, request: Changes) -> Result:
    """Merge the project's branch into the user's checkout. `task` only picks the project."""
    desk = open_desk(home)
    project = (
        desk.locate(request.task, request.project) if request.task else desk.only_project(request.project)
    )

    def land() -> list[str]:
        with project.lock():
            return desk.code(project).land()

    files = await asyncio.to_thread(land)
    text = f"Landed {project.branch}." if files else f"{project.branch} holds nothing to land."
    return Result(project.name, text, tuple(files))


@direct("POST", "/v1/projects/discard")
async def discard_work(home: Home, request: Changes) -> Result:
    """Drop one task's unmerged work, or all that the project's branch holds and the checkout lacks."""
    desk, id = open_desk(home), request.task
    if id is None:
        project = desk.only_project(request.project)
        tip = await desk.change(project, desk.code(project).discard)
    else:
        project = desk.locate(id, request.project)

        def drop(board: Board) -> str:
            return lifecycle.discard(board, id, desk.code(project))

        tip = await desk.change(project, drop)
    return Result(project.name, f"Discarded. Until Git prunes it, the work is in commit {tip[:12]}.")


@direct("POST", "/v1/projects/bind")
async def bind_project(home: Home, request: Folder) -> Result:
    """Say in which folder a project's tasks work."""
    desk = open_desk(home)
    project = desk.only_project(request.project)
    workspace = desk.workspaces.register(absolute(request.workspace))
    await desk.change(project, lambda board: desk.bind(project, board, workspace))
    return Result(project.name, f"Project {project.name} works in {desk.workspaces.path(workspace)}.")


@direct("POST", "/v1/projects/archive")
async def archive_tasks(home: Home, request: InProject) -> list[Result]:
    """Move every finished task tree to `TASKS.archive.yaml` now."""
    desk = open_desk(home)
    moved = {project.name: await desk.archive(project, days=0) for project in desk.projects(request.project)}
    return [Result(name, f"{name}: archived {n} task{'s' * (n != 1)}.") for name, n in moved.items()]


@owned("POST", "/v1/projects/run")
async def run_tasks(runtime: "Runtime", request: Dispatch) -> Dispatched:
    """Dispatch until nothing more can start, and say what ran and what is held back."""
    desk = open_desk(runtime.home)
    projects = [desk.only_project(request.project)] if request.take_over else desk.projects(request.project)
    for project in projects:
        if request.take_over:
            await desk.take_over(project)
        if request.workspace and project.binding().workspace is None:
            await desk.change(project, partial(_bind_if_ready, desk, project, absolute(request.workspace)))
    worked, holds = await runtime.dispatch.drain(request.project)
    boards = {name: await desk.current(desk.project(name)) for name in {name for name, _ in worked}}
    tasks = (view(boards[name], boards[name][id]) for name, id in worked if id in boards[name].tasks)
    return Dispatched([masked(task, runtime.store.secrets) for task in tasks], holds)


def _bind_if_ready(desk: Desk, project: Project, folder: Path, board: Board) -> None:
    if ready(board):
        desk.bind(project, board, desk.workspaces.register(folder))


@direct("GET", "/v1/report")
def report(home: Home, request: Period) -> Report:
    """Outcomes, branches, denials, assumptions and spend, with the commands to type next."""
    return make_report(open_desk(home), datetime.now(UTC) - timedelta(hours=request.hours))
