"""A journal as a chain of hashes, and where an arriving chain belongs among those that are here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from cortexfs.record.lines import hash_of
from cortexfs.record.tree import Tree

NAME_LENGTH = 12

Chain = Sequence[str]
"""The hash of each line of a journal. Each hash covers every line before it."""


@dataclass(frozen=True)
class Placement:
    relation: Literal["contained", "deleted", "ahead", "new", "diverged"]
    key: str


def chain_of(tree: Tree) -> Chain:
    return [hash_of(line).decode() for _, line in tree.raw_lines()]


def is_prefix(short: Chain, long: Chain) -> bool:
    return len(short) <= len(long) and (not short or short[-1] == long[len(short) - 1])


def place(root: str, arriving: Chain, here: Mapping[str, Chain], deleted: Iterable[Chain]) -> Placement:
    for key, chain in here.items():
        if is_prefix(arriving, chain):
            return Placement("contained", key)
    if any(is_prefix(arriving, chain) for chain in deleted):
        return Placement("deleted", root)
    for key, chain in here.items():
        if is_prefix(chain, arriving):
            return Placement("ahead", key)
    if root not in here:
        return Placement("diverged" if here else "new", root)
    known = {line for chain in here.values() for line in chain}
    first = next(line for line in arriving if line not in known)
    return Placement("diverged", f"{root}.{first[:NAME_LENGTH]}")
