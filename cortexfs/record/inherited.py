"""Finding the tree that a fork was made from. Folder names are local, so a line's hash identifies it."""

from cortexfs.errors import DamageError
from cortexfs.record.copies import copies_of
from cortexfs.record.lines import follows, hash_of
from cortexfs.record.tree import Tree


def source_of(fork: Tree, root: str, head: str) -> Tree:
    """The tree `root` as it was at the line `head`, from any copy or branch that holds that line."""
    if root == fork.root:
        return fork
    for folder in copies_of(fork.folder, root):
        if found := _through(Tree(folder), head.encode()):
            return found
    raise DamageError(
        f"{fork.root} was forked from {root}, which is damaged or not in this Home. Merge it in first."
    )


def _through(tree: Tree, head: bytes) -> Tree | None:
    """What follows the line is not read, so damage there does not reach the fork."""
    if tree.journal.is_file():
        with tree.journal.open("rb") as file:
            for line in file:
                if not follows(tree.head, line):
                    break
                tree.size, tree.head = tree.size + len(line), hash_of(line)
                if tree.head == head:
                    return tree
    return None
