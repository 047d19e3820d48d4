"""The rollout ZIP's layout, limits and manifest."""

import re
from datetime import datetime
from typing import Literal

from cortexfs.errors import CortexError
from cortexfs.home.model import Shape

FORMAT = "cortexfs-rollout"
VERSION = 1
MANIFEST = "manifest.json"
SNAPSHOTS = "snapshots"

MAX_ENTRY_BYTES = 64 << 20
MAX_TOTAL_BYTES = 16 << 30
MAX_ENTRIES = 100_000
TOO_MANY = f"it has more than {MAX_ENTRIES:,} entries"

_ENTRY = re.compile(
    r"((?:inherited/ses_[0-9a-f]{12}\.[0-9a-f]{32}/)?(?:journal\.jsonl|bodies\.bin)"
    r"|transcript\.md|snapshots/[0-9a-f]{2}/[0-9a-f]{38})(?:\.part-[0-9]{6})?"
)


class RefusedError(CortexError):
    """The file cannot be imported, and nothing of it was."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"Nothing was imported: {fault}.")


class Versioned(Shape, frozen=True):
    format: str
    version: int


class Entry(Shape, frozen=True, gc=False):
    path: str
    bytes: int
    sha256: str


class Revision(Shape, frozen=True):
    """A journal up to the line whose hash is `head`. It is the session's own if `folder` is empty."""

    folder: str
    head: str


class Manifest(Versioned, frozen=True):
    generator: str
    exported_at: datetime
    session_id: str
    run_id: str | None
    recording: Literal["complete", "partial"]
    gaps: list[str]
    journals: list[Revision]
    snapshots: list[str]
    entries: list[Entry]


def part_name(file: str, number: int, count: int) -> str:
    return file if count == 1 else f"{file}.part-{number:06}"


def file_of(entry: str) -> str:
    """The file that the entry is, or is a part of. No other name is ever used as a path."""
    if match := _ENTRY.fullmatch(entry):
        return match[1]
    raise RefusedError(f"the entry {entry[:200]!r} has no place in a rollout")


def past_limits(sizes: list[int]) -> str | None:
    if len(sizes) > MAX_ENTRIES:
        return TOO_MANY
    if max(sizes, default=0) > MAX_ENTRY_BYTES:
        return f"an entry is larger than {MAX_ENTRY_BYTES >> 20} MiB"
    if sum(sizes) > MAX_TOTAL_BYTES:
        return f"its content comes to more than {MAX_TOTAL_BYTES >> 30} GiB"
    return None
