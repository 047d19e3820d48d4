"""Where a fork's source may lie: beside it, in any of its branches, or among the copies that it inherited."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from cortexfs.record.ids import root_of

INHERITED = "inherited"
"""A fork's folder for copies of the trees that it needs, made before those are deleted."""


def copies_of(fork: Path, root: str) -> Iterator[Path]:
    if root_of(root) != root:
        return  # The name may come from another machine, and must not lead anywhere else.
    places = [fork / INHERITED, *(parent for parent in fork.parents if parent.name == INHERITED)]
    places.append(places[-1].parent.parent)
    for place in places:
        if (place / root).is_dir():
            yield place / root
        yield from place.glob(f"{root}.*")


def copies_along(fork: Path, roots: Sequence[str]) -> Iterator[Path]:
    """The copies of the last root, where each is the source of the one before.

    They come one at a time, since only a look for further branches lists the Home's sessions.
    """
    if not roots:
        yield fork
        return
    seen = set()
    for heir in copies_along(fork, roots[:-1]):
        for copy in copies_of(heir, roots[-1]):
            if copy not in seen:
                seen.add(copy)
                yield copy
