"""Export, for the command line and HTTP alike. It takes no lock, so the session may be running."""

import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from cortexfs.archive.rollout.atif import AtifExport
from cortexfs.archive.rollout.selection import select
from cortexfs.archive.rollout.transcript import TranscriptExport
from cortexfs.archive.rollout.writing import Rollout
from cortexfs.home.paths import Home
from cortexfs.record.secrets import Secrets

Format = Literal["rollout", "transcript", "atif"]


@dataclass(frozen=True)
class Export:
    name: str
    media_type: str
    chunks: Iterator[bytes]
    gaps: list[str]


def export(
    home: Home, secrets: Secrets, session: str, form: Format, run: str | None = None, *, packed: bool = False
) -> Export:
    """`packed` gzips the formats that are JSON."""
    selection = select(home, session, run)
    stem = selection.run or selection.tree.key
    if form == "rollout":
        rollout = Rollout(home, selection, secrets)
        return Export(f"{stem}.zip", "application/zip", rollout.chunks(), rollout.gaps)
    document = TranscriptExport(selection, secrets) if form == "transcript" else AtifExport(selection)
    name, data = f"{stem}.{form}.json", secrets.mask_bytes(document.data) + b"\n"
    if packed:
        return Export(f"{name}.gz", "application/gzip", iter([gzip.compress(data, 6)]), document.gaps)
    return Export(name, "application/json", iter([data]), document.gaps)
