"""Forks outlive their sources. Before a source goes, each fork that reads from it gets a copy."""

import filecmp
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cortexfs.archive import copying
from cortexfs.archive.chains import NAME_LENGTH
from cortexfs.archive.frames import frames_end
from cortexfs.errors import DamageError
from cortexfs.record import bodies
from cortexfs.record.copies import INHERITED
from cortexfs.record.inherited import source_of
from cortexfs.record.tree import JOURNAL, Tree
from cortexfs.threads.sources import sources


@dataclass(frozen=True)
class Ancestry:
    trees: list[Tree] = field(default_factory=list)
    """A fork's sources and theirs, each as far as it is read."""
    missing: list[str] = field(default_factory=list)


def ancestry(fork: Tree) -> Ancestry:
    found, seen, waiting = Ancestry(), set[tuple[str, str]](), [fork]
    while waiting:
        heir = waiting.pop()
        for root, head in sorted({*sources(heir)} - seen):
            seen.add((root, head))
            try:
                found.trees.append(source_of(heir, root, head))
            except DamageError:
                found.missing.append(root)
            else:
                waiting.append(found.trees[-1])
    return found


def bequeath(leaving: Collection[Path], forks: Mapping[Path, Path]) -> set[Path]:
    """Copy what the forks read from the leaving folders, and no later line. Returns who received any.

    `forks` maps each fork's folder to the one that receives its copies. All heirs of a tree share one copy.
    """
    heirs: dict[Path, set[Path]] = {}
    longest: dict[Path, Tree] = {}
    for fork in forks:
        for tree in _needs(fork, leaving):
            heirs.setdefault(tree.folder, set()).add(forks[fork])
            longest[tree.folder] = max(tree, longest.get(tree.folder, tree), key=lambda each: each.size)
    for folder, tree in longest.items():
        name = Path(INHERITED, f"{tree.root}.{tree.head.decode()[:NAME_LENGTH]}")
        lengths = {bodies.FILE: frames_end(tree), JOURNAL: tree.size}
        first = min(heirs[folder])
        for heir in sorted(heirs[folder]):
            for file in filter(lengths.get, lengths):
                copying.copy_over(str(folder / file), str(heir / name / file), length=lengths[file])
                _link(first / name / file, heir / name / file)
        share(forks.values())
        copying.flush(first)
    return {heir for each in heirs.values() for heir in each}


def share(forks: Iterable[Path]) -> None:
    """Let the forks' equal copies take their space once. They never change, so they can be one file."""
    firsts: dict[Path, Path] = {}
    for fork in forks:
        for name in copying.walk(str(fork), inside=f"{INHERITED}/", links=False):
            if not name.endswith("/"):
                _link(firsts.setdefault(Path(name), fork / name), fork / name)


def shared_with_others(fork: Path) -> int:
    """The bytes of its copies that count for other forks, when each bears an equal part."""
    names = copying.walk(str(fork), inside=f"{INHERITED}/", links=False)
    files = (os.lstat(fork / name) for name in names if not name.endswith("/"))
    return sum(file.st_size - file.st_size // file.st_nlink for file in files)


def _needs(fork: Path, leaving: Collection[Path]) -> list[Tree]:
    """A search for the roots' names comes first, since most forks have nothing to do with them."""
    roots = [folder.name.partition(".")[0].encode() for folder in leaving]
    journals = (path.read_bytes() for path in fork.rglob(JOURNAL))
    if not any(root in journal for journal in journals for root in roots):
        return []
    tree = Tree(fork)
    with suppress(DamageError):  # A fork names its sources in its first lines.
        tree.refresh()
    needed = ((each, {each.folder, *each.folder.parents}) for each in ancestry(tree).trees)
    return [each for each, within in needed if fork not in within and not within.isdisjoint(leaving)]


def _link(first: Path, copy: Path) -> None:
    if first.samefile(copy) or not filecmp.cmp(first, copy, shallow=False):
        return
    draft = copy.with_name(".link.tmp")
    draft.unlink(missing_ok=True)
    with suppress(OSError):  # Where the file system has no hard links, the copy serves.
        os.link(first, draft)
        draft.replace(copy)
