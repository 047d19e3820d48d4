"""A task: one row of `TASKS.yaml`, checked and typed."""

import hashlib
from collections.abc import Container
from datetime import UTC, datetime
from itertools import count
from typing import Any, Literal

import msgspec

from cortexfs.backlog.taskfile.document import Document, Row
from cortexfs.backlog.taskfile.syntax import Bare
from cortexfs.errors import CortexError

Priority = Literal["high", "medium", "low"]
Status = Literal["open", "pending", "done"]

MANAGER = "manager"
PRIORITIES = ("high", "medium", "low")
MAX_TEXT = 100_000
MAX_ID = 100
_CHOICES = {"priority": PRIORITIES, "status": ("open", "pending", "done")}
_LISTABLE = ("why", "done-when", "plan")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Task(msgspec.Struct, frozen=True, rename="kebab", gc=False):
    id: str
    text: str
    why: str | None = None
    done_when: str | None = None
    priority: Priority = "medium"
    status: Status = "open"
    template: str | None = None
    plan: str | None = None
    parent: str | None = None
    depends_on: tuple[str, ...] = ()
    blocked_by: str | None = None
    claimed_by: str | None = None
    claimed_at: str | None = None
    paused: bool = False
    approval_needed: bool = False
    approved_at: str | None = None
    not_before: str | None = None
    completed_at: str | None = None
    completed_note: str | None = None

    @property
    def done(self) -> bool:
        return self.status == "done"

    @property
    def live(self) -> bool:
        """Neither done nor blocked."""
        return not (self.done or self.blocked_by)

    @property
    def is_manager(self) -> bool:
        return self.template == MANAGER

    @property
    def title(self) -> str:
        line = self.text.strip().partition("\n")[0]
        return line if len(line) <= 72 else line[:71] + "…"

    @property
    def demand(self) -> str:
        """A digest of what it asks for. Wrapping its lines anew does not change it."""
        words = [*self.text.split(), "", *(self.done_when or "").split()]
        return hashlib.sha256(" ".join(words).encode(errors="surrogatepass")).hexdigest()[:16]


_FIELDS = {field.encode_name: field.name for field in msgspec.structs.fields(Task)}
KEYS = frozenset(_FIELDS)


def read_tasks(document: Document, taken: Container[str] = ()) -> dict[str, Task]:
    """The tasks in file order. One without an id gets one that is not in the file nor `taken`."""
    given = {row["id"].strip() for row in document.rows if isinstance(row.get("id"), str)}
    tasks: dict[str, Task] = {}
    for index, row in enumerate(document.rows):
        values = {}
        for key, value in row.items():
            try:
                if key in _FIELDS and value not in ("", []):
                    values[_FIELDS[key]] = checked(key, value)
            except CortexError as error:
                raise document.fault(index, str(error).removesuffix("."), key) from error
        if not values.get("text"):
            raise document.fault(index, "this task has no `text`")
        if not values.get("id"):
            values["id"] = _derived_id(values["text"], given, tasks, taken)
        if values["id"] in tasks:
            raise document.fault(index, f"the id {values['id']} is used twice", "id")
        tasks[values["id"]] = Task(**values)
    return tasks


def _derived_id(text: str, *taken: Container[str]) -> str:
    """From the text, so that a row saved again by an editor that never saw its id is the same task."""
    ids = (hashlib.sha256(f"{attempt} {text}".encode()).hexdigest()[:8] for attempt in count())
    return next(id for id in ids if not any(id in each for each in taken))


def checked(key: str, value: Any) -> Any:
    """A key's value as a `Task` holds it."""
    if key == "depends-on":
        ids = value.split(",") if isinstance(value, str) else value
        if not isinstance(ids, list | tuple) or not all(isinstance(id, str | None) for id in ids):
            raise CortexError("`depends-on` must be a list of task ids.")
        return tuple(dict.fromkeys(id.strip() for id in ids if id and id.strip()))
    if key in _LISTABLE and isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n".join(f"- {item}" for item in value)
    if not isinstance(value, str):
        raise CortexError(f"`{key}` must be text; put it in quotes.")
    text = value.strip()
    if key in ("paused", "approval-needed"):
        if text.lower() not in _TRUTH:
            raise CortexError(f"`{key}` must be true or false, not {text!r}.")
        return _TRUTH[text.lower()]
    if key in _CHOICES:
        if text.lower() not in _CHOICES[key]:
            raise CortexError(f"`{key}` must be one of {', '.join(_CHOICES[key])}, not {text!r}.")
        return text.lower()
    if len(text) > (limit := MAX_ID if key == "id" else MAX_TEXT):
        raise CortexError(f"`{key}` is longer than {limit:,} characters.")
    if key == "not-before" and text:
        moment(text)
    return str(text) or None


def differences(old: Task, new: Task) -> Row:
    """The keys to write, with None for those to remove."""
    changed = (key for key, name in _FIELDS.items() if getattr(old, name) != getattr(new, name))
    return {key: _written(getattr(new, _FIELDS[key])) for key in changed}


def as_row(task: Task) -> Row:
    return {key: _written(getattr(task, name)) for key, name in _FIELDS.items()}


def _written(value: object) -> object:
    if not value:
        return None
    return Bare("true") if value is True else list(value) if isinstance(value, tuple) else value


def moment(text: str) -> datetime:
    """A date or time in ISO form. Without a zone it is on this machine's clock."""
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise CortexError(f"{text!r} is not a date or time such as 2030-01-31 or 2030-01-31T09:00.") from None


def stamp(at: datetime) -> str:
    return at.isoformat(timespec="milliseconds").replace("+00:00", "Z")
