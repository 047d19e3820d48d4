"""Recording the model calls of a program that the caller runs."""

from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

import msgspec

from cortexfs.runtime.operations import owned
from cortexfs.runtime.recording import Record, recording

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime


@owned("POST", "/v1/recordings", server=True)
async def open_recording(runtime: "Runtime", request: Record) -> AsyncIterator[dict[str, Any]]:
    """Open a recorder, which lasts as long as this stream. The one event has its address and token."""

    async def hold() -> AsyncIterator[dict[str, Any]]:
        async with recording(runtime, request) as opened:
            yield {"seq": 1, **msgspec.to_builtins(opened)}
            await runtime.port.closing.wait()

    return hold()
