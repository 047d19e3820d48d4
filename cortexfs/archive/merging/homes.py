"""`data merge`: everything in another Home joins this one. The source is only read.

Each part can be redone, and none depends on a later one, so a merge that was stopped is simply run again.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from cortexfs.archive import copying, snapshots
from cortexfs.archive.bundles import bundles_folder, unpack_bundles
from cortexfs.archive.changes import Change, MergeReport
from cortexfs.archive.handoff import BUNDLES
from cortexfs.archive.merging.histories import Histories
from cortexfs.archive.merging.tracked import TrackedMerge
from cortexfs.archive.merging.trees import TreeMerge
from cortexfs.archive.merging.unpacking import unpacked
from cortexfs.archive.merging.untracked import Copy, UntrackedMerge
from cortexfs.archive.owning import owning
from cortexfs.backlog.projects import Project, projects
from cortexfs.config.library import Library
from cortexfs.config.source import Source
from cortexfs.errors import CortexError, NotFoundError
from cortexfs.home.create import check_format
from cortexfs.home.history import History, either, restore_refs
from cortexfs.home.lock import short_lock
from cortexfs.home.paths import Home
from cortexfs.record.pending import PendingLedger
from cortexfs.reports.phrases import counted
from cortexfs.reports.summaries import folder_for

Leftovers = Callable[[set[str]], list[str]]
"""Given the source's files that Git carries, the further ones that a move takes along."""


def merge(home: Home, origin: Path, *, dry_run: bool = False) -> MergeReport:
    """`origin` is a Home's folder or a pack."""
    if not origin.exists():
        raise NotFoundError(f"{origin} does not exist. Name the folder of a Home, or a pack.")
    with ExitStack() as stack:
        if not dry_run:
            stack.enter_context(owning(home))
        source = Home(origin.resolve()) if origin.is_dir() else stack.enter_context(unpacked(origin, home))
        check_format(source)
        if source.root == home.root:
            raise CortexError(f"{origin} is this Home. Name the other one; --home chooses the target.")
        changes, commits = merge_homes(source, home, dry_run=dry_run)
    return MergeReport(str(origin), dry_run, changes, commits)


def merge_homes(
    source: Home, target: Home, *, dry_run: bool = False, moving: Leftovers | None = None
) -> tuple[list[Change], int]:
    """The changes, and the count of new commits. The caller owns the target, unless it only previews."""
    secret_in = either(Library(Source(target)).secret_in, Library(Source(source)).secret_in)
    restore_refs(target)
    if not dry_run:
        History(target, secret_in).commit_blocking([], "")  # Commits that wait go first.
    trees = TreeMerge(source, target, moving=bool(moving))
    untracked = UntrackedMerge(source, target, trees, by_hash=bool(moving))
    wanted = _missing_objects(source, target, trees)
    objects = {name for name in wanted if snapshots.is_sound(source, name)}
    untracked.copies += _bundles(source, target)
    with ExitStack() as stack:
        if not dry_run:
            for project in projects(source):
                stack.enter_context(Project(target, project.name).lock())
            stack.enter_context(short_lock(target, "history"))
        histories = stack.enter_context(Histories.compare(target, source, secret_in))
        tracked = TrackedMerge(
            source, target, histories, trusted=bool(moving), handoff=(source.root / BUNDLES).is_dir()
        )
        if moving:
            untracked.copies += untracked.unite(moving(histories.carried))
        changes = [*trees.changes(), *(copy.change() for copy in untracked.copies), *tracked.changes]
        changes += [Change("added", "data/snapshots", counted(len(objects), "object"))] * bool(objects)
        changes += [
            Change(
                "damaged", "data/snapshots", f"data/snapshots/objects/{name} is damaged, and stays behind."
            )
            for name in sorted(wanted - objects)
        ]
        if not dry_run:
            _apply(source, target, trees, untracked, objects)
            tracked.apply()
    if not dry_run:
        changes += unpack_bundles(target)
    return changes, histories.new_commits


def _apply(
    source: Home, target: Home, trees: TreeMerge, untracked: UntrackedMerge, objects: set[str]
) -> None:
    """What a journal refers to arrives before the journal does."""
    sizes = (copying.size_of(f"{source.snapshots}/objects/{name}") for name in objects)
    copying.require_space(target.root, trees.needed_bytes() + untracked.needed_bytes() + sum(sizes))
    PendingLedger(target).invalidate()
    (target.meta / "cleaned").unlink(missing_ok=True)  # Old threads may arrive that were never cleaned up.
    if objects:
        snapshots.copy_objects(source, target, objects)
    untracked.apply()
    trees.apply()
    if trees.new or untracked.copies or objects:
        copying.flush(target.root)


def _missing_objects(source: Home, target: Home, trees: TreeMerge) -> set[str]:
    theirs, ours = snapshots.stored(source), snapshots.stored(target)
    missing = (theirs - ours) | {name for name in theirs & ours if _is_cut_short(source, target, name)}
    if missing and trees.deleted:
        kept = (folder_for(source, each.source) for each in trees.arrivals if each.relation != "deleted")
        return missing & snapshots.needed_by(source, kept, target)
    return missing


def _is_cut_short(source: Home, target: Home, name: str) -> bool:
    """Git never writes an object that it has a file for, so only a merge can mend one."""
    theirs, ours = (copying.size_of(f"{home.snapshots}/objects/{name}") for home in (source, target))
    return theirs != ours and not snapshots.is_sound(target, name)


def _bundles(source: Home, target: Home) -> Iterator[Copy]:
    for bundle in sorted((source.root / BUNDLES).glob("*.bundle")):
        if not (place := bundles_folder(target) / bundle.name).exists():
            yield Copy("added", f"{BUNDLES}/{bundle.name}", str(place.relative_to(target.root)))
