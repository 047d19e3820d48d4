"""The hand-edited files of a Home, each read at most once. Paths are relative to the Home."""

import os
import re
import stat
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal

from cortexfs.config.problems import InvalidError, Problem
from cortexfs.home.files import make_folder, replace_file
from cortexfs.home.paths import Home

Kind = Literal["agent", "template", "shell"]
KINDS: tuple[Kind, ...] = ("agent", "template", "shell")

DEFINITIONS = "config/thread-templates"
SETTINGS = "config/settings.json"
PROFILES = "config/profiles.json"
MAX_FILE_BYTES = 4 << 20
NAME_RULE = (
    "a name has up to 100 letters, digits, dots, hyphens and underscores, and starts with no dot or hyphen"
)

Content = bytes | Problem | None
"""A file's bytes, the reason why they cannot be read, or None when there is no such file."""


def is_name(name: str) -> bool:
    return re.fullmatch(r"\w[\w.-]{0,99}", name) is not None


def path_of(kind: Kind, name: str) -> str:
    return f"{DEFINITIONS}/{kind}s/{name}.json"


def definition_at(path: str) -> tuple[Kind, str] | None:
    name = path.rpartition("/")[2].removesuffix(".json")
    return next(((kind, name) for kind in KINDS if path == path_of(kind, name) and is_name(name)), None)


def local_twin(path: str) -> str:
    return path.removesuffix(".json") + ".local.json"


def read_content(file: str | Path, shown: str) -> Content:
    try:
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            return Problem("error", shown, "this is not a regular file")
        if status.st_size > MAX_FILE_BYTES:
            return too_large(shown)
        with open(file, "rb", buffering=0) as opened:
            return opened.readall()
    except (FileNotFoundError, NotADirectoryError):
        return Problem("error", shown, "this link leads nowhere") if os.path.islink(file) else None
    except OSError as error:
        return Problem("error", shown, f"cannot be read: {error.strerror}")


def save(home: Home, path: str, data: bytes) -> None:
    """Replace a file atomically. A link stays a link, and the file keeps its mode."""
    file = (home.root / path).resolve()
    make_folder(file.parent)
    replace_file(file, data, mode=stat.S_IMODE(file.stat().st_mode) if file.exists() else 0o666)


def too_large(shown: str) -> Problem:
    return Problem("error", shown, f"the file is larger than {MAX_FILE_BYTES >> 20} MiB")


def to_text(content: bytes | Problem, shown: str) -> str:
    if isinstance(content, Problem):
        raise InvalidError(content)
    if len(content) > MAX_FILE_BYTES:
        raise InvalidError(too_large(shown))
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidError(Problem("error", shown, "this is not UTF-8; save it as UTF-8", line)) from None


class Source:
    def __init__(self, home: Home, known: Mapping[str, Content] | None = None) -> None:
        """What is `known` stands in for the disk."""
        self.home = home
        self._known = dict(known or {})

    def read(self, path: str) -> Content:
        if path not in self._known:
            self._known.setdefault(path, self._from_disk(path))
        return self._known[path]

    def _from_disk(self, path: str) -> Content:
        return read_content(f"{self.home.root}/{path}", path)

    def names(self, kind: Kind) -> list[str]:
        folder = self.home.definitions / f"{kind}s"
        try:
            on_disk = os.listdir(folder)
        except (FileNotFoundError, NotADirectoryError):
            on_disk = []
        prefix = f"{DEFINITIONS}/{kind}s/"
        known = self._known.copy()
        files = {*on_disk, *(path.removeprefix(prefix) for path in known if path.startswith(prefix))}
        present = (
            file for file in files if file.endswith(".json") and known.get(prefix + file, b"") is not None
        )
        return sorted(filter(is_name, (file.removesuffix(".json") for file in present)))

    def outdated(self) -> set[str]:
        """The files that no longer hold what was read from them."""
        known = self._known.copy()
        return {path for path in known if known[path] != self._from_disk(path)}

    def without(self, paths: Collection[str]) -> "Source":
        """A source that reads these files afresh."""
        return Source(
            self.home, {path: data for path, data in self._known.copy().items() if path not in paths}
        )

    def with_drafts(self, drafts: Mapping[str, Content]) -> "Source":
        """The files as they would be after saving the drafts. None deletes a file."""
        return Source(self.home, {**self._known, **drafts})
