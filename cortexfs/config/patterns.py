"""Regular expressions from templates: JavaScript's habits work, and none can hang the engine."""

import math
import re

from cortexfs.errors import CortexError

MAX_LENGTH = 2000
MAX_REPEATS = 100_000
TIMEOUT_SECONDS = 1.0

_JAVASCRIPT = r"\\k<(\w+)>|\\u\{([0-9a-fA-F]{1,6})\}|(\[\^\])|\\."


def search(pattern: str, text: str, *, multiline: bool = True) -> bool:
    """Whether the pattern matches anywhere. With `multiline`, `^` and `$` match at lines."""
    import regex

    subject, flags = (text.replace("\r\n", "\n"), regex.MULTILINE) if multiline else (text, 0)
    try:
        return regex.search(_translate(pattern), subject, flags, timeout=TIMEOUT_SECONDS) is not None
    except (TimeoutError, MemoryError):
        raise CortexError(
            f"The pattern {pattern} found no answer within {TIMEOUT_SECONDS:g} s. "
            "Simplify it; a repeat inside a repeat is the usual cause."
        ) from None


def flaw(pattern: str) -> str | None:
    """Why the pattern cannot be used, if it cannot."""
    import regex

    if len(pattern) > MAX_LENGTH:
        return f"it is longer than {MAX_LENGTH} characters"
    try:
        translated = _translate(pattern)
        # Compiling unrolls counted repeats and has no timeout. Only those of groups can multiply.
        counts = re.findall(r"(\)?)\s*\{\s*(\d+)", translated)
        of_groups = math.prod(max(int(count), 1) for group, count in counts if group)
        if of_groups * max([1, *(int(count) for group, count in counts if not group)]) > MAX_REPEATS:
            return f"its counted repeats come to more than {MAX_REPEATS:,}"
        regex.compile(translated, regex.MULTILINE)
    except (regex.error, ValueError, KeyError) as error:
        return str(error)
    except RecursionError:
        return "it is nested too deeply"
    return None


def _translate(pattern: str) -> str:
    def replace(match: re.Match[str]) -> str:
        if match[1]:
            return f"(?P={match[1]})"
        if match[2]:
            return rf"\U{match[2]:0>8}"
        return r"[\s\S]" if match[3] else match[0]

    return re.sub(_JAVASCRIPT, replace, pattern)
