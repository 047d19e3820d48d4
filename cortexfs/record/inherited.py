"""Finding the tree that a fork was made from. Folder names are local, so a line's hash identifies it."""

from collections.abc import Iterator
from pathlib import Path

from cortexfs.errors import DamageError
from cortexfs.record.lines import hash_of
from cortexfs.record.tree import Tree

INHERITED = "inherited"
"""A fork's folder for copies of the trees that it needs, made before those are deleted."""


def source_of(fork: Tree, root: str, head: str) -> Tree:
    """The copy or branch of `root` that holds the line `head`."""
    if root == fork.root:
        return fork
    for folder in _candidates(fork.folder, root):
        tree = Tree.read(folder)
        if any(hash_of(line) == head.encode() for _, line in tree.raw_lines()):
            return tree
    raise DamageError(f"{fork.root} was forked from {root}, which is not in this Home. Merge it in first.")


def _candidates(folder: Path, root: str) -> Iterator[Path]:
    places = [folder / INHERITED, *(parent for parent in folder.parents if parent.name == INHERITED)]
    places.append(places[-1].parent.parent)
    for place in places:
        if (place / root).is_dir():
            yield place / root
        yield from place.glob(f"{root}.*")
