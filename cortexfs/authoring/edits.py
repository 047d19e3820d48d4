"""The one way to change an editable file, for the command line and the API alike."""

import posixpath
from collections.abc import Sequence

import msgspec

from cortexfs.authoring.catalog import as_text, content_of, digest, stock_text
from cortexfs.authoring.names import Ref
from cortexfs.authoring.usage import Usage
from cortexfs.authoring.validation import Change, Verdict, validate_changes
from cortexfs.config.library import Config, Library
from cortexfs.config.problems import InvalidError
from cortexfs.config.reading import Reading
from cortexfs.config.single_file import migrate
from cortexfs.config.source import save
from cortexfs.errors import ConflictError, CortexError
from cortexfs.home.files import sync_folder
from cortexfs.home.history import History
from cortexfs.home.lock import short_lock
from cortexfs.home.model import Shape, to_json
from cortexfs.home.paths import Home


class StaleError(ConflictError):
    """The file is no longer the one that the change was made from."""

    reason = "stale"


class ReferencedError(ConflictError):
    reason = "referenced"


class UnconfirmedError(ConflictError):
    """The change reaches work in progress, and was not confirmed."""

    reason = "needs_confirmation"


class Saved(Shape, frozen=True):
    hashes: dict[str, str | None]
    """The new hash by `kind/name`. Null for a deleted file."""
    verdict: Verdict


def apply(home: Home, changes: Sequence[Change], *, confirmed: bool = False) -> Saved:
    """Save the changes if all of them pass the guards, and commit them."""
    with short_lock(home, "config"):
        migrated = migrate(home)
        library = Config(home).current
        _check_current(library, changes)
        verdict = validate_changes(library, changes)
        _check_unreferenced(library, changes)
        if not verdict.valid:
            raise InvalidError(*verdict.errors)
        if not confirmed:
            _check_idle(verdict, changes)
        history = History(home, library.secret_in)
        files = [home.root / change.ref.path for change in changes]
        # With no owner watching, what is about to be replaced may never have been committed.
        history.commit_blocking([*migrated, *files], "Keep the edits that were made by hand")
        _check_current(Config(home).current, changes)
        _write(home, changes)
        history.commit_blocking(files, _subject(changes))
    hashes = {
        str(change.ref): None if change.text is None else digest(change.text.encode()) for change in changes
    }
    return Saved(hashes, verdict)


def copying(library: Library, ref: Ref, name: str) -> Change:
    text = as_text(content_of(library, ref))
    if ref.kind == "prompt" and "/" not in name:
        name = posixpath.join(posixpath.dirname(ref.name), name)  # Where `file:NAME` looks for it.
    document = None if ref.kind == "prompt" else Reading(library.source).document(ref.path)
    if document and "name" in document.data:
        text = to_json(msgspec.json.decode(text) | {"name": name}, indent=2).decode() + "\n"
    return Change(ref.kind, name, text)


def deleting(library: Library, ref: Ref) -> Change:
    return Change(ref.kind, ref.name, None, digest(content_of(library, ref)))


def resetting(library: Library, ref: Ref) -> Change:
    return Change(ref.kind, ref.name, stock_text(ref), current_hash(library, ref))


def current_hash(library: Library, ref: Ref) -> str | None:
    return None if library.source.read(ref.path) is None else digest(content_of(library, ref))


def _check_current(library: Library, changes: Sequence[Change]) -> None:
    if not changes:
        raise CortexError("There is no change to save.")
    for change in changes:
        if change.text is None:
            content_of(library, change.ref)
        if (now := current_hash(library, change.ref)) == change.hash:
            continue
        if change.hash is None:
            raise StaleError(
                f"{change.ref} already exists. To change it, start from its present content and hash."
            )
        fate = "deleted" if now is None else "changed"
        raise StaleError(
            f"{change.ref.path} was {fate} after you opened it. Open it again and redo your change."
        )


def _check_unreferenced(library: Library, changes: Sequence[Change]) -> None:
    """Files that change in the same batch are left to validation."""
    changed = {change.ref for change in changes}
    drafts = {change.ref.path: None if change.text is None else change.text.encode() for change in changes}
    after = Usage(Library(library.source.with_drafts(drafts)))
    for ref in (change.ref for change in changes if change.text is None):
        if users := [str(user) for user in after.affected([ref]) if user not in changed]:
            more = f" and {len(users) - 10} more" if len(users) > 10 else ""
            raise ReferencedError(
                f"{ref} is used by {', '.join(users[:10])}{more}. Change or delete those first."
            )


def _check_idle(verdict: Verdict, changes: Sequence[Change]) -> None:
    stranded = {change.name for change in changes if change.text is None}
    reasons = []
    if verdict.threads:
        threads = ", ".join(f"{thread.id} ({thread.status})" for thread in verdict.threads[:10])
        reasons.append(f"This reaches live threads at their next step: {threads}.")
    if tasks := [f"{task.project}/{task.id}" for task in verdict.tasks if task.template in stranded]:
        reasons.append(f"Open tasks name what would be deleted: {', '.join(tasks[:10])}.")
    if reasons:
        raise UnconfirmedError("\n".join([*reasons, *(str(warning) for warning in verdict.warnings[:10])]))


def _write(home: Home, changes: Sequence[Change]) -> None:
    """Parts are written before what uses them and deleted after, so a crash leaves no dangling name."""
    order = ("prompt", "agent", "shell", "template")
    ordered = sorted(changes, key=lambda change: order.index(change.kind))
    for change in ordered:
        if change.text is not None:
            save(home, change.ref.path, change.text.encode())
    for file in (home.root / change.ref.path for change in ordered[::-1] if change.text is None):
        file.unlink()
        sync_folder(file.parent)


def _subject(changes: Sequence[Change]) -> str:
    first = changes[0]
    verb = "Delete" if first.text is None else "Add" if first.hash is None else "Edit"
    return f"{verb} {first.ref}" + (f" and change {len(changes) - 1} more" if len(changes) > 1 else "")
