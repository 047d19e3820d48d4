"""Where a path may lead once a program has tidied it. The gate must allow each such place."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from cortexfs.tools.base import Access

_PADDING = re.compile(r"\A[\s\ufeff]+|[\s\ufeff]+\Z")
_ODD_SPACE = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")


def with_readings(accesses: Sequence[Access], directory: Path) -> list[Access]:
    found = []
    for access in accesses:
        is_path = access.kind in ("read", "write") and "\0" not in access.target
        paths = readings(access.target, directory) if is_path else ()
        found += [Access(access.kind, path) for path in paths] or [access]
    return found


def readings(path: str, directory: Path) -> list[str]:
    """The system follows a link and then `..`. Programs cancel the two out first, and mend odd spaces."""

    def absolute(spelling: str) -> str:
        return os.path.join(directory, os.path.expanduser(spelling))

    spellings = (path, unicodedata.normalize("NFC", _PADDING.sub("", path)), _ODD_SPACE.sub(" ", path))
    places = [absolute(path), *(os.path.normpath(absolute(each)) for each in spellings)]
    return list(dict.fromkeys(map(os.path.realpath, places)))
