"""A rollout ZIP as a stream of bytes. It is never whole in memory, or on disk."""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from cortexfs.archive import copying
from cortexfs.archive.frames import frames_end
from cortexfs.archive.rollout import manifest, snapshots
from cortexfs.archive.rollout.leaks import refuse_secrets
from cortexfs.archive.rollout.manifest import Entry, Manifest, Revision
from cortexfs.archive.rollout.selection import Selection
from cortexfs.archive.snapshots import object_path
from cortexfs.errors import ConflictError, CortexError
from cortexfs.home.model import to_json
from cortexfs.home.paths import Home
from cortexfs.record import bodies
from cortexfs.record.copies import INHERITED
from cortexfs.record.secrets import Secrets
from cortexfs.record.tree import JOURNAL, Tree
from cortexfs.reports.transcript import transcript
from cortexfs.reports.view_files import TRANSCRIPT
from cortexfs.version import VERSION

_MANIFEST_BYTES_PER_ENTRY = 256


@dataclass(frozen=True, slots=True)
class _File:
    name: str
    source: Path | bytes
    size: int
    is_text: bool = False
    """Text is compressed, and split only where an entry would be too large. The rest is packed already."""

    def parts(self) -> list[int]:
        step = manifest.MAX_ENTRY_BYTES if self.is_text else bodies.CHUNK
        return [min(step, self.size - start) for start in range(0, self.size, step)]


class _Pipe(io.BytesIO):
    """Holds what `zipfile` wrote until it is taken. Since it cannot seek, sizes follow their entries."""

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class Rollout:
    """Whatever can be refused is refused when this is made, before the first byte is sent."""

    def __init__(self, home: Home, selection: Selection, secrets: Secrets) -> None:
        self._selection = selection
        self._trees = {"": selection.tree} | {
            f"{INHERITED}/{tree.root}.{tree.head.decode()}/": tree for tree in selection.sources
        }
        self._outgoing = snapshots.Outgoing(home, secrets, snapshots.named_by(selection.tree))
        self.gaps = selection.gaps + self._outgoing.gaps
        readable = transcript(selection.tree)
        self._files = [_File(TRANSCRIPT, readable, len(readable), is_text=True)]
        for folder, tree in self._trees.items():
            self._files += _files_of(folder, tree)
        for name in map(object_path, sorted(self._outgoing.objects)):
            path = self._outgoing.folder / name
            self._files.append(_File(f"{manifest.SNAPSHOTS}/{name}", path, copying.size_of(path)))
        sizes = [size for file in self._files for size in file.parts()]
        if fault := manifest.past_limits([*sizes, len(sizes) * _MANIFEST_BYTES_PER_ENTRY]):
            raise CortexError(
                f"{selection.tree.key} is too large for a rollout: {fault}. "
                "Export an earlier run with --run, or the whole Home with `cortexfs data pack`."
            )
        for tree in self._trees.values():
            refuse_secrets(tree, secrets)

    def chunks(self) -> Iterator[bytes]:
        pipe = _Pipe()
        entries: list[Entry] = []
        with zipfile.ZipFile(pipe, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in self._files:
                for _ in _copy(archive, file, entries):
                    yield pipe.take()
            archive.writestr(_header(manifest.MANIFEST, True), to_json(self._manifest(entries), indent=2))
        yield pipe.take()

    def _manifest(self, entries: list[Entry]) -> Manifest:
        return Manifest(
            manifest.FORMAT,
            manifest.VERSION,
            f"cortexfs {VERSION}",
            datetime.now(UTC),
            self._selection.tree.root,
            self._selection.run,
            "partial" if self.gaps else "complete",
            self.gaps,
            [Revision(folder, tree.head.decode()) for folder, tree in self._trees.items()],
            self._outgoing.snapshots,
            entries,
        )


def _files_of(folder: str, tree: Tree) -> list[_File]:
    """The bodies end with the last frame that the journal names, so no later run's evidence goes along."""
    return [
        _File(folder + JOURNAL, tree.journal, tree.size, is_text=True),
        _File(folder + bodies.FILE, tree.folder / bodies.FILE, frames_end(tree)),
    ]


def _copy(archive: zipfile.ZipFile, file: _File, entries: list[Entry]) -> Iterator[None]:
    """Write the file's entries and list them, pausing after each block."""
    if not (parts := file.parts()):
        return
    with io.BytesIO(file.source) if isinstance(file.source, bytes) else file.source.open("rb") as source:
        for number, size in enumerate(parts):
            name, digest = manifest.part_name(file.name, number, len(parts)), hashlib.sha256()
            with archive.open(_header(name, file.is_text), "w") as entry:
                for start in range(0, size, copying.BLOCK):
                    block = source.read(wanted := min(copying.BLOCK, size - start))
                    if len(block) < wanted:
                        raise ConflictError(f"{file.name} became shorter during the export.")
                    digest.update(block)
                    entry.write(block)
                    yield
            entries.append(Entry(name, size, digest.hexdigest()))


def _header(name: str, is_text: bool) -> zipfile.ZipInfo:
    header = zipfile.ZipInfo(name, datetime.now().timetuple()[:6])
    header.compress_type = zipfile.ZIP_DEFLATED if is_text else zipfile.ZIP_STORED
    return header
