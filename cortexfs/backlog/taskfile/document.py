"""The text of a task file. An edit gives a new document in which every other character is as it was."""

import copy
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from cortexfs.backlog.taskfile.syntax import Bare, Node, TaskFileError, block, fault, inline, parse

MAX_CHARACTERS = 16 * 2**20
BOM = "\ufeff"
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
_NUMBER_COMMENT = re.compile(r" (#(?:\d|(?i:[0-9a-f]{3}){1,2}\b).*)")
_TAG = re.compile(r"!(?!!)\S*")
_REVISION = re.compile(r"^# cortexfs revision ([0-9a-f]{8})\b", re.MULTILINE)
_MARK = "# cortexfs revision {}. Leave this line: it lets a save from a stale editor lose nothing.\n"

Row = dict[str, Any]
Splice = tuple[int, int, str]


class Document:
    def __init__(self, text: str, source: str = "TASKS.yaml") -> None:
        if len(text) > MAX_CHARACTERS:
            raise TaskFileError(f"{source} is over 16 MiB. Split it into projects.")
        self.text = text
        self.source = source
        self._body = text.removeprefix(BOM).replace("\r\n", "\n")
        if self._body and not self._body.endswith("\n"):
            self._body += "\n"
        self._root = parse(self._body, source)
        self._list = self._find_list()
        self._items = self._list.children if self._list else ()
        self.rows: list[Row] = [self._row(item) for item in self._items]
        """With hyphens in the keys, scalars as text, and no key whose value is null."""

    @property
    def revision(self) -> str:
        """Which of our writes this text grew from. Empty if it does not say."""
        found = _REVISION.search(self._body)
        return found[1] if found else ""

    def at_revision(self, revision: str) -> "Document":
        if not self.revision:
            return self._spliced([(0, 0, _MARK.format(revision))], self.rows)
        marked = copy.copy(self)  # No character moves, so there is no need to parse it again.
        marked.text, marked._body = (
            text.replace(f"revision {self.revision}", f"revision {revision}", 1)
            for text in (self.text, self._body)
        )
        return marked

    def fault(self, index: int, problem: str, key: str | None = None) -> TaskFileError:
        """An error that names the line of a row, or of one of its keys."""
        item = self._items[index]
        pair = _pair(item, key) if key else None
        return fault(self._body, self.source, pair[0] if pair else item, problem)

    def cut_at_number(self, key: str) -> Iterator[tuple[int, str]]:
        """The rows in which a comment like `#12` or `#fff` follows this key's unquoted text, with it."""
        for index, item in enumerate(self._items if _NUMBER_COMMENT.search(self._body) else ()):
            pair = _pair(item, key)
            unquoted = pair[1] if pair and isinstance(pair[1].value, Bare) else None
            if unquoted and (comment := _NUMBER_COMMENT.match(self._body, unquoted.end)):
                yield index, comment[1]

    def cut_at_comma(self, key: str) -> Iterator[tuple[int, str]]:
        """The rows in braces in which words without a value follow this key's unquoted text, with them."""
        for index, item in enumerate(self._items):
            for (name, value), (rest, nothing) in pairwise(item.pairs() if item.flow else ()):
                stray = nothing.value is None and ":" not in self._body[rest.end : nothing.end]
                if stray and name.value.replace("_", "-") == key and isinstance(value.value, Bare):
                    yield index, rest.value

    def tagged(self, key: str) -> Iterator[tuple[int, str]]:
        """The rows in which this key's text begins with a tag such as `!`, with it."""
        for index, item in enumerate(self._items if " !" in self._body else ()):
            if (pair := _pair(item, key)) and (tag := _TAG.match(self._body, pair[1].start)):
                yield index, tag[0]

    def excerpt(self, index: int) -> Row | str:
        """A row for `extended`: its own lines with the comments above them, where it has lines of its own."""
        item = self._items[index]
        if not self._list or self._list.flow or _has_alias(item):
            return self.rows[index]
        start, end = self._lines_of(index)
        indent = self._column(self._dash(index))
        return re.sub(rf"(?m)^ {{0,{indent}}}", "", self._body[start:end])

    def changed(self, changes: Mapping[int, Mapping[str, Any]]) -> "Document":
        """Set keys of the rows at these indexes. None removes a key."""
        splices = [each for index, values in changes.items() for each in self._edit(index, values)]
        expected = [
            _present(row | dict(changes[i])) if i in changes else row for i, row in enumerate(self.rows)
        ]
        return self._spliced(splices, expected)

    def extended(self, rows: Sequence[Row | str]) -> "Document":
        if not rows:
            return self
        added = [Document(row).rows[0] if isinstance(row, str) else _present(row) for row in rows]
        expected = self.rows + added
        if self._list and self._list.flow and (self._items or (self._root and self._root.flow)):
            at = self._items[-1].end if self._items else self._list.end - 1
            text = ",\n  " * bool(self._items) + ",\n  ".join(map(inline, added))
            if self._items or self._list is not self._root:
                return self._spliced([(at, at, text)], expected)
        lines = "".join(row if isinstance(row, str) else _new_row(_present(row)) for row in rows)
        return self._spliced(self._append(lines), expected)

    def without(self, indexes: Iterable[int]) -> "Document":
        gone = set(indexes)
        expected = [row for index, row in enumerate(self.rows) if index not in gone]
        if gone and self._list and self._list.flow:
            return self._spliced([self._replace(self._list, inline(expected))], expected)
        return self._spliced([(*self._lines_of(index), "") for index in gone], expected)

    def _find_list(self) -> Node | None:
        node = self._root
        if node and node.kind == "map":
            pair = _pair(node, "tasks")
            if pair is None:
                raise fault(self._body, self.source, node, "expected `tasks:` or a list of tasks")
            node = pair[1]
        if node and node.kind != "list" and node.value is not None:
            raise fault(self._body, self.source, node, "expected a list of tasks, each starting with `- `")
        return node

    def _row(self, item: Node) -> Row:
        if item.kind != "map":
            raise fault(self._body, self.source, item, "a task needs keys, as in `- text: Fix the login`")
        own = {key.replace("_", "-"): value for key, value in item.value.items()}
        if len(own) < len(item.value):
            raise fault(self._body, self.source, item, "a key is given both with `-` and with `_`")
        shared = own.pop("<<", None) or {}
        if not isinstance(shared, dict) or "<<" in shared:
            raise fault(self._body, self.source, item, "`<<` takes one mapping, which has no `<<` itself")
        return _present({key.replace("_", "-"): value for key, value in shared.items()} | own)

    def _edit(self, index: int, values: Mapping[str, Any]) -> list[Splice]:
        item = self._items[index]
        indent = " " * self._column(item.children[0].start) if item.children else ""
        splices, new = [], []
        for key, value in values.items():
            if pair := _pair(item, key):
                splices.append(self._rewrite(item, *pair, value, indent))
            elif value is not None and key == "id" and not item.flow:
                first = item.children[0].start
                splices.append((first, first, f"id: {inline(value)}\n{indent}"))
            elif value is not None or key in self.rows[index]:
                new.append(f"{inline(key)}: {inline(value)}")
        if new and item.flow:
            at = item.children[-1].end if item.children else item.end - 1
            splices.append((at, at, ", " * bool(item.children) + ", ".join(new)))
        elif new:
            at = self._line_end(item.end)
            splices.append((at, at, "".join(f"{indent}{line}\n" for line in new)))
        return splices

    def _rewrite(self, item: Node, key: Node, old: Node, value: object, indent: str) -> Splice:
        comments = self._comments(key.end, old)
        if value is not None or item.flow or "<<" in item.value:
            kept = "".join(f"{comment}\n{indent}" for comment in comments)
            return key.start, old.end, f"{kept}{self._body[key.start : key.end]}: {inline(value)}"
        start, end = key.start - len(indent), self._line_end(old.end)
        comments += _COMMENT.findall(self._body[old.end : end])
        if self._body[start : key.start].strip():  # The row's dash is on this line.
            return key.start, end, f"\n{indent}".join(comments) + "\n"
        return start, end, "".join(f"{indent}{comment}\n" for comment in comments)

    def _replace(self, node: Node, text: str) -> Splice:
        comments = "".join(f"\n  {comment}" for comment in self._comments(node.start, node))
        return node.start, node.end, f"[{comments}\n  {text[1:]}" if comments else text

    def _comments(self, start: int, node: Node) -> list[str]:
        """Those from `start` to the node's end, which would go with it."""
        if node.kind == "scalar":
            is_block = self._body[node.start : node.start + 1] in ("|", ">")
            return _COMMENT.findall(
                self._body[start : self._line_end(node.start) if is_block else node.start]
            )
        found = []
        for child in node.children:
            found += self._comments(start, child)
            start = child.end
        return found + _COMMENT.findall(self._body[start : node.end])

    def _append(self, lines: str) -> list[Splice]:
        if self._list is None:
            return [(len(self._body), len(self._body), "tasks:\n" + textwrap.indent(lines, "  "))]
        at = self._line_end(self._list.end)
        if self._items:
            return [(at, at, textwrap.indent(lines, " " * self._column(self._dash(0))))]
        indent = "" if self._list is self._root else "  "
        return [(self._list.start, self._list.end, ""), (at, at, textwrap.indent(lines, indent))]

    def _dash(self, index: int) -> int:
        start = self._line_start(self._items[index].start)
        while not self._body[start : self._line_end(start)].lstrip().startswith("-"):
            start = self._line_start(start - 1)
        return self._body.index("-", start)

    def _lines_of(self, index: int) -> tuple[int, int]:
        start = self._line_start(self._dash(index))
        # Comments above the first row are taken to be the file's, and stay.
        floor = self._line_end(self._items[index - 1].end) if index else start
        while start > floor and self._body[self._line_start(start - 1) : start].lstrip().startswith("#"):
            start = self._line_start(start - 1)
        return start, self._line_end(self._items[index].end)

    def _line_start(self, at: int) -> int:
        return self._body.rfind("\n", 0, at) + 1

    def _line_end(self, at: int) -> int:
        return self._body.find("\n", at) + 1 or len(self._body)

    def _column(self, at: int) -> int:
        return at - self._line_start(at)

    def _spliced(self, splices: list[Splice], expected: list[Row]) -> "Document":
        if not splices:
            return self
        parts, done = [], 0
        for start, end, text in sorted(splices, key=lambda splice: splice[:2]):
            parts += [self._body[done:start], text]
            done = end
        body = "".join(parts) + self._body[done:]
        text = BOM * self.text.startswith(BOM) + (body.replace("\n", "\r\n") if "\r\n" in self.text else body)
        refusal = (
            f"{self.source} cannot be edited safely as it is written. Spell out its anchors and aliases."
        )
        try:
            result = Document(text, self.source)
        except TaskFileError as error:
            raise TaskFileError(refusal) from error
        if result.rows != expected:
            raise TaskFileError(refusal)
        return result


def _pair(node: Node, key: str) -> tuple[Node, Node] | None:
    return next((pair for pair in node.pairs() if pair[0].value.replace("_", "-") == key), None)


def _present(row: Mapping[str, Any]) -> Row:
    return {key: value for key, value in row.items() if value is not None}


def _has_alias(node: Node) -> bool:
    return node.kind == "alias" or any(map(_has_alias, node.children))


def _new_row(row: Row) -> str:
    return "- " + "  ".join(f"{inline(key)}: {block(value, '  ')}\n" for key, value in row.items())
