"""What commands print. Data goes to stdout, remarks to stderr, and no text can steer the terminal."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TextIO

import click

from cortexfs.home.model import to_json
from cortexfs.text import fold_binary, safe


def one_line(text: str, limit: int = 200) -> str:
    line = " ".join(text[: limit * 4].split())
    return safe(line if len(line) <= limit else line[: limit - 1] + "…")


@contextmanager
def if_still_read(stream: TextIO) -> Iterator[None]:
    """A closed pipe or terminal changes neither paid work nor the exit code. Later output is dropped."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), stream.fileno())


def _in_color(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb" and not os.environ.get("NO_COLOR")


def echo(text: str = "", *, color: str | None = None, bold: bool | None = None) -> None:
    with if_still_read(sys.stdout):
        click.secho(safe(text), fg=color, bold=bold, color=_in_color(sys.stdout))


def print_exactly(data: bytes) -> None:
    with if_still_read(sys.stdout):
        click.echo(data, nl=False)


def note(text: str, *, color: str | None = None) -> None:
    """Progress, a warning or an error."""
    shown = click.style(safe(text), color) if color and _in_color(sys.stderr) else safe(text)
    with if_still_read(sys.stderr):
        print(shown, file=sys.stderr)


def echo_json(value: object, *, indent: int = 2) -> None:
    print_exactly(to_json(value, indent=indent) + b"\n")


def print_changes(patch: str, gaps: Sequence[str], *, empty: str) -> None:
    if patch:
        print_patch(patch)
    elif not gaps:
        note(empty)
    for gap in gaps:
        note(gap, color="yellow")


def print_patch(patch: str) -> None:
    """For reading on a terminal, and elsewhere exactly, so that `git apply` takes it."""
    if not sys.stdout.isatty():
        print_exactly(patch.encode(errors="surrogateescape"))
        return
    for line in fold_binary(patch).removesuffix("\n").split("\n"):
        echo(line.removesuffix("\r"), color={"+": "green", "-": "red", "@": "cyan"}.get(line[:1]))


def fields(values: Mapping[str, object]) -> None:
    """One labelled value a line. Those that are None or empty are left out."""
    shown = {label: str(value) for label, value in values.items() if value not in (None, "")}
    width = max(map(len, shown), default=0) + 2
    for label, value in shown.items():
        echo(label.ljust(width) + value.replace("\n", "\n" + " " * width))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], *, empty: str = "") -> None:
    """One line a row. Only the last column is ever cut to fit a terminal, so put free text there."""
    from rich.cells import cell_len, set_cell_size

    lines = [["-" if cell is None else one_line(str(cell)) for cell in row] for row in rows]
    if not lines:
        if empty:
            note(empty)
        return
    lines.insert(0, [header.upper() for header in headers])
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)][:-1]
    room = max(_columns() - sum(widths) - 2 * len(widths), 20)
    for number, (*cells, last) in enumerate(lines):
        end = last if cell_len(last) <= room else set_cell_size(last, room - 1) + "…"
        line = "  ".join([*map(set_cell_size, cells, widths), end]).rstrip()
        echo(line, bold=number == 0)


def _columns() -> int:
    import shutil

    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    hours, rest = divmod(int(seconds), 3600)
    return f"{hours}h{rest // 60:02}m" if hours else f"{rest // 60}m{rest % 60:02}s"


def local_time(moment: datetime | str | None) -> str | None:
    """A time, or its ISO form, on the user's clock."""
    if moment is None:
        return None
    parsed = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return parsed.astimezone().strftime("%Y-%m-%d %H:%M")
