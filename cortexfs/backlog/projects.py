"""A project's files. Changes are safe beside other commands, and beside a person's editor."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TypeVar

import msgspec

from cortexfs.backlog.board import Board
from cortexfs.backlog.readiness import faults
from cortexfs.backlog.records import Binding, Ledger, Work
from cortexfs.backlog.stranded import is_stranded, stranded
from cortexfs.backlog.task import Task, as_row, differences, read_tasks, stamp
from cortexfs.backlog.taskfile import revisions
from cortexfs.backlog.taskfile.document import Document
from cortexfs.backlog.taskfile.revisions import STALE_SAVE_WITHIN, Revision
from cortexfs.backlog.taskfile.slips import Slip, slips
from cortexfs.backlog.taskfile.syntax import TaskFileError
from cortexfs.errors import ConflictError, CortexError, DamageError, NotFoundError
from cortexfs.home.files import make_folder, replace_file, sync_folder, sync_names
from cortexfs.home.lock import short_lock
from cortexfs.home.model import Model, to_json
from cortexfs.home.paths import Home
from cortexfs.record.masking import masked_text
from cortexfs.record.secrets import Secrets
from cortexfs.threads.task_folder import manager_folder

T = TypeVar("T")

ATTEMPTS = 20
# It names a folder and a Git branch.
_NAME = re.compile(r"(?!.*\.\.)\w[\w.-]{0,63}(?<!\.)(?<!\.lock)")
_NAME_RULE = "Use up to 64 letters, digits, `-`, `_` and `.`."


class _Records(Model, frozen=True):
    """What one change writes beside `TASKS.yaml`. It is saved first, so that a crash cannot split it."""

    work: dict[str, Work] | None = None
    ledgers: dict[str, Ledger] = {}
    revisions: list[Revision] | None = None


class Project:
    def __init__(self, home: Home, name: str, secrets: Secrets | None = None) -> None:
        """Whatever it says is wrong with its tasks quotes them, and has `secrets` masked."""
        if not _NAME.fullmatch(name):
            raise CortexError(f"{name!r} cannot name a project. {_NAME_RULE}")
        self.home = home
        self.name = name
        self.branch = f"cortex/{name}"
        self.folder = home.projects / name
        self.tasks_file = self.folder / "TASKS.yaml"
        self.archive_file = self.folder / "TASKS.archive.yaml"
        self.binding_file = self.folder / "project.json"
        self.work_file = home.data / "backlog" / f"{name}.json"
        self._revisions_file = home.meta / "task-revisions" / f"{name}.json"
        self._due_file = home.meta / f"backlog-due-{name}.json"
        self._parsed: Document | None = None
        self._secrets = secrets or Secrets()

    @property
    def last_read(self) -> str:
        """The text of `TASKS.yaml`, as it was last read or written here."""
        return self._parsed.text if self._parsed else ""

    def lock(self) -> AbstractContextManager[None]:
        return short_lock(self.home, f"project-{self.name}")

    def binding(self) -> Binding:
        return _read_json(self.binding_file, Binding) or Binding()

    def bind(self, binding: Binding) -> None:
        _write_json(self.binding_file, binding)

    def ledger_file(self, id: str) -> Path:
        return manager_folder(self.home, self.name, id) / "ledger.json"

    def read(self) -> Board:
        """The tasks as they stand, to show them. It takes no lock and writes nothing."""
        with self._masking():
            document = self._document(_read_text(self.tasks_file))
            board = self._board(document)
        revisions.restore(board, self._revisions(), document.revision)
        board.reconcile()
        return board

    def faults(self, board: Board, is_template: Callable[[str], bool]) -> list[tuple[str, str]]:
        return [(id, self._masked(fault)) for id, fault in faults(board, is_template)]

    def warnings(self) -> Iterator[tuple[Slip, str]]:
        """The slips in the rows of unfinished tasks, each put as a warning that names its line."""
        with self._masking():
            document = self._document(_read_text(self.tasks_file))
        for slip in slips(document):
            if document.rows[slip.row].get("status") != "done":
                effect = "Its task does not start" if slip.holds else "It has no effect"
                warning = document.fault(slip.row, f"{slip.problem} {effect} as it is", slip.key)
                yield slip, self._masked(str(warning))

    def archived(self) -> dict[str, Task]:
        with self._masking():
            return read_tasks(Document(_read_text(self.archive_file), str(self.archive_file)))

    def change(self, edit: Callable[[Board], T]) -> tuple[T, Board]:
        """Apply `edit` and save. It runs again if a person saves the file in the meantime."""
        with self.lock(), self._masking():
            self._finish_last_change()
            for _ in range(ATTEMPTS):
                document = self._document(_read_text(self.tasks_file))
                board, log = self._board(document), self._revisions()
                saved, work = dict(board.tasks), dict(board.work)
                revisions.restore(board, log, document.revision)
                tasks = dict(board.tasks)
                board.reconcile()
                strays = stranded(board)
                result = edit(board)
                board.reconcile()
                records = _Records(board.work if board.work != work else None, board.ledgers)
                # Settling stranded work may change no row, but a dispatcher watches this file for it.
                is_news = board.tasks != tasks or not all(is_stranded(board, id) for id in strays)
                if (new := _edited(document, saved, board.tasks)) is not document or is_news:
                    new = new.at_revision(revisions.new_id())
                    log = revisions.extended(log, new.revision, document.revision, tasks, board)
                    records = msgspec.structs.replace(records, revisions=log)
                if self._save(document, new, records):
                    return result, board
        raise ConflictError(f"{self.tasks_file} keeps changing, so it was not updated. Try again.")

    def archive(self, choose: Callable[[Board], set[str]]) -> int:
        """Move the chosen rows, with their comments, out of the live file."""
        self.change(lambda board: None)
        with self.lock(), self._masking():
            document = self._document(_read_text(self.tasks_file))
            board = self._board(document)
            chosen = choose(board)
            moved = {index: id for index, id in enumerate(board.tasks) if id in chosen}
            if not moved:
                return 0
            remaining = document.without(moved)
            archive = Document(_read_text(self.archive_file), str(self.archive_file))
            # After a crash or a stale save a row may be in both files; the live one is the later.
            again = [index for index, row in enumerate(archive.rows) if row.get("id") in chosen]
            archive = archive.without(again).extended([document.excerpt(index) for index in moved])
            replace_file(self.archive_file, archive.text.encode())
            return len(moved) if self._save(document, remaining, _Records()) else 0

    def _masked(self, text: str) -> str:
        return masked_text(text, self._secrets)

    @contextmanager
    def _masking(self) -> Iterator[None]:
        try:
            yield
        except CortexError as error:
            error.args = (self._masked(str(error)),)
            # A logged traceback would show its cause, which quotes the same text.
            raise error from None

    def _document(self, text: str) -> Document:
        parsed = self._parsed
        if parsed is None or parsed.text != text:
            parsed = self._parsed = Document(text, str(self.tasks_file))
        return parsed

    def _board(self, document: Document) -> Board:
        work = _read_json(self.work_file, dict[str, Work]) or {}
        if not document.text and self.folder.exists() and any(each.claim for each in work.values()):
            # Editors and shells empty or rename a file before they write it.
            raise TaskFileError(
                f"{self.tasks_file} is empty or missing while tasks are at work. "
                "Restore it, or write `tasks: []` to drop them."
            )
        now = datetime.now(UTC)
        unnamed = any("id" not in row for row in document.rows)
        tasks = read_tasks(document, self._retired_ids(work, now) if unnamed else ())

        @cache
        def ledger(id: str) -> Ledger:
            return _read_json(self.ledger_file(id), Ledger) or Ledger(id, self.name)

        ids, holding = list(tasks), dict[str, list[Slip]]()
        for slip in (slip for slip in slips(document) if slip.holds):
            holding.setdefault(ids[slip.row], []).append(slip)
        return Board(self.name, tasks, work, ledger, now, holding)

    def _revisions(self) -> list[Revision]:
        return _read_json(self._revisions_file, list[Revision]) or []

    def _retired_ids(self, work: dict[str, Work], now: datetime) -> set[str]:
        """A row typed with the text of a task that ended long ago is new work, not a stale save."""
        before = stamp(now - STALE_SAVE_WITHIN)
        return {*self.archived(), *(id for id, each in work.items() if each.ended and each.ended.at < before)}

    def _draft(self) -> Path:
        return self.tasks_file.resolve().with_name(".TASKS.yaml.tmp")

    def _save(self, old: Document, new: Document, records: _Records) -> bool:
        """The change holds once its records are due and no draft of the rows is left."""
        target, draft = self.tasks_file.resolve(), self._draft()
        # The slow part comes first, so that next to no time passes between the last look and the rename.
        if new is not old:
            make_folder(target.parent)
            replace_file(draft, new.text.encode(), mode=target.stat().st_mode if target.exists() else 0o666)
        if records != _Records():
            _write_json(self._due_file, records, indent=0)
        saved = new is old or _read_text(target) == old.text
        if saved and new is not old:
            os.replace(draft, target)
            sync_folder(target.parent)
            self._parsed = new
        self._finish_last_change()
        return saved

    def _finish_last_change(self) -> None:
        """Write the records that are due, or drop them with the draft that never became the file."""
        draft = self._draft()
        if records := _read_json(self._due_file, _Records):
            if not draft.exists():
                self._write_records(records)
            self._due_file.unlink()
            sync_folder(self._due_file.parent)
        if draft.exists():
            draft.unlink()
            sync_folder(draft.parent)

    def _write_records(self, records: _Records) -> None:
        if records.revisions is not None:
            _write_json(self._revisions_file, records.revisions, indent=0)
        if records.work is not None:
            _write_json(self.work_file, records.work)
        for id, ledger in records.ledgers.items():
            _write_json(self.ledger_file(id), ledger)
            sync_names(self.ledger_file(id).parent, self.folder)


def projects(home: Home) -> list[Project]:
    names = sorted(path.parent.name for path in home.projects.glob("*/TASKS.yaml"))
    return [Project(home, name) for name in names if _NAME.fullmatch(name)]


def overlooked(home: Home) -> Iterator[tuple[str, str]]:
    """The folders whose task file is never read, each with the reason."""
    for file in sorted(home.projects.glob("*/*")):
        folder = file.parent
        if re.fullmatch(r"(?i)tasks\.ya?ml(\.txt)?", file.name):
            if not _NAME.fullmatch(folder.name):
                yield folder.name, f"{file} is not read. Rename its folder. {_NAME_RULE}"
            elif file.name != "TASKS.yaml":
                yield folder.name, f"{file} is not read. A project's tasks are in TASKS.yaml."


def existing(home: Home, name: str) -> Project:
    project = Project(home, name)
    if not project.tasks_file.exists():
        known = ", ".join(each.name for each in projects(home)) or "none yet"
        raise NotFoundError(f"There is no project {name} (projects: {known}). `task add` starts one.")
    return project


def _edited(document: Document, before: dict[str, Task], after: dict[str, Task]) -> Document:
    changes = {}
    for index, (id, old) in enumerate(before.items()):
        values = differences(old, after[id]) if after[id] is not old else {}
        if not document.rows[index].get("id"):
            values["id"] = id
        if values:
            changes[index] = values
    return document.changed(changes).extended(
        [as_row(task) for id, task in after.items() if id not in before]
    )


def _read_text(path: Path) -> str:
    try:
        return path.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError as error:
        raise TaskFileError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from error


def _read_json(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_text("utf-8-sig"), type=kind)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamageError(f"{path} cannot be read: {error}. It is left as it is.") from error


def _write_json(path: Path, value: object, indent: int = 2) -> None:
    make_folder(path.parent)
    replace_file(path, to_json(value, indent=indent) + b"\n")
