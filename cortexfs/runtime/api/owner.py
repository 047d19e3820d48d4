"""The Home and the process that owns it."""

import os
from typing import TYPE_CHECKING

from cortexfs.home.lock import OwnerKind, read_owner
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.reports.threads import ThreadRow, active_threads
from cortexfs.runtime.api.questions import OpenQuestion, list_questions
from cortexfs.runtime.operations import Nothing, direct, owned
from cortexfs.workspaces.refs import Workspaces

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime


class OwnerView(Shape, frozen=True):
    """Without its token."""

    pid: int
    url: str | None
    kind: OwnerKind
    started_at: str


class Status(Shape, frozen=True):
    owner: OwnerView | None


class Overview(Shape, frozen=True):
    home: str
    threads: list[ThreadRow]
    """Those that run or wait."""
    questions: list[OpenQuestion]
    workspaces: list[str]


class Stopping(Shape, frozen=True):
    pid: int


@direct("GET", "/v1/status")
def owner_status(home: Home, request: Nothing) -> Status:
    """Say which process owns the Home."""
    owner = read_owner(home)
    return Status(OwnerView(owner.pid, owner.url, owner.kind, owner.started_at) if owner else None)


@direct("GET", "/v1/overview")
def overview(home: Home, request: Nothing) -> Overview:
    """List what runs or waits now, and the workspaces that this machine knows."""
    workspaces = Workspaces(home)
    return Overview(
        str(home.root),
        active_threads(home),
        list_questions.function(home, request),
        [str(path) for each in workspaces.known().values() if (path := workspaces.find(each.ref))],
    )


@owned("POST", "/v1/stop", server=True)
async def stop_server(runtime: "Runtime", request: Nothing) -> Stopping:
    """Begin the server's shutdown. Its running threads can be resumed later."""
    runtime.stopping.set()
    return Stopping(os.getpid())
