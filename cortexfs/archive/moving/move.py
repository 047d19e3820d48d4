"""`data move`: the whole Home goes elsewhere, with its permissions, secrets and projects."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import msgspec

from cortexfs.archive import bundles, copying, handoff, heirs, snapshots
from cortexfs.archive.changes import Change
from cortexfs.archive.merging.homes import merge_homes
from cortexfs.archive.merging.trees import TreeMerge
from cortexfs.archive.merging.untracked import MERGED_OTHERWISE, SLACK_TOPICS
from cortexfs.archive.moving.links import moved_link, refuse_links_into
from cortexfs.archive.moving.remains import Remains, attach_worktrees, unverified
from cortexfs.archive.owning import owning
from cortexfs.archive.verify import verify_tree
from cortexfs.config.library import Config
from cortexfs.errors import CortexError, DamageError
from cortexfs.home.create import check_format, ignore
from cortexfs.home.files import make_folder, replace_file
from cortexfs.home.git import Git
from cortexfs.home.history import History
from cortexfs.home.lock import identity
from cortexfs.home.model import Shape, to_json
from cortexfs.home.paths import Home
from cortexfs.record import bodies
from cortexfs.record.copies import INHERITED
from cortexfs.record.tree import JOURNAL
from cortexfs.reports.summaries import folder_for
from cortexfs.workspaces.refs import Workspaces

UNFINISHED = ".moving"
"""Marks a folder that a move has begun to fill, and holds the identity of the Home that it comes from."""
_UNITED = ("data/meta/plugin-approvals.json", "data/meta/slack/state.json")
"""JSON files of which a Home has one, and in which both Homes' entries must stay in force."""
_MERGED = (
    *(".git", ".gitignore", "home.json", "tmp/threads", SLACK_TOPICS, *_UNITED),
    *(f"data/meta/{name}" for name in ("index", "cleaned", "task-revisions", "bundles")),
    *(f"data/meta/{name}.json" for name in ("workspaces", "history-pending", "pauses", "prices")),
    *(f"data/{name}" for name in MERGED_OTHERWISE if name != "meta"),
)


class Moved(Shape, frozen=True):
    home: str
    merged: bool
    changes: list[Change]
    original_removed: bool


def move(home: Home, destination: Path, *, remove_original: bool = False) -> Moved:
    target = Home(destination.resolve())
    merging = _check_destination(home, target)
    if merging and remove_original:
        refuse_links_into(home, target)
    with owning(home):
        copying.require_space(target.root, copying.folder_size(home.root) - _already_there(target, merging))
        changes = _merge_into(home, target) if merging else _copy_to(home, target)
        attach_worktrees(home, target)
        if remove_original:
            if left := [change for change in changes if change.action == "damaged"]:
                raise DamageError(f"{left[0].note} The move is done, but {home.root} was not removed.")
            # Renamed first, so that a stop cannot leave half a Home under the old name.
            copying.remove(home.root.rename(home.root.with_name(f"{home.root.name}.moved-{os.getpid()}")))
    return Moved(str(target.root), merging, changes, remove_original)


def _check_destination(home: Home, target: Home) -> bool:
    """Whether it is a Home already."""
    if target.root.is_relative_to(home.root) or home.root.is_relative_to(target.root):
        raise CortexError(f"{target.root} and the Home {home.root} lie one inside the other.")
    marker = target.root / UNFINISHED
    if marker.is_file() and marker.read_text() in (identity(home), "") and not target.marker.exists():
        return False
    if target.marker.exists():
        check_format(target)
        return True
    if target.root.exists() and (not target.root.is_dir() or {*os.listdir(target.root)} - {"lost+found"}):
        raise CortexError(f"{target.root} is neither empty nor a Home. Choose another place.")
    return False


def _already_there(target: Home, merging: bool) -> int:
    return copying.folder_size(target.root) if merging or (target.root / UNFINISHED).exists() else 0


def _give_up_projects(home: Home, target: Home) -> None:
    """Before anything is copied: however the move ends, two Homes never both start a task."""
    handoff.pass_on(home, handoff.dispatched_here(home), identity(target))


def _copy_to(home: Home, target: Home) -> list[Change]:
    make_folder(target.root.parent)
    copying.copy_folder(home.root, target.root)
    (target.root / UNFINISHED).write_text(identity(home))
    _give_up_projects(home, target)
    for name in {*os.listdir(home.root)} - {"lost+found"}:
        # A move that was stopped may have left what the original has deleted since.
        if (earlier := target.root / name).is_dir() and not earlier.is_symlink():
            copying.remove(earlier)
    copies = {}
    for name in copying.walk(
        str(home.root), lambda name: name in (*copying.SCRATCH, "home.json", UNFINISHED)
    ):
        if name.endswith("/"):
            copying.copy_folder(home.root / name, target.root / name)
        elif os.path.islink(f"{home.root}/{name}"):
            (target.root / name).unlink(missing_ok=True)
            (target.root / name).symlink_to(moved_link(home, target, name))
        else:
            copies[f"{home.root}/{name}"] = f"{target.root}/{name}"
            copying.copy_over(f"{home.root}/{name}", f"{target.root}/{name}")
    heirs.share(each.parent for each in target.sessions.glob(f"*/{INHERITED}"))
    bundles.write_bundles(home, bundles.bundles_folder(target))
    copying.flush(target.root)
    for original, copy in copies.items():
        if copying.digest(original) != copying.digest(copy):
            raise unverified(copy, home)
    replace_file(target.marker, home.marker.read_bytes())
    (target.root / UNFINISHED).unlink()
    return []


