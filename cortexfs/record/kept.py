"""Values that a tree records once, under their hash: definitions, settings, versions of an artifact."""

import hashlib
from typing import TypeVar

import msgspec

from cortexfs.errors import DamageError
from cortexfs.record.events import Event, Stamp
from cortexfs.record.live import LiveTree
from cortexfs.record.tree import Tree

T = TypeVar("T")

_REMEMBERED = 256


class ValueKept(Event, frozen=True, tag="value.kept"):
    hash: str
    value: msgspec.Raw


class KeptValues:
    EVENTS = (ValueKept,)

    def __init__(self) -> None:
        self.offsets: dict[str, int] = {}
        self.recent: dict[int, tuple[object, str]] = {}
        """Hashes by object identity. Holding the object keeps its identity from being reused."""
        self.recalled: dict[str, object] = {}

    def apply(self, event: ValueKept, stamp: Stamp) -> None:
        self.offsets[event.hash] = stamp.offset


def keep(tree: LiveTree, value: object) -> str:
    """Record an immutable value unless the tree has it, and return its hash. Repeats of a struct are free."""
    kept = tree.state(KeptValues)
    if known := kept.recent.get(id(value)):
        return known[1]
    data = tree.secrets.mask_bytes(msgspec.json.encode(value))
    digest = hashlib.sha256(data).hexdigest()[:16]
    if digest not in kept.offsets:
        tree.commit(ValueKept(digest, msgspec.Raw(data)))
    if isinstance(value, msgspec.Struct):
        if len(kept.recent) >= _REMEMBERED:
            kept.recent.clear()
        kept.recent[id(value)] = (value, digest)
    return digest


def recall(tree: Tree, digest: str, kind: type[T]) -> T:
    kept = tree.state(KeptValues)
    if isinstance(known := kept.recalled.get(digest), msgspec.Struct) and type(known) is kind:
        return known
    offset = kept.offsets.get(digest)
    if offset is None:
        raise DamageError(f"{tree.journal} does not hold the value {digest} that it refers to.")
    event = next(event for event in tree.events_at(offset, ValueKept) if event.hash == digest)
    value = msgspec.json.decode(event.value, type=kind)
    if isinstance(value, msgspec.Struct):
        if len(kept.recalled) >= _REMEMBERED:
            kept.recalled.clear()
        kept.recalled[digest] = value
    return value
