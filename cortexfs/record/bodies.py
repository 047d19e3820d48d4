"""Raw evidence: requests, responses, process output and attachments, as compressed frames in one file.

A frame is a header and a zlib stream. A request's frame holds only what differs from an earlier frame,
its base: the header says how many bytes of the base's start and end surround that difference.
"""

import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cortexfs.errors import DamageError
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
_NO_BASE = (0, 0, 0)
_REMEMBERED_REQUESTS = 32
_FRAME_WEIGHT = 256
"""What reading one more frame costs, in bytes of content."""


@dataclass(frozen=True, slots=True)
class _Request:
    data: bytes
    frame: tuple[int, int, int]
    chain: int
    """What it costs to restore this request, beyond reading the last one that was stored in full."""


_NOTHING = _Request(b"", _NO_BASE, 0)


def is_masked(ref: BodyRef) -> bool:
    return ref.endswith(":masked")


def read_body(folder: Path, ref: BodyRef) -> bytes:
    """The exact bytes that were stored. A frame that does not verify is a gap: `DamageError`."""
    return _restore(folder, ref).data


def _restore(folder: Path, ref: BodyRef) -> _Request:
    offset, length, crc = (int(part) for part in ref.split(":")[:3])
    last, chain = (offset, length, crc), 0
    edits: list[tuple[int, int, bytes]] = []
    try:
        with (folder / FILE).open("rb") as file:
            while length:
                file.seek(offset)
                frame = file.read(length)
                if len(frame) != length or zlib.crc32(frame) != crc:
                    raise DamageError(f"{folder / FILE}: the frame at byte {offset} does not verify.")
                start = offset
                offset, length, crc, head, tail = _HEADER.unpack_from(frame)
                if length and offset >= start:
                    raise DamageError(f"{folder / FILE}: the frame at byte {start} has no earlier base.")
                edits.append((head, tail, frame[_HEADER.size :]))
        data = bytearray()
        for number, (head, tail, packed) in enumerate(reversed(edits)):
            inflater = zlib.decompressobj()
            data[head : len(data) - tail] = inflater.decompress(packed, MAX_BYTES + 1)
            chain += len(data) - head - tail + _FRAME_WEIGHT if number else 0
            if len(data) > MAX_BYTES or not inflater.eof:
                raise DamageError(f"{folder / FILE}: the body {ref} is cut short or too large.")
    except (FileNotFoundError, zlib.error, struct.error) as error:
        raise DamageError(f"{folder / FILE}: the body {ref} cannot be read: {error}") from error
    return _Request(bytes(data), last, chain)


class BodyWriter:
    def __init__(
        self,
        append: Callable[[bytes], int],
        secrets: Secrets,
        earlier: Callable[[str], tuple[Path, BodyRef] | None] = lambda _: None,
    ) -> None:
        """`earlier` finds the last request of a series from before the tree was opened."""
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
        base = self._requests.pop(series, None) or next(reversed(self._requests.values()), None)
        base = base or self._stored(series)
        if base.chain > 8 * len(data):
            base = _NOTHING
        safe, (head, tail) = data, shared_ends(base.data, data)
        # What is shared with the base is stored already, so a secret matters only where it touches the rest.
        if self._secrets.touches(data, head, len(data) - tail):
            safe = self._secrets.mask_bytes(data)
            head, tail = shared_ends(base.data, safe)
        middle = safe[head : len(safe) - tail]
        chain = 0 if base is _NOTHING else base.chain + len(middle) + _FRAME_WEIGHT
        request = self._requests[series] = _Request(safe, self._frame(base.frame, head, tail, middle), chain)
        if len(self._requests) > _REMEMBERED_REQUESTS:
            del self._requests[next(iter(self._requests))]
        return _ref(request.frame, masked=safe is not data)

    def _stored(self, series: str) -> _Request:
        try:
            return _restore(*found) if (found := self._earlier(series)) else _NOTHING
        except DamageError:
            return _NOTHING  # The next request is stored in full, and so does not share the gap.

    def _frame(self, base: tuple[int, int, int], head: int, tail: int, data: bytes) -> tuple[int, int, int]:
        frame = _HEADER.pack(*base, head, tail) + zlib.compress(data, 6 if len(data) < _SMALL else 1)
        return self._append(frame), len(frame), zlib.crc32(frame)


def _ref(frame: tuple[int, int, int], *, masked: bool) -> BodyRef:
    return f"{frame[0]}:{frame[1]}:{frame[2]}{':masked' if masked else ''}"


def shared_ends(old: bytes, new: bytes) -> tuple[int, int]:
    """How many bytes the two share at their start and, beyond those, at their end."""
    view, most = memoryview(old), min(len(old), len(new))
    head = _longest(most, lambda low, high: new.startswith(view[low:high], low))
    old_end, new_end = len(old), len(new)
    tail = _longest(
        most - head, lambda low, high: new.endswith(view[old_end - high : old_end - low], 0, new_end - low)
    )
    return head, tail


def _longest(most: int, equal: Callable[[int, int], bool]) -> int:
    """Bisect for the end of a common run, to within a few bytes, comparing each byte about once."""
    low, high = 0, most + 1
    while high - low > 16:
        middle = (low + high) // 2
        if equal(low, middle):
            low = middle
        else:
            high = middle
    return low
