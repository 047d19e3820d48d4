"""Adding and editing tasks. What could never run is refused here, before it is written."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from cortexfs.backlog.board import Board
from cortexfs.backlog.readiness import dependency_cycle
from cortexfs.backlog.task import MANAGER, Task, checked
from cortexfs.config.settings import BacklogSettings
from cortexfs.errors import ConflictError, CortexError
from cortexfs.threads.backlog import Subtask

Values = Mapping[str, Any]
"""By the names of `Task`'s fields. None leaves a field as it is, and empty text clears it."""

CHILD_TEMPLATE = "execute-review"
"""For a manager's child that names none. Any other child takes its parent's."""


def add(board: Board, values: Values, limits: BacklogSettings) -> Task:
    task = _insert(board, _new_id(board), _checked(values), limits)
    _check_dependencies(board, [task.id])
    return task


def add_children(
    board: Board, parent: str, subtasks: Sequence[Subtask], limits: BacklogSettings
) -> list[Task]:
    """A subtask that is already a live child is not added again, so a repeated call does no harm."""
    if not subtasks:
        raise CortexError("Give at least one subtask.")
    keys = [subtask.key for subtask in subtasks if subtask.key]
    if len(set(keys)) < len(keys):
        raise CortexError("Two subtasks have the same `key`.")
    earlier = {
        (child.text, child.done_when or ""): child.id for child in board.children(parent) if child.live
    }
    ids = [earlier.pop((s.text.strip(), s.done_when.strip()), "") or _new_id(board) for s in subtasks]
    by_key = {subtask.key: id for subtask, id in zip(subtasks, ids, strict=True)}
    for subtask, id in zip(subtasks, ids, strict=True):
        if id not in board.tasks:
            values = {
                "text": subtask.text,
                "why": subtask.why,
                "done_when": subtask.done_when,
                "priority": subtask.priority,
                "template": subtask.template,
                "parent": parent,
                "depends_on": [by_key.get(name, name) for name in subtask.depends_on],
            }
            _insert(board, id, _checked(values), limits)
    _check_dependencies(board, ids)
    return [board[id] for id in ids]


def edit(board: Board, id: str, values: Values, *, by_agent: bool = False) -> Task:
    changes = _checked(values)
    if not changes:
        raise CortexError("Name at least one thing to change.")
    if board[id].claimed_by and changes.get("template", board[id].template) != board[id].template:
        raise ConflictError(f"Task {id} is running, so its template cannot change. Block it first.")
    if by_agent:
        changes["approved_at"] = None  # What a person approved was the task as it read then.
    task = board.update(id, **changes)
    if "depends_on" in changes:
        _check_dependencies(board, [id])
    board.tell("Edit", id)
    return task


def _insert(board: Board, id: str, values: dict[str, Any], limits: BacklogSettings) -> Task:
    if "text" not in values:
        raise CortexError("A task needs a text.")
    if values.get("parent"):
        parent = board[values["parent"]]
        _check_room(board, parent, limits)
        template = CHILD_TEMPLATE if parent.template == MANAGER else parent.template
        values = {"priority": parent.priority} | values | {"template": values.get("template") or template}
        board.update(parent.id, depends_on=(*parent.depends_on, id))
    board.add(Task(id, **values))
    board.tell("Add", id)
    return board[id]


def _check_room(board: Board, parent: Task, limits: BacklogSettings) -> None:
    if parent.done:
        raise ConflictError(f"Task {parent.id} is done. Reopen it with `task uncomplete` to add to it.")
    lineage = board.lineage(parent.id)
    if len(lineage) >= limits.max_depth:
        raise ConflictError(
            f"A task tree may be {limits.max_depth} levels deep (backlog.maxDepth). Do not split this."
        )
    if len(board.family(lineage[-1])) >= limits.max_tree_tasks:
        raise ConflictError(f"A task tree may hold {limits.max_tree_tasks} tasks (backlog.maxTreeTasks).")


def _check_dependencies(board: Board, ids: Sequence[str]) -> None:
    for id in ids:
        for other in board[id].depends_on:
            if other not in board.tasks and not board.is_met(other):
                raise CortexError(f"The dependency {other} is not a task of project {board.project}.")
    if set(cycle := dependency_cycle(board)).intersection(ids):
        titles = " -> ".join(repr(board[id].title) for id in cycle)
        raise CortexError(f"These tasks would wait for each other forever: {titles}.")


def _checked(values: Values) -> dict[str, Any]:
    fields = {
        name: value if isinstance(value, bool) else checked(name.replace("_", "-"), value)
        for name, value in values.items()
        if value is not None
    }
    if "text" in fields and not fields["text"]:
        raise CortexError("A task's text cannot be empty.")
    return fields


def _new_id(board: Board) -> str:
    while (id := os.urandom(4).hex()) in board.tasks or id in board.work:
        continue
    return id
