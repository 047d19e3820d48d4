"""`cortexfs task`, which is also `cortex-task`."""

import os
from typing import Any

import click

from cortexfs.backlog.subtasks import parse_subtasks
from cortexfs.backlog.views import TaskView
from cortexfs.cli import task_projects
from cortexfs.cli.completion import task_ids
from cortexfs.cli.invocation import Invocation, current_folder, invoked
from cortexfs.cli.output import echo, fields, note, table
from cortexfs.cli.task_options import TaskGroup, caller, field_options, in_project, needs_task, optional_task
from cortexfs.errors import CortexError
from cortexfs.runtime.api import tasks as api

MOVES: dict[api.Action, str] = {
    "complete": "Mark a task done, and merge its work into the project's branch.",
    "uncomplete": "Reopen a finished task.",
    "block": "Stop a task until it is unblocked. Its thread is cancelled.",
    "unblock": "Let a blocked task run again. Its agent reads the note.",
    "pause": "Start nothing more for a task or those below it.",
    "resume": "Undo `pause`.",
    "approve": "Let a task that needs approval start.",
}


@click.group(cls=TaskGroup, commands=task_projects.COMMANDS)
def task() -> None:
    """Keep a backlog that agents work through."""


def _show_one(cli: Invocation, view: TaskView) -> None:
    cli.show(view, _echo_line)


def _echo_line(view: TaskView) -> None:
    title = view["text"].partition("\n")[0]
    echo(f"{view['id']} [{view['state']}] {title}" + (f" ({view['reason']})" if view["reason"] else ""))


@task.command()
@in_project
@field_options
@click.option("--parent", metavar="ID", shell_complete=task_ids, help="Add it below this task.")
@invoked
def add(cli: Invocation, /, **values: Any) -> None:
    """Add a task. A project's first one binds it to the current directory."""
    _show_one(cli, cli.call(api.add_task, api.NewTask(workspace=current_folder(), caller=caller(), **values)))


@task.command()
@optional_task
@field_options
@invoked
def spawn(cli: Invocation, /, id: str | None, **values: Any) -> None:
    """Add a child to a task; in an agent's shell, to its own."""
    _show_one(cli, cli.call(api.add_task, api.NewTask(parent=_own(id), caller=caller(), **values)))


@task.command()
@optional_task
@click.option(
    "--subtasks-file", metavar="FILE", expose_value=False, help="Read --subtasks from a file, or -."
)
@click.option("--subtasks", required=True, help="A JSON or YAML list, as `thread_split` takes it.")
@click.option("--keep-parent", "--auto-lock", is_flag=True, expose_value=False, help="Both always hold.")
@invoked
def decompose(cli: Invocation, id: str | None, project: str | None, subtasks: str) -> None:
    """Add several children to a task, which then depends on them."""
    request = api.Decomposition(_own(id), project, parse_subtasks(subtasks), caller())
    cli.show(cli.call(api.decompose_task, request), _echo_table)


def _own(id: str | None) -> str:
    if found := id or os.environ.get("CORTEX_TASK_ID"):
        return found
    raise CortexError("Name the parent task, as an argument or with --task-id.")


@task.command()
@needs_task
@field_options
@invoked
def edit(cli: Invocation, /, **values: Any) -> None:
    """Change a task. An empty value clears a field."""
    _show_one(cli, cli.call(api.edit_task, api.Edit(caller=caller(), **values)))


def _add_move(action: api.Action, summary: str) -> None:
    @invoked
    def move(cli: Invocation, id: str, project: str | None, text: str | None = None) -> None:
        request = api.Move(id, project, action=action, note=text, caller=caller())
        _show_one(cli, cli.call(api.move_task, request))

    if action not in ("pause", "resume", "approve"):
        move = click.option("--note", "--reason", "text", help="Why, or what to do differently.")(move)
    task.command(action, help=summary)(needs_task(move))


for _action, _summary in MOVES.items():
    _add_move(_action, _summary)


@task.command()
@optional_task
@click.option(
    "--child", metavar="ID", shell_complete=task_ids, help="The child, when the id given is its manager's."
)
@click.option(
    "--verdict",
    "given",
    required=True,
    type=click.Choice(["accepted", "rejected"]),
    help="Accepting merges its work.",
)
@click.option("--note", "text", default="", help="What is missing. A rejection needs one.")
@invoked
def verdict(
    cli: Invocation, id: str | None, project: str | None, child: str | None, given: Any, text: str
) -> None:
    """Accept or reject the result of a manager's child."""
    if not (judged := child or id):
        raise CortexError("Name the child task that the verdict is about.")
    request = api.Judgement(judged, project, verdict=given, note=text, caller=caller())
    cli.show(cli.call(api.judge_task, request), lambda view: echo(view["outcome"]))


@task.command("list")
@in_project
@click.option("--all", "everything", is_flag=True, help="Finished and archived tasks too.")
@invoked
def list_tasks(cli: Invocation, project: str | None, everything: bool) -> None:
    """List unfinished tasks."""
    cli.show(cli.call(api.list_tasks, api.Selection(project, everything)), _echo_table)


def _echo_table(views: list[TaskView]) -> None:
    keys = ("id", "project", "state", "priority", "template", "text")
    table(keys, ([view[key] for key in keys] for view in views), empty="No tasks. `task add` adds one.")
    for view in views:
        if view.get("stranded"):
            note(f"Task {view['id']}: {view['reason']}")


@task.command()
@needs_task
@invoked
def show(cli: Invocation, id: str, project: str | None) -> None:
    """Show a task, its result and where its work is."""

    def as_text(view: TaskView) -> None:
        shown = {
            key: ", ".join(value) if isinstance(value, list | tuple) else value for key, value in view.items()
        }
        fields({key: "yes" if value is True else value for key, value in shown.items() if value is not False})

    cli.show(cli.call(api.show_task, api.ByTask(id, project)), as_text)


@task.command()
@optional_task
@click.option("--all", "everything", is_flag=True, help="Finished trees too.")
@invoked
def tree(cli: Invocation, id: str | None, project: str | None, everything: bool) -> None:
    """Draw tasks as trees, with what each waits for."""

    def as_text(trees: list[api.Tree]) -> None:
        for each in trees:
            echo("\n".join([f"{each.project}:", *each.lines]))
        if not any(each.lines for each in trees):
            note("No unfinished tasks. --all shows finished ones.")

    cli.show(cli.call(api.task_trees, api.Subtree(project, everything, id)), as_text)


if __name__ == "__main__":
    from cortexfs.cli.main import task_main

    task_main()
