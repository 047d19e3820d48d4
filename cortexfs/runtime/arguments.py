"""Checking what a Python caller passes. Nothing else does before it is written to the journal."""

from typing import TypeVar

import msgspec

from cortexfs.endpoint.route import refuse_unknown
from cortexfs.errors import CortexError

T = TypeVar("T")


def recordable(value: T, kind: type[T], name: str) -> T:
    """The value as it would be read back. One that could not be would leave its session unreadable."""
    try:
        data = msgspec.json.encode(value)
        read = msgspec.json.decode(data, type=kind)
        refuse_unknown(msgspec.json.decode(data), read)
    except (TypeError, msgspec.ValidationError) as error:
        raise CortexError(f"Invalid {name}: {error}") from error
    return read
