"""Deleting sessions."""

import asyncio
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta

from cortexfs.archive.deleting import removal
from cortexfs.errors import CortexError
from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.reports.summaries import Summary
from cortexfs.runtime.operations import ById, direct, owned

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime


class Prune(Model, frozen=True):
    older_than_seconds: Annotated[float, Meta(ge=0, le=1e10)] | None = None
    max_bytes: Annotated[int, Meta(ge=0)] | None = None

    def choose(self, home: Home) -> list[Summary]:
        if self.older_than_seconds is None and self.max_bytes is None:
            raise CortexError("Say what to prune: --older-than 30d, --max-size 2G, or both.")
        age = None if self.older_than_seconds is None else timedelta(seconds=self.older_than_seconds)
        return removal.choose(home, age, self.max_bytes)


@owned("DELETE", "/v1/sessions/{id}")
async def delete_session(runtime: "Runtime", request: ById) -> removal.Removal:
    """Delete a root session with its descendants and their evidence. What it cost stays in the totals."""
    return await removal.delete_session(runtime.home, request.id, runtime.store.trees)


@direct("GET", "/v1/prune")
def preview_prune(home: Home, request: Prune) -> removal.Removal:
    """List the sessions that pruning would delete."""
    return removal.preview(home, request.choose(home))


@owned("POST", "/v1/prune")
async def prune(runtime: "Runtime", request: Prune) -> removal.Removal:
    """Delete the oldest finished sessions, until the limits of age and size hold."""
    doomed = await asyncio.to_thread(request.choose, runtime.home)
    return await removal.prune(runtime.home, doomed, runtime.store.trees)
