"""Secrets in text that has been cut short, where only the beginning of one may be left."""

import re

from cortexfs.record.secrets import MASK, Secrets

TELLING_LENGTH = 8
"""A shorter beginning of a secret gives little away, and occurs by chance."""

_HUNK_HEADING = re.compile(r"^@@ .*", re.MULTILINE)


def masked_patch(patch: str, secrets: Secrets) -> str:
    """Git heads a hunk with an earlier line, which it cuts short."""
    return _HUNK_HEADING.sub(lambda heading: _masked_end(heading[0], secrets), secrets.mask(patch))


def masked_text(text: str, secrets: Secrets) -> str:
    """It may quote titles and notes, which end in an ellipsis where they are cut short."""
    *cut, last = secrets.mask(text).split("…")
    return "…".join([*(_masked_end(piece, secrets) for piece in cut), last])


def _masked_end(text: str, secrets: Secrets) -> str:
    data = text.encode()
    begun = secrets.unfinished(data)
    return data[:-begun].decode() + MASK if begun >= TELLING_LENGTH else text
