"""Text, made fit to be shown and recorded."""

import re

UNSEEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, the marks that reverse the direction of text, and bytes that were not text."""


def safe(text: str) -> str:
    """The text with all that a terminal would obey, or that could disguise a path, written as an escape."""
    return UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def printable(text: str) -> str:
    """A file's name need not be UTF-8. The bytes that are not are written out, as in `caf\\xe9.txt`."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters, from both ends: a verdict or an error usually comes last.

    The note in the middle always stays, so a limit below its length gives the note alone.
    """
    if len(text) <= limit:
        return text
    half = max(limit - len(_gap(len(text))), 0) // 2
    return text[:half] + _gap(len(text) - 2 * half) + text[len(text) - half :]


def fold_binary(patch: str) -> str:
    """A patch for reading, with a line in place of each large binary file."""
    large = r"\nGIT binary patch\n(?:(?!diff --git ).*\n){11,}"
    return re.sub(large, "\nGIT binary patch (not shown; a pipe or a file gets it)\n", patch)


def _gap(count: int) -> str:
    return f"\n[… {count:,} characters left out …]\n"
