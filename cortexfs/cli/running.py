"""Commands that start a run: their options, where the run goes, and following it to its exit code."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal, InvalidOperation
from functools import partial, wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import click
import msgspec

from cortexfs.cli.completion import profile_names
from cortexfs.cli.invocation import Invocation, invoked, require_utf8
from cortexfs.cli.output import echo, echo_json, note
from cortexfs.cli.progress import Line
from cortexfs.cli.prompt import TerminalPerson, has_terminal
from cortexfs.cli.viewers import Viewer, open_viewer
from cortexfs.config.experiment import read_experiment
from cortexfs.errors import CortexError, Exit
from cortexfs.home.lock import HomeBusyError
from cortexfs.home.paths import Home
from cortexfs.record.conversation import TextStreamed
from cortexfs.record.events import Event, Stamp
from cortexfs.reports.narration import Told
from cortexfs.runtime.client import Client, find_owner
from cortexfs.runtime.following import follow_live
from cortexfs.runtime.operations import Operation
from cortexfs.runtime.orders import Order, Started

P = ParamSpec("P")
OrderT = TypeVar("OrderT", bound=Order)


class _InterruptedError(CortexError):
    exit_code = Exit.CANCELLED
    reason = "cancelled"


class Runner(msgspec.Struct, frozen=True):
    cli: Invocation
    viewer: Viewer
    terms: dict[str, Any]
    """The fields that every `Order` has."""
    attach: str | None = None
    detach: bool = False

    def run(self, operation: Operation[OrderT, Any], order: OrderT) -> None:
        """Run the order to its end, or hand it to the server."""

        async def interruptible() -> None:
            routing = asyncio.create_task(self._route(operation, order))
            with _on_ctrl_c(self.viewer, routing.cancel):
                await routing

        require_utf8(order)
        if not self.attach:
            self.cli.prepare()
        try:
            asyncio.run(interruptible())
        except (KeyboardInterrupt, asyncio.CancelledError):
            raise _InterruptedError("Interrupted while starting or closing.") from None

    async def _route(self, operation: Operation[OrderT, Any], order: OrderT) -> None:
        home = self.cli.home
        if self.attach:
            client = Client.attach(home, self.attach)
        elif owner := await find_owner(home):
            if owner.kind != "server" and (self.detach or operation.needs == "server"):
                raise HomeBusyError(home, owner)
            client = Client.of(owner)
        elif self.detach:
            raise CortexError("--detach needs a server. Start one with `cortexfs serve --detach`.")
        else:
            await run_here(home, order, self.viewer)
            return

        from cortexfs.cli.attached import follow_there

        if self.detach:
            _print_detached(await client.call(operation, order), json=self.cli.json)
        else:
            await follow_there(client, client.call(operation, order), self.viewer)


def _print_detached(started: Started, *, json: bool) -> None:
    if json:
        echo_json(started, indent=0)  # One line, like all that a run prints.
        return
    echo(started.thread_id or started.delegation_id or started.run_id)
    if started.thread_id:
        note(f"Follow it with: cortexfs thread watch {started.thread_id}")


async def run_here(home: Home, order: Order, viewer: Viewer) -> None:
    """Own the Home for one run."""
    from cortexfs.runtime.runtime import Runtime

    result: list[Told] = []
    async with Runtime.open(home, experiment=order.experiment) as runtime:
        handle = await order.start(runtime, TerminalPerson(viewer.paused) if viewer.prompts else None)
        if viewer.streams:
            handle.tree.subscribe(partial(_pass_on_text, viewer))
        with cancelling(viewer, partial(runtime.cancel, handle.run_id)):
            async for events in follow_live(home, handle):
                if events and events[-1]["type"] == "result":
                    result.append(events.pop())
                viewer.show(events)
        # Another terminal may have resumed a thread through this process.
        while other := next(iter(runtime.runs.active.values()), None):
            viewer.say(Line(f"Waiting for {other.thread_id or other.run_id}, which runs in this process."))
            await other.wait()
    # Whoever reads the result finds the views current and the Home free.
    viewer.show(result)


def _pass_on_text(viewer: Viewer, events: Sequence[Event], _: Stamp) -> None:
    for event in events:
        if isinstance(event, TextStreamed):
            viewer.stream(event.text)


@contextmanager
def cancelling(viewer: Viewer, cancel: Callable[[], Awaitable[object]]) -> Iterator[None]:
    """Ctrl-C cancels the run and lets it wind down. A second one leaves at once, as a crash would."""
    loop = asyncio.get_running_loop()
    attempts: list[asyncio.Task[None]] = []

    async def attempt() -> None:
        try:
            await cancel()
        except CortexError as error:
            viewer.say(Line(str(error), "yellow"))

    def stop() -> None:
        if not attempts:
            attempts.append(loop.create_task(attempt()))

    # Under `nohup`, a closed terminal is no reason to stop.
    handled = [signal.SIGTERM] + [signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)
    for number in handled:
        loop.add_signal_handler(number, stop)
    try:
        with _on_ctrl_c(viewer, stop):
            yield
    finally:
        for number in handled:
            loop.remove_signal_handler(number)


@contextmanager
def _on_ctrl_c(viewer: Viewer, stop: Callable[[], object]) -> Iterator[None]:
    loop = asyncio.get_running_loop()

    def first(*_: object) -> None:
        from cortexfs.runtime.impatience import OFFER, leave_on_next_ctrl_c

        unrecorded = _InterruptedError("Left before the cancellation was recorded.")
        leave_on_next_ctrl_c(partial(viewer.leave, unrecorded))
        loop.call_soon_threadsafe(viewer.say, Line(OFFER, "yellow"))
        loop.call_soon_threadsafe(stop)

    usual = signal.signal(signal.SIGINT, first)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is first:
            signal.signal(signal.SIGINT, usual)


def amount(text: str) -> Decimal:
    try:
        return Decimal(text)
    except InvalidOperation:
        raise ValueError(f"{text!r} is not an amount of dollars.") from None


_OPTIONS = (
    click.option(
        "--profile",
        metavar="NAME",
        shell_complete=profile_names,
        help="The profile for every agent in the run.",
    ),
    click.option("--model", metavar="NAME", help="The model for every agent in the run."),
    click.option("--max-cost", metavar="USD", type=amount, help="Stop once the run has cost this much."),
    click.option(
        "--timeout", metavar="SECONDS", type=float, help="Stop after this much active time. Default: 6 h."
    ),
    click.option("--experiment", type=click.Path(dir_okay=False, path_type=Path), help="Settings to try."),
    click.option("--non-interactive", is_flag=True, help="Reject questions instead of asking them."),
    click.option("--attach", metavar="URL", help="Run in the server at this address, and nowhere else."),
    click.option("--detach", is_flag=True, help="Leave the run to the server, and print its id."),
)


def runs(command: Callable[Concatenate[Runner, P], None]) -> Callable[..., None]:
    """Like `invoked`, with the options of a run too. The command is passed a `Runner`."""

    @wraps(command)
    def run(cli: Invocation, /, *args: Any, attach: str | None, detach: bool, **options: Any) -> None:
        unattended = options.pop("non_interactive") or not (detach or (has_terminal() and not cli.json))
        attendance = "none" if unattended else "later" if detach else "terminal"
        with open_viewer(json=cli.json, prompts=attendance == "terminal") as viewer:
            terms = {"attendance": attendance, **_take_terms(options)}
            command(Runner(cli, viewer, terms, attach, detach), *args, **options)
        if viewer.result:
            raise SystemExit(viewer.result.exit_code)

    decorated = invoked(run)
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def _take_terms(options: dict[str, Any]) -> dict[str, Any]:
    terms = {name: options.pop(name) for name in ("profile", "model", "max_cost", "timeout", "experiment")}
    if terms["experiment"]:
        terms["experiment"] = read_experiment(terms["experiment"])
    if terms["timeout"] is not None and not 0 < terms["timeout"] < 1e9:
        raise CortexError("--timeout takes a positive number of seconds.")
    return {name: value for name, value in terms.items() if value is not None}
