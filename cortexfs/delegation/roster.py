"""The delegations that are alive in this process, and how their endings are recorded."""

import asyncio
from collections.abc import Iterable, Sequence

from cortexfs.delegation import endings
from cortexfs.delegation.endings import End
from cortexfs.delegation.execution import Execution
from cortexfs.errors import RecordingError
from cortexfs.record.events import Event
from cortexfs.sessions import inbox
from cortexfs.sessions.drive import Driver
from cortexfs.sessions.events import Outcome
from cortexfs.sessions.run import Run


class Roster:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self.alive: dict[str, Execution] = {}
        """Delegations by id, until they have drained. Later questions go to the journal."""
        self._children: dict[str, dict[str, Execution]] = {}

    def add(self, execution: Execution) -> None:
        self.alive[execution.id] = self._children.setdefault(execution.parent, {})[execution.id] = execution
        execution.task.add_done_callback(lambda _: self._evict(execution))

    def has_children(self, session: str) -> bool:
        return session in self._children

    def children(self, session: str) -> list[Execution]:
        return list(self._children.get(session, {}).values())

    def stop(self, tops: Iterable[Execution], end: End) -> None:
        """Record the ending of whole subtrees in one line, with no pause before the work is told to stop."""
        below = end if end is endings.INTERRUPTED else endings.cancelled("Its parent ended.", quiet=True)
        ends = dict.fromkeys(tops, end)
        frontier = list(ends)
        while frontier:
            children = [child for child in self.children(frontier.pop().session) if child not in ends]
            ends |= dict.fromkeys(children, below)
            frontier += children
        ends = {execution: each for execution, each in ends.items() if not execution.outcome}
        for execution in ends:
            if execution.working:
                execution.task.cancel()
        if ends:
            self.finish(ends)

    async def stop_and_drain(self, run: Run, executions: Sequence[Execution]) -> None:
        """End work whose parent or run has stopped, and wait until it is gone."""
        interrupted = run.stop and (run.stop.status == "waiting" or run.stop.stop_reason == "interrupted")
        end = (
            endings.INTERRUPTED if interrupted else endings.cancelled("The work that it was part of stopped.")
        )
        try:
            self.stop(executions, end)
        except RecordingError as error:
            run.stop = run.stop or Outcome.of_error(error)
        if executions:
            await asyncio.wait([execution.task for execution in executions])

    def finish(self, ends: dict[Execution, End], alongside: Sequence[Event] = ()) -> None:
        """One line ends them all, fences their inboxes and tells their parents."""
        tree = next(iter(ends)).assignment.run.tree
        fenced = {execution.session for execution, end in ends.items() if end.fence}
        results = {execution: endings.ended(tree, execution.record, end) for execution, end in ends.items()}
        events = [*alongside, *results.values()]
        for session in fenced:
            events += inbox.discard(tree, session)
        for execution, end in ends.items():
            if execution.terms.notify and not (end.quiet or execution.waiters or execution.parent in fenced):
                events += endings.notice(tree, execution.record, end.status, end.error)
        try:
            tree.commit(*events)
        except RecordingError as error:
            for execution in ends:
                execution.conclude(error)
            raise
        for execution, result in results.items():
            execution.conclude(result)
            self._driver.request(execution.parent)

    def _evict(self, execution: Execution) -> None:
        if self.alive.get(execution.id) is execution:
            del self.alive[execution.id], self._children[execution.parent][execution.id]
            if not self._children[execution.parent]:
                del self._children[execution.parent]
        self._driver.request(execution.parent)
