"""A list of subtasks as a person or an agent writes it."""

import msgspec

from cortexfs.backlog.taskfile.syntax import parse
from cortexfs.errors import CortexError
from cortexfs.threads.backlog import Subtask


def parse_subtasks(text: str) -> tuple[Subtask, ...]:
    """JSON or YAML: a list, or `{subtasks: [...]}`. Keys may have hyphens or underscores."""
    try:
        rows = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        root = parse(text, "The subtasks")
        rows = root.value if root else None
    if isinstance(rows, dict):
        rows = rows.get("subtasks")
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise CortexError('The subtasks must be a list such as [{"text": "...", "done-when": "..."}].')
    try:
        return msgspec.convert([_fields(row) for row in rows], tuple[Subtask, ...])
    except msgspec.ValidationError as error:
        raise CortexError(f"The subtasks are not valid: {error}") from error


def _fields(row: dict[str, object]) -> dict[str, object]:
    fields = {key.replace("-", "_"): _plain(value) for key, value in row.items() if value is not None}
    if unknown := fields.keys() - Subtask.__struct_fields__:
        raise CortexError(
            f"A subtask has no `{min(unknown)}`; it takes {', '.join(Subtask.__struct_fields__)}."
        )
    needs = fields.get("depends_on", [])
    return fields | {"depends_on": [_plain(id) for id in (needs if isinstance(needs, list) else [needs])]}


def _plain(value: object) -> object:
    return value.strip() if isinstance(value, str) else value
