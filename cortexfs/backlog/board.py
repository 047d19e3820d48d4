"""One project's tasks in memory, to be queried or changed. Nothing here touches a file."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from cortexfs.backlog.records import Delivery, Ended, Kind, Ledger, Work
from cortexfs.backlog.task import Task, moment, stamp
from cortexfs.backlog.taskfile.slips import Slip
from cortexfs.errors import CortexError, NotFoundError

CLAIMANT = "cortexfs:"
"""Begins the claims that a dispatcher makes. Any other `claimed-by` is a person's."""
NO_WORK = Work()


class Board:
    def __init__(
        self,
        project: str,
        tasks: dict[str, Task],
        work: dict[str, Work],
        read_ledger: Callable[[str], Ledger],
        now: datetime,
        slips: dict[str, list[Slip]] | None = None,
    ) -> None:
        self.project = project
        self.tasks = tasks
        self.work = work
        self.now = now
        self.slips = slips or {}
        """By task: those that hold it back."""
        self.reused: set[str] = set()
        """Rows that have the id of a finished task, and ask for something else."""
        self.ledgers: dict[str, Ledger] = {}
        """Those that were changed."""
        self.story: list[str] = []
        """What was changed, as lines of a commit message."""
        self._read_ledger = read_ledger

    def __iter__(self) -> Iterator[Task]:
        return iter(list(self.tasks.values()))

    def __getitem__(self, id: str) -> Task:
        if id not in self.tasks and self.is_met(id):
            raise NotFoundError(
                f"Task {id} is done, and is no longer in TASKS.yaml. For more work, add a task."
            )
        if id not in self.tasks:
            raise NotFoundError(f"Project {self.project} has no task {id}. `cortexfs task list` shows them.")
        return self.tasks[id]

    def add(self, task: Task) -> None:
        self.tasks[task.id] = task
        self.__dict__.pop("_families", None)

    def update(self, id: str, **values: Any) -> Task:
        self.tasks[id] = replace(self[id], **values)
        return self.tasks[id]

    def work_on(self, id: str) -> Work:
        return self.work.get(id, NO_WORK)

    def record(self, id: str, **values: Any) -> None:
        self.work[id] = replace(self.work_on(id), **values)

    def tell(self, verb: str, id: str, detail: str | None = None) -> None:
        self.story.append(
            f"{verb} {self.project}/{id}: {self[id].title}" + (f"\n\n{detail}" if detail else "")
        )

    @cached_property
    def _families(self) -> dict[str, list[str]]:
        families: dict[str, list[str]] = {}
        for task in self.tasks.values():
            if task.parent:
                families.setdefault(task.parent, []).append(task.id)
        return families

    def children(self, id: str) -> list[Task]:
        return [self.tasks[child] for child in self._families.get(id, ())]

    def lineage(self, id: str) -> list[str]:
        """The task, its parent and so on to the top. A hand-made loop ends it."""
        line = [id]
        while (parent := self[line[-1]].parent) and parent in self.tasks and parent not in line:
            line.append(parent)
        return line

    def family(self, id: str) -> list[str]:
        """The task and all below it."""
        found, queue = {id: None}, [id]
        while queue:
            fresh = [child for child in self._families.get(queue.pop(), ()) if child not in found]
            found |= dict.fromkeys(fresh)
            queue += fresh
        return list(found)

    def judge(self, task: Task) -> Task | None:
        """The manager whose verdict this task needs."""
        parent = self.tasks.get(task.parent or "")
        return parent if parent and parent.is_manager and not parent.done else None

    def ledger(self, id: str) -> Ledger:
        return self.ledgers.get(id) or self._read_ledger(id)

    def delivery(self, task: Task) -> Delivery | None:
        parent = self.tasks.get(task.parent or "")
        return self.ledger(parent.id).children.get(task.id) if parent and parent.is_manager else None

    def deliver(self, task: Task, delivery: Delivery) -> None:
        assert task.parent
        ledger = self.ledger(task.parent)
        self.ledgers[task.parent] = replace(ledger, children=ledger.children | {task.id: delivery})

    def awaits_verdict(self, task: Task) -> bool:
        ended = self.work_on(task.id).ended
        delivery = None if task.live else self.delivery(task)
        if not (ended and delivery and delivery.delivered_at == ended.at):
            return False
        return delivery.verdict == "pending" or (task.done and delivery.verdict == "rejected")

    def is_met(self, id: str) -> bool:
        """Whether it is done and needs no verdict. Its work may be stranded all the same."""
        if task := self.tasks.get(id):
            return task.done and not self.awaits_verdict(task)
        ended = self.work_on(id).ended
        return ended is not None and ended.kind == "completed"

    def finished_at(self, task: Task) -> datetime | None:
        try:
            return moment(task.completed_at) if task.done and task.completed_at else None
        except CortexError:
            return None  # Typed in a form of the user's own.

    def holds(self, id: str, claim: str) -> bool:
        return id in self.tasks and self.work_on(id).claim == claim

    def release(self, id: str) -> None:
        self.update(id, claimed_by=None, claimed_at=None)
        self.record(id, claim=None, claimed_at=None)

    def reconcile(self) -> None:
        """Bring the rows, our own records and the ledgers into agreement, after any edit or crash."""
        self.reused.clear()
        for task in self:
            if task.live and not task.claimed_by and task.id not in self.work:
                continue
            self._undo_stale_save(task)
            self._match_claim(self.tasks[task.id])
            if task.id not in self.reused:
                self._note_ending(self.tasks[task.id])
                self._note_delivery(self.tasks[task.id])

    def _undo_stale_save(self, task: Task) -> None:
        ended = self.work_on(task.id).ended
        # Whoever reopens a task by hand has seen its `completed-at`; an editor that missed its end has not.
        if ended and ended.kind == "completed" and not task.done and task.completed_at != ended.at:
            if self.work_on(task.id).demand not in (None, task.demand):
                self.reused.add(task.id)  # New work or a stale save: neither run it nor call it done.
                return
            self.update(
                task.id, status="done", completed_at=ended.at, completed_note=ended.note, blocked_by=None
            )
            self.tell("Keep done, after a stale save,", task.id)

    def _note_ending(self, task: Task) -> None:
        ended = self.work_on(task.id).ended
        if task.live:
            if ended:
                self.update(task.id, completed_at=None, completed_note=None)
                self.record(task.id, ended=None, failures=0, conflicts=0, merged=False)
            return
        kind: Kind = "completed" if task.done else "blocked"
        if ended is None or ended.kind != kind or (task.done and task.completed_at not in (None, ended.at)):
            at = (task.done and task.completed_at) or stamp(self.now)
            ended = Ended(kind, at, task.completed_note if task.done else task.blocked_by)
            self.record(task.id, ended=ended)
        if task.done and not task.completed_at:
            self.update(task.id, completed_at=ended.at)
        if task.done and self.work_on(task.id).demand is None:
            self.record(task.id, demand=task.demand)

    def _match_claim(self, task: Task) -> None:
        work = self.work_on(task.id)
        if work.claim and task.live:
            if task.claimed_by != work.claim:
                self.update(task.id, claimed_by=work.claim, claimed_at=work.claimed_at)
        elif work.claim or (task.claimed_by or "").startswith(CLAIMANT):
            self.release(task.id)

    def _note_delivery(self, task: Task) -> None:
        ended = self.work_on(task.id).ended
        if ended and self.judge(task):
            earlier = self.delivery(task)
            if earlier is None or (earlier.kind, earlier.delivered_at) != (ended.kind, ended.at):
                rounds = earlier.rework_round if earlier else 0
                self.deliver(task, Delivery(task.id, ended.kind, ended.at, rework_round=rounds))
