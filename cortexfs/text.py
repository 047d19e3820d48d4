"""Text, made fit to be shown and recorded."""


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


def _gap(count: int) -> str:
    return f"\n[… {count:,} characters left out …]\n"
