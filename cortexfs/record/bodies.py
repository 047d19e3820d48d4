"""Raw evidence: requests, responses, process output and attachments, as compressed frames in one file.

A frame is a header and a zlib stream. A request's frame holds only what differs from an earlier frame,
its base: the header says how many bytes of the base's start and end surround that difference. Where that is
not enough, a line of JSON after the header lists further runs of the base, or puts it in a fork's source.
"""

import struct
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import msgspec

from cortexfs.errors import DamageError
from cortexfs.record.copies import copies_along
from cortexfs.record.differences import Run, difference, patch, shared_ends
from cortexfs.record.secrets import Secrets

FILE = "bodies.bin"
CHUNK = 1 << 20
"""Attachments and process output are stored in frames of at most this many bytes."""
MAX_BYTES = 256 << 20
"""Of one body once restored. Frames also arrive from other machines."""

BodyRef = str
"""`offset:length:crc32` of a frame, and `:masked` after that if a secret was taken out."""

_HEADER = struct.Struct("<QIIII")  # The base's offset, length and CRC; the bytes kept from its start and end.
_SMALL = 3000
"""Below this many bytes, compressing well takes hardly longer than compressing fast."""
_LARGE = 8000
"""From this many bytes on, a text is worth a search for runs that are stored already."""
_COPIES_PER_INFLATION = 64
"""How many times faster copying a byte is than inflating one."""
_NO_BASE = (0, 0, 0)
_REMEMBERED_REQUESTS = 32
_FRAME_WEIGHT = 256
"""What reading one more frame costs, in bytes of content."""


Earlier = tuple[Path, BodyRef, tuple[str, ...]]
"""A tree's folder, a request and, if a fork inherited it, the roots of the sources that lead to it."""

_Place = tuple[int, int, int]


class _Note(msgspec.Struct, frozen=True, omit_defaults=True):
    runs: list[Run] = []
    """Counted from the end of the shared start."""
    sources: tuple[str, ...] = ()


_PLAIN = _Note()


class _Request(msgspec.Struct, frozen=True, gc=False):
    data: bytes
    frame: _Place
    chain: int
    """What it costs to restore this request, beyond reading the first frame that it needs in this file."""
    sources: tuple[str, ...] = ()


_NOTHING = _Request(b"", _NO_BASE, 0)


def is_masked(ref: BodyRef) -> bool:
    return ref.endswith(":masked")


def place_of(ref: BodyRef) -> _Place:
    offset, length, crc = map(int, ref.split(":")[:3])
    return offset, length, crc


def read_body(folder: Path, ref: BodyRef) -> bytes:
    """The exact bytes that were stored. A frame that does not verify is a gap: `DamageError`."""
    return _restore(folder, ref).data


def _restore(folder: Path, ref: BodyRef, sources: tuple[str, ...] = ()) -> _Request:
    try:
        data, chain = _content(folder, place_of(ref), sources)
    except (FileNotFoundError, zlib.error, struct.error, msgspec.DecodeError, RecursionError) as error:
        raise DamageError(f"{folder / FILE}: the body {ref} cannot be read: {error}") from error
    # A source's chain is not the fork's fault. Counted, it could make every fork store a whole request.
    return _Request(bytes(data), place_of(ref), 0 if sources else chain, sources)


def _content(folder: Path, place: _Place, sources: tuple[str, ...]) -> tuple[bytearray, int]:
    """A frame's content, and the cost of its chain."""
    folder = _holder(folder, place, sources) if sources else folder
    edits, note = [], _PLAIN
    with (folder / FILE).open("rb") as file:
        while place[1] and not note.sources:
            start, frame = place[0], _read(file, place)
            if frame is None:
                raise DamageError(f"{folder / FILE}: the frame at byte {start} does not verify.")
            place, head, tail, note, packed = _parse(frame)
            if place[1] and place[0] >= start and not note.sources:
                raise DamageError(f"{folder / FILE}: the frame at byte {start} has no earlier base.")
            edits.append((start, head, tail, note.runs, packed))
    data, chain = _content(folder, place, note.sources)[0] if note.sources else bytearray(), 0
    for start, head, tail, runs, packed in reversed(edits):
        inflater = zlib.decompressobj()
        fresh, end = inflater.decompress(packed, MAX_BYTES + 1), len(data) - tail
        if head + len(fresh) + sum(abs(run[2]) for run in runs) + tail > MAX_BYTES or not inflater.eof:
            raise DamageError(f"{folder / FILE}: the frame at byte {start} is cut short or too large.")
        chain += _weight(runs, fresh) if data else 0
        data[head:end] = patch(data[head:end], runs, fresh) if runs else fresh
    return data, chain


