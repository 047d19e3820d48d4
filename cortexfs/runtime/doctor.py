"""Checking a Home and this machine before any money is spent."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from cortexfs.archive import verify
from cortexfs.backends import checkup
from cortexfs.backends.loop.backend import LoopBackend
from cortexfs.config.definitions import DEFAULT_AGENT, Agent
from cortexfs.config.first_use import prepare_home
from cortexfs.config.library import Config, Library, problems_of
from cortexfs.config.profiles import Profile
from cortexfs.errors import CortexError
from cortexfs.home.history import waiting_commits
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.providers.catalog import Catalog
from cortexfs.runtime.api.projects import InProject, lint_tasks
from cortexfs.runtime.runtime import Runtime
from cortexfs.tools.base import Site
from cortexfs.tools.processes import Processes
from cortexfs.tools.safety import sandbox
from cortexfs.tools.safety.confinement import confinement_for
from cortexfs.workspaces.refs import Workspaces
from cortexfs.workspaces.setup import SETUP_SECONDS, SHOWN_CHARACTERS, Preparer
from cortexfs.workspaces.worktrees import Worktrees

Level = Literal["ok", "warning", "error"]


class Finding(Shape, frozen=True):
    level: Level
    subject: str
    text: str


class Examination(Shape, frozen=True):
    ok: bool
    findings: list[Finding]


async def examine(home: Home, *, repair: bool, project: Path | None) -> Examination:
    """With `project`, its tests are run too."""
    findings = []
    try:
        if not shutil.which("git"):
            raise CortexError("Git is not on PATH. A Home is a Git repository, so install it first.")
        prepare_home(home)
    except CortexError as error:
        return Examination(False, [Finding("error", "home", str(error))])
    findings.append(Finding("ok", "home", str(home.root)))
    if repair:
        findings.append(await _repair(home))
    library = Config(home).current
    processes = Processes(lambda: library.secret_names)
    try:
        findings += [*_definitions(library), *await _profiles(library, processes), _sandbox()]
        findings += [*_records(home), *_tasks(home), *_workspaces(home)]
        if project:
            findings.append(await _test_project(library, processes, project))
    except CortexError as error:
        findings.append(Finding("error", "tests" if project else "home", str(error)))
    finally:
        await processes.close()
    return Examination(all(each.level != "error" for each in findings), findings)


async def _repair(home: Home) -> Finding:
    async with Runtime.open(home) as runtime:
        await runtime.history.retry()
        rebuilt = verify.repair(home)
    return Finding("ok", "repair", f"Rebuilt the index, and the views of {rebuilt} session trees.")


def _definitions(library: Library) -> list[Finding]:
    problems = problems_of(library.load_all().values())
    loaded = f"{len(library.agents)} agents and {len(library.templates)} templates load."
    found = [Finding(problem.severity, "config", str(problem)) for problem in problems]
    return found or [Finding("ok", "config", loaded)]


def _sandbox() -> Finding:
    problem = sandbox.problem()
    return Finding("warning" if problem else "ok", "sandbox", problem or "Commands can run confined.")


def _records(home: Home) -> Iterator[Finding]:
    problems = verify.verify(home)
    for each in problems:
        if each.repairable:
            yield Finding("warning", "records", f"{each.message} `cortexfs doctor --repair` mends that.")
        else:
            yield Finding("error", "records", each.message)
    if not problems:
        yield Finding("ok", "records", "Every journal and body verifies.")
    for message in waiting_commits(home):
        yield Finding(
            "warning", "history", f"Not yet committed: {message}. `cortexfs doctor --repair` retries."
        )


def _tasks(home: Home) -> list[Finding]:
    return [
        Finding(fault.severity, "tasks", ": ".join(filter(None, (fault.project, fault.task, fault.message))))
        for fault in lint_tasks.function(home, InProject())
    ]


def _workspaces(home: Home) -> Iterator[Finding]:
    workspaces = Workspaces(home)
    for binding in workspaces.known().values():
        try:
            workspaces.path(binding.ref)
        except CortexError as error:
            yield Finding("warning", "workspace", str(error))


async def _profiles(library: Library, processes: Processes) -> list[Finding]:
    """A fault is an error in the default profile and in those that agents name, and a warning in others."""
    if library.load_profiles().value is None:
        return []
    try:
        needed = {library.profile().name, *(agent.profile for agent in library.agents.values())}
    except CortexError as error:
        return [Finding("error", "profiles", str(error))]
    return [
        Finding("ok" if ok else "error" if name in needed else "warning", f"profile {name}", text)
        for name, profile in library.profiles.items()
        for ok, _, text in await checkup.examine(profile, processes)
        or [_own_loop(library.source.home, profile)]
    ]


def _own_loop(home: Home, profile: Profile) -> checkup.Finding:
    try:
        LoopBackend(home).check(profile, Agent(DEFAULT_AGENT))
    except CortexError as error:
        return checkup.Finding(False, "key", str(error))
    priced = profile.api == "scripted" or Catalog(home).rates(profile)
    advice = "" if priced else " Its price is not known: set `price`, or cost limits will refuse it."
    return checkup.Finding(
        True, "key", f"{profile.model or profile.api} is set up. No call was made.{advice}"
    )


async def _test_project(library: Library, processes: Processes, project: Path) -> Finding:
    home, settings = library.source.home, library.workspace_settings(project)
    if not settings.test:
        raise CortexError(f'Set "test" for {project} under "workspaces" in config/settings.json.')
    workspaces = Workspaces(home)
    worktrees = Worktrees(home, workspaces)
    ref = await worktrees.plan(workspaces.register(project), "doctor")
    await Preparer(worktrees, workspaces, library, processes).make(ref)
    try:
        site = Site(home, workspaces.path(ref), project=project)
        confinement = confinement_for(site, library.settings, settings)
        finished = await sandbox.run_confined(
            confinement, processes, settings.test, owner="doctor", cwd=site.directory, timeout=SETUP_SECONDS
        )
    finally:
        await processes.end("doctor")
        await worktrees.discard(ref)
    if finished.timed_out or finished.code:
        how = "did not finish" if finished.timed_out else f"exited with {finished.code}"
        output = (finished.stdout + finished.stderr)[-SHOWN_CHARACTERS:]
        raise CortexError(f"`{settings.test}` {how} in a fresh worktree.\n{output}".rstrip())
    return Finding("ok", "tests", f"`{settings.test}` passes in a fresh worktree.")
