"""What a merge did, or would do."""

from typing import Literal

from msgspec.structs import force_setattr

from cortexfs.home.model import Shape

Action = Literal[
    "added", "advanced", "merged", "removed", "kept_twice", "conflict", "held", "skipped", "damaged"
]


class Change(Shape, frozen=True):
    action: Action
    path: str
    """Relative to the target Home."""
    note: str = ""
    """Why, and how to settle it."""

    def __post_init__(self) -> None:
        # A file's name can hold any bytes, and JSON only text.
        for field in ("path", "note"):
            force_setattr(self, field, getattr(self, field).encode(errors="backslashreplace").decode())


class MergeReport(Shape, frozen=True):
    source: str
    dry_run: bool
    changes: list[Change]
    commits: int
    """How many commits of the source's history are new here."""
