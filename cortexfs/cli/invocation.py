"""The options that every command shares, and the object through which it acts and prints."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import click
import msgspec

from cortexfs.cli.output import echo_json
from cortexfs.errors import CortexError
from cortexfs.home.paths import Home

if TYPE_CHECKING:
    from cortexfs.runtime.operations import Operation

P = ParamSpec("P")
Request = TypeVar("Request")
Result = TypeVar("Result")

MAX_STDIN_BYTES = 8 * 2**20
_NAMING = ("home", "profile", "model", "agent", "session", "reuse", "category", "attach", "project", "run")


class Invocation(msgspec.Struct, frozen=True):
    home: Home
    json: bool

    @classmethod
    def of(cls, home: str | None, *, json: bool) -> "Invocation":
        """That of the command which is running. `--home` may also come before the command's name."""
        context = click.get_current_context()
        given = context.find_root().params.get("home") if home is None else home
        named = {each.name for each in context.command.params if isinstance(each, click.Option)}
        for name, value in (context.params | {"home": given}).items():
            if value == "" and name in _NAMING and name in named:
                # In a script, that is a variable which was never set, and the default is not what was meant.
                raise CortexError(f"--{name} is empty. Give it a value, or leave the option out.")
        return cls(Home.locate(given), json)

    def call(self, operation: "Operation[Request, Result]", request: Request) -> Result:
        """Perform the operation where it belongs: in the process that owns the Home, or here."""
        import asyncio

        from cortexfs.runtime.client import perform
        from cortexfs.runtime.impatience import second_ctrl_c_leaves

        async def performed() -> Result:
            with second_ctrl_c_leaves():
                return await perform(self.home, operation, request)

        require_utf8(request)
        self.prepare()
        return asyncio.run(performed())

    def prepare(self) -> None:
        """Create the Home if this is its first use."""
        from cortexfs.config.first_use import prepare_home

        prepare_home(self.home)

    def show(self, value: Result, as_text: Callable[[Result], object]) -> None:
        """Print the value as JSON if that was asked for, else let `as_text` print it."""
        if self.json:
            echo_json(value)
        else:
            as_text(value)


def invoked(command: Callable[Concatenate[Invocation, P], None]) -> Callable[..., None]:
    """Give a command `--home` and `--format`, and pass it an `Invocation` first. Put this next to `def`."""

    @click.option("--home", metavar="DIR", help="The Home. Default: $CORTEX_HOME, else ~/.cortex.")
    @click.option(
        "--format", "form", type=click.Choice(["text", "json"]), default="text", help="How to print."
    )
    @functools.wraps(command)
    def run(*args: Any, home: str | None, form: str, **options: Any) -> None:
        command(Invocation.of(home, json=form == "json"), *args, **options)

    return run


def current_folder() -> str:
    try:
        return str(Path.cwd())
    except FileNotFoundError:
        raise CortexError("The current directory was deleted. Change to one that exists.") from None


def require_utf8(request: object) -> None:
    """An argument or a path can hold any bytes, and the record only text."""
    try:
        msgspec.json.encode(request, enc_hook=str)
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 40, 0) : error.end + 40]
        raise CortexError(f"An argument or a path is not UTF-8: {near!a}") from error


def read_text(argument: str) -> str:
    """The argument, or all of stdin when it is `-`."""
    if argument != "-":
        return argument
    data = sys.stdin.buffer.read(MAX_STDIN_BYTES + 1)
    if len(data) > MAX_STDIN_BYTES:
        raise CortexError("The text on stdin is over 8 MiB. Save it in the workspace and name the file.")
    try:
        return data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise CortexError(f"The text on stdin is not UTF-8 (byte {error.start}).") from error
