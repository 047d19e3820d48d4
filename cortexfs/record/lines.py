"""The journal's line format: `{"hash": …, "at": …, "events": […]}`, chained by hash. No I/O."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

import msgspec

from cortexfs.record.events import Event

GENESIS = b""
"""The head of an empty journal."""

_OPENING = b'{"hash":"'
_HASH_END = len(_OPENING) + 32
_BODY_START = _HASH_END + len(b'",')
_TAG_START = len(b'{"type":"')


class _Body(msgspec.Struct):
    at: datetime
    events: Sequence[Event | msgspec.Raw]


class Line(msgspec.Struct):
    """A line whose events are decoded only if somebody asks for their type."""

    at: datetime
    events: list[msgspec.Raw]


parse_line = msgspec.json.Decoder(Line).decode
_encode = msgspec.json.Encoder().encode


def encode_body(at: datetime, events: Sequence[Event | msgspec.Raw]) -> bytes:
    """The part of a line that its hash covers."""
    return _encode(_Body(at, events))[1:] + b"\n"


def seal(head: bytes, body: bytes) -> bytes:
    """The line that carries `body` after the line whose hash is `head`."""
    return b'%b%b",%b' % (_OPENING, _digest(head, body), body)


def hash_of(line: bytes) -> bytes:
    return line[len(_OPENING) : _HASH_END]


def follows(head: bytes, line: bytes) -> bool:
    return line[:_BODY_START] == b'%b%b",' % (_OPENING, _digest(head, line[_BODY_START:]))


def is_torn(last_line: bytes) -> bool:
    """Whether a write was cut short. A power cut can also leave zeros where the data never arrived."""
    return not last_line.endswith(b"\n") or b"\0" in last_line


def tag_of(event: msgspec.Raw) -> bytes:
    return bytes(memoryview(event)[_TAG_START : _TAG_START + 64]).partition(b'"')[0]


def _digest(head: bytes, body: bytes) -> bytes:
    return hashlib.sha256(head + body).hexdigest()[:32].encode()


class EventDecoder:
    """Decodes the events of the given types, and passes over the rest."""

    def __init__(self, types: Iterable[type[Event]]) -> None:
        self._types = {str(kind.__struct_config__.tag).encode(): kind for kind in types}

    def __call__(self, line: Line) -> Iterator[Event]:
        for raw in line.events:
            if kind := self._types.get(tag_of(raw)):
                yield msgspec.json.decode(raw, type=kind)
