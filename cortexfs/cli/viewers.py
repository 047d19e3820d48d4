"""Showing a run as it goes: JSON lines for a script, plain lines for a log, a live view for a terminal."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec

from cortexfs.cli.output import echo, if_still_read, note, print_exactly
from cortexfs.cli.progress import Line, Progress
from cortexfs.errors import CortexError, Exit
from cortexfs.home.model import to_json
from cortexfs.record.accounting import Totals
from cortexfs.reports.narration import VERSION, Told
from cortexfs.reports.results import RunResult
from cortexfs.text import safe


class Viewer(logging.Handler):
    """While it is entered it also shows the log, so that a warning does not tear the display."""

    streams = False
    """Whether it shows replies while they are being written."""

    def __init__(self, *, prompts: bool) -> None:
        super().__init__(logging.WARNING)
        self.prompts = prompts
        """Whether questions are put to this terminal."""
        self.result: RunResult | None = None
        self._held: list[Line] | None = None

    def __enter__(self) -> "Viewer":
        logging.getLogger().addHandler(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.leave(error)

    def leave(self, error: BaseException | None) -> None:
        """The command ends, with this error if any."""
        logging.getLogger().removeHandler(self)
        self.close()

    def close(self) -> None:
        super().close()
        self._erase()

    def emit(self, record: logging.LogRecord) -> None:
        self.say(Line(self.format(record), "yellow"))

    def show(self, events: Sequence[Told]) -> None:
        if events and events[-1]["type"] == "result":
            self.result = msgspec.convert(events[-1], RunResult)

    def say(self, *lines: Line) -> None:
        if self._held is not None:
            self._held += lines
        elif lines:
            with if_still_read(sys.stderr):
                self._write(lines)

    def stream(self, text: str) -> None:
        """A piece of a reply that is still being written."""

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the terminal to a question. Lines that come meanwhile are shown afterwards."""
        self._erase()
        held: list[Line] = []
        self._held = held
        try:
            yield
        finally:
            self._held = None
            self.say(*held)

    def _write(self, lines: Sequence[Line]) -> None:
        if sys.stderr.isatty():
            for line in lines:
                note(line.text, color=line.color)
        else:
            note("\n".join(line.text for line in lines))

    def _erase(self) -> None:
        """Take what is redrawn off the screen."""


class JsonViewer(Viewer):
    def __init__(self) -> None:
        super().__init__(prompts=False)
        self._so_far: Told = {}
        """The first event, with the `seq` of the latest."""

    def leave(self, error: BaseException | None) -> None:
        super().leave(error)
        if isinstance(error, Exception) and not self.result:
            cause = error if isinstance(error, CortexError) else CortexError(str(error) or repr(error))
            print_exactly(to_json(_failure(cause, self._so_far)) + b"\n")

    def show(self, events: Sequence[Told]) -> None:
        super().show(events)
        if events:
            self._so_far = (self._so_far or events[0]) | {"seq": events[-1]["seq"]}
            print_exactly(b"\n".join(map(to_json, events)) + b"\n")


def _failure(error: CortexError, so_far: Told) -> Told:
    """The result of a run that could not start, or that this command lost sight of."""
    recording = "failed" if error.exit_code is Exit.RECORDING else "partial" if so_far else "complete"
    return {
        "version": VERSION,
        "seq": so_far.get("seq", 0) + 1,
        "type": "result",
        **dict.fromkeys(field.encode_name for field in msgspec.structs.fields(RunResult)),
        **{key: so_far.get(key) for key in ("sessionId", "runId", "threadId")},
        "status": "cancelled" if error.exit_code is Exit.CANCELLED else "failed",
        "stopReason": error.reason,
        "exitCode": error.exit_code,
        "text": "",
        "error": safe(str(error)),
        "note": "",
        "gaps": [],
        "recording": recording,
        "accounting": None if so_far else Totals().accounting(),
    }


class LineViewer(Viewer):
    def __init__(self, *, prompts: bool) -> None:
        super().__init__(prompts=prompts)
        self._progress = Progress(prompts=prompts)

    def show(self, events: Sequence[Told]) -> None:
        super().show(events)
        self.say(*filter(None, map(self._progress.hear, events)))
        if events and events[-1]["type"] == "result" and self.result:
            self._conclude(self.result)

    def _conclude(self, result: RunResult) -> None:
        self._erase()
        if result.text:
            echo(result.text)
        self.say(*self._progress.ending(result))


class LiveViewer(LineViewer):
    """Under the lines so far: the end of the reply being written, and the step, time, cost and tool."""

    streams = True

    def __init__(self, *, prompts: bool) -> None:
        from rich.console import Console, Group
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        super().__init__(prompts=prompts)
        self._began = time.monotonic()
        self._draft = ""
        console, spinner = Console(stderr=True), Spinner("dots", style="cyan")

        def draw() -> Group:
            status = Text(safe(self._progress.status(time.monotonic() - self._began)))
            status.truncate(console.width - 3, overflow="ellipsis")
            spinner.update(text=status)
            draft = Text(safe(self._draft.strip()), "dim").wrap(console, console.width)[-4:]
            return Group(*(draft if self._draft else ()), spinner)

        self._live = Live(
            console=console,
            get_renderable=draw,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._drawn = 0.0

    def show(self, events: Sequence[Told]) -> None:
        if any(event["type"] in ("message", "attempt_finished") for event in events):
            self._draft = ""
        super().show(events)
        if self._held is None and time.monotonic() - self._drawn > 0.09 and not self.result:
            self._drawn = time.monotonic()
            with if_still_read(sys.stderr):
                self._live.start()
                self._live.refresh()

    def _write(self, lines: Sequence[Line]) -> None:
        for line in lines:
            self._live.console.out(safe(line.text), style=line.color, highlight=False)

    def stream(self, text: str) -> None:
        self._draft = (self._draft + text)[-1000:]

    def _erase(self) -> None:
        with if_still_read(sys.stderr):
            self._live.stop()


def open_viewer(*, json: bool, prompts: bool) -> Viewer:
    if json:
        return JsonViewer()
    live = sys.stderr.isatty() and os.environ.get("TERM", "dumb") != "dumb"
    return LiveViewer(prompts=prompts) if live else LineViewer(prompts=prompts)
