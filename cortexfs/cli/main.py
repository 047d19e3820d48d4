"""The `cortexfs` command. A subcommand's module is imported only when it runs, so help is quick."""

import atexit
import errno
import gc
import io
import os
import sys
from importlib import import_module
from typing import Any, NoReturn

import click

from cortexfs.errors import CortexError, Exit
from cortexfs.version import VERSION

# Section of the help -> command -> (where it is defined under `cortexfs.cli`, its summary).
COMMANDS = {
    "Get started": {
        "demo": ("demo:demo", "Watch a review loop repair a small project."),
        "init": ("init:init", "Create the Home, with default agents and profiles."),
        "doctor": ("doctor:doctor", "Check the set-up and the records."),
    },
    "Run agents": {
        "send": ("send:send", "Send a message to one agent."),
        "thread": ("thread:thread", "Run a team of agents, and follow or steer it."),
        "answer": ("answer:answer", "List or answer what agents have asked you."),
        "task": ("task:task", "Keep a backlog that agents work through."),
        "delegate": ("delegate:delegate", "Start and inspect child sessions."),
        "template": ("template:template", "Inspect, check and edit agents and templates."),
        "plugin": ("plugin:plugin", "List and approve plugins that have code."),
    },
    "See what happened": {
        "status": ("status:status", "Show who owns the Home, and what runs or waits."),
        "report": ("task_projects:report", "Sum up the night's tasks, branches and spend."),
        "session": ("session:session", "Read, search and steer sessions."),
        "stats": ("stats:stats", "Show tokens and cost."),
        "replay": ("replay:replay", "Try today's templates on a recorded run, at no cost."),
        "export": ("transfer:export", "Write a session to a ZIP, a transcript or ATIF."),
        "import": ("transfer:import_", "Add an exported session to this Home."),
        "record": ("record:record", "Record the model calls of any command."),
    },
    "Keep it running": {
        "serve": ("server:serve", "Run the server: dispatcher, API and web page."),
        "stop": ("server:stop", "Stop the server."),
        "mcp": ("mcp:mcp", "Offer threads and delegation to your own agent program."),
        "data": ("data:data", "Pack, move, merge or prune a Home."),
    },
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for section in COMMANDS.values() for name in section]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for section in COMMANDS.values():
            if cmd_name in section:
                module, attribute = section[cmd_name][0].split(":")
                command: click.Command = getattr(import_module(f"cortexfs.cli.{module}"), attribute)
                return command
        return None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing and args[0] not in (names := self.list_commands(ctx)):
            from difflib import get_close_matches

            for close in get_close_matches(args[0], names, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {close!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.list_commands(ctx)))
        for title, section in COMMANDS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in section.items()])

    def invoke(self, ctx: click.Context) -> Any:
        _prepare_streams()
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if " " in error.option_name:
                raise click.UsageError("Put `--` before a text that starts with a dash.", error.ctx) from None
            raise
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except CortexError as error:
            _fail(ctx, str(error), error.exit_code)
        except KeyboardInterrupt:
            ctx.exit(Exit.CANCELLED)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EPIPE):
                # Python flushes stdout again as it exits, and would then give a code of its own.
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            _fail(ctx, str(error), Exit.FAILED)
        except Exception:  # noqa: BLE001
            # Python would exit 1, which tells a script that the work ran and was not approved.
            sys.excepthook(*sys.exc_info())
            _fail(ctx, "This is a bug in cortexfs. What was recorded until now is kept.", Exit.FAILED)


def _prepare_streams() -> None:
    """Printing must not fail a run in any locale, and no journal may get a closed stream's number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode, errors="backslashreplace"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _fail(ctx: click.Context, message: str, code: Exit) -> NoReturn:
    from cortexfs.cli.output import note

    note(f"Error: {message}")
    ctx.exit(code)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--home", metavar="DIR", help="The Home. Default: $CORTEX_HOME, else ~/.cortex.")
@click.version_option(VERSION, message="cortexfs %(version)s")
def main(home: str | None) -> None:
    """Run teams of coding agents, and keep everything in plain files."""
    # Starting up makes many objects and no garbage, and at exit the system frees everything anyway.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)


def task_main() -> None:
    """The `cortex-task` command."""
    main(["task", *sys.argv[1:]], prog_name="cortexfs")
