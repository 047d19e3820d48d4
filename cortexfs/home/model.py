"""The base of every value that is stored or sent as JSON."""

import msgspec

_ENCODER = msgspec.json.Encoder(decimal_format="number")


class Model(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    """Immutable, with camelCase keys. Fields left at their default are not stored."""


class Shape(msgspec.Struct, frozen=True, rename="camel"):
    """What users and their scripts read: every key is always present."""


def to_json(value: object, *, indent: int = 0) -> bytes:
    """JSON for people and scripts: money is a number here, while the journal keeps it as exact text."""
    data = _ENCODER.encode(value)
    return msgspec.json.format(data, indent=indent) if indent else data
