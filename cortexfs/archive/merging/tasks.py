"""Three-way merges of the backlog's files, task by task. No I/O."""

from collections.abc import Callable, Container
from typing import Any

import msgspec

from cortexfs.archive.merging.decisions import Combined, Versions, three_way
from cortexfs.backlog.records import Delivery, Ledger, Work
from cortexfs.backlog.task import checked
from cortexfs.backlog.taskfile.document import Document, Row
from cortexfs.backlog.taskfile.syntax import Bare
from cortexfs.home.model import to_json

STATE = ("status", "claimed-by", "claimed-at", "blocked-by", "completed-at", "completed-note")
"""These change together: a claim from one side beside a completion from the other would describe nothing."""
DEPENDENCIES = "depends-on"


def document(content: bytes | None) -> Document:
    return Document((content or b"").decode())


def rows_by_id(tasks: Document) -> dict[str, Row]:
    """A task that has no id yet goes by its text."""
    return {_name(row): row for row in tasks.rows}


def state_of(row: Row | None) -> tuple[object, ...] | None:
    return None if row is None else (row.get("status", "open"), *(row.get(key) for key in STATE[1:]))


def combine_tasks(versions: Versions, finished: Container[str] = ()) -> Combined:
    """`finished` names the tasks that were archived here, which must not come back to life."""
    ours, theirs = document(versions.ours), document(versions.theirs)
    before, their_rows = rows_by_id(document(versions.base)), rows_by_id(theirs)
    changes, removed, conflicts = {}, [], []
    for index, row in enumerate(ours.rows):
        name = _name(row)
        if name in their_rows:
            changes[index], contested = _combine_row(before.get(name, {}), row, their_rows[name])
            conflicts += [name] * contested
        elif before.get(name) == row:
            removed.append(index)
    here = rows_by_id(ours)
    added = [
        theirs.excerpt(index)
        for index, row in enumerate(theirs.rows)
        if (name := _name(row)) not in here and name not in finished and before.get(name) != row
    ]
    merged = ours.changed({index: values for index, values in changes.items() if values})
    return Combined(merged.without(removed).extended(added).text.encode(), tuple(conflicts))


def paused(content: bytes, chosen: Callable[[Row], bool]) -> bytes:
    tasks = document(content)
    rows = enumerate(tasks.rows)
    wanted = [
        at for at, row in rows if row.get("status") != "done" and row.get("paused") != "true" and chosen(row)
    ]
    return tasks.changed({index: {"paused": Bare("true")} for index in wanted}).text.encode()


def combine_ledgers(versions: Versions) -> Combined:
    base, ours, theirs = (
        msgspec.json.decode(content.decode("utf-8-sig"), type=Ledger) if content else Ledger("", "")
        for content in (versions.base, versions.ours, versions.theirs)
    )
    children, conflicts = dict(ours.children), []
    for child, delivery in theirs.children.items():
        children[child], contested = _combine_delivery(
            base.children.get(child), children.get(child), delivery
        )
        conflicts += [child] * contested
    if children == ours.children:
        return Combined(versions.ours, tuple(conflicts))
    merged = msgspec.structs.replace(ours, children=children)
    return Combined(to_json(merged, indent=2) + b"\n", tuple(conflicts))


def combine_work(
    ours: dict[str, Work], theirs: dict[str, Work], before: dict[str, Row], after: dict[str, Row]
) -> dict[str, Work]:
    """A task's record goes with the side whose state won, and names the sessions of both sides."""
    merged = dict(ours)
    for id, offered in theirs.items():
        own = ours.get(id, Work())
        won = state_of(after[id]) != state_of(before.get(id)) if id in after else id not in ours
        kept, other = (offered, own) if won else (own, offered)
        # The last session is that of the record's thread.
        further = tuple(session for session in other.sessions if session not in kept.sessions)
        if won or further:
            merged[id] = msgspec.structs.replace(kept, sessions=further + kept.sessions)
    return merged


def _combine_delivery(
    base: Delivery | None, ours: Delivery | None, theirs: Delivery
) -> tuple[Delivery, bool]:
    """A verdict goes with the delivery that it judged, and never passes to another."""
    if ours is None or ours == base:
        return theirs, False
    if ours.delivered_at == theirs.delivered_at:
        if ours.verdict == "pending":
            return theirs, False
        if theirs.verdict in ("pending", ours.verdict):
            return ours, False
    return ours, theirs != base


def _combine_row(base: Row, ours: Row, theirs: Row) -> tuple[dict[str, Any], bool]:
    """The keys of our row to change, and whether the sides contradict each other."""
    state, contested = three_way(state_of(base), state_of(ours), state_of(theirs))
    merged = {key: theirs.get(key) for key in STATE} if state != state_of(ours) else {}
    for key in {**base, **ours, **theirs}:
        if key == DEPENDENCIES:
            merged[key] = _combine_sets(*(row.get(key) for row in (base, ours, theirs)))
        elif key not in STATE:
            merged[key], differs = three_way(base.get(key), ours.get(key), theirs.get(key))
            contested = contested or differs
    return {key: _as_written(value) for key, value in merged.items() if value != ours.get(key)}, contested


def _combine_sets(*sides: Any) -> Any:
    base, ours, theirs = (list(checked(DEPENDENCIES, side or ())) for side in sides)
    merged = [each for each in ours if each in theirs or each not in base]
    merged += [each for each in theirs if each not in base and each not in ours]
    return sides[1] if merged == ours else merged or None


def _as_written(value: object) -> object:
    return Bare(value) if value in ("true", "false") else value


def _name(row: Row) -> str:
    return str(row.get("id") or row.get("text"))
