"""Which tasks can start, why the others cannot, and what is wrong with a backlog."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Literal, NamedTuple

from cortexfs.backlog.board import Board
from cortexfs.backlog.stranded import is_stranded, way_out
from cortexfs.backlog.task import PRIORITIES, Task, moment
from cortexfs.delegation.graph import blockers, find_cycle

DAY = timedelta(days=1)
REUSED_ID = (
    "a finished task had this id and asked for something else. "
    "For new work, give it another id or none; if it is that task, use `task complete`"
)

State = Literal[
    "ready",
    "claimed",
    "waiting",
    "scheduled",
    "unapproved",
    "paused",
    "pending",
    "blocked",
    "delivered",
    "done",
]


class Standing(NamedTuple):
    state: State
    reason: str = ""


def standing(board: Board, task: Task) -> Standing:
    if task.done:
        if board.is_met(task.id):
            return Standing("done")
        return Standing("delivered", f"awaits the verdict of {task.parent}")
    if task.blocked_by:
        return Standing("blocked", task.blocked_by)
    if task.paused:
        return Standing("paused")
    if task.claimed_by:
        return Standing("claimed", board.work_on(task.id).thread or task.claimed_by)
    if mistake := _mistake(board, task.id):
        return Standing("blocked", mistake)
    if task.status == "pending":
        return Standing("pending", "only open tasks start")
    if task.approval_needed and not task.approved_at:
        return Standing("unapproved", "needs `task approve`")
    if task.not_before and moment(task.not_before) > board.now:
        return Standing("scheduled", f"not before {task.not_before}")
    if needed := unmet(board, task.id):
        ways = (way_out(board, id) for id in needed if is_stranded(board, id))
        return Standing("waiting", "; ".join([f"needs {', '.join(needed)}", *ways]))
    if is_paused(board, task.id):
        return Standing("paused", "with a task above it")
    return Standing("ready")


def _mistake(board: Board, id: str) -> str | None:
    if slips := board.slips.get(id):
        return " ".join([*(slip.problem for slip in slips), "Correct it in TASKS.yaml."])
    return REUSED_ID if id in board.reused else None


def is_paused(board: Board, id: str) -> bool:
    """Pausing a task pauses all below it, also when the key is misspelt."""
    lineage = board.lineage(id)
    meant = (slip.meant for each in lineage for slip in board.slips.get(each, ()))
    return any(board[each].paused for each in lineage) or "paused" in meant


def unmet(board: Board, id: str) -> list[str]:
    """The dependencies that keep the task from starting."""
    task = board[id]
    if task.claimed_by or task.done:
        return []
    # A manager's children are only met by its verdict, so it must be able to run before they are.
    own = {child.id for child in board.children(id)} if task.is_manager else ()
    others = (other for other in task.depends_on if other not in own)
    return [other for other in others if not board.is_met(other) or is_stranded(board, other)]


def children_to_await(board: Board, id: str) -> list[str]:
    """The live children, but for those that were made by hand to come after their parent."""
    needs = {task.id: task.depends_on for task in board if not task.done}
    live = (child.id for child in board.children(id) if child.live)
    return [child for child in live if not blockers(needs, child, {id}, ())]


def ready(board: Board) -> list[Task]:
    """By priority, then in file order."""
    tasks = (task for task in board if task.live and standing(board, task).state == "ready")
    return sorted(tasks, key=lambda task: PRIORITIES.index(task.priority))


def stalls(board: Board, manager: str, awaited: Iterable[str]) -> dict[str, set[str]]:
    """For each awaited task, the tasks that only this manager or a person can get out of its way."""

    def halted(id: str) -> bool:
        task = board.tasks.get(id)
        if task is None:
            return not board.is_met(id)
        if id == manager or (task.blocked_by and not task.done):
            return True
        return task.parent == manager and board.awaits_verdict(task)

    needs = {task.id: unmet(board, task.id) for task in board}
    obstacles = {id for ids in needs.values() for id in ids if halted(id)}.union(find_cycle(needs) or ())
    return {id: set(blockers(needs, id, obstacles, ())) | ({id} & obstacles) for id in awaited}


def dependency_cycle(board: Board) -> list[str]:
    return find_cycle({task.id: task.depends_on for task in board if task.depends_on and not task.done}) or []


def faults(board: Board, is_template: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    """A task's id, and what is wrong with it."""
    for task in board:
        for key, ids in (("depends-on", task.depends_on), ("parent", [task.parent] if task.parent else [])):
            for id in ids:
                if id not in board.tasks and not board.is_met(id):
                    yield task.id, f"`{key}` names {id}, and there is no such task"
        if task.id in board.reused:
            yield task.id, REUSED_ID
        if task.template and not task.done and not is_template(task.template):
            yield task.id, f"there is no usable template or agent {task.template}"
    if cycle := dependency_cycle(board):
        yield cycle[0], f"its dependencies form a cycle: {' -> '.join(cycle)}"
    if loop := find_cycle({task.id: [task.parent] for task in board if task.parent}):
        yield loop[0], f"it is its own ancestor: {' -> '.join(loop)}"


def archivable(board: Board, days: float) -> set[str]:
    """Whole trees that were finished that long ago and hold no unmerged work."""

    def is_old(task: Task) -> bool:
        at = board.finished_at(task)
        return at is not None and not board.work_on(task.id).worktree and (board.now - at) / DAY >= days

    families = (board.family(task.id) for task in board if task.done and task.parent not in board.tasks)
    return {id for family in families if all(is_old(board[each]) for each in family) for id in family}
