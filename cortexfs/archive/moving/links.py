"""Symbolic links, which must lead to the same thing from a Home's new place."""

import os
from pathlib import Path

from cortexfs.archive import copying
from cortexfs.errors import CortexError
from cortexfs.home.paths import Home


def moved_link(home: Home, target: Home, name: str) -> str:
    """What the link `name` says in the target. A worktree's relative links are the project's own files."""
    path = home.root / name
    text = os.readlink(path)
    stays_inside = not os.path.normpath(Path(name).parent / text).startswith(("../", "/"))
    if stays_inside or (not os.path.isabs(text) and path.is_relative_to(home.worktrees)):
        return text
    folder, last = os.path.split(path.parent / text)
    place = Path(os.path.normpath(Path(os.path.realpath(folder), last)))
    if place.is_relative_to(home.root):
        return str(target.root / place.relative_to(home.root))
    return text if os.path.isabs(text) else str(place)


def refuse_links_into(home: Home, target: Home) -> None:
    """What the target reaches through one would pass for a copy, and go with the original."""
    for name in copying.walk(str(target.root)):
        path = f"{target.root}/{name}"
        if os.path.islink(path) and Path(os.path.realpath(path)).is_relative_to(home.root):
            raise CortexError(
                f"{path} is a link into {home.root}, which would be removed. Replace the link with a copy."
            )
