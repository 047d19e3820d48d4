"""Writes docs/reference.md from the commands and operations: `python -m tests.support.reference`."""

import inspect
from pathlib import Path

import click

from cortexfs.cli.main import main
from cortexfs.runtime.operations import all_operations

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
SHARED = {"home", "form", "help"}
INTRODUCTION = """# Reference

Every command and HTTP route. `python -m tests.support.reference` writes this page from the code.

Commands also take `--home DIR` and `--help`, and those that print take `--format json`.
"""


def cell(text):
    return " ".join(text.split()).replace("|", "\\|")


def all_commands(context=None):
    """The context of each command that is neither hidden nor a group."""
    context = context or click.Context(main, info_name="cortexfs")
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from all_commands(click.Context(group.get_command(context, name), context, name))
    elif not context.command.hidden:
        yield context


def describe(context):
    command = context.command
    arguments = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
    yield f"### {context.command_path}\n"
    if arguments:
        yield f"`{' '.join([context.command_path, *arguments])}`\n"
    yield inspect.cleandoc(command.help or "").replace("\b\n", "") + "\n"
    options = [each for each in command.params if isinstance(each, click.Option) and each.name not in SHARED]
    if records := [record for each in options if (record := each.get_help_record(context))]:
        yield "| Option | Meaning |\n|---|---|"
        yield from (f"| `{cell(name)}` | {cell(meaning)} |" for name, meaning in records)
        yield ""


def routes():
    yield "| Route | Fields | Meaning |\n|---|---|---|"
    for each in sorted((op.signature for op in all_operations()), key=lambda s: (s.path, s.method)):
        names = [
            f"`{name}`" for name in each.request.__struct_encode_fields__ if f"{{{name}}}" not in each.path
        ]
        yield f"| `{each.method} {each.path}` | {', '.join(names)} | {cell(each.description)} |"


def render():
    commands = [line for context in all_commands() for line in describe(context)]
    return "\n".join([INTRODUCTION, "## Commands\n", *commands, "## HTTP routes\n", *routes(), ""])


if __name__ == "__main__":
    PAGE.write_text(render())
