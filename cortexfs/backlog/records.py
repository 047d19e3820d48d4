"""What the backlog stores beside `TASKS.yaml`."""

from typing import Literal

import msgspec

from cortexfs.home.model import Model
from cortexfs.workspaces.refs import WorkspaceRef

Kind = Literal["completed", "blocked"]
Verdict = Literal["pending", "accepted", "rejected"]


class Binding(Model, frozen=True):
    """`project.json`."""

    workspace: WorkspaceRef | None = None
    dispatcher: str | None = None
    """The identity of the one Home that starts this project's tasks."""


class Ended(Model, frozen=True):
    kind: Kind
    at: str
    """Tells one delivery of a task from the next."""
    note: str | None = None


class Work(Model, frozen=True):
    """What has been done for a task. No editor has it open, so it can correct a stale save."""

    claim: str | None = None
    claimed_at: str | None = None
    demand: str | None = None
    """The task's `demand` when it was last claimed or completed."""
    thread: str | None = None
    """The latest one."""
    unsettled: bool = False
    """That thread has not given the task its outcome. It is resumed while the claim holds, else cancelled."""
    closing: bool = False
    """That thread has given the outcome, but may still have its `onEnd` hook and its ending to record."""
    sessions: tuple[str, ...] = ()
    """The root session of every thread that ran for it."""
    worktree: WorkspaceRef | None = None
    change: tuple[str, str] | None = None
    """The commits before and after the task's work."""
    merged: bool = False
    failures: int = 0
    conflicts: int = 0
    feedback: str = ""
    """Why the task is run again. The next thread is told."""
    result: str = ""
    ended: Ended | None = None


class Delivery(msgspec.Struct, frozen=True):
    child: str
    kind: Kind
    delivered_at: str
    verdict: Verdict = "pending"
    verdict_at: str | None = None
    verdict_note: str | None = None
    rework_round: int = 0


class Ledger(msgspec.Struct, frozen=True):
    """`ledger.json`: the latest delivery of each of a manager's children, and its verdict."""

    parent: str
    project: str
    children: dict[str, Delivery] = {}