def _merge_into(home: Home, target: Home) -> list[Change]:
    with owning(target):
        (target.root / UNFINISHED).unlink(missing_ok=True)
        _give_up_projects(home, target)
        workspaces = Workspaces(target)
        for id, binding in Workspaces(home).known().items():
            if id not in workspaces.known() and (target.root / binding.path).is_dir():
                workspaces.rebind(binding.ref, target.root / binding.path)
        _take_bundles(home, target)
        _unite_ignored(home, target)
        remains, leftovers = Remains(home, target), partial(_leftovers, home)
        changes = [*remains.worktrees()]
        changes += merge_homes(home, target, moving=leftovers)[0]
        changes += remains.links(name for name in _unmerged(home) if (home.root / name).is_symlink())
        changes += remains.strays()
        _keep_other_branches(home, target)
        for name in _UNITED:
            _unite(home.root / name, target.root / name)
        copying.flush(target.root)
        for path in _differences(home, target):
            raise unverified(path, home)
        again, commits = merge_homes(home, target, dry_run=True, moving=leftovers)
        for change in again:
            if commits or change.action not in ("skipped", "damaged"):
                raise unverified(str(target.root / change.path), home)
    return changes


def _leftovers(home: Home, carried: set[str]) -> list[str]:
    """What a merge leaves behind: local settings, secrets, approvals, and files of the user's."""
    return [
        name
        for name in _unmerged(home)
        if name not in carried
        and (name[:5] != "data/" or name[:10] == "data/meta/")
        and not os.path.islink(f"{home.root}/{name}")
    ]


def _unmerged(home: Home) -> Iterator[str]:
    """Beside the worktrees lie their caches, which serve one Home."""
    whole = (path for path in home.worktrees.glob("*") if path.is_dir() or path.suffix == ".index")
    skipped = {*copying.SCRATCH, *_MERGED, *(str(path.relative_to(home.root)) for path in whole)}
    return copying.walk(str(home.root), skipped.__contains__)


def _take_bundles(home: Home, target: Home) -> None:
    """Those that still wait in the original, and new ones."""
    folder = bundles.bundles_folder(target)
    for bundle in bundles.bundles_folder(home).glob("*.bundle"):
        if not (folder / bundle.name).exists():
            copying.copy_over(str(bundle), str(folder / bundle.name))
    bundles.write_bundles(home, folder)


def _unite_ignored(home: Home, target: Home) -> None:
    """Before any file arrives: what the user kept out of Git there stays out of it here."""
    theirs, ours = (each.root / ".gitignore" for each in (home, target))
    if theirs.is_file() and ignore(target, theirs.read_bytes().splitlines()):
        history = History(target, Config(target).current.secret_in)
        history.commit_blocking([ours], "Ignore what the other Home ignored")


def _unite(source: Path, target: Path) -> None:
    if not source.exists():
        return
    try:
        theirs = msgspec.json.decode(source.read_bytes())
        ours = msgspec.json.decode(target.read_bytes()) if target.exists() else None
    except msgspec.DecodeError as error:
        raise DamageError(f"{source} or {target} is damaged ({error}). Remove it and move again.") from error
    make_folder(target.parent)
    replace_file(target, to_json(_union(ours, theirs), indent=2), mode=0o600)


def _union(ours: object, theirs: object) -> object:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {key: _union(ours.get(key), theirs.get(key)) for key in ours | theirs}
    if isinstance(ours, list) and isinstance(theirs, list):
        return ours + [each for each in theirs if each not in ours]
    return theirs if ours is None else ours


def _keep_other_branches(home: Home, target: Home) -> None:
    """The user's own branches, tags and stash in the Home's repository."""
    git = Git.pinned(target.root, target.root / ".git")
    git(
        "fetch",
        "-q",
        "--no-tags",
        "--no-write-fetch-head",
        str(home.root),
        f"+refs/*:refs/moved/{identity(home)}/*",
    )


def _differences(home: Home, target: Home) -> Iterator[str]:
    """The files of the original whose bytes the target does not hold."""
    for each in TreeMerge(home, target).arrivals:
        theirs, ours = folder_for(home, each.source), folder_for(target, each.target)
        whole = all(
            copying.begins_with(str(ours / name), str(theirs / name)) for name in (JOURNAL, bodies.FILE)
        )
        # A torn end is not copied. Then it is enough that the copy is no worse than the original.
        if (
            each.relation != "deleted"
            and not whole
            and len(verify_tree(target, each.target)) > len(verify_tree(home, each.source))
        ):
            yield str(ours)
    for name in snapshots.stored(home) & snapshots.stored(target):
        if snapshots.is_sound(home, name) and not snapshots.is_sound(target, name):
            (copy := target.snapshots / "objects" / name).unlink()  # The next attempt copies it again.
            yield str(copy)
