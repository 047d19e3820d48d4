"""Export and import of one session. Files are streamed both ways."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING

from cortexfs.archive.rollout import exporting, importing, manifest
from cortexfs.config.library import Config
from cortexfs.endpoint.route import Download, Upload
from cortexfs.home.model import Model
from cortexfs.home.paths import Home
from cortexfs.runtime.operations import direct, owned
from cortexfs.runtime.orders import Folder, absolute
from cortexfs.runtime.secrets import known_secrets

if TYPE_CHECKING:
    from cortexfs.runtime.runtime import Runtime

MAX_UPLOAD_BYTES = manifest.MAX_TOTAL_BYTES + manifest.MAX_ENTRY_BYTES
"""The largest content, with room for the ZIP's own records."""


class ExportRequest(Model, frozen=True):
    id: str
    format: exporting.Format = "rollout"
    run: str | None = None
    gzip: bool = False

    def begin(self, home: Home) -> exporting.Export:
        secrets = known_secrets(Config(home))
        return exporting.export(home, secrets, self.id, self.format, self.run, packed=self.gzip)


class ImportRequest(Upload, frozen=True):
    workspace: Folder


@direct("GET", "/v1/sessions/{id}/export")
def export_session(home: Home, request: ExportRequest) -> Download:
    """Download a root session as a rollout ZIP, a transcript or ATIF."""
    export = request.begin(home)
    return Download(export.name, export.media_type, export.chunks)


@owned("POST", "/v1/imports")
async def import_session(runtime: "Runtime", request: ImportRequest) -> importing.Imported:
    """Import the rollout ZIP or transcript in the body into the project that `workspace` belongs to."""
    home, workspace = runtime.home, absolute(request.workspace)
    here = runtime.workspaces.peek(workspace)
    with importing.staging_area(home) as staging:
        file = request.body if isinstance(request.body, Path) else await _spool(request.body, staging)
        prepared = await asyncio.to_thread(
            importing.prepare, home, file, staging, here, runtime.store.secrets
        )
        return importing.publish(prepared, runtime.store, runtime.views, workspace, here)


async def _spool(body: AsyncIterator[bytes], staging: Path) -> Path:
    """A ZIP is read from its end, so it has to be whole first."""
    path = staging / "upload"
    with path.open("wb") as file:
        async for chunk in body:
            if file.tell() + len(chunk) > MAX_UPLOAD_BYTES:
                raise manifest.RefusedError(f"the file is over {manifest.MAX_TOTAL_BYTES >> 30} GiB")
            file.write(chunk)
    return path
