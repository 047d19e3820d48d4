"""What Git's ignore files say, read without starting Git."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cortexfs.home.git import from_the_root

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

Ignores = list[tuple[str, "GitIgnoreSpec"]]
"""Folders with their patterns, the outermost first."""


def ignores_in(folder: str) -> Ignores:
    from pathspec import GitIgnoreSpec

    patterns: list[Any] = []
    for file in (Path(folder, ".git/info/exclude"), Path(folder, ".gitignore")):
        if os.path.isfile(file) and not file.is_symlink():
            for line in file.read_text("utf-8-sig", "replace").splitlines():
                with suppress(ValueError):  # Git too passes over a malformed line.
                    patterns += GitIgnoreSpec.from_lines([line]).patterns
    return [(folder, GitIgnoreSpec(patterns))] if patterns else []


def ignores_above(root: str, workspace: str) -> Ignores:
    """What folders above the root ignore, unless that is the root itself: it was asked for by name."""
    if not Path(root).is_relative_to(workspace):
        return []
    ignores = _outside(Path(workspace)) + [
        entry
        for folder in reversed(Path(root).parents)
        if folder.is_relative_to(workspace)
        for entry in ignores_in(str(folder))
    ]
    return [] if is_ignored(f"{root}/", ignores) else ignores


def is_ignored(path: str, ignores: Ignores) -> bool:
    verdicts = (spec.check_file(path[len(folder) + 1 :]).include for folder, spec in reversed(ignores))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _outside(workspace: Path) -> Ignores:
    """The rules of the repository that the workspace is a part of, unless they leave it out."""
    ignores = [entry for folder in from_the_root(workspace)[:-1] for entry in ignores_in(str(folder))]
    return [] if is_ignored(f"{workspace}/", ignores) else ignores
