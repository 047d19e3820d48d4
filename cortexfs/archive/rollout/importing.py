"""Import. All is unpacked, checked and rewritten aside, and the session then appears with one rename."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from cortexfs.archive import copying
from cortexfs.archive.rollout import reading, snapshots, soundness, transcript_import
from cortexfs.archive.rollout.draft import Draft
from cortexfs.archive.rollout.manifest import Manifest, RefusedError, file_of
from cortexfs.archive.rollout.renaming import Renaming
from cortexfs.delegation import endings
from cortexfs.errors import DamageError, NotFoundError
from cortexfs.home.files import make_folder, sync_folder
from cortexfs.home.model import Shape
from cortexfs.home.paths import Home
from cortexfs.record import bodies, lines
from cortexfs.record.copies import INHERITED
from cortexfs.record.events import Event
from cortexfs.record.ids import root_of
from cortexfs.record.secrets import Secrets
from cortexfs.record.store import Store
from cortexfs.record.tree import JOURNAL, Tree
from cortexfs.reports.sessions import SESSION_FOLDS
from cortexfs.reports.views import Projector
from cortexfs.sessions import inbox
from cortexfs.sessions.events import INTERRUPTED, RunFinished, SessionCreated
from cortexfs.sessions.imported import TreeImported
from cortexfs.sessions.recovery import close_attempts, loose_ends
from cortexfs.sessions.state import Inboxes, Sessions
from cortexfs.threads.artifact import Versions, write_artifact
from cortexfs.threads.events import ThreadCreated
from cortexfs.threads.recovery import cut_off
from cortexfs.threads.state import Threads
from cortexfs.workspaces.refs import WorkspaceRef, Workspaces

_ZIP = b"PK"
# What folding or showing raises when the events, each of them well formed, do not fit together.
_INCONSISTENT = (
    *(DamageError, NotFoundError, msgspec.DecodeError, LookupError, TypeError),
    *(ValueError, AttributeError, ArithmeticError, RecursionError, StopIteration, AssertionError),
)


class Imported(Shape, frozen=True):
    session_id: str
    source_id: str
    runs: list[str]
    threads: list[str]
    recording: str
    gaps: list[str]


@dataclass(frozen=True)
class Prepared:
    staging: Path
    tree: Tree
    provenance: TreeImported


@contextmanager
def staging_area(home: Home) -> Iterator[Path]:
    """A folder on the sessions' file system for one import. Any that an earlier owner left are removed."""
    make_folder(home.meta)
    prefix = f".import-{os.getpid()}-"
    for left in home.meta.glob(".import-*.tmp"):
        if not left.name.startswith(prefix):
            shutil.rmtree(left)
    with tempfile.TemporaryDirectory(".tmp", prefix, home.meta) as folder:
        yield Path(folder)


def prepare(home: Home, file: Path, staging: Path, here: WorkspaceRef, secrets: Secrets) -> Prepared:
    """Make the finished tree in `staging`, or refuse. Nothing outside that folder is written."""
    with file.open("rb") as start:
        is_rollout = start.read(len(_ZIP)) == _ZIP
    try:
        if is_rollout:
            source, provenance = _unpack(file, staging)
        else:
            source, provenance = transcript_import.unpack(file, staging, here, secrets)
        _require_scope(source, here)
        tree = _rewrite(home, source, staging / "ready", here, provenance)
        soundness.check_views(tree)
    except _INCONSISTENT as error:
        cause = str(error.__cause__ or error).replace(f"{staging}/", "")[:200]
        raise RefusedError(f"the recorded events do not fit together ({cause})") from error
    copying.flush(staging)
    return Prepared(staging, tree, provenance)