def _holder(fork: Path, place: _Place, sources: tuple[str, ...]) -> Path:
    """Of the branches and copies of a source, one that has this very frame."""
    for folder in copies_along(fork, sources):
        if (folder / FILE).is_file():
            with (folder / FILE).open("rb") as file:
                if _read(file, place):
                    return folder
    raise DamageError(
        f"The requests of {fork.name} build on one of {sources[-1][:40]}, which is damaged or not in this "
        "Home. Merge it in first."
    )


def _read(file: BinaryIO, place: _Place) -> bytes | None:
    offset, length, crc = place
    file.seek(offset)
    frame = file.read(length)
    return frame if len(frame) == length and zlib.crc32(frame) == crc else None


def _parse(frame: bytes) -> tuple[_Place, int, int, _Note, bytes]:
    offset, length, crc, head, tail = _HEADER.unpack_from(frame)
    note, packed = _PLAIN, frame[_HEADER.size :]
    if packed.startswith(b"{"):  # No zlib stream does.
        line, _, packed = packed.partition(b"\n")
        note = msgspec.json.decode(line, type=_Note)
    return (offset, length, crc), head, tail, note, packed


def _weight(runs: list[Run], fresh: bytes) -> int:
    copied = sum(run[2] for run in runs) if runs else 0
    return len(fresh) + copied // _COPIES_PER_INFLATION + _FRAME_WEIGHT


class BodyWriter:
    def __init__(
        self,
        append: Callable[[bytes], int],
        secrets: Secrets,
        earlier: Callable[[str], Earlier | None] = lambda _: None,
    ) -> None:
        """`earlier` finds the stored request from which a series goes on, when none is in memory."""
        self._earlier = earlier
        self._append = append
        self._secrets = secrets
        self._requests: dict[str, _Request] = {}

    def put(self, data: bytes) -> BodyRef:
        safe = self._secrets.mask_bytes(data)
        return _ref(self._frame(_NO_BASE, 0, 0, safe), masked=safe is not data)

    def put_chunks(self, data: bytes) -> tuple[BodyRef, ...]:
        safe = self._secrets.mask_bytes(data)
        return tuple(
            _ref(self._frame(_NO_BASE, 0, 0, safe[start : start + CHUNK]), masked=safe is not data)
            for start in range(0, len(safe), CHUNK)
        )

    def put_request(self, data: bytes, series: str) -> BodyRef:
        """Store a request as its difference from the last one of its series, else from the tree's last."""
        base = self._requests.pop(series, None) or self._first_base(series)
        if base.chain > 8 * len(data):
            base = _NOTHING
        safe, (head, tail) = data, shared_ends(base.data, data)
        # What is shared with the base is stored already, so a secret matters only where it touches the rest.
        if base.sources or self._secrets.touches(data, head, len(data) - tail):
            safe = self._secrets.mask_bytes(data)
            head, tail = shared_ends(base.data, safe)
        runs, fresh = _PLAIN.runs, safe[head : len(safe) - tail]
        if len(fresh) >= _LARGE and len(base.data) - head - tail >= _LARGE:
            runs, fresh = difference(base.data[head : len(base.data) - tail], fresh)
        note = msgspec.json.encode(_Note(runs, base.sources)) + b"\n" if runs or base.sources else b""
        chain = 0 if base is _NOTHING else base.chain + _weight(runs, fresh)
        request = _Request(safe, self._frame(base.frame, head, tail, fresh, note), chain)
        self._requests[series] = request
        if len(self._requests) > _REMEMBERED_REQUESTS:
            del self._requests[next(iter(self._requests))]
        return _ref(request.frame, masked=safe is not data)

    def _first_base(self, series: str) -> _Request:
        try:
            found = self._earlier(series)
            return _restore(*found) if found else next(reversed(self._requests.values()), _NOTHING)
        except DamageError:
            return _NOTHING  # The request is stored in full, and so does not share the gap.

    def _frame(self, base: _Place, head: int, tail: int, data: bytes, note: bytes = b"") -> _Place:
        frame = _HEADER.pack(*base, head, tail) + note + _deflate(data)
        return self._append(frame), len(frame), zlib.crc32(frame)


def _deflate(data: bytes) -> bytes:
    """Zlib clears its tables at each call. Those for a window of 8 KiB are a quarter of the usual size."""
    if len(data) > 1 << 13:
        return zlib.compress(data, 1)
    deflater = zlib.compressobj(6 if len(data) < _SMALL else 1, zlib.DEFLATED, 13, 6)
    return deflater.compress(data) + deflater.flush()


def _ref(frame: _Place, *, masked: bool) -> BodyRef:
    return f"{frame[0]}:{frame[1]}:{frame[2]}{':masked' if masked else ''}"
