"""Our recent writes to a task file, so that an editor that never saw them cannot take them back.

Each write names its revision in the file's first line. A file that names an earlier one was saved from a
stale buffer, and what was written since is applied to it again.
"""

import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import msgspec

from cortexfs.backlog.board import Board
from cortexfs.backlog.task import Task, stamp
from cortexfs.home.model import Model

STALE_SAVE_WITHIN = timedelta(days=3)
MAX_REVISIONS = 1000
UNMARKED = ""
"""The revision of a file that does not name one."""

Values = dict[str, Any]


class Edit(Model, frozen=True):
    task: str
    after: Values
    before: Values | None = None
    """The same keys as they were. None for a task that was added."""


class Revision(Model, frozen=True):
    id: str
    at: str
    follows: tuple[str, ...]
    edits: tuple[Edit, ...]


def new_id() -> str:
    return os.urandom(4).hex()


def restore(board: Board, log: Sequence[Revision], saved: str) -> None:
    """Give the board what was written after the revision that its file names."""
    restored: dict[str, None] = {}
    for edit in _missed(board, _recent(board, log), saved):
        task = board.tasks.get(edit.task)
        if task is None and edit.before is None:
            board.add(msgspec.convert(edit.after, Task))
        elif task and edit.before is not None and (merged := _merged(task, edit.before, edit.after)) != task:
            board.add(merged)
        else:
            continue
        restored[edit.task] = None
    for id in restored:
        board.tell("Restore, after a stale save,", id)


def extended(
    log: Sequence[Revision], id: str, saved: str, before: Mapping[str, Task], board: Board
) -> list[Revision]:
    """The log after a write. It forgets the tasks that a person has removed, so those stay away."""
    edits = [_edit(before.get(task.id), task) for task in board if task != before.get(task.id)]
    follows = [*(last.id for last in log[-1:]), *([saved] if saved or before else ())]
    kept = [
        msgspec.structs.replace(each, edits=tuple(edit for edit in each.edits if edit.task in board.tasks))
        for each in _recent(board, log)[1 - MAX_REVISIONS :]
    ]
    return [*kept, Revision(id, stamp(board.now), tuple(dict.fromkeys(follows)), tuple(edits))]


def _recent(board: Board, log: Sequence[Revision]) -> list[Revision]:
    oldest = stamp(board.now - STALE_SAVE_WITHIN)
    return [revision for revision in log if revision.at >= oldest]


def _missed(board: Board, log: Sequence[Revision], saved: str) -> list[Edit]:
    first = next((index for index, revision in enumerate(log) if saved in revision.follows), len(log))
    edits = [edit for revision in log[first:] for edit in revision.edits]
    if saved != UNMARKED:
        return edits
    # Either a buffer from before our first write, or a current file that lost its comments to a script.
    added = {edit.task for edit in edits if edit.before is None}
    if not board.tasks or not added.isdisjoint(board.tasks):
        return []
    return [edit for edit in edits if edit.task in added or added.intersection(_new_dependencies(edit))]


def _new_dependencies(edit: Edit) -> set[str]:
    return set(edit.after.get("depends-on", ())).difference((edit.before or {}).get("depends-on", ()))


def _merged(task: Task, before: Values, after: Values) -> Task:
    """Where both sides changed a key the person's value stands, but for a task's status."""
    values: Values = msgspec.to_builtins(task)
    for key, value in after.items():
        if key == "depends-on":
            stay = [id for id in values[key] if id in value or id not in before[key]]
            values[key] = list(dict.fromkeys([*stay, *(id for id in value if id not in before[key])]))
        elif key == "status" or values[key] == before[key]:
            values[key] = value
    return msgspec.convert(values, Task)


def _edit(old: Task | None, new: Task) -> Edit:
    after: Values = msgspec.to_builtins(new)
    if old is None:
        return Edit(new.id, after)
    before: Values = msgspec.to_builtins(old)
    keys = [key for key in after if after[key] != before[key]]
    return Edit(new.id, {key: after[key] for key in keys}, {key: before[key] for key in keys})
