"""What the `task` commands share: their options, and how they behave in an agent's shell."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from cortexfs.backlog.authority import Caller
from cortexfs.backlog.task import PRIORITIES
from cortexfs.cli.completion import project_names, runnable_names, task_ids
from cortexfs.cli.invocation import read_text
from cortexfs.errors import CortexError
from cortexfs.tools.bridge import forward

Command = Callable[..., None]

FILE_OPTION = "--subtasks-file"
MAX_FILE_BYTES = 100_000
READING = ("list", "show", "tree", "lint", "diff", "--help", "-h")
FOR_AGENTS = (*READING, "add", "spawn", "decompose", "edit", "verdict", "complete", "block", "pause")


class TaskGroup(click.Group):
    """A sandbox hides the Home, so there the command line is handed to the process outside."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if _is_confined():
            _refuse_reaching_out(args)
        else:
            args = _with_file_read(args) if args[:1] == ["decompose"] else args
            if (code := forward(args)) is not None:
                ctx.exit(code)
        return super().parse_args(ctx, args)


def _is_confined() -> bool:
    """This process acts for a sandboxed agent, from outside its sandbox."""
    return bool(os.environ.get("CORTEX_CONFINED"))


def _refuse_reaching_out(args: list[str]) -> None:
    if caller() is None:
        raise CortexError("Only the agents of a dispatched task can use `cortex-task`.")
    if args and args[0] not in FOR_AGENTS:
        raise CortexError(f"Only a person can run `task {args[0]}`.")
    for option in ("--home", FILE_OPTION):
        if any(arg.partition("=")[0] == option for arg in args):
            raise CortexError(f"{option} cannot be used from a sandbox.")


def _with_file_read(args: list[str]) -> list[str]:
    """The file is read here, where the caller's own permissions decide whether it may be."""
    for index, arg in enumerate(args):
        name, equals, path = arg.partition("=")
        rest = [path, *args[index + 1 :]] if equals else args[index + 1 :]
        if name == FILE_OPTION and rest:
            return [*args[:index], f"--subtasks={_read(rest[0])}", *rest[1:]]
    return args


def _read(path: str) -> str:
    if path == "-":
        return read_text(path)
    with Path(path).open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise CortexError(f"{path} is over {MAX_FILE_BYTES:,} bytes. Add the subtasks in several calls.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CortexError(f"{path} is not UTF-8 (byte {error.start}).") from error


def caller() -> Caller | None:
    project, task = os.environ.get("CORTEX_TASK_PROJECT"), os.environ.get("CORTEX_TASK_ID")
    return (
        Caller(project, task, os.environ.get("CORTEX_THREAD_ID"), _is_confined())
        if project and task
        else None
    )


def _project(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    own = os.environ.get("CORTEX_TASK_PROJECT") or None
    if _is_confined() and name not in (None, own):
        raise CortexError(f"An agent of project {own} cannot use project {name}.")
    return own if name is None else name


def _text(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    return value and value.encode(errors="surrogateescape").decode(errors="replace")


def _ids(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...] | None:
    ids = (id.strip() for value in values for id in value.split(","))
    return tuple(filter(None, ids)) if values else None


in_project = click.option(
    "--project",
    metavar="NAME",
    callback=_project,
    shell_complete=project_names,
    help="Needed if it could be several.",
)


def _task_id(required: bool, command: Command) -> Command:
    @click.argument("id", required=False, shell_complete=task_ids)
    @click.option("--task-id", metavar="ID", shell_complete=task_ids, help="The same as the argument.")
    @in_project
    @functools.wraps(command)
    def run(id: str | None, task_id: str | None, **options: Any) -> None:
        if id and task_id and id != task_id:
            raise click.UsageError(f"Two tasks were named, {id} and {task_id}.")
        if required and not (id or task_id):
            raise click.UsageError("Name a task, as an argument or with --task-id.")
        command(id=id or task_id, **options)

    return run


needs_task = functools.partial(_task_id, True)
optional_task = functools.partial(_task_id, False)


def field_options(command: Command) -> Command:
    options = [
        click.option("--text", callback=_text, help="What to do."),
        click.option("--done-when", callback=_text, help="How to check that it is done."),
        click.option(
            "--template",
            metavar="NAME",
            shell_complete=runnable_names,
            help="The template or agent that does it.",
        ),
        click.option("--why", callback=_text, help="What it is for."),
        click.option("--plan", callback=_text, help="How to go about it, or where that is written."),
        click.option(
            "--priority", type=click.Choice(PRIORITIES, case_sensitive=False), help="Default: medium."
        ),
        click.option(
            "--depends-on",
            metavar="ID",
            shell_complete=task_ids,
            multiple=True,
            callback=_ids,
            help="May be repeated.",
        ),
        click.option("--not-before", metavar="TIME", help="Such as 2030-01-31 or 2030-01-31T09:00."),
        click.option("--approval-needed/--no-approval-needed", default=None, help="Wait for `task approve`."),
        click.option("--paused/--no-paused", default=None, help="Wait for `task resume`."),
    ]
    for option in reversed(options):
        command = option(command)
    return command
