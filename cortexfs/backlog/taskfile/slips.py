"""What is valid YAML in a task's row, but is probably not what its author meant."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from cortexfs.backlog.task import KEYS
from cortexfs.backlog.taskfile.document import Document

_BINDING_KEYS = (
    *("paused", "depends-on", "approval-needed", "not-before", "blocked-by", "claimed-by", "status"),
    *("template", "done-when"),
)
"""Without one of these a task would start too early, or go unreviewed."""


class Slip(NamedTuple):
    row: int
    key: str
    """As written."""
    meant: str
    problem: str

    @property
    def holds(self) -> bool:
        """Whether its task must not start until it is corrected."""
        return self.meant in _BINDING_KEYS or self.meant == self.key


def slips(document: Document) -> list[Slip]:
    return sorted([*_misspelt_keys(document), *_cut_texts(document)])


def _misspelt_keys(document: Document) -> Iterator[Slip]:
    """Unknown keys are the user's own, unless they are nearly ours."""
    unknown = {key for row in document.rows for key in row} - KEYS
    near = {key: meant for key in unknown for meant in get_close_matches(key.lower(), KEYS, n=1, cutoff=0.8)}
    for index, row in enumerate(document.rows if near else ()):
        for key in near.keys() & row:
            yield Slip(index, key, near[key], f"Unknown key `{key}`: did you mean `{near[key]}`?")


def _cut_texts(document: Document) -> Iterator[Slip]:
    """In `text: Fix issue #12`, YAML takes the number for a comment. `! grep` loses its `!`."""
    for key in ("text", "done-when"):
        for index, rest in document.cut_at_number(key):
            problem = f"YAML reads `{rest}` as a comment. Put `{key}` in quotes, or a space after the `#`."
            yield Slip(index, key, key, problem)
        for index, rest in document.cut_at_comma(key):
            yield Slip(index, key, key, f"YAML reads `{rest}` as a key. Put `{key}` in quotes.")
        for index, tag in document.tagged(key):
            yield Slip(index, key, key, f"YAML reads `{tag}` as a tag, and drops it. Put `{key}` in quotes.")
