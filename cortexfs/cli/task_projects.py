"""The `task` commands that act on a whole project, and `cortexfs report`."""

from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cortexfs.cli.invocation import Invocation, current_folder, invoked
from cortexfs.cli.output import echo, local_time, note, one_line, print_changes
from cortexfs.cli.quantities import AGE
from cortexfs.cli.task_options import in_project, optional_task
from cortexfs.errors import Exit
from cortexfs.reports.phrases import usd

if TYPE_CHECKING:
    from cortexfs.reports.morning import ProjectReport, Report, TaskReport
    from cortexfs.runtime.api.projects import Dispatched, Fault, Result

MAX_LISTED = 10


@click.command()
@in_project
@invoked
def lint(cli: Invocation, project: str | None) -> None:
    """Check for cycles, dangling ids and unknown templates. Exits 1 on errors."""
    from cortexfs.runtime.api import projects as api

    def as_text(faults: "list[Fault]") -> None:
        for fault in faults:
            echo(f"{fault.severity}: " + f"{fault.project}/{fault.task}: " * bool(fault.task) + fault.message)
        if not faults:
            note("No problems.")

    faults = cli.call(api.lint_tasks, api.InProject(project))
    cli.show(faults, as_text)
    if any(fault.severity == "error" for fault in faults):
        raise SystemExit(1)


@click.command()
@in_project
@click.option("--take-over", is_flag=True, help="Dispatch from this Home, in place of another.")
@invoked
def run(cli: Invocation, project: str | None, take_over: bool) -> None:
    """Work through the backlog until nothing more can start."""
    import logging

    from cortexfs.runtime.api import projects as api

    class Progress(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(record.getMessage())

    def as_text(result: "Dispatched") -> None:
        for task in result.tasks:
            echo(f"{task['id']} [{task['state']}] {one_line(task['text'], 72)}")
            if task["state"] == "blocked":
                echo(f"    {task['reason']}")
        for reason in dict.fromkeys(hold.reason for hold in result.holds):
            note(f"Held back: {reason}")
        note("`cortexfs report` has the details." if result.tasks else "No task ran.")

    log = logging.getLogger("cortexfs.backlog")
    log.handlers, log.propagate = [Progress()], False
    log.setLevel(logging.INFO)
    result = cli.call(api.run_tasks, api.Dispatch(project, take_over, current_folder()))
    cli.show(result, as_text)
    codes = [hold.exit_code for hold in result.holds]
    codes += [Exit.LIMIT for task in result.tasks if task["state"] == "blocked"]
    raise SystemExit(int(max(codes, default=0)))


@click.command()
@optional_task
@invoked
def diff(cli: Invocation, id: str | None, project: str | None) -> None:
    """Show what a task changed, or all that `land` would bring in."""
    from cortexfs.record.secrets import MASK
    from cortexfs.runtime.api import projects as api

    def as_text(patch: api.Patch) -> None:
        print_changes(patch.diff, patch.gaps, empty="No changes.")
        if MASK in patch.diff:
            note(f"{MASK} hides a secret here only. The files hold its real value, and landing keeps it.")

    cli.show(cli.call(api.project_diff, api.Changes(project, id)), as_text)


@click.command()
@optional_task
@invoked
def land(cli: Invocation, id: str | None, project: str | None) -> None:
    """Merge the project's branch, with all its finished tasks, into your checkout."""
    from cortexfs.runtime.api import projects as api

    cli.show(cli.call(api.land_project, api.Changes(project, id)), _echo_result)


@click.command()
@optional_task
@invoked
def discard(cli: Invocation, id: str | None, project: str | None) -> None:
    """Drop a task's unmerged work, or all of the project's branch that is not landed."""
    from cortexfs.runtime.api import projects as api

    if not (id or project):
        raise click.UsageError("Name a task, or a whole project with --project.")
    cli.show(cli.call(api.discard_work, api.Changes(project, id)), _echo_result)


@click.command()
@click.argument("folder", default=".", type=click.Path(file_okay=False, path_type=Path))
@in_project
@invoked
def bind(cli: Invocation, folder: Path, project: str | None) -> None:
    """Say in which folder a project's tasks work. Default: the current one."""
    from cortexfs.runtime.api import projects as api

    cli.show(cli.call(api.bind_project, api.Folder(project, workspace=str(folder.resolve()))), _echo_result)


@click.command()
@in_project
@invoked
def archive(cli: Invocation, project: str | None) -> None:
    """Move finished tasks to TASKS.archive.yaml now."""
    from cortexfs.runtime.api import projects as api

    cli.show(
        cli.call(api.archive_tasks, api.InProject(project)), lambda results: [*map(_echo_result, results)]
    )


def _echo_result(result: "Result") -> None:
    echo("\n  ".join([result.text, *result.files]))


COMMANDS = [lint, run, diff, land, discard, bind, archive]


@click.command()
@click.option("--since", default="24h", type=AGE, help="How far back. Default: 24h.")
@invoked
def report(cli: Invocation, since: timedelta) -> None:
    """Sum up what the backlog did, what it cost, and what needs you."""
    from cortexfs.runtime.api import projects as api

    cli.show(cli.call(api.report, api.Period(since / timedelta(hours=1))), _echo_report)


def _echo_report(report: "Report") -> None:
    accounting, money = report.accounting, report.accounting.usd
    spent = f"{usd(money.total)} billed for {accounting.calls} model calls"
    if money.total is None:
        spent = f"{accounting.calls} model calls, {accounting.unknown_calls} of unknown cost; "
        spent += f"the others cost {usd(money.billed)}"
    if money.subscription_equivalent:
        spent += f", and {usd(money.subscription_equivalent)} worth under a subscription"
    echo(f"Since {local_time(report.since)}: {spent}.")
    for project in report.projects:
        _echo_project(project)
    if commands := [command for project in report.projects for command in project.next]:
        echo("\n  ".join(["\nNext:", *commands]))


def _echo_project(project: "ProjectReport") -> None:
    states = [task.state for task in project.tasks] + ["queued"] * project.queued
    counts = ", ".join(f"{states.count(state)} {state}" for state in dict.fromkeys(states))
    echo(f"\n{project.project}: {counts or 'nothing new'}", color="cyan")
    for problem in project.problems:
        echo(f"  problem: {problem}", color="red")
    if count := len(project.unlanded_files):
        echo(f"  {project.branch} has changes to {count} file{'s' * (count > 1)} that are not landed")
    for task in project.tasks:
        _echo_task(task)


def _echo_task(task: "TaskReport") -> None:
    color = "red" if task.state == "blocked" else None
    echo(f"  {task.id} [{task.state}] {task.text} ({usd(task.cost_usd)})", color=color)
    details = {
        "": [task.note],
        "on branch: ": [task.branch or ""],
        "warning: ": task.warnings,
        "denied: ": task.denials,
        "would be allowed by: ": task.rules,
        "assumed: ": task.assumptions,
    }
    for label, lines in details.items():
        for line in filter(None, lines[:MAX_LISTED]):
            echo(f"      {label}{one_line(line, 500)}")
        if len(lines) > MAX_LISTED:
            echo(f"      {label}{len(lines) - MAX_LISTED} more, in --format json")
