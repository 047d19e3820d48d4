"""Checking every journal and body, and rebuilding all that derives from them."""

from collections.abc import Iterator

from cortexfs.archive.frames import broken_frames
from cortexfs.archive.heirs import ancestry
from cortexfs.home.lock import is_locked
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record import bodies
from cortexfs.record.pending import PendingLedger
from cortexfs.record.tree import Tree
from cortexfs.reports.summaries import (
    every_key,
    folder_for,
    indexed,
    newest_first,
    read_summary,
    read_whole_lines,
    strays,
    write_index,
)
from cortexfs.reports.view_files import TRANSCRIPT, reflected
from cortexfs.reports.views import rebuild_views


class Problem(Shape, frozen=True):
    path: str
    message: str
    repairable: bool = False
    """Only a view is wrong, and `repair` rebuilds it."""


def verify(home: Home) -> list[Problem]:
    """It takes no lock. A tree that may be in use is checked up to its last whole line."""
    pending = PendingLedger(home).listed()
    rows = {summary.key: summary.size for summary in indexed(home)}
    problems = [
        Problem(name, f"{folder_for(home, name)} is not named like a session, and is ignored. Move it away.")
        for name in strays(home)
    ]
    for key in sorted(every_key(home)):
        tree, damage = read_whole_lines(home, key)
        at_rest = key not in (pending or ()) and not is_locked(home)
        problems += _check(home, tree, damage, in_use=is_locked(home) and not at_rest)
        if at_rest and tree.size and not damage:
            problems += _check_views(home, tree, rows.get(key))
    return problems


def verify_tree(home: Home, key: str) -> list[Problem]:
    return list(_check(home, *read_whole_lines(home, key), in_use=True))


def repair(home: Home) -> int:
    """Rebuild every view and the index, and say for how many trees. The caller owns the Home."""
    keys = every_key(home)
    for view in home.inbox.glob("*/*.json"):
        view.unlink()
    for key in keys:
        rebuild_views(home, key)
    write_index(home, newest_first(read_summary(home, key) for key in keys))
    return len(keys)


def _check(home: Home, tree: Tree, damage: str | None, *, in_use: bool) -> Iterator[Problem]:
    journal = str(tree.journal.relative_to(home.root))
    if damage:
        yield Problem(journal, damage)
    if tree.torn and not in_use:
        yield Problem(
            journal, f"{journal} ends in a torn line. It is set aside when the session is next opened."
        )
    if broken := broken_frames(tree):
        path = str((tree.folder / bodies.FILE).relative_to(home.root))
        message = f"{path}: {len(broken)} recorded bodies do not verify, the first at byte {broken[0]}."
        yield Problem(path, f"{message} Messages and costs are intact.")
    for root in ancestry(tree).missing:
        yield Problem(journal, f"{tree.key} was forked from {root}, which is damaged or gone. Merge it in.")


def _check_views(home: Home, tree: Tree, indexed_size: int | None) -> Iterator[Problem]:
    folder = str(tree.folder.relative_to(home.root))
    if indexed_size != tree.size:
        yield Problem(folder, f"The index is not current for {tree.key}.", repairable=True)
    if tree.key.startswith("ses_") and (
        reflected(tree) != tree.size or not (tree.folder / TRANSCRIPT).exists()
    ):
        yield Problem(folder, f"The views in {folder} are not current.", repairable=True)