def publish(
    prepared: Prepared, store: Store, views: Projector, workspace: Path, here: WorkspaceRef
) -> Imported:
    """The owner calls this in one go, so that no sweep takes the snapshots before the journal names them."""
    home, staged, gaps = store.home, prepared.tree, list(prepared.provenance.gaps)
    snapshots.retain(prepared.staging, home)
    Workspaces(home).rebind(here, workspace)
    threads = list(staged.state(Threads))
    for thread in threads:
        if thread.artifact_path and not thread.cleaned:
            write_artifact(home.root / thread.artifact_path, Versions(staged).text(thread.artifact))
    make_folder(home.sessions)
    copying.flush(home.data)
    store.pending.add(staged.key)
    staged.folder = staged.folder.rename(home.sessions / staged.key)
    staged.journal = staged.folder / JOURNAL
    sync_folder(home.sessions)
    if views.rest(staged):
        store.pending.settle([staged.key])
    runs, ids = list(staged.state(Sessions).runs), [thread.id for thread in threads]
    return Imported(
        staged.key, prepared.provenance.source, runs, ids, "partial" if gaps else "complete", gaps
    )


def _unpack(file: Path, staging: Path) -> tuple[Tree, TreeImported]:
    listed, digest = reading.unpack(file, staging)
    _check_journals_listed(listed)
    folder = staging / listed.session_id
    folder.mkdir()
    _move((JOURNAL, bodies.FILE, INHERITED), staging, folder)
    trees = {each.folder: soundness.read_journal(folder / each.folder, each.head) for each in listed.journals}
    for tree in trees.values():
        soundness.check_events(tree)
    snapshots.validate(staging, listed.snapshots)
    absent = [name for name in snapshots.named_by(trees[""]) if name not in listed.snapshots]
    if absent and not listed.gaps:
        raise RefusedError(f"the snapshot {absent[0]} is missing, and the manifest admits no gap")
    return trees[""], TreeImported(listed.session_id, digest, tuple(listed.gaps))


def _check_journals_listed(listed: Manifest) -> None:
    if root_of(listed.session_id) != listed.session_id:
        raise RefusedError(f"{listed.session_id[:40]!r} is not the id of a root session")
    files = {file_of(entry.path) for entry in listed.entries}
    folders = {file.removesuffix(JOURNAL) for file in files if file.endswith(JOURNAL)}
    if "" not in folders or sorted(folders) != sorted(each.folder for each in listed.journals):
        raise RefusedError("the journals in the archive are not those that the manifest names")


def _move(names: tuple[str, ...], source: Path, target: Path) -> None:
    for name in names:
        if (source / name).exists():
            (source / name).rename(target / name)


def _require_scope(source: Tree, here: WorkspaceRef) -> None:
    there = next(event for event, _ in source.scan(SessionCreated)).workspace
    if there and there.scope != here.scope:
        raise RefusedError(
            f"the session belongs to another project ({there.name[:80]!r}, {there.scope[:80]}) than the "
            f"folder {here.name!r} ({here.scope}). Import it in a checkout of that project, or name one "
            "with --workspace"
        )


def _rewrite(home: Home, source: Tree, parent: Path, here: WorkspaceRef, provenance: TreeImported) -> Tree:
    threads = {created.thread for created, _ in source.scan(ThreadCreated)}
    renaming = Renaming(home, source.root, threads, here)
    parent.mkdir()
    with closing(Draft(parent / renaming.root)) as draft:
        for _, data in source.raw_lines():
            line = lines.parse_line(data)
            draft.write(line.at, [renaming.event(raw) for raw in line.events])
        source.journal.unlink()
        _move((bodies.FILE, INHERITED), source.folder, draft.folder)
        tree = Tree.read(draft.folder)
        soundness.check_events(tree)
        tree.load(*SESSION_FOLDS)
        for events in _endings(tree):
            draft.write(line.at, events)
            tree.refresh()
        draft.write(datetime.now(UTC), [provenance])
    tree.refresh()
    return tree


def _endings(tree: Tree) -> Iterator[list[Event]]:
    """Close all that was under way or waiting, so that nothing here takes it up. Each step sees the last."""
    runs = tree.state(Sessions).runs
    yield endings.recover(tree, runs)
    for id, run in runs.items():
        yield [*loose_ends(tree, id, INTERRUPTED), *([] if run.outcome else [RunFinished(id, INTERRUPTED)])]
    yield [cut_off(thread, INTERRUPTED) for thread in tree.state(Threads) if not thread.ending]
    yield close_attempts(tree)
    yield [event for session in tree.state(Inboxes).boxes for event in inbox.discard(tree, session)]
