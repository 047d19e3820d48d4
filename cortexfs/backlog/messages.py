"""What agents are told about tasks."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from cortexfs.backlog.board import Board
from cortexfs.backlog.readiness import standing
from cortexfs.backlog.task import Task
from cortexfs.text import shorten
from cortexfs.threads.backlog import Notice

MAX_RESULT = 8000
MAX_FILES = 50
AFTER_SPLIT = (
    "It was split, and its subtasks are now done. Check that they add up to the whole, and finish it."
)
AFTER_EDIT = "Its text or its `done-when` was changed while the last attempt ran. Do what it says now."
EARLIER_WORK = (
    "Earlier attempts left commits here that change {}. They are merged with this attempt, so they are "
    "part of what is to be checked and reviewed. `git diff {}` shows all of it."
)
CONFLICTS = (
    "Resolve the conflict markers in {}, keeping what both sides meant. A binary file, or one that a side "
    "deleted, has no markers: the other side's is `git show MERGE_HEAD:PATH`, and what you leave stands."
)
UNATTENDED = (
    "Nobody is watching this task. Where you would ask, make a reasonable assumption and write it down on a "
    "line of its own that starts with `Assumption:`. If you cannot go on, call `thread_abort` and say why."
)


class Inherited(NamedTuple):
    """What earlier attempts left in a task's worktree."""

    base: str = ""
    files: Sequence[str] = ()
    unresolved: Sequence[str] = ()


def assignment(board: Board, task: Task, found: Inherited) -> str:
    """The message that starts a task's thread."""
    work = board.work_on(task.id)
    finished = [board[id] for id in task.depends_on if id in board.tasks and board[id].done]
    files = ", ".join(found.files[:MAX_FILES]) + " and more" * (len(found.files) > MAX_FILES)
    sections = {
        "Why": task.why,
        "Done when": task.done_when,
        "Plan": task.plan,
        "Part of": board[task.parent].title if task.parent in board.tasks and task.parent else None,
        "Finished before this": "\n".join(
            f"- {t.id} {t.title}: {t.completed_note or 'done'}" for t in finished
        ),
        "Why it runs again": work.feedback,
        "Work so far": EARLIER_WORK.format(files, found.base[:12]) if files else None,
        "Conflicts": CONFLICTS.format(", ".join(found.unresolved)) if found.unresolved else None,
    }
    body = [f"## {title}\n\n{text}" for title, text in sections.items() if text]
    return "\n\n".join([task.text, *body, f"This is task {task.id} of project {board.project}. {UNATTENDED}"])


def result(board: Board, task: Task) -> Notice:
    """A child's delivery."""
    work = board.work_on(task.id)
    assert work.ended
    if task.done:
        parts = [f"Task {task.id} is done: {task.title}", work.result or task.completed_note]
    else:
        parts = [f"Task {task.id} is blocked: {task.title}", shorten(work.ended.note or "", MAX_RESULT)]
    if task.done_when:
        parts.append(f"It counts as done when: {task.done_when}")
    if task.done and work.change and not work.merged and work.change[0] != work.change[1]:
        base, tip = (commit[:12] for commit in work.change)
        parts.append(
            "Its changes are not in your workspace until you accept them. "
            f"Read them with `git diff {base} {tip}`. To run them, unpack a copy: "
            f'`d=$(mktemp -d); git archive {tip} | tar -xC "$d"`.'
        )
    if board.awaits_verdict(task):
        parts.append("Check it, then call `backlog_verdict`.")
    return Notice(f"task:{task.id}:{work.ended.kind}:{work.ended.at}", "\n\n".join(filter(None, parts)))


def removal(id: str) -> Notice:
    return Notice(f"task:{id}:removed", f"Task {id} was removed from TASKS.yaml, so no result will come.")


def stall(board: Board, manager: str, stuck: Mapping[str, set[str]]) -> Notice:
    """Wakes a manager whose remaining tasks all wait for something that will not happen by itself."""
    causes = sorted(set().union(*stuck.values()))
    lines = [f"- {id} ({board[id].title}) waits for {', '.join(sorted(stuck[id]))}" for id in sorted(stuck)]
    reasons = {id: _cause(board, manager, id) for id in causes}
    lines += [f"- {id} {reason}" for id, reason in reasons.items()]
    if all(id in board.tasks and board[id].done for id in causes):
        head, advice = (
            "Nothing more can start without your verdict.",
            "Call `backlog_verdict`, then wait again.",
        )
    else:
        head = "Deadlock: none of the tasks that you wait for can start."
        advice = "Unblock or replan with `backlog_update`, or escalate with `thread_abort`."
    stamps = (f"{id}@{ended.at if (ended := board.work_on(id).ended) else ''}" for id in causes)
    return Notice(_key("stall", [*sorted(stuck), *stamps]), "\n".join([head, *lines, advice]), wakes=True)


def _cause(board: Board, manager: str, id: str) -> str:
    if id not in board.tasks:
        return "does not exist"
    if id == manager:
        return "is your own task"
    if board[id].done:
        return "awaits your verdict"
    return f"is blocked: {board[id].blocked_by}" if board[id].blocked_by else "is part of a dependency cycle"


def reminder(board: Board, unjudged: Sequence[Task], live: Sequence[Task]) -> Notice:
    """Why a manager cannot finish yet. It is reminded once for each such state."""
    results = [result(board, task) for task in unjudged]
    parts = ["Your task cannot be completed yet. If you end again with this unchanged, it will be blocked."]
    parts += [notice.text for notice in results]
    if live:
        ids = ", ".join(task.id for task in live)
        parts.append(f"Still unfinished: {ids}. Write your checkpoint and call `thread_wait`.")
    key = _key("reminder", [*(notice.key for notice in results), *(task.id for task in live)])
    return Notice(key, "\n\n".join(parts))


def outline(board: Board, roots: Iterable[str]) -> Iterator[str]:
    """One line a task, drawn as a tree."""
    seen: set[str] = set()
    stack = [(id, "", "") for id in reversed(list(roots))]
    while stack:
        id, branch, stem = stack.pop()
        if id in seen:
            continue
        seen.add(id)
        yield f"{branch}{id} {_summary(board, board[id])}"
        for place, child in enumerate(reversed(board.children(id))):
            stack.append((child.id, stem + ("├─ " if place else "└─ "), stem + ("│  " if place else "   ")))


def _summary(board: Board, task: Task) -> str:
    state, reason = standing(board, task)
    remarks = [" ".join(reason.split())]
    if delivery := board.delivery(task):
        remarks.append(delivery.verdict if delivery.verdict != "pending" else "")
        remarks.append(f"rework {delivery.rework_round}" if delivery.rework_round else "")
    remark = "; ".join(filter(None, remarks))
    return f"[{state}] {task.title}" + (f" ({remark})" if remark else "")


def _key(kind: str, parts: Iterable[str]) -> str:
    return f"{kind}:{hashlib.sha256(' '.join(parts).encode()).hexdigest()[:16]}"
