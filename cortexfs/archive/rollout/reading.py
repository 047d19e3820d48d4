"""Unpacking a rollout ZIP that nobody vouches for. Names and sizes are checked before a byte is inflated."""

import hashlib
import io
import re
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import IO

import msgspec

from cortexfs.archive import copying
from cortexfs.archive.rollout import manifest
from cortexfs.archive.rollout.manifest import Entry, Manifest, RefusedError, Versioned
from cortexfs.record.tree import JOURNAL

Files = dict[str, zipfile.ZipInfo]
"""The archive's entries, by their names in the rollout."""

_CLUTTER = re.compile(r"/\Z|\A__MACOSX/|(\A|/)(\.DS_Store|\._[^/]*)\Z")
_DIRECTORY_RECORD = b"PK\x01\x02"
_MAX_DIRECTORY_BYTES = 256 * manifest.MAX_ENTRIES
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)


class _Guarded(io.FileIO):
    """`zipfile` builds an object for each entry as it opens, so they are counted before it sees them."""

    opening = True

    def read(self, size: int | None = -1, /) -> bytes:
        if not self.opening:
            return super().read(size)
        if size and size > _MAX_DIRECTORY_BYTES:
            raise RefusedError("the archive is past a limit: its list of entries is too long")
        data = super().read(size)
        if data.count(_DIRECTORY_RECORD) > manifest.MAX_ENTRIES:
            raise RefusedError(f"the archive is past a limit: {manifest.TOO_MANY}")
        return data


def unpack(file: Path, staging: Path) -> tuple[Manifest, str]:
    """Put the archive's files, each joined from its parts, in `staging`. Gives the manifest and its hash."""
    try:
        with _Guarded(file) as raw, zipfile.ZipFile(raw) as archive:
            raw.opening = False
            files = _files(archive.infolist())
            data = _read_manifest(archive, files)
            listed = _decode(data)
            _check_listing(files, listed)
            journals = sum(entry.bytes for entry in listed.entries if entry.path.startswith(JOURNAL))
            copying.require_space(staging, sum(entry.bytes for entry in listed.entries) + journals)
            for entry in sorted(listed.entries, key=lambda entry: entry.path):
                path = staging / manifest.file_of(entry.path)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o600)
                with archive.open(files[entry.path]) as source, path.open("ab") as target:
                    _extract(entry, source, target)
    except _UNREADABLE as error:
        raise RefusedError(f"the file is not a whole ZIP archive ({error})") from error
    return listed, hashlib.sha256(data).hexdigest()


def _files(infos: list[zipfile.ZipInfo]) -> Files:
    """Zipping by hand adds entries for folders, the Finder's own files, and often one folder around all."""
    if fault := manifest.past_limits([info.file_size for info in infos]):
        raise RefusedError(f"the archive is past a limit: {fault}")
    _refuse_repeats([info.filename for info in infos])
    files = {info.filename: info for info in infos if not _CLUTTER.search(info.filename)}
    tops = (name.removesuffix(manifest.MANIFEST) for name in files if name.endswith(f"/{manifest.MANIFEST}"))
    if (top := next(tops, "")) and all(name.startswith(top) for name in files):
        files = {name.removeprefix(top): info for name, info in files.items()}
    _check_entries(files)
    return files


def _check_entries(files: Files) -> None:
    for name, info in files.items():
        if name != manifest.MANIFEST:
            manifest.file_of(name)
        # The other methods inflate without a bound on one step's output.
        if info.flag_bits & 1 or info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise RefusedError(f"{info.filename} is encrypted, or compressed by another method than deflate")
        if info.header_offset < 0:
            raise RefusedError(f"{info.filename} lies outside the archive")


def _refuse_repeats(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise RefusedError(f"the archive has the entry {name[:200]!r} twice")


def _read_manifest(archive: zipfile.ZipFile, files: Files) -> bytearray:
    if manifest.MANIFEST not in files:
        raise RefusedError(f"the archive has no {manifest.MANIFEST}, so it is not a rollout")
    data = bytearray()
    with archive.open(files[manifest.MANIFEST]) as source:
        while block := source.read(copying.BLOCK):
            data += block
    return data


def _decode(data: bytearray) -> Manifest:
    try:
        head = msgspec.json.decode(data, type=Versioned)
        if (head.format, head.version) != (manifest.FORMAT, manifest.VERSION):
            raise RefusedError(
                f"the archive is version {head.version} of {head.format[:80]!r}, and this cortexfs reads "
                f"version {manifest.VERSION} of {manifest.FORMAT!r}"
            )
        return msgspec.json.decode(data, type=Manifest)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RefusedError(f"{manifest.MANIFEST} is not valid ({error})") from error


def _check_listing(files: Files, listed: Manifest) -> None:
    _refuse_repeats([entry.path for entry in listed.entries])
    present = {name: info.file_size for name, info in files.items()}
    del present[manifest.MANIFEST]
    for entry in listed.entries:
        if present.pop(entry.path, None) != entry.bytes:
            raise RefusedError(f"{entry.path[:200]!r} is missing, or not as long as the manifest says")
    if present:
        raise RefusedError(f"the manifest does not list {min(present)}")
    paths = {entry.path for entry in listed.entries}
    for file, count in Counter(map(manifest.file_of, paths)).items():
        if any(manifest.part_name(file, number, count) not in paths for number in range(count)):
            raise RefusedError(f"a part of {file} is missing")


def _extract(entry: Entry, source: IO[bytes], target: IO[bytes]) -> None:
    digest = hashlib.sha256()
    while block := source.read(copying.BLOCK):
        digest.update(block)
        target.write(block)
    if digest.hexdigest() != entry.sha256:
        raise RefusedError(f"{entry.path} does not match its SHA-256 hash in the manifest")
