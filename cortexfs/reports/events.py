"""A run's JSON events. They are a function of its journal, so `seq` is the same for every reader."""

from collections.abc import Callable, Iterable
from datetime import UTC, datetime

import msgspec

from cortexfs.home.paths import Home
from cortexfs.record.events import Transaction
from cortexfs.record.live import LiveTree
from cortexfs.record.tree import Tree
from cortexfs.reports.lookup import find, plain
from cortexfs.reports.narration import Narrator, Told
from cortexfs.reports.results import RunResult, run_record, run_result
from cortexfs.reports.standing import Presence
from cortexfs.sessions.events import Outcome, RunFinished


class RunEvents:
    """Given the owner's `live` tree, it follows the lines in memory; otherwise it reads the file."""

    def __init__(self, home: Home, run_id: str, after: int = 0, live: LiveTree | None = None) -> None:
        self._home, self._run, self._after = home, plain(run_id), after
        self._tree: Tree = live or find(home, run_id)
        self._owner = run_record(self._tree, self._run).started.owner
        self._narrator = Narrator(self._run)
        self._unread: list[Told] = []
        self._result: RunResult | None = None
        self._live = live
        self._unfollow: Callable[[], None] | None = None
        self.result: RunResult | None = None
        """Set once `read` has given the `result` event."""
        self._scan(0)
        if live and not self._result:
            self._unfollow = live.follow(self._hear)

    def read(self) -> list[Told]:
        """The events since the last call. A run whose owner has gone gets an `interrupted` result."""
        if self._live:
            self._live.catch_up()
        elif not self._result:
            attended, start = Presence.of(self._home).attends(self._owner), self._tree.size
            self._tree.refresh()
            self._scan(start)
            if not attended:
                self.end()
        events, self._unread, self.result = self._unread, [], self._result
        return [event for event in events if event["seq"] > self._after]

    def end(self, unrecorded: Outcome | None = None, at: datetime | None = None) -> None:
        """Make the result the next event, unless there is one. For a run whose end could not be recorded."""
        self.close()
        if self._result is None:
            self._result = run_result(self._tree, self._run, unrecorded)
            fields = msgspec.structs.fields(RunResult)
            told = {field.encode_name: getattr(self._result, field.name) for field in fields}
            self._unread.append(self._narrator.wrap({"type": "result", **told}, at or datetime.now(UTC)))

    def close(self) -> None:
        unfollow, self._unfollow = self._unfollow, None
        if unfollow:
            unfollow()

    def _scan(self, start: int) -> None:
        found = self._tree.scan(RunFinished, *Narrator.TELLERS, start=start)
        self._hear(((event,), stamp) for event, stamp in found)

    def _hear(self, lines: Iterable[Transaction]) -> None:
        for events, stamp in lines:
            for event in events:
                if self._result:
                    return
                if told := self._narrator.tell(event, stamp):
                    if told.get("artifactPath"):
                        told["artifactPath"] = str(self._home.root / told["artifactPath"])
                    self._unread.append(told)
                elif isinstance(event, RunFinished) and event.id == self._run:
                    self.end(at=stamp.at)
