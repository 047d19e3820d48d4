"""YAML as nodes that know where they stand in the text, and values written back as YAML.

ruamel.yaml's C parser does the reading. Its round-trip loader takes seconds for a long backlog and
reformats what it writes, so edits are spliced into the text instead.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cortexfs.errors import CortexError

MAX_DEPTH = 32
_NULLS = ("", "~", "null", "Null", "NULL")
# Text that every YAML version reads back as the same text, in block and in flow style.
_HARMLESS = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null|e\d+)$)[^\W\d_][\w ./()'+-]*(?<! )")
_NEEDS_QUOTES = re.compile(r"[ -]*+[\w-]++: ++(?:[`@%*]|\[[^\]]*+\] ++[^#]|[^\"'\[{].*:(?: |$))")
_BARE = re.compile(r"[\w.+-]+")


class TaskFileError(CortexError):
    """A task file cannot be understood. It is left as it is."""


class Bare(str):
    """A scalar that was written without quotes. Written back the same way, `3` stays a number."""

    __slots__ = ()


@dataclass(slots=True)
class Node:
    kind: Literal["scalar", "list", "map", "alias"]
    start: int
    end: int
    """After its last character, before any comment or blank line that follows."""
    value: Any
    children: Sequence["Node"] = ()
    """Of a map: keys and values in turn."""
    flow: bool = False

    def pairs(self) -> Iterator[tuple["Node", "Node"]]:
        return zip(self.children[::2], self.children[1::2], strict=True)


def parse(text: str, source: str, *, pure: bool = False) -> Node | None:
    """The document's root, with every scalar as text. None when it holds only comments."""
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        roots = _Builder(text, source).roots(YAML(typ="safe", pure=pure).parse(text))
    except YAMLError as error:
        # The C parser knows only YAML 1.1, where `{at: 09:30}` is an error. The slow one knows better.
        if not pure and "found unexpected ':'" in str(error):
            return parse(text, source, pure=True)
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        line = "".join(text.split("\n")[mark.line : mark.line + 1]) if mark else ""
        advice = "Put that line's text in quotes" if _NEEDS_QUOTES.match(line) else "Correct the YAML"
        raise TaskFileError(f"{where}: {problem}. {advice}; nothing was changed.") from error
    if len(roots) > 1:
        raise fault(text, source, roots[1], "a second document starts here. Remove the `---` before it")
    return roots[0] if roots else None


def fault(text: str, source: str, node: Node, problem: str) -> TaskFileError:
    line = text.count("\n", 0, node.start) + 1
    return TaskFileError(f"{source}, line {line}: {problem}.")


class _Builder:
    def __init__(self, text: str, source: str) -> None:
        self._text, self._source = text, source
        self._anchors: dict[str, Any] = {}

    def roots(self, events: Iterator[Any]) -> list[Node]:
        roots: list[Node] = []
        stack: list[tuple[Any, list[Node]]] = [(None, roots)]
        for event in events:
            name = type(event).__name__
            if name == "ScalarEvent":
                node = self._scalar(event)
            elif name in ("MappingStartEvent", "SequenceStartEvent"):
                stack.append((event, []))
                if len(stack) > MAX_DEPTH:
                    raise self._fault(event, f"this is nested more than {MAX_DEPTH} levels deep")
                continue
            elif name in ("MappingEndEvent", "SequenceEndEvent"):
                opening, children = stack.pop()
                node, event = self._collection(opening, event, children), opening
            elif name == "AliasEvent":
                stack[-1][1].append(self._alias(event))
                continue
            else:
                continue
            if event.anchor:
                self._anchors[event.anchor] = node.value
            stack[-1][1].append(node)
        return roots

    def _scalar(self, event: Any) -> Node:
        start, end, value = event.start_mark.index, event.end_mark.index, event.value
        if not event.style:
            value = None if value in _NULLS else Bare(value)
        elif event.style in "|>":
            end = start + len(self._text[start:end].rstrip())
            value = value.rstrip()
        return Node("scalar", start, end, value)

    def _alias(self, event: Any) -> Node:
        if event.anchor not in self._anchors:
            raise self._fault(event, f"*{event.anchor} refers to nothing above it")
        return Node("alias", event.start_mark.index, event.end_mark.index, self._anchors[event.anchor])

    def _collection(self, opening: Any, closing: Any, children: list[Node]) -> Node:
        flow = bool(opening.flow_style)
        end = closing.end_mark.index if flow else children[-1].end
        node = Node("list", opening.start_mark.index, end, None, children, flow)
        if type(opening).__name__ == "SequenceStartEvent":
            node.value = [child.value for child in children]
            return node
        node.kind, node.value = "map", {}
        for key, value in node.pairs():
            if not isinstance(key.value, str):
                raise fault(self._text, self._source, key, "a key must be text")
            if key.value in node.value:
                raise fault(self._text, self._source, key, f"`{key.value}` is given twice")
            node.value[key.value] = value.value
        return node

    def _fault(self, event: Any, problem: str) -> TaskFileError:
        return TaskFileError(f"{self._source}, line {event.start_mark.line + 1}: {problem}.")


def inline(value: object) -> str:
    """The value on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(inline, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _HARMLESS.fullmatch(value) or (isinstance(value, Bare) and _BARE.fullmatch(value) and value != "-"):
        return value
    quoted = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in quoted)


def block(value: object, indent: str) -> str:
    """Like `inline`, but several lines of text stay readable as several lines."""
    if isinstance(value, str) and "\n" in value and value == value.strip():
        lines = value.split("\n")
        if all(line.isprintable() for line in lines):
            return "\n".join(["|-", *(line and f"{indent}  {line}" for line in lines)])
    return inline(value)
